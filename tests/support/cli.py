"""Running the installed `wheelfarm` command as a user would."""

import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
REPO = Path(__file__).parents[2]


def run(*argv, cwd=None, env=None, status=0, stdin=""):
    """Run a program and assert its exit status, unless `status` is None."""
    done = subprocess.run(
        [str(arg) for arg in argv],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def wheelfarm(*args, **options):
    return run(BIN / "wheelfarm", *args, **options)
