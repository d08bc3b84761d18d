"""Renumbers the names that cicc makes up, which count lines and temporaries of the whole file, host code included."""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator

# Temporaries and labels, unnamed types, the prefix of locals, and the prefix of a pack's parameters. The pattern starts
# with its literal and looks back afterwards, which lets the search skip ahead.
_GENERATED = re.compile(rb"__(?<![\w$]__)([TC]\d++\b|cuda_local_var_\d++_\d++_|\d++_\d++_\d++_)")
_BATCH = 256


def generated_lookalikes(source: bytes) -> set[bytes]:
    """Names in the source that look generated. They may be symbols in the PTX, so they must keep their numbers."""
    return set(_GENERATED.findall(source))


def renumber(texts: Iterable[bytes], keep: set[bytes]) -> Iterator[bytes]:
    """Yield parts that are equal for two runs of texts only when these differ by a one-to-one renumbering."""
    numbers: defaultdict[bytes, int] = defaultdict(itertools.count().__next__)
    remaining = iter(texts)
    while batch := list(itertools.islice(remaining, _BATCH)):
        parts = _GENERATED.split(b"\n".join(batch))
        yield b"\0".join(parts[::2])
        yield array("I", map(numbers.__getitem__, parts[1::2])).tobytes()
    yield b" ".join(name if name in keep else name.translate(None, b"0123456789") for name in numbers)
