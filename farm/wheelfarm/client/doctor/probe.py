"""Answers one question about the interpreter that runs it, as JSON on the last line of its output.

This runs as a script in the examined environment, on Python 3.9 or newer, with the standard library only.
"""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76


def describe(_: object) -> dict[str, Any]:
    torch = importlib.util.find_spec("torch")
    libc, libc_version = platform.libc_ver()
    return {
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "machine": platform.machine(),
        "glibc": libc_version if libc == "glibc" else None,
        "path": sys.path,
        "suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "torch": str(Path(torch.origin).parent) if torch and torch.origin else None,
    }


def driver(_: object) -> dict[str, Any]:
    """Ask the driver's library, which unlike nvidia-smi knows of compatibility packages and CUDA_VISIBLE_DEVICES."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"cuda": None, "gpus": []}
    version, count = ctypes.c_int(), ctypes.c_int()
    has_version = cuda.cuDriverGetVersion(ctypes.byref(version)) == 0
    if cuda.cuInit(0) == 0:
        cuda.cuDeviceGetCount(ctypes.byref(count))
    return {"cuda": version.value if has_version else None, "gpus": [_gpu(cuda, n) for n in range(count.value)]}


def _gpu(cuda: ctypes.CDLL, ordinal: int) -> tuple[str, int]:
    device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    return name.value.decode(errors="replace"), major.value * 10 + minor.value


def load(request: dict[str, Any]) -> dict[str, Any]:
    """Import torch once, and give each package to the audit's trials, which run in forks."""
    trials: dict[str, Any] = {"__name__": "trials"}
    exec(Path(request["trials"]).read_text(encoding="utf-8"), trials)
    if error := trials["attempt"](importlib.import_module, "torch"):
        return {"torch": error["message"], "archs": [], "packages": {}}
    arch_flags = getattr(getattr(sys.modules["torch"], "_C", None), "_cuda_getArchFlags", None)
    archs = (arch_flags and arch_flags()) or ""
    packages = {name: trials["examine"](package) for name, package in request["packages"].items()}
    return {"torch": None, "archs": archs.split(), "packages": packages}


def main() -> None:
    # This folder's modules must not stand in for the environment's.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    question = {"describe": describe, "driver": driver, "load": load}[sys.argv[1]]
    print("\n" + json.dumps(question(json.load(sys.stdin))), flush=True)
    # Tearing torch down takes a good part of a second.
    os._exit(0)


if __name__ == "__main__":
    main()
