import pytest

from support.stores import make_store
from wheelfarm.cli.main import main


@pytest.fixture
def store(location):
    """A store with one channel, once in a directory and once on S3."""
    return make_store(location)


@pytest.fixture
def local(tmp_path):
    """The same in a directory only, for what the backend has no part in."""
    return make_store(tmp_path / "store")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run `wheelfarm` on a store in this process, check its exit status, and return its output."""

    def call(store, *arguments, status=0):
        monkeypatch.setattr("sys.argv", ["wheelfarm", *map(str, arguments), "--store", store.location])
        with pytest.raises(SystemExit) as ending:
            main()
        output = capsys.readouterr()
        assert (ending.value.code or 0) == status, output
        return output

    return call
