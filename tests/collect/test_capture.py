"""`capture` against a real profiler server on loopback."""

import socket
import subprocess
import sys

import pytest

from tests.collect.support import ENVIRONMENT, SCRIPTS, analyze, profiles
from tests.report.command import doctor

pytestmark = pytest.mark.tensorflow


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Two jobs, in a working directory of their own."""
    ports = [free_port(), free_port()]
    processes = [
        subprocess.Popen(
            [sys.executable, SCRIPTS / "serve.py", str(port)],
            cwd=tmp_path_factory.mktemp("job"),
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
        )
        for port in ports
    ]
    try:
        assert [process.stdout.readline() for process in processes] == [b"serving\n"] * 2
        yield [f"127.0.0.1:{port}" for port in ports]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_two_running_jobs_are_profiled_and_diagnosed(jobs, tmp_path, capfd):
    done = doctor("capture", *jobs, "--duration", 1, "--logdir", "logs", "--no-attach")
    assert done.status == 0, done.err
    assert "Input-bound" in done.out
    assert "Starting to trace" not in capfd.readouterr().out
    assert "no authentication" in done.err
    assert len(profiles(tmp_path / "logs")) == 2
    assert analyze(tmp_path / "logs")["bottleneck"]["top_op"] == "PyFunc"


def test_a_profile_that_stays_on_the_jobs_side_is_explained(jobs):
    # TensorFlow's ram:// is private to each process.
    done = doctor("capture", jobs[0], "--duration", 0.3, "--logdir", "ram://logs")
    assert (done.status, done.out) == (0, "")
    assert "on its own machine, in ram://logs" in done.err


def test_a_job_that_cannot_write_is_explained(jobs, tmp_path):
    (tmp_path / "file").touch()
    done = doctor("capture", jobs[0], "--duration", 0.3, "--logdir", "file/logs")
    assert (done.status, done.out) == (2, "")
    assert f"that it may write to {tmp_path}/file/logs" in done.err


def test_a_closed_port_is_named():
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        port = bound_but_not_listening.getsockname()[1]
        done = doctor("capture", f"127.0.0.1:{port}")
    assert done.status == 2
    assert f"Cannot reach 127.0.0.1:{port}" in done.err
    assert f"server.start({port})" in done.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["localhost"], "Write HOST:PORT"),
        (["localhost:99999"], "Write HOST:PORT"),
        (["x", "--duration", 0], "above 0"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    done = doctor("capture", *arguments)
    assert done.status == 2
    assert message in done.err
