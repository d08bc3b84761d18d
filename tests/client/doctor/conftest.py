import pytest

from support.tiny_torch import tiny_torch
from support.venvs import Venv, private_python


@pytest.fixture(scope="session")
def torch(cache, tmp_path_factory):
    return tiny_torch(cache, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def make_venv(torch, tmp_path_factory):
    """Make an environment with the tiny torch and these wheels."""
    python = private_python(torch.python, tmp_path_factory.mktemp("interpreter"))

    def make(*wheels):
        env = {"UV_DEFAULT_INDEX": torch.index.as_uri()}
        venv = Venv.create(tmp_path_factory.mktemp("my env é"), python, env)
        return venv.install("torch", "nvidia-cuda-runtime-cu12", *wheels)

    return make
