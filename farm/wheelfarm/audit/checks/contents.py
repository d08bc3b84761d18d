"""The wheel's file name, dist-info folder, METADATA, WHEEL and RECORD tell one story."""

import itertools
from collections.abc import Iterator

from packaging.utils import InvalidWheelFilename, canonicalize_name, canonicalize_version, parse_wheel_filename

from wheelfarm.audit.expected import Expected
from wheelfarm.audit.report import Finding, failure, listing
from wheelfarm.audit.subject import Subject
from wheelfarm.wheels.metadata import parse_requirement

_REPACK = "Adopt it with `wheelfarm publish`, which repacks it under one name and version."
_CHANGED = "The wheel was changed after it was built. Build it again, or repack it with `wheel pack`."


def find(subject: Subject, expected: Expected) -> Iterator[Finding]:
    yield from _names(subject)
    yield from _wheel_file(subject)
    yield from record_findings(subject)
    for text in subject.metadata.all("Requires-Dist"):
        if parse_requirement(text) is None:
            yield failure(f'METADATA requires "{text}", which is no valid requirement.', "Correct it in the project.")


def _names(subject: Subject) -> Iterator[Finding]:
    name, version = subject.metadata.one("Name"), subject.metadata.one("Version")
    if not subject.metadata.one("Metadata-Version"):
        yield failure("METADATA has no Metadata-Version.", "Build the wheel again with a current build backend.")
    try:
        in_filename = parse_wheel_filename(subject.filename)[:2]
    except InvalidWheelFilename as error:
        yield failure(f"The file name is not that of a wheel: {error}.", _REPACK)
    else:
        if _normal(*map(str, in_filename)) != _normal(name, version):
            yield failure(
                f"The file name says {in_filename[0]} {in_filename[1]}, and METADATA says {name} {version}. "
                'pip refuses a renamed wheel with "has inconsistent version".',
                _REPACK,
            )
    if _normal(*subject.dist_info.removesuffix(".dist-info").rpartition("-")[::2]) != _normal(name, version):
        yield failure(f"The folder is {subject.dist_info}, and METADATA says {name} {version}.", _REPACK)


def _normal(name: str, version: str) -> tuple[str, str]:
    return canonicalize_name(name), canonicalize_version(version)


def _wheel_file(subject: Subject) -> Iterator[Finding]:
    if not subject.wheel.one("Wheel-Version").startswith("1."):
        yield failure("WHEEL does not say Wheel-Version 1.", "Build the wheel again with a current build backend.")
    named = sorted("-".join(tag) for tag in itertools.product(*subject.tags))
    inside = sorted(
        "-".join(tag)
        for line in set(subject.wheel.all("Tag"))
        for tag in itertools.islice(itertools.product(*(part.split(".") for part in line.split("-"))), len(named) + 1)
    )
    if named != inside:
        yield failure(
            f"The file name has the tags {listing(named)}, and WHEEL has {listing(inside) or 'none'}.", _REPACK
        )


def record_findings(subject: Subject) -> Iterator[Finding]:
    if not subject.recorded:
        yield failure(f"{subject.dist_info}/RECORD is missing or empty.", _CHANGED)
        return
    exempt = {f"{subject.dist_info}/{name}" for name in ("RECORD", "RECORD.jws", "RECORD.p7s")}
    recorded = {name: entry for name, entry in subject.recorded.items() if name not in exempt and name[-1:] != "/"}
    actual = {name: entry for name, entry in subject.actual.items() if name not in exempt}
    if unlisted := sorted(actual.keys() - recorded.keys()):
        yield failure(f"RECORD does not list {listing(unlisted)}.", _CHANGED)
    if absent := sorted(recorded.keys() - actual.keys()):
        yield failure(f"RECORD lists files that the wheel lacks: {listing(absent)}.", _CHANGED)
    differing = sorted(
        name
        for name in recorded.keys() & actual.keys()
        if recorded[name].digest != actual[name].digest or recorded[name].size not in ("", actual[name].size)
    )
    if differing:
        yield failure(f"RECORD has another hash or size for {listing(differing)}.", _CHANGED)
