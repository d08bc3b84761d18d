import pytest

from support.stores import make_store


@pytest.fixture
def store(location):
    """A store with one channel, once in a directory and once on S3."""
    return make_store(location)


@pytest.fixture
def local(tmp_path):
    """The same in a directory only, for what the backend has no part in."""
    return make_store(tmp_path / "store")
