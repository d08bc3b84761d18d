import zipfile

import pytest

from support.wheels import make_wheel, write_zip
from wheelfarm.wheels import archive
from wheelfarm.wheels.archive import WheelError, open_archive


def refusal(path):
    with pytest.raises(WheelError) as caught, open_archive(path) as opened:
        opened.fields("METADATA")
    assert str(caught.value).startswith(path.name)
    return str(caught.value)


@pytest.mark.parametrize("name", ["../up.py", "/root.py", "a/../../up.py", "a\\b.py", "./a.py", "a//b.py", "a\nb.py"])
def test_a_member_cannot_leave_its_folder(tmp_path, name):
    assert "not a plain path" in refusal(make_wheel(tmp_path, files={name: ""}))


def test_a_member_cannot_be_there_twice(tmp_path):
    wheel = make_wheel(tmp_path)
    with zipfile.ZipFile(wheel, "a") as file, pytest.warns(UserWarning, match="Duplicate"):
        file.writestr("demo/__init__.py", "")
    assert "holds demo/__init__.py twice" in refusal(wheel)


def test_only_deflate_is_read(tmp_path):
    wheel = make_wheel(tmp_path)
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_BZIP2) as file:
        file.writestr("demo/more.py", "")
    assert "compressed in a way" in refusal(wheel)


def test_a_wheel_has_one_dist_info(tmp_path):
    assert "this has 0" in refusal(write_zip(tmp_path / "demo.whl", {"demo.py": ""}))
    assert "this has 2" in refusal(make_wheel(tmp_path, files={"other-1.dist-info/METADATA": ""}))


def test_the_compression_ratio_is_limited(tmp_path):
    assert "times its size, and the limit is 200" in refusal(make_wheel(tmp_path, files={"zeros": bytes(65 << 20)}))


def test_metadata_is_limited(tmp_path):
    assert "METADATA is larger than the limit" in refusal(make_wheel(tmp_path, metadata=["x" * (17 << 20)]))


def test_the_list_of_members_is_limited_before_it_is_read(tmp_path):
    wheel = write_zip(tmp_path / "demo.whl", {f"{number}{'x' * 60_000}": "" for number in range(300)})
    assert "list of members is larger than the limit" in refusal(wheel)


@pytest.mark.parametrize(("limit", "cause"), [("MAX_MEMBERS", "it has 4 members"), ("MAX_UNPACKED", "it unpacks to")])
def test_members_and_size_are_limited(tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(archive, limit, 3)
    assert cause in refusal(make_wheel(tmp_path))
