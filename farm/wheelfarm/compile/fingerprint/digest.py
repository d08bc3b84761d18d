"""The fingerprint: one hash over all that can reach the PTX."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfarm.compile.fingerprint.annotations import builtin_headers, hidden_annotations
from wheelfarm.compile.fingerprint.declarations import read_declarations
from wheelfarm.compile.fingerprint.errors import NotUnderstoodError
from wheelfarm.compile.fingerprint.gpu_file import as_word, read_pieces
from wheelfarm.compile.fingerprint.program import Program
from wheelfarm.compile.fingerprint.renumbering import generated_lookalikes, renumber
from wheelfarm.compile.fingerprint.source import Source

VERSION = 1
"""Part of every digest and cache key. Raise it with any change to what is hashed."""


@dataclass(frozen=True)
class Fingerprint:
    """Under one toolchain, flags and module id, equal digests mean equal PTX. Without a digest, compile."""

    digest: str | None
    reason: str | None = None
    """Why there is no digest."""


def fingerprint(gpu_file: Path, preprocessed: Path) -> Fingerprint:
    """Fingerprint one arch's device code from cicc's `.gpu` output and the `.cpp1.ii` file that cicc read."""
    digest = hashlib.sha256(b"wheelfarm fingerprint %d\n" % VERSION)
    try:
        for part in _parts(gpu_file, preprocessed):
            digest.update(len(part).to_bytes(8))
            digest.update(part)
    except NotUnderstoodError as error:
        return Fingerprint(None, str(error))
    except OSError as error:
        return Fingerprint(None, f"{error.filename} cannot be read: {error.strerror}")
    return Fingerprint(digest.hexdigest())


def _parts(gpu_file: Path, preprocessed: Path) -> Iterator[bytes]:
    source = Source(preprocessed.read_bytes())
    annotations = list(hidden_annotations(source))
    # Line numbers are all that ties an annotation to its place in the .gpu file, so annotated files keep theirs.
    pieces = read_pieces(gpu_file, keep_lines_of={annotation.file for annotation in annotations})
    program = Program(read_declarations(pieces))

    # NaNs of any sign and payload are printed alike.
    if any(word.startswith(b"__builtin_nan") for word in program.words):
        raise NotUnderstoodError("device code holds a NaN constant, whose bits the .gpu file does not show")

    yield from renumber(program.texts(), keep=generated_lookalikes(source.code))
    yield from builtin_headers(source)
    for annotation in annotations:
        if annotation.local and as_word(annotation.file) not in program.words:
            continue
        if annotation.problem:
            raise NotUnderstoodError(f"{annotation.place}: {annotation.problem}")
        yield b"%s:%d: %s" % (annotation.file, annotation.line, annotation.declaration)
