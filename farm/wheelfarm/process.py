"""The one place that starts helper programs and waits for them."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelfarm.errors import WheelfarmError

Argv = Sequence[str | os.PathLike[str]]


class CommandError(WheelfarmError):
    """A program failed. `output` holds what it wrote."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(f"{message}\n{output.strip()}".strip())
        self.output = output


def run(
    argv: Argv,
    *,
    doing: str,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Run a program and capture its output. `doing` labels a failure, as in "installing torch failed"."""
    try:
        done = subprocess.run(
            argv, cwd=cwd, env=env, input=stdin, timeout=timeout, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise CommandError(f"{doing} failed: cannot run {os.fspath(argv[0])}: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"{doing} did not finish in {error.timeout:g} s.") from error
    if check and done.returncode != 0:
        raise CommandError(f"{doing} failed:", done.stderr or done.stdout)
    return done
