"""Choosing a simple page's content type from an `Accept` header."""

import re
from functools import lru_cache

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"
LEGACY_HTML = "text/html"
CONTENT_TYPES = (JSON, HTML, LEGACY_HTML)

_LATEST = {"application/vnd.pypi.simple.latest+json": JSON, "application/vnd.pypi.simple.latest+html": HTML}
_QUALITY = re.compile(r"[01](\.[0-9]*)?|\.[0-9]+")
_QUOTED = re.compile(r'"[^"]*"')


@lru_cache(maxsize=64)
def negotiate(accept: str) -> str | None:
    """The type that the client likes best, or None when it accepts none of ours.

    Among equals, a type that is named beats one that a wildcard admits, and then JSON beats HTML. A client that names
    no type may predate JSON pages, so `*/*` gets `text/html`.
    """
    qualities = _qualities(accept) if accept.strip() else {"*/*": 1.0}

    def rank(content_type: str) -> tuple[float, bool, bool]:
        if content_type in qualities:
            return qualities[content_type], True, False
        family = content_type.partition("/")[0]
        return qualities.get(f"{family}/*", qualities.get("*/*", 0)), False, content_type == LEGACY_HTML

    best = max(CONTENT_TYPES, key=rank)
    return best if rank(best)[0] > 0 else None


def named_type(text: str) -> str | None:
    """The type that a `?format=` parameter names. An unescaped `+` arrives as a space."""
    name = text.replace(" ", "+").lower()
    return name if name in CONTENT_TYPES else _LATEST.get(name)


def _qualities(accept: str) -> dict[str, float]:
    qualities: dict[str, float] = {}
    for entry in _QUOTED.sub("", accept.lower()).split(","):
        name, *parameters = (part.strip() for part in entry.split(";"))
        quality = next((parameter[2:] for parameter in parameters if parameter.startswith("q=")), "1")
        if _QUALITY.fullmatch(quality):
            name = _LATEST.get(name, name)
            qualities[name] = max(qualities.get(name, 0), min(float(quality), 1))
    return qualities
