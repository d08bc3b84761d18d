"""A change to pyproject.toml: checked before it is written, and written in the file's own encoding and line ends."""

import codecs
import re
import shutil
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from wheelfarm.client.requirements.urls import redact
from wheelfarm.client.use.blocks import Keys
from wheelfarm.client.use.editing import with_content
from wheelfarm.errors import WheelfarmError
from wheelfarm.files import encoding_of, read_user_text, replacing

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
# Python's `utf-16` and `utf-32` write this machine's byte order, whatever the file had.
_BIG_ENDIAN = {codecs.BOM_UTF16_BE: "utf-16-be", codecs.BOM_UTF32_BE: "utf-32-be"}


@dataclass(frozen=True)
class Change:
    path: Path
    before: str
    after: str

    def __bool__(self) -> bool:
        return self.before != self.after

    def diff(self) -> str:
        name = str(self.path)
        lines = unified_diff(self.before.splitlines(), self.after.splitlines(), name, name, lineterm="")
        return redact("\n".join(lines))

    def write(self) -> None:
        target = self.path.resolve()
        old = target.read_bytes()
        text = _with_line_ends_of(old.decode(encoding_of(old)), self.after)
        big_endian = next((encoding for mark, encoding in _BIG_ENDIAN.items() if old.startswith(mark)), None)
        with replacing(target) as scratch:
            scratch.write_bytes(f"\ufeff{text}".encode(big_endian) if big_endian else text.encode(encoding_of(old)))
            shutil.copymode(target, scratch)


def read_content(path: Path) -> dict[str, Any]:
    return tomllib.loads(read_user_text(path))


def change_to(path: Path, content: Mapping[str, Any], remarks: Mapping[Keys, str]) -> Change:
    """The change that gives the file this `content`. `remarks` become comments beside keys that are new."""
    before = read_user_text(path)
    if tomllib.loads(before) == content:
        return Change(path, before, before)
    try:
        after = with_content(before, content, remarks)
        if tomllib.loads(after) == content:
            return Change(path, before, after)
    except (TOMLKitError, ValueError):
        pass
    wanted = redact(tomlkit.dumps({"tool": {"uv": content["tool"]["uv"]}}))
    raise WheelfarmError(f"{path}: its layout cannot be edited safely, so it is unchanged. Set by hand:\n{wanted}")


def _with_line_ends_of(original: str, text: str) -> str:
    """Each line ends as it did in `original`, and a new one as most do."""
    ends = {(bare := line.rstrip("\r\n")): line[len(bare) :] for line in _LINE.findall(original)}
    usual = Counter(re.findall(r"\r\n|\r|\n", original) or ["\n"]).most_common(1)[0][0]
    return "".join(line + (ends.get(line) or usual) for line in text.removesuffix("\n").split("\n"))
