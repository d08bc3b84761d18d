import contextlib
import io

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from support.compiler import MACHINE, compiler_for
from wheelfarm.wheels.elf import BinaryError
from wheelfarm.wheels.library import parse_library

pytestmark = pytest.mark.slow

SOURCE = """
#include <stdio.h>
void elsewhere(void);
__attribute__((visibility("hidden"))) void hidden(void) { elsewhere(); }
void PyInit_ops(void) { puts("hello"); }
"""


@pytest.fixture(scope="module")
def binary(cache):
    return compiler_for(cache).library(SOURCE, "-Wl,--enable-new-dtags,-soname,libops.so.1,-rpath,$ORIGIN:/build")


def test_a_library_is_described(binary):
    library = parse_library(io.BytesIO(binary), "pkg/ops.abi3.so")
    assert (library.machine, library.soname, library.dotted_name) == (MACHINE, "libops.so.1", "pkg.ops")
    assert (library.search_path, library.build_paths, library.has_runpath) == (("$ORIGIN", "/build"), ["/build"], True)
    assert library.is_python_module
    assert "hidden" not in library.exports
    assert library.imports.keys() == {"elsewhere", "puts"}
    assert (library.imports["elsewhere"], library.imports["puts"].library) == (None, "libc.so.6")


def test_a_large_library_is_read_as_pyelftools_reads_it(cache):
    with (compiler_for(cache).cuda_libraries / "libcudart.so.12").open("rb") as file:
        library, elf = parse_library(file, "libcudart.so.12"), ELFFile(file)
        symbols = [
            each for each in elf.get_section_by_name(".dynsym").iter_symbols() if each["st_info"].bind != "STB_LOCAL"
        ]
        needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
        assert {(each.library, each.name) for each in library.versions} == {
            (need.name, version.name) for need, versions in needs for version in versions
        }
        assert list(library.needed) == [
            tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        ]
    undefined = [each for each in symbols if each["st_shndx"] == "SHN_UNDEF"]
    assert library.exports == {each.name for each in symbols} - {each.name for each in undefined}
    assert library.imports.keys() == {each.name for each in undefined if each["st_info"].bind == "STB_GLOBAL"}


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.tuples(st.integers(-2000, 1500), st.integers(0, 255)), max_size=30))
def test_damaged_tables_are_read_or_named_and_never_a_crash(binary, changes):
    damaged = bytearray(binary)
    for place, value in changes:
        damaged[place] = value
    with contextlib.suppress(BinaryError):
        assert len(parse_library(io.BytesIO(damaged), "ops.so").exports) < len(binary)
