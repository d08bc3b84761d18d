"""wheelfarm-canary, the small extension in kernels/canary."""

from pathlib import Path

from wheelfarm.recipe import Recipe


class Canary(Recipe):
    modules = ("wheelfarm_canary._C",)
    imports = ("wheelfarm_canary",)
    reuse_across_torch = True
    check = Path(__file__).with_name("check.py")
    check_runs_on_cpu = True
