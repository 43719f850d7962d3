"""Run a script confined, on a system that is made to lack some mechanisms as real ones do."""

import json
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

_UNSHARE = {"x86_64": 272, "aarch64": 97}.get(platform.machine())
_FORBID = "from tfdata_doctor.confinement.write_ban import forbid_system_call as forbid\n"
_AS_USER = """
import os, pathlib
from tfdata_doctor.confinement import libc
if not os.geteuid():  # The same files, but no privileges once the next program starts.
    libc.call("unshare", 0x10000000)
    for name, text in ("setgroups", "deny"), ("uid_map", "1234 0 1"), ("gid_map", "1234 0 1"):
        pathlib.Path("/proc/self", name).write_text(text)
"""
SYSTEMS = {
    "as it is": "",
    "ordinary user": _AS_USER,
    "container": f"{_FORBID}forbid({_UNSHARE})",
    "container's user": f"{_AS_USER}{_FORBID}forbid({_UNSHARE})",
    "nothing": f"{_FORBID}forbid({_UNSHARE}); forbid(444)",
}
_CONFINED = """
import json, os, subprocess, sys
from tfdata_doctor.confinement.enclosure import enclosure, strongest
wanted, sources, *command = sys.argv[1:]
if (mechanism := strongest()) != (wanted or mechanism):
    sys.exit(77)
with enclosure(mechanism, [], {path: text.encode() for path, text in json.loads(sources).items()}) as place:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = place.start([sys.executable, *command], os.environ, **pipes)
    output = place.outside(process.communicate()[0].decode())
    print(json.dumps({"status": process.returncode, "output": output, "obstacle": place.obstacle(output)}))
"""
OVERLAYS = [("as it is", "overlay"), ("ordinary user", "overlay")]
BANS = [("container", "ban"), ("container's user", "ban")]


def python_on(system):
    """The words that stand for `python` there."""
    if system != "as it is" and sys.platform != "linux":
        pytest.skip("needs Linux")
    then = "import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    return [sys.executable, "-c", f"{SYSTEMS[system]}\n{then}"]


def confined(where, *command, sources=None):
    system, mechanism = where
    words = [*python_on(system), "-c", _CONFINED, mechanism, json.dumps(sources or {}), *command]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode == 77 or "errors.Refused" in done.stderr or "unshare: " in done.stderr:
        pytest.skip(f"this machine allows no {mechanism}")
    assert not done.returncode, done.stderr
    return SimpleNamespace(**json.loads(done.stdout))


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def state_of(folder):
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
    }
