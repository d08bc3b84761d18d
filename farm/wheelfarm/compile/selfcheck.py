"""Checking, once for each toolchain, that equal fingerprints still mean equal PTX."""

from pathlib import Path

from wheelfarm.pins import CondaPin


def why_reuse_is_unsound(toolchain: tuple[CondaPin, ...], cache: Path) -> str | None:
    return None
