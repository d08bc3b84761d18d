"""Editing a pyproject.toml however it was laid out and saved."""

import codecs
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfarm.client.use.document import change_to

HEAD = '# top\n[project]\nname = "café"\ndependencies = [\n\t"a",  # first\n\t# between\n\t"b",\n]\n'
INDEX = {"name": "wheelfarm", "url": "https://wheels.example.com/"}
PARTS = [
    "[tool.uv]\n# about dev\npackage = false  # an app\n",
    '[tool.uv.sources]\n# about b\nb = { url = "https://example.com/b.whl#sha256=0" }  # old\nc = { path = "c" }\n',
    '[[tool.uv.index]]\nname = "one"  # mirror\nurl = "https://example.com/one"\n',
    '[[tool.uv.index]]\nname = "two"\nurl = "https://example.com/two"\n',
    "[tool.ruff]\nline-length = 99\n",
    '# for the build\n[build-system]\nrequires = ["""x # y"""]\n',
    "[tool.uv.workspace]\nmembers = []\n",
]


def edit(path, text):
    content = tomllib.loads(text)
    content["project"]["dependencies"][0] = "a; sys_platform == 'linux'"
    uv = content.setdefault("tool", {}).setdefault("uv", {})
    uv["no-build-package"] = ["a"]
    uv["index"] = [INDEX, *uv.get("index", [])]
    uv.setdefault("sources", {}).pop("b", None)
    uv["sources"]["a"] = [{"index": "wheelfarm", "extra": "x"}, {"index": "wheelfarm", "extra": "y"}]
    change = change_to(path, content, {("tool", "uv", "no-build-package"): "why"})
    assert tomllib.loads(change.after) == content
    return change


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(PARTS), unique=True), st.sampled_from(["", "\n"]))
def test_tables_in_any_order_keep_their_lines_and_their_order(tmp_path_factory, parts, gap):
    text = gap.join([HEAD, *parts])
    path = tmp_path_factory.getbasetemp() / "layout.toml"
    path.write_text(text)
    after = edit(path, text).after
    assert "  # first\n" in after
    assert "# old" in after or "# old" not in text
    remaining = iter(after.splitlines())
    assert all(line in remaining for line in text.splitlines() if line and not line.startswith(('\t"a"', "b = ")))


@pytest.mark.parametrize(
    "tail",
    [
        "[tool]\nuv = { package = false }\n",
        "[tool]\nuv.package = false\n",
        '[tool.uv]\nindex = [{ url = "https://example.com/" }]\nsources = { b = { path = "b" } }\n',
        '[tool.uv]\nsources.b = { path = "b" }\nsources.c.path = "c"\n',
        '[tool.uv.sources.b]\npath = "b"\n[[tool.uv.sources.a]]\npath = "a"\n',
        "[\"tool\" . 'uv']\npackage = false",
    ],
)
def test_other_spellings_of_tables(tmp_path, tail):
    (tmp_path / "p.toml").write_text(HEAD + tail)
    assert edit(tmp_path / "p.toml", HEAD + tail).after.startswith("# top\n")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_the_encoding_and_line_ends_stay(tmp_path, mark, encoding, end):
    path = tmp_path / "pyproject.toml"
    path.write_bytes(mark + HEAD.replace("\n", end).encode(encoding))
    change = edit(path, HEAD)
    change.write()
    assert path.read_bytes() == mark + change.after.replace("\n", end).encode(encoding)


def test_a_link_and_the_files_mode_stay(tmp_path):
    real, link = tmp_path / "real.toml", tmp_path / "pyproject.toml"
    real.write_text(HEAD)
    real.chmod(0o640)
    link.symlink_to(real)
    edit(link, HEAD).write()
    assert link.is_symlink()
    assert "wheelfarm" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640
