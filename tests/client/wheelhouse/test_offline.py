"""Installing from a wheelhouse where there is no network."""

import importlib.util
import json
import shutil
import sys
import sysconfig

import pytest

from support.cli import run
from support.farm import CHANNEL as CANARY_CHANNEL
from support.ray_cluster import run_on_cluster, without_network
from support.stores import CHANNEL
from support.venvs import Venv

pytestmark = pytest.mark.slow


def test_pip_with_nothing_but_the_folder(site, bwrap):
    site.fill("flash-attn")
    moved = site.house.rename(site.folder / "elsewhere")
    python = site.pip_install("--no-index", "--find-links", moved, "flash-attn", prefix=without_network(bwrap))
    assert run(python, "-c", "import flash_attn; print(flash_attn.CHANNEL)").stdout.strip() == str(CHANNEL)


def test_a_ray_task_imports_a_farm_wheel_through_the_printed_line(site, bwrap):
    assert importlib.util.find_spec("torch") is None
    mount = site.folder / "mounted é"
    printed = site.fill("flash-attn", "--mount", mount).stdout.splitlines()[-1]
    site.house.rename(mount)
    driver = f"""import ray
{printed}
@ray.remote
def task():
    import flash_attn, torch
    return flash_attn.CHANNEL, torch.VERSION
print(*ray.get(task.remote()))"""
    # Ray copies the environment that it runs in, so that one only points at this one's packages.
    base = Venv.create(site.folder / "base", sys.executable)
    (base.site / "ray.pth").write_text(sysconfig.get_path("purelib"))
    done = run_on_cluster(bwrap, base.python, "-c", driver, python=base.python)
    assert f"{CHANNEL} 2.8.0" in done.stdout.splitlines()


@pytest.fixture
def roomy(tmp_path):
    """A folder that is removed at once, since torch takes 3 GB as wheels and twice that installed."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_the_real_canary_and_the_real_torch(canary_farm, bwrap, roomy):
    (roomy / "needs.txt").write_text("wheelfarm-canary\n")
    arguments = ("wheelhouse", roomy / "house", "-r", roomy / "needs.txt", "--channel", CANARY_CHANNEL)
    command = json.loads(canary_farm.run(*arguments, "--cache", roomy / "cache", "--json").stdout)["pip"]
    run(bwrap.with_name("python3.11"), "-m", "venv", roomy / "env")
    python = roomy / "env/bin/python"
    run(*without_network(bwrap), python, "-m", "pip", "--isolated", *command[1:], "--no-compile")
    run(python, "-m", "pip", "check")
    check = "import torch, wheelfarm_canary; print(torch.__version__, wheelfarm_canary._C.__name__)"
    assert run(python, "-c", check).stdout.split() == ["2.8.0+cu128", "wheelfarm_canary._C"]
