"""The server's log, on stderr."""

import asyncio
import logging
import re
import sys
import time
from contextlib import suppress

log = logging.getLogger("wheelfarm.index")

# No header or query is ever logged. These are for a token that somebody pastes into a path, and for URLs in errors.
_TOKEN = re.compile(r"wf_[0-9a-f]{16,}")
_IN_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=X-Amz-Signature=)\w+")
_HIDDEN = "[hidden]"


def _timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = _IN_URL.sub(_HIDDEN, _TOKEN.sub(_HIDDEN, super().format(record)))
        return f"{_timestamp()} {record.levelname} {message}"


def log_to_stderr() -> None:
    """Send our messages, and every library's warnings, through the formatter that hides secrets."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    log.setLevel(logging.INFO)
    # It warns of every connection to the bucket that is not kept for reuse.
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)


class AccessLog:
    """Writes the lines of one turn of the event loop together. A `logging` record costs as much as a page does."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, line: str) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_soon(self._write)
        self._lines.append(line)

    def _write(self) -> None:
        lines, self._lines, now = self._lines, [], _timestamp()
        with suppress(OSError):
            sys.stderr.write(_TOKEN.sub(_HIDDEN, "".join(f"{now} INFO {line}\n" for line in lines)))
            sys.stderr.flush()
