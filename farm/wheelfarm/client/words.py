"""The values of options that may be repeated, or given as a list with commas."""

from collections.abc import Iterable

from packaging.utils import canonicalize_name


def words(values: Iterable[str] | None) -> tuple[str, ...]:
    split = (word.strip() for value in values or () for word in value.split(","))
    return tuple(dict.fromkeys(filter(None, split)))


def names(values: Iterable[str] | None) -> frozenset[str]:
    """Of packages, extras or groups."""
    return frozenset(map(canonicalize_name, words(values)))
