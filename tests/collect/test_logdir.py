"""Processes in one logdir are one job only on evidence that they are."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.collect.support import DOCTOR, ENVIRONMENT, TIMEOUT_S
from tfdata_doctor import ledger
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.context import Context
from tfdata_doctor.trace.runs import find_runs

# It ends without a word, as a killed process does.
WORKER = """
import sys
from tfdata_doctor.collect.logdir import Logdir
from tfdata_doctor.context import Context
logdir = Logdir(sys.argv[1])
logdir.add(logdir.job, b"profile", Context())
"""


def task(index, cluster="a"):
    config = {"cluster": {"worker": [f"{cluster}:1", f"{cluster}:2"]}, "task": {"index": index}}
    return {"TF_CONFIG": json.dumps(config)}


def rank(number):
    return {"MASTER_ADDR": "a", "MASTER_PORT": "1", "RANK": str(number)}


def run_at_once(*commands, cwd=None):
    def run(command):
        words, more = command
        options = {"capture_output": True, "text": True, "timeout": TIMEOUT_S}
        done = subprocess.run(words, env=ENVIRONMENT | more, cwd=cwd, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, commands))


@pytest.mark.parametrize(
    ("rounds", "hosts"),
    [
        pytest.param([[{}, {}, {}]], [1, 1, 1], id="unrelated jobs"),
        pytest.param([[task(0), task(1)]], [2], id="TF_CONFIG"),
        pytest.param([[rank(0), rank(1)]], [2], id="torchrun"),
        pytest.param([[task(0), task(1, "b"), {"TF_CONFIG": "{"}]], [1, 1, 1], id="other clusters"),
        pytest.param([[task(0), task(1)]] * 2, [2, 2], id="killed and started again"),
    ],
)
def test_only_the_workers_of_one_attempt_share_a_run(tmp_path, rounds, hosts):
    for workers in rounds:
        run_at_once(*(([sys.executable, "-c", WORKER, tmp_path], more) for more in workers))
    assert [len(run.hosts) for run in find_runs(str(tmp_path), [])] == hosts


def test_a_job_that_was_killed_on_another_host_is_not_joined(tmp_path, monkeypatch):
    for host in ("first", "second"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        logdir = Logdir(tmp_path)
        logdir.add(logdir.job, b"profile", Context())
    assert [len(run.hosts) for run in find_runs(str(tmp_path), [])] == [1, 1]


TRAINS = """
import sys, time, tensorflow as tf
if sys.argv[2:]:
    cluster = tf.train.ClusterSpec({"worker": sys.argv[2:]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        cluster, task_type="worker", task_id=int(sys.argv[1]), rpc_layer="grpc"
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
    meet = lambda: strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), None)
else:
    meet = lambda: None
meet()
for _ in tf.data.Dataset.range(30):
    time.sleep(0.005)
meet()
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.tensorflow
def test_workers_that_set_up_their_own_cluster_are_one_job_and_a_bystander_is_another(tmp_path):
    (tmp_path / "train.py").write_text(TRAINS)
    addresses, run = [free_address(), free_address()], [*DOCTOR, "run", "--no-attach", "train.py"]
    *_, alone = run_at_once(
        ([*run, "0", *addresses], {}), ([*run, "1", *addresses], {}), (run, {}), cwd=tmp_path
    )
    jobs = (tmp_path / "tfdata-profile" / ledger.FOLDER).glob("2*")
    assert sorted(filter(None, (len(list(job.glob(f"*{ledger.SUFFIX}"))) for job in jobs))) == [1, 2]
    assert "of this job is lost" in alone
    assert "2 hosts" not in alone
