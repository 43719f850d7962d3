import stat
import subprocess

import pytest

from tests.trials.scripts import patch_for
from tfdata_doctor.edits.sources import Sources
from tfdata_doctor.edits.unified import Diff, Rewritten
from tfdata_doctor.errors import Refused, TfdataDoctorError

TEXT = "a = 'é'\n" + "pass\n" * 10 + "b = 1\n"


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT, "utf-8"),
        (TEXT.replace("\n", "\r\n"), "utf-8"),
        ("\ufeff" + TEXT, "utf-8"),
        ("# coding: latin-1\n" + TEXT, "latin-1"),
        (TEXT.rstrip(), "utf-8"),
    ],
)
def test_the_diff_and_the_written_file_keep_encoding_line_ends_and_permissions(tmp_path, text, encoding):
    file = tmp_path / "my data.py"
    file.write_bytes(text.encode(encoding))
    file.chmod(0o751)
    first = text.replace("a =", "aa =")
    second = first.replace("b = 1", "b = 2")
    sources = Sources().with_patch(patch_for(file.name, text, first, encoding))
    sources = sources.with_patch(patch_for(file.name, first, second, encoding))
    assert file.read_bytes() == text.encode(encoding)
    sources.write()
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (second.encode(encoding), 0o751)
    subprocess.run(["git", "apply", "--reverse"], input=bytes(sources.diff()), check=True)
    assert file.read_bytes() == text.encode(encoding)


def test_nothing_is_written_if_any_file_changed_meanwhile(tmp_path):
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text("x = 1\n")
    sources = Sources().with_patch(Diff(dict.fromkeys(("a.py", "b.py"), Rewritten(b"x = 1\n", b"x = 2\n"))))
    (tmp_path / "b.py").write_text("x = 3\n")
    with pytest.raises(TfdataDoctorError, match=r"b\.py has changed"):
        sources.write()
    assert (tmp_path / "a.py").read_text() == "x = 1\n"
    with pytest.raises(Refused, match="has changed"):
        Sources().with_patch(patch_for("b.py", "x = 1\n", "x = 2\n"))


def test_an_installed_package_is_never_edited(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/data.py").write_text("x = 1\n")
    (tmp_path / "link.py").symlink_to("site-packages/data.py")
    with pytest.raises(Refused, match="installed package"):
        Sources().with_patch(patch_for("link.py", "x = 1\n", "x = 2\n"))
