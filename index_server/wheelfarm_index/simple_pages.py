"""The pages of the simple repository API, version 1.1, as pure functions.

Every link is relative, so the same page serves under any host or path prefix, and in a static export.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from urllib.parse import quote

API_VERSION = "1.1"


@dataclass(frozen=True, kw_only=True)
class Link:
    """A wheel as a page lists it."""

    filename: str
    version: str
    sha256: str
    size: int
    metadata_sha256: str
    requires_python: str | None
    published: datetime
    yanked: str | None = None
    """The reason, which may be empty, or None when the wheel is not yanked."""


def file_path(sha256: str, filename: str) -> str:
    """A file's URL relative to its channel. It lies under the channel because uv scopes credentials by prefix."""
    return f"files/{sha256}/{quote(filename)}"


def project_list_html(names: Iterable[str]) -> str:
    """The page at `/{channel}/simple/`."""
    return _html("Simple index", (f'<a href="{quote(name)}/">{escape(name)}</a>' for name in names))


def project_list_json(names: Iterable[str]) -> str:
    return _json({"projects": [{"name": name} for name in names]})


def project_html(name: str, links: Sequence[Link]) -> str:
    """The page at `/{channel}/simple/{name}/`."""
    return _html(f"Links for {name}", (_anchor(link, "../../") for link in links))


def project_json(name: str, links: Sequence[Link]) -> str:
    versions = list(dict.fromkeys(link.version for link in links))
    return _json({"name": name, "versions": versions, "files": [_file(link) for link in links]})


def flat_html(channel: str, links: Sequence[Link]) -> str:
    """The page at `/{channel}/flat/`, for `--find-links`."""
    # uv ignores the yanked mark on such a page, and would install the wheel.
    return _html(f"Links for {channel}", (_anchor(link, "../") for link in links if link.yanked is None))


def _html(title: str, anchors: Iterable[str]) -> str:
    head = f'<meta charset="utf-8"><meta name="pypi:repository-version" content="{API_VERSION}">'
    body = "".join(f"{anchor}<br>\n" for anchor in anchors)
    return (
        f'<!DOCTYPE html>\n<html lang="en">\n<head>{head}<title>{escape(title)}</title></head>\n'
        f"<body>\n<h1>{escape(title)}</h1>\n{body}</body>\n</html>\n"
    )


def _anchor(link: Link, to_channel: str) -> str:
    attributes = {
        "href": f"{to_channel}{file_path(link.sha256, link.filename)}#sha256={link.sha256}",
        "data-requires-python": link.requires_python or None,
        "data-core-metadata": f"sha256={link.metadata_sha256}",
        "data-dist-info-metadata": f"sha256={link.metadata_sha256}",
        "data-yanked": link.yanked,
    }
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value is not None)
    return f"<a {written}>{escape(link.filename)}</a>"


def _json(page: dict[str, object]) -> str:
    return json.dumps({"meta": {"api-version": API_VERSION}, **page}, separators=(",", ":"))


def _file(link: Link) -> dict[str, object]:
    # pip 23.0 crashes on the older key `dist-info-metadata` in JSON, so only `core-metadata` is sent.
    return {
        "filename": link.filename,
        "url": f"../../{file_path(link.sha256, link.filename)}",
        "hashes": {"sha256": link.sha256},
        **({"requires-python": link.requires_python} if link.requires_python else {}),
        "core-metadata": {"sha256": link.metadata_sha256},
        "size": link.size,
        "upload-time": link.published.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "yanked": False if link.yanked is None else link.yanked or True,
    }
