"""The server's log, on stderr."""

import logging
import re
import time

log = logging.getLogger("wheelfarm.index")

# No header or query is ever logged. This is for a token that somebody pastes into a path, and for URLs in errors.
_SECRETS = re.compile(r"wf_[0-9a-f]{16,}|(?<=://)[^/\s@]+(?=@)|(?<=X-Amz-Signature=)\w+")


class _Formatter(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))

    def format(self, record: logging.LogRecord) -> str:
        return _SECRETS.sub("[hidden]", super().format(record))


def log_to_stderr() -> None:
    """Send our messages, and every library's warnings, through the one formatter that hides secrets."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    log.setLevel(logging.INFO)
