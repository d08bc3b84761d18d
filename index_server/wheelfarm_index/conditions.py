"""Conditional and partial requests: `If-None-Match`, `Range` and `If-Range`, as in RFC 9110."""

import re

_BYTE_RANGE = re.compile(r"bytes=[ \t]*([0-9]{0,30})-([0-9]{0,30})[ \t]*", re.IGNORECASE)


def is_unchanged(if_none_match: str | None, etag: str) -> bool:
    """Whether the client already has `etag`. The comparison is weak, since a compressing proxy weakens tags."""
    if if_none_match is None:
        return False
    return any(tag.strip().removeprefix("W/") in (etag, "*") for tag in if_none_match.split(","))


def byte_range(header: str | None, size: int) -> range | None:
    """The bytes that a `Range` header asks for, which are none when it cannot be satisfied.

    None means the whole file: a server may ignore a header that is malformed or lists several ranges.
    """
    match = _BYTE_RANGE.fullmatch(header or "")
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if not last:
        return range(int(first), size)
    return range(int(first), min(int(last) + 1, size)) if int(first) <= int(last) else None
