"""A reader that leaves early, or a full disk, costs neither the files nor the meaning of the exit status."""

import os
import subprocess
import sys

import pytest

from tests.support import SAMPLES

HEALTHY, SLOW = SAMPLES / "healthy", SAMPLES / "sequential_map"


def doctor(*arguments, stdout, stderr=subprocess.PIPE, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "tfdata_doctor", *map(str, arguments)]
    return subprocess.run(
        command, stdout=stdout, stderr=stderr, cwd=cwd, env=environment, text=True, timeout=120
    )


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["analyze", HEALTHY, "--fail-on-input-bound"], 0),
        (["analyze", SLOW, "--fail-on-input-bound", "--format", "json"], 1),
        (["compare", SLOW, SLOW, "--fail-on-regression", 5], 0),
    ],
)
def test_a_closed_pipe_changes_nothing_else(tmp_path, closed_pipe, arguments, status):
    done = doctor(*arguments, "-o", "r.md", "-o", "-", stdout=closed_pipe, stderr=closed_pipe, cwd=tmp_path)
    assert done.returncode == status
    assert (tmp_path / "r.md").read_text("utf-8").startswith("## ")


@pytest.mark.parametrize("argument", ["explain", "--help"])
def test_a_closed_pipe_is_not_spoken_of(tmp_path, closed_pipe, argument):
    done = doctor(argument, stdout=closed_pipe, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's full device")
@pytest.mark.parametrize(
    "arguments", [["analyze", SLOW, "--fail-on-input-bound", "-o", "r.md", "-o", "-"], ["--version"]]
)
def test_a_full_disk_is_an_error_and_no_tripped_gate(tmp_path, arguments):
    with open("/dev/full", "w") as full:
        done = doctor(*arguments, stdout=full, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.endswith("standard output: No space left on device. Send it somewhere else.\n")
    assert (tmp_path / "r.md").exists() == ("r.md" in arguments)
