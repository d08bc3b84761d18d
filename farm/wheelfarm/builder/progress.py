"""Showing a build's progress on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn


class Lines:
    """Plain lines, for logs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._warned: set[str] = set()
        self._files_done: dict[str, int] = {}

    def say(self, text: str) -> None:
        with self._lock:
            print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        """Say `text` once, however many jobs meet it."""
        with self._lock:
            new = text not in self._warned
            self._warned.add(text)
        if new:
            self.say(f"warning: {text}")

    def stage(self, job: str, doing: str) -> None:
        self.say(f"{job}: {doing}")

    def files(self, job: str, done: int, total: int) -> None:
        if done > self._files_done.get(job, 0):
            self._files_done[job] = done
            self.say(f"{job}: {done} of {total} files")

    def finish(self, job: str, outcome: str) -> None:
        self.say(f"{job}: {outcome}")


class _Bars(Lines):
    def __init__(self, bars: Progress) -> None:
        super().__init__()
        self._bars = bars
        self._rows: dict[str, TaskID] = {}

    def say(self, text: str) -> None:
        self._bars.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def stage(self, job: str, doing: str) -> None:
        if job not in self._rows:
            self._rows[job] = self._bars.add_task(job, total=None, doing=doing)
        self._bars.update(self._rows[job], doing=doing)

    def files(self, job: str, done: int, total: int) -> None:
        # One more than the files, so that the bar and its clock run on until the job is done.
        self._bars.update(self._rows[job], completed=done, total=total + 1, doing=f"{done} of {total} files")

    def finish(self, job: str, outcome: str) -> None:
        if job in self._rows:
            self._bars.remove_task(self._rows.pop(job))
        super().finish(job, outcome)


@contextmanager
def show_progress() -> Iterator[Lines]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    name, doing = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[doing]}"))
    columns = (SpinnerColumn(), name, BarColumn(20), doing, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bars:
        yield _Bars(bars)
