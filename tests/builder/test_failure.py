import pytest

from wheelfarm.builder.failure import first_error

NOISE = """\
[1/3] c++ -Werror=return-type -c /wheelfarm/src/error.cpp -o error.o
/wheelfarm/src/error.cpp:3:1: warning: unused variable 'error'
ptxas info    : 0 bytes gmem
FAILED: a.o
not compiled, because another file failed
"""
AFTERMATH = "ninja: build stopped: subcommand failed.\nRuntimeError: Error compiling objects for extension\n"


@pytest.mark.parametrize(
    "error",
    [
        "csrc/a.cpp:4:9: error: 'x' was not declared in this scope\n    4 |   x = 1;\n      |   ^",
        "csrc/a.cpp:1:10: fatal error: cudnn.h: No such file or directory",
        'csrc/a.cu(12): error: identifier "x" is undefined',
        "nvcc fatal   : Unknown option '-fPIC'",
        "ptxas error   : Entry function 'k' uses too much shared data",
        "/wheelfarm/toolchain/bin/ld: cannot find -lmpi: No such file or directory",
        "csrc/a.cu sm_80 cicc: error: out of memory although it ran alone, with 3.0 GiB. Raise the limit.",
    ],
)
def test_the_first_compiler_error_is_shown(error):
    log = f"{NOISE}{error.replace('csrc/', '/wheelfarm/src/csrc/')}\nb.cpp:1:1: error: second\n{AFTERMATH}"
    assert first_error(log) == error


def test_without_one_the_last_exception_or_the_end_is_shown():
    assert first_error("KeyError: 'a'\nModuleNotFoundError: No module named 'b'\nERROR Backend exited").startswith(
        "Mod"
    )
    assert first_error("building\nwe need a GPU\n") == "building\nwe need a GPU"
