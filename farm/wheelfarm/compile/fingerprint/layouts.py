"""Types that shape another struct without being named in it.

The `.gpu` file leaves an empty base out of the derived struct, and spreads out the members of a base whose tail padding
is reused. It does the same to `[[no_unique_address]]` members. The base's alignment and packing still apply.
"""

import re

from wheelfarm.compile.fingerprint.errors import NotUnderstoodError, excerpt

_PADDING = b"__nv_no_debug_dummy_end_padding"
_EXPLICIT_LAYOUT = re.compile(rb"__aligned__|__packed__|#pragma pack")
_WITHOUT_DATA = re.compile(rb" \{(?:\s*+(?:char %s\w*\[\d+\]|[^;{}]*\[0\][^;{}]*);)++\}" % _PADDING)
# `std::aligned_storage` holds such a struct. Without a name it is nobody's base.
_UNNAMED = re.compile(rb"Ut\d*_E$")


def may_shape_others(name: bytes, definition: bytes) -> bool:
    """Whether a type has to be hashed even when nothing names it."""
    if definition.startswith(b"typedef "):
        return b"__aligned__" in definition
    padded = _PADDING in definition and bool(_EXPLICIT_LAYOUT.search(definition))
    if (padded or b"[0]" in definition) and _WITHOUT_DATA.match(definition, definition.find(b" {")):
        if _UNNAMED.search(name):
            return False
        raise NotUnderstoodError(
            f"{excerpt(name)} is empty but aligned, and the .gpu file does not show which structs derive from it"
        )
    return padded
