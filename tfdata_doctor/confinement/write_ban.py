"""Forbid this process and its children to write outside the scratch folder."""

import contextlib
import ctypes
import errno
import os
import platform
import re
import struct
from pathlib import Path

from tfdata_doctor.confinement import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
_NO_NEW_PRIVILEGES, _SET_SECCOMP = 38, 22
_TRUNCATE_CALL = {"x86_64": 76, "aarch64": 45}
_SHARED_MEMORY = re.compile(
    r"sem\.|psm_|pym-|nccl-|cuda|torch_|__KMP|pulse-shm|lttng|PostgreSQL\.|\.(org|com)\."
)
_DARWIN_USER_CACHE_DIR = 65538  # Metal keeps its shaders there.
_SANDBOX = """(version 1) (allow default) (deny file-write*)
(allow file-write* (subpath (param "SCRATCH")) (subpath (param "CACHE")) (subpath "/dev"))"""


def sandboxed(scratch: str) -> list[str]:
    """On macOS: the words to put before a command."""
    cache = os.path.realpath(os.confstr(_DARWIN_USER_CACHE_DIR) or scratch)
    return ["/usr/bin/sandbox-exec", "-D", f"SCRATCH={scratch}", "-D", f"CACHE={cache}", "-p", _SANDBOX]


def landlock_version() -> int:
    return libc.call("syscall", _CREATE_RULESET, None, 0, 1)


def impose(scratch: str, version: int) -> None:
    """On Linux, with that version of Landlock. It binds only the threads that start later."""
    to_write = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    to_change = to_write | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    devices = (path for path in Path("/dev").iterdir() if path.name != "shm" and not path.is_symlink())
    allowed = {path: to_write for path in (*devices, Path("/proc")) if not path.is_block_device()}
    allowed[Path(scratch)] = to_change
    # Semaphores are files there, and Landlock cannot tell new files from old ones.
    if all(
        _SHARED_MEMORY.match(path.name) or not os.access(path, os.W_OK) for path in Path("/dev/shm").glob("*")
    ):
        allowed[Path("/dev/shm")] = to_change
    rules = libc.call("syscall", _CREATE_RULESET, struct.pack("=Q", to_change), 8, 0)
    for path, rights in allowed.items():
        with contextlib.suppress(FileNotFoundError):
            libc.call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)
    libc.call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    libc.call("syscall", _RESTRICT_SELF, rules, 0)
    if version < 3:  # Before Linux 6.2, it lets a file be cut short by its name.
        forbid_system_call(_TRUNCATE_CALL[platform.machine()])


def forbid_system_call(number: int) -> None:
    # In BPF: load the call's number; if it is this one, fail it; else allow it.
    steps = [
        (0x20, 0, 0, 0),
        (0x15, 0, 1, number),
        (0x06, 0, 0, 0x50000 | errno.EACCES),
        (0x06, 0, 0, 0x7FFF0000),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc.call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    libc.call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)
