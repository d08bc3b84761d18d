import pytest
from ruamel.yaml import YAML

from support.cli import wheelfarm
from support.upstream import upstream  # noqa: F401 - a fixture
from wheelfarm.matrix.reader import read_matrix


@pytest.fixture
def init(tmp_path):
    """Run `init --from` on a file with this text. The result's `matrix` is the file that it wrote, or None."""

    def run(text, *options, name="requirements.txt", cache=tmp_path / "cache", status=0):
        (tmp_path / name).write_text(text)
        done = wheelfarm("init", "--from", name, "--cache", cache, *options, cwd=tmp_path, status=status)
        path = tmp_path / "matrix.yaml"
        done.matrix = YAML(typ="safe").load(path) if path.exists() and read_matrix(path) else None
        return done

    return run
