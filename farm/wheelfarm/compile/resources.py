"""How many cores and how much memory this process may use, in a container as on a whole machine."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def _settings(controller: str, name: str, membership: Path, cgroups: Path) -> Iterator[tuple[Path, list[str]]]:
    """The file `name` of this process's control group and of each one above it. Version 2 has controller ''."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for file in (cgroups / controller / folder / name for folder in (group, *group.parents)):
                if file.is_file():
                    yield file, file.read_text().split()


def memory_limit(membership: Path = Path("/proc/self/cgroup"), cgroups: Path = _CGROUPS) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        limits += [int(words[0]) for _, words in _settings(controller, name, membership, cgroups) if words[0].isdigit()]
    return min(limits)


def cores(membership: Path = Path("/proc/self/cgroup"), cgroups: Path = _CGROUPS) -> int:
    quotas = [words for _, words in _settings("", "cpu.max", membership, cgroups)]
    for file, words in _settings("cpu", "cpu.cfs_quota_us", membership, cgroups):
        quotas.append([words[0], file.with_name("cpu.cfs_period_us").read_text()])
    allowed = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([len(os.sched_getaffinity(0)), *allowed])
