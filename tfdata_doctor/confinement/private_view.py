"""Give this process a copy-on-write view of every mounted file system, in a mount namespace of its own."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from tfdata_doctor.confinement import libc
from tfdata_doctor.confinement.terms import Terms, is_within

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_LOCKED_FLAGS = 0xE  # nosuid, nodev and noexec, which a remount must repeat
_KERNELS = ("/dev", "/proc", "/sys")  # They hold no files of the user's, and a GPU needs them.
# A socket cannot be reached through an overlay. These serve name look-ups and GPUs.
_SOCKETS = ("/run", "/var/lib/sss", "/tmp/nvidia-mps")
# Only the real root may have the first, which lets a folder be renamed.
_OPTIONS = ("redirect_dir=on,metacopy=on", "userxattr")


def enter(terms: Terms) -> None:
    """Raises OSError where the system does not allow it, or the project could not be written in the view."""
    _unshare(terms.folders[0])
    mounts = _mount_points()
    view = _Tree(terms, mounts)
    for path in sorted({*mounts, *_SOCKETS}):
        if path in _KERNELS:
            view.bind(path, path)
        elif os.path.exists(path) and (is_within(path, "/dev/shm") or not is_within(path, *_KERNELS)):
            view.show(path)
    if (
        max(filter(lambda path: is_within(terms.folders[0], path), view.covered), key=len)
        not in view.overlaid
    ):
        raise OSError(f"no overlay can be mounted on {terms.folders[0]}")
    view.bind(terms.scratch, terms.scratch, _BIND)
    for path, replacement in terms.replaced.items():
        view.bind(replacement, path)
    os.chroot(view.root)
    os.chdir(terms.folders[0])


def _unshare(project: str) -> None:
    user, group, owner = os.geteuid(), os.getegid(), os.stat(project)
    try:
        libc.call("unshare", _NEW_MOUNTS)
    except PermissionError:
        if (owner.st_uid, owner.st_gid) != (user, group):  # The kernel would copy none of its files.
            raise OSError(f"{project} belongs to another user or group") from None
        libc.call("unshare", _NEW_USER | _NEW_MOUNTS)
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            Path("/proc/self", name).write_text(text)
    libc.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)


def _mount_points() -> set[str]:
    found = {"/"}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        path = os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), escaped))
        if kind == b"autofs" and not is_within(path, "/proc", "/boot", "/efi"):
            raise OSError(f"{path} is mounted on demand, which would not reach a private view")
        found.add(path)
    return found


class _Tree:
    def __init__(self, terms: Terms, mounts: set[str]) -> None:
        self._terms, self._mounts = terms, mounts
        self.root = self._new_folder()
        self.covered, self.overlaid = set[str](), set[str]()

    def bind(self, source: str, path: str, flags: int = _BIND | _RECURSIVE) -> None:
        libc.call("mount", source, self.root + path, None, flags, None)

    def show(self, path: str) -> None:
        self.covered.add(path)
        flags = os.statvfs(path).f_flag
        may_change = os.path.isdir(path) and not flags & os.ST_RDONLY and path not in _SOCKETS
        if may_change and self._overlay(path):
            self.overlaid.add(path)
        elif (
            may_change
            and os.access(path, os.R_OK)
            and any(is_within(one, path) for one in self._mounts - {path})
        ):
            self._show_entries(path)
        else:
            self.bind(path, path)
            self.bind(path, path, _REMOUNT | _BIND | _READ_ONLY | flags & _LOCKED_FLAGS)

    def _overlay(self, path: str) -> bool:
        layers = self._terms.place(f"overlay-{hashlib.sha256(os.fsencode(path)).hexdigest()}")
        os.makedirs(os.path.join(layers, "upper"), exist_ok=True)  # It may hold an earlier run's files.
        os.chdir(layers)  # Options cannot hold every character of a path.
        os.symlink(path, "lower")
        os.mkdir("work")
        # For an ordinary user, the kernel would not copy the folders of root's that lie on the way to these.
        for folder in map(os.path.realpath, (*self._terms.folders, os.path.expanduser("~"), "/var/tmp")):
            if os.geteuid() and is_within(folder, path) and os.path.isdir(folder):
                os.makedirs(os.path.join("upper", os.path.relpath(folder, path)), exist_ok=True)
        shutil.copymode(path, "upper")
        for options in _OPTIONS:
            with contextlib.suppress(OSError):
                given = f"lowerdir=lower,upperdir=upper,workdir=work,volatile,{options}"
                return not libc.call("mount", "overlay", self.root + path, "overlay", 0, given)
        return False

    def _show_entries(self, path: str) -> None:
        """An ordinary user may not mount an overlay on a folder with mounts below it."""
        self.bind(self._new_folder(), path)
        for entry in os.scandir(path):
            shown = Path(self.root + entry.path)
            if entry.is_symlink():
                shown.symlink_to(os.readlink(entry))
            elif os.path.exists(entry):
                shown.mkdir() if entry.is_dir() else shown.touch()
                if entry.path not in self._mounts:
                    self.show(entry.path)

    def _new_folder(self) -> str:
        return tempfile.mkdtemp(prefix="view-", dir=self._terms.scratch)
