import errno
import os
import pathlib

import fsspec
import pytest

from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.files import write_atomically


def test_text_bytes_and_files_are_written_to_paths_and_urls(tmp_path):
    (source := tmp_path / "source").write_bytes("é\r\n".encode())
    for content in ("é\r\n", "é\r\n".encode(), source):
        for target in (str(tmp_path / "copy"), f"memory://{tmp_path.name}/copy"):
            write_atomically(target, content)
            with fsspec.open(target) as file:
                assert file.read() == source.read_bytes()


def test_permissions_and_links_are_kept(tmp_path):
    (script := tmp_path / "train.py").write_text("old")
    script.chmod(0o750)
    (link := tmp_path / "link.py").symlink_to(script)
    write_atomically(link, b"new")
    assert (script.read_text(), script.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o750, True)


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def fill_the_disk(draft, data):
        draft.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "report.json").write_text("old")
    monkeypatch.setattr(pathlib.Path, "write_bytes", fill_the_disk)
    with pytest.raises(TfdataDoctorError, match=r"No space left.*has room"):
        write_atomically(path, "new")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"report.json": "old"}


def test_a_hard_link_sees_the_new_contents(tmp_path):
    (script := tmp_path / "train.py").write_text("old and long")
    os.link(script, tmp_path / "other.py")
    write_atomically(script, "new")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "train.py": "new",
        "other.py": "new",
    }


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
@pytest.mark.parametrize("may_give_away", [True, False])
def test_the_owner_and_group_are_kept(tmp_path, monkeypatch, may_give_away):
    def refuse(*_):
        raise PermissionError

    (script := tmp_path / "train.py").write_text("old")
    os.chown(script, 1234, 4321)
    os.utime(script, (0, 0))
    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse)
    write_atomically(script, "new")
    now = script.stat()
    assert (script.read_text(), now.st_uid, now.st_gid, now.st_mtime > 0) == ("new", 1234, 4321, True)
