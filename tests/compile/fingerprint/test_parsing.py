"""The fingerprint's readers, on text in the form that cicc and the preprocessor write."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfarm.compile.fingerprint import fingerprint
from wheelfarm.compile.fingerprint.gpu_file import as_word, read_pieces

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

STATIC = "___device__(static  __no_sc__) __inline__ "
MARKED = "__attribute__((global)) void __attribute__((%s)) k() {}"


def gpu(types="", functions="", body=""):
    return (
        f'typedef char __nv_bool;\n#include "crt/device_runtime.h"\n{types}\n#include "common_functions.h"\n'
        f'{functions}\n__global__ __var_used__ void _Z1kv(void){{\n# 1 "kernel.cu"\n{{\n{body}\n}}}}\n'
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fingerprint")


@pytest.fixture(scope="module")
def of(folder):
    def fingerprint_of(gpu_text=None, source=""):
        (folder / "a.gpu").write_bytes((gpu() if gpu_text is None else gpu_text).encode("latin-1"))
        (folder / "a.ii").write_bytes(f'# 1 "kernel.cu"\n{source}\n'.encode("latin-1"))
        return fingerprint(folder / "a.gpu", folder / "a.ii")

    return fingerprint_of


def digests(*results):
    assert all(result.digest for result in results), results
    return {result.digest for result in results}


FRAGMENTS = ["{", "}", "}}", ";", "'", r"\"", "\\\\", r"\n", " ", "__T1", "__T2", "[[a(b)]]", "#pragma x", "# 1 ", "k"]
strings = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map(lambda parts: '"{}"'.format("".join(parts)))
GENERATED = ["__T%d", "__C%d", "__cuda_local_var_%d_7_non_const_x", "__1_%d_3_x"]


@seeded
@given(st.lists(st.integers(0, 4), min_size=1, max_size=8), st.permutations(range(95, 105)), st.sampled_from(GENERATED))
def test_renumbering_generated_names_keeps_the_digest(of, uses, numbers, name):
    before, after = ("\n".join(f"{name % table[use]}++;" for use in uses) for table in (range(5), numbers))
    assert len(digests(of(gpu(body=before)), of(gpu(body=after)))) == 1


@seeded
@given(*[st.lists(st.integers(0, 3), min_size=4, max_size=4)] * 2, st.sampled_from(GENERATED))
def test_only_a_one_to_one_renumbering_keeps_it(of, first, second, name):
    results = [of(gpu(body="\n".join(f"{name % use}++;" for use in uses))) for uses in (first, second)]
    alike = [first.index(use) for use in first] == [second.index(use) for use in second]
    assert (len(digests(*results)) == 1) == alike


@seeded
@given(strings, strings)
def test_strings_count_byte_for_byte(of, first, second):
    results = [of(gpu(body=f"printf({string});")) for string in (first, second)]
    assert len(digests(*results)) == len({first, second})


@seeded
@given(st.lists(strings, max_size=4), st.data())
def test_pieces_are_whole_whatever_their_strings_and_markers(folder, contents, data):
    lines, expected = ["typedef char __nv_bool;", '#include "common_functions.h"'], []
    for number, string in enumerate(contents):
        for line in (f"void f{number}(", "int x){", "{", f"g({string});", "if (x) { x++; }", "}}"):
            lines += [*data.draw(st.lists(st.sampled_from(["", '# 7 "{.h" 3', "#endif"]), max_size=2)), line]
        word = as_word(string[1:-1].encode()).decode()
        expected.append(f"void f{number}(\nint x){{\n{{\ng( {word} );\nif (x) {{ x++; }}\n}}}}".encode())
    (folder / "pieces.gpu").write_text("\n".join(lines) + "\n")
    assert list(read_pieces(folder / "pieces.gpu")) == expected


@seeded
@given(st.lists(st.sets(st.integers(0, 5)), min_size=6, max_size=6), st.integers(0, 5), st.booleans())
def test_a_change_counts_exactly_when_the_kernel_reaches_it(of, edges, changed, as_types):
    def text(sizes):
        if as_types:
            members = ["".join(f"struct _Z{to} *m{to};\n" for to in sorted(targets)) for targets in edges]
            types = "".join(f"struct _Z{n} {{\nint a[{sizes[n]}];\n{members[n]}}};\n" for n in range(6))
            return gpu(types=types, body="struct _Z0 x;")
        calls = ["".join(f"_Z{to}();\n" for to in sorted(targets)) for targets in edges]
        functions = "".join(f"{STATIC}int _Z{n}(void){{\n{{\n{calls[n]}return {sizes[n]};\n}}}}\n" for n in range(6))
        return gpu(functions=functions, body="_Z0();")

    reached = {0}
    for _ in edges:
        reached = reached.union(*(edges[node] for node in reached))
    results = of(text([1] * 6)), of(text([1 + (node == changed) for node in range(6)]))
    assert (len(digests(*results)) == 2) == (changed in reached)


@seeded
@given(strings, st.sampled_from(["", "'\"'", "'\\''", "1'000", 'R"x(")x"', 'R"(\n# 3 "b.h"\n")"']))
def test_literals_neither_hide_an_annotation_nor_count_as_one(of, string, other):
    before = f"f({other}, {string});"
    assert len(digests(of(), of(source=before))) == 1
    assert "not a literal" in of(source=before + MARKED % "maxnreg(n)").reason


@seeded
@given(st.data())
def test_damage_never_raises(of, data):
    def damaged(text):
        start = data.draw(st.integers(0, len(text)))
        junk = data.draw(st.text("{}()[];\"'#\\\n\0\xff _a1", max_size=4))
        return text[:start] + junk + text[start + data.draw(st.integers(0, 30)) :]

    whole = gpu("struct S {\nint a;};\ntypedef struct S T;", STATIC + 'void f(void){\n{\ng("x");\n}}', "T t;")
    result = of(damaged(whole), damaged("#pragma nv_abi a(1)\n[[likely]];" + MARKED % "launch_bounds(1, 2, 3)"))
    assert (result.digest is None) != (result.reason is None)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "does not start"),
        ("typedef char __nv_bool;\nstruct S;\n", "no section of definitions"),
        (gpu()[:-3], "ends inside a declaration"),
        (gpu(types="#define int long"), "unknown directive: #define int long"),
        (gpu(body="x = '{';\n}"), "stray quote"),
        (
            gpu(functions=f"{STATIC}void f(void){{}}__global__ __var_used__ void g(void){{}}"),
            "more than one definition",
        ),
    ],
)
def test_a_gpu_file_in_another_form_has_no_digest(of, text, reason):
    assert reason in of(text).reason


@pytest.mark.parametrize(
    "declaration",
    [
        "class S { int a[@]; };",
        "struct S { struct Inner { int a[@]; } b; };",
        "struct S { int a[@]; } variable;",
        "#pragma novel @",
        "___device__(novel  __no_sc__) int f(void){\nreturn @;\n}",
        STATIC + "int *__attribute__((novel)) f(void){\nreturn @;\n}",
    ],
)
def test_a_declaration_in_an_unknown_form_is_hashed(of, declaration):
    assert len(digests(*(of(gpu(types=declaration.replace("@", value))) for value in "12"))) == 2


@pytest.mark.parametrize(
    "annotation",
    [
        "int x __attribute__((novel(@)));",
        "int x __attribute__ (( unused, __novel__ ( @ ) ));",
        'int x __attribute__((novel("@")));',
        "[[vendor::novel(@)]] int x;",
        "[[novel]] int x[@];",
        'int x __attribute__((\n# 1 "kernel.cu" 3 4\nnovel(@)));',
        "#pragma nv_abi preserve_n_data(@)\nint f();",
        "  # pragma novel\nint x[@];",
        MARKED % "launch_bounds(Traits<A>::threads, 1, @)",
    ],
)
def test_an_unknown_annotation_is_hashed_with_its_declaration(of, annotation):
    results = [of(source=annotation.replace("@", value)) for value in "12"]
    assert len(digests(of(), *results)) == 3


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\nint x __attribute__((novel(n + 1)));", "kernel.cu:2: novel has an argument that is not a literal: n + 1"),
        ("#pragma nv_abi preserve_n_data(8) preserve_n_control(n)", "not a literal"),
        (MARKED % "launch_bounds(1, 2, Traits<A, 3>::blocks)", "not a literal"),
        ("__attribute__((tile_global)) void k() {}", "tile kernels"),
        ("[[using vendor: novel]] int x;", "cannot read"),
        ("<:<:novel:>:> int x;", "cannot read"),
        ("__declspec(novel) int x;", "cannot read"),
        ("int x __attribute__((novel(", "cannot read"),
        ('# 1 "caf\xe9.h"\nif (x) [[likely]] {}', "spell this file's name"),
    ],
)
def test_an_annotation_whose_text_does_not_tell_its_effect_has_no_digest(of, source, reason):
    assert reason in of(source=source).reason


def test_annotations_inside_functions_of_a_file_without_device_code_do_not_count(of):
    host = '# 1 "host.h"\nvoid f() { [[assume(x > 1)]]; if (x) [[likely]] {} }\n' + MARKED % "maxnreg(n)"
    assert len(digests(of(), of(source=host))) == 1


def run_module(*arguments):
    command = [sys.executable, "-m", "wheelfarm.compile.fingerprint", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_module_prints_json(of, folder):
    expected = of()
    assert json.loads(run_module(folder / "a.gpu", folder / "a.ii").stdout) == asdict(expected)
    missing = run_module(folder / "gone.gpu", folder / "a.ii")
    assert missing.returncode == 0
    assert "gone.gpu cannot be read" in json.loads(missing.stdout)["reason"]


def test_the_module_explains_its_arguments():
    done = run_module()
    assert done.returncode == 2
    assert "GPU_FILE PREPROCESSED" in done.stderr
