import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import doctor, put, sample
from tfdata_doctor import TfdataDoctorError, diagnose
from tfdata_doctor.analysis.host import diagnose_host
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.cli.executors import Executors
from tfdata_doctor.trace.runs import find_runs

HOSTS = {"w0": "healthy", "w1": "slow_source", "w2": "healthy", "w3": "sequential_map"}


@pytest.fixture
def run(tmp_path):
    for host, name in HOSTS.items():
        put(tmp_path, f"{host}.xplane.pb", sample(name))
    return tmp_path


def report(*arguments):
    done = doctor("analyze", *arguments, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_alike_hosts_are_grouped_and_the_straggler_is_named(run):
    groups = [(group.hosts, group.straggler) for group in diagnose(run).host_groups]
    assert groups == [(("w1",), "w1"), (("w3",), None), (("w0", "w2"), None)]


def test_equal_hosts_have_no_straggler(tmp_path):
    for host in "ab":
        put(tmp_path, f"{host}.xplane.pb", sample("slow_source"))
    assert [(group.hosts, group.straggler) for group in diagnose(tmp_path).host_groups] == [
        (("a", "b"), None)
    ]


def test_any_executor_and_any_number_of_jobs_give_the_same_report(run):
    alone = report(run, "--jobs", "1")
    assert report(run, "--jobs", "2") == alone
    with ThreadPoolExecutor(3) as executor:
        assert diagnose(run, executor=executor).to_dict() == alone


def test_only_a_small_result_travels_back(run):
    (files, *_) = find_runs(str(run), [])[0].hosts
    assert len(pickle.dumps(diagnose_host(files, Options()))) < 20_000


def test_a_dask_cluster(run):
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster:
        assert report(run, "--scheduler", cluster.scheduler_address) == diagnose(run).to_dict()
        assert cluster.scheduler.n_tasks >= len(HOSTS)


def test_without_dask_the_remedy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with (
        pytest.raises(TfdataDoctorError, match="pip install distributed"),
        Executors(None, "tcp://127.0.0.1:1")([]),
    ):
        pass


def test_256_hosts_fit_on_one_screen(tmp_path):
    for number in range(256):
        name = "slow_source" if number == 77 else "sequential_map" if number % 50 == 0 else "healthy"
        (tmp_path / f"worker-{number:03}.xplane.pb").symlink_to(sample(name))
    lines = doctor("analyze", tmp_path).stdout.splitlines()
    assert lines[0].startswith("256 hosts. worker-077 is the straggler")
    assert any(line.startswith("  249  not input-bound") for line in lines)
    assert len(lines) <= 36
