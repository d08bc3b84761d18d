"""What jobs will cost, from what their packages cost before and from the builds that filled the cache."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from wheelfarm.compile.history import History
from wheelfarm.files import sha256_json
from wheelfarm.job import Job
from wheelfarm.toolchain import conda

_DEVICE_KINDS = ("cicc", "ptxas")


@dataclass(frozen=True)
class Estimate:
    cpu_seconds: float | None
    """None for a package that was never built with this cache."""
    reuses: tuple[str, ...]


def describe_build(job: Job) -> dict[str, Any]:
    """What decides which of a job's steps another job can reuse."""
    inputs = job.inputs
    shared = [inputs[name] for name in ("source", "patches", "options", "env", "debug")]
    return {
        "sources": sha256_json([*shared, conda.identity(job.toolchain)]),
        "torch": str(job.channel.torch),
        "python": job.python,
        "archs": [arch.code for arch in job.archs] if job.recipe.has_device_code else [],
    }


def estimate(jobs: Iterable[Job], history: History) -> dict[str, Estimate]:
    """Estimate each job by id, counting on the kernels of the jobs before it."""
    planned: dict[str, dict[str, dict[str, Any]]] = {}
    estimates = {}
    for job in jobs:
        build = describe_build(job)
        if build["sources"] not in planned:
            finished = history.of(job.package)["builds"]
            planned[build["sources"]] = {
                key: one for key, one in finished.items() if one["sources"] == build["sources"]
            }
        alike = planned[build["sources"]]
        estimates[job.id] = _estimate(job, build, list(alike.values()), history)
        alike[job.id] = build
    return estimates


def _estimate(job: Job, build: dict[str, Any], alike: list[dict[str, Any]], history: History) -> Estimate:
    same_torch = [one for one in alike if one["torch"] == build["torch"]]
    cached = {arch for one in same_torch for arch in one["archs"]}.intersection(build["archs"])
    elsewhere = {arch for one in alike for arch in one["archs"]}.intersection(build["archs"]) - cached
    elsewhere = elsewhere if job.reuse_across_torch else set()
    same_python = any(one["python"] == job.python for one in same_torch)
    same_archs = any(one["archs"] == build["archs"] for one in same_torch)

    reuses = [f"{', '.join(sorted(cached))} kernels"] * bool(cached)
    reuses += [f"{', '.join(sorted(elsewhere))} kernels of another torch, if unchanged"] * bool(elsewhere)
    reuses += ["host code"] * (same_python and same_archs)

    past = history.of(job.package)
    bindings = {file for one in past["builds"].values() for file in one.get("binding_files", ())}
    times = {"cicc": len(build["archs"]) - len(cached) - len(elsewhere), "front end": len(elsewhere)}
    times |= {"ptxas": times["cicc"], "cudafe": not same_torch, "fatbinary": not same_archs, "pch": not same_python}
    seconds = 0.0
    for kind, files in past["steps"].items():
        for file, by_arch in files.items():
            if kind in _DEVICE_KINDS and job.recipe.stand_in(job.target, PurePosixPath(file)) is not None:
                continue
            is_cuda = file in past["steps"].get("cudafe", ())
            host_is_cached = same_archs if is_cuda else same_python if file in bindings else bool(same_torch)
            seconds += times.get(kind, not host_is_cached) * max(cost for cost, _ in by_arch.values())
    return Estimate(seconds if past["builds"] else None, tuple(reuses))
