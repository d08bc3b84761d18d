"""The wheel holds its extension modules, for the Python that its name promises."""

import re
from collections.abc import Iterator

from wheelfarm.audit.expected import Expected
from wheelfarm.audit.report import Finding, failure, listing
from wheelfarm.audit.subject import Subject
from wheelfarm.wheels.library import Library

_SKIPPED = (
    "The build skipped the extension, as many do when they find no CUDA or GPU. "
    "Set the variable that forces it, often FORCE_CUDA=1, in the matrix entry's `env`."
)
_PYTHON_IN_NAME = re.compile(r"\.cpython-([0-9]+t?)m?-")


def find(subject: Subject, expected: Expected) -> Iterator[Finding]:
    present = {library.dotted_name for library in subject.libraries}
    present |= {path.partition(".")[0].replace("/", ".") for path in subject.unreadable}
    for module in expected.recipe.modules:
        if module not in present:
            others = f" It has {listing(sorted(present))}." if present else ""
            yield failure(f"The extension module {module} is not in the wheel.{others}", _SKIPPED)
    if not present and not expected.recipe.modules:
        yield failure("The wheel holds no compiled library.", _SKIPPED)
    for library in subject.libraries:
        yield from _fits_python(library, subject)


def _fits_python(library: Library, subject: Subject) -> Iterator[Finding]:
    pythons, abis, _ = subject.tags
    built_for = _PYTHON_IN_NAME.search(library.filename)
    if built_for and library.is_python_module and set(abis) != {f"cp{built_for[1]}"}:
        yield failure(
            f"Only cp{built_for[1]} imports {library.path}, but the wheel is tagged {pythons[0]}-{abis[0]}.",
            "Build the wheel with the Python that it is for, and keep its tags.",
        )
