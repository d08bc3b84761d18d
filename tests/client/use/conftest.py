import contextlib
import io
import os
import sys
import textwrap
import tomllib
from subprocess import CompletedProcess
from unittest import mock

import pytest

from support.cli import BIN, run
from support.small_farm import PYTHON, small_farm
from wheelfarm.cli.main import main


@pytest.fixture(scope="package")
def farm(tmp_path_factory):
    with small_farm(tmp_path_factory.mktemp("farm")) as farm:
        yield farm


class Workspace:
    """A project's folder, whose installers know no index but the farm's stand-in for the default one."""

    def __init__(self, folder, farm):
        self.folder, self.farm = folder, farm
        self.file = folder / "pyproject.toml"
        self.env = {
            "UV_DEFAULT_INDEX": f"{farm.upstream}/simple",
            "UV_CACHE_DIR": folder.parent / "uv-cache",
            "UV_PYTHON": sys.executable,
            "XDG_CONFIG_HOME": folder.parent,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_CACHE_DIR": folder.parent / "pip-cache",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "NETRC": folder.parent / "netrc",
        }

    def write(self, text):
        self.file.write_text(textwrap.dedent(text).lstrip().replace("UPSTREAM", self.farm.upstream))

    def declare(self, *dependencies, more=""):
        head = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
        lines = "".join(f'    "{line}",\n' for line in dependencies)
        self.write(f"{head}dependencies = [\n{lines}]\n{textwrap.dedent(more)}")

    def replace(self, old, new):
        assert old in self.text
        self.file.write_text(self.text.replace(old, new))

    @property
    def text(self):
        return self.file.read_text()

    @property
    def data(self):
        return tomllib.loads(self.text)

    @property
    def settings(self):
        return self.data["tool"]["uv"]

    def use(self, *args, url=None, status=0):
        """Run the command in this process, which saves most of a second."""
        argv, stdout, stderr = ["wheelfarm", "use", url or self.farm.url, *args], io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, {name: str(value) for name, value in self.env.items()}),
            mock.patch.multiple(sys, argv=argv, stdin=io.StringIO(), stdout=stdout, stderr=stderr),
            contextlib.chdir(self.folder),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        assert ended.value.code == status, stdout.getvalue() + stderr.getvalue()
        return CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue())

    def set_up(self, *args, **options):
        """Run `use`, and see that running it again changes nothing."""
        done = self.use(*args, **options)
        before = self.file.read_bytes()
        assert "already set up" in self.use(*args, **options).stdout
        assert self.file.read_bytes() == before
        return done

    def uv(self, *args, **options):
        return run(BIN / "uv", *args, cwd=self.folder, env=self.env, **options)

    def on_macos(self, *args):
        """What uv would install there from the lock."""
        self.uv("sync", "--locked", "--python-platform", "aarch64-apple-darwin", *args)
        return self.installed()

    def installed(self):
        """The channel that each farm package came from, and the version of each other one."""
        found = {}
        for info in self.folder.glob(".venv/lib/*/site-packages/*.dist-info"):
            name, version = info.stem.split("-")
            module = info.parent / name / "__init__.py"
            text = module.read_text() if module.exists() else ""
            found[name.replace("_", "-")] = text.split("'")[1] if text.startswith("CHANNEL") else version
        return found


@pytest.fixture
def project(tmp_path, farm, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "WHEELFARM_TOKEN", "VIRTUAL_ENV"))]:
        monkeypatch.delenv(name)
    (tmp_path / "my app é").mkdir()
    return Workspace(tmp_path / "my app é", farm)
