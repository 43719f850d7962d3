import time
from types import SimpleNamespace

import pytest

from tfdata_doctor import machine
from tfdata_doctor.cli import executors

MB = 2**20


def system_with(root, cgroup, files):
    for name, text in {
        "proc/self/cgroup": cgroup,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("cgroup", "files", "quota"),
    [
        ("0::/", {"cpu.max": "50000 100000"}, 0.5),
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "25000 100000"}, 0.25),
        ("2:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": 75000, "cpu/cpu.cfs_period_us": 100000}, 0.75),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None),
        ("0::/", {"cpu.max": "100000000000 100000"}, None),
        ("", {}, None),
    ],
)
def test_cores_are_the_smaller_of_affinity_and_quota(tmp_path, cgroup, files, quota):
    assert machine.usable_cores(system_with(tmp_path, cgroup, files)) == (
        quota or len(machine.allowed_cpus())
    )


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        (
            "0::/",
            {
                "memory.max": 64 * MB,
                "memory.current": 60 * MB,
                "memory.stat": f"anon 1\ninactive_file {2 * MB}\nactive_file {4 * MB}",
            },
        ),
        (
            "4:memory:/job",
            {"memory/job/memory.limit_in_bytes": 64 * MB, "memory/job/memory.usage_in_bytes": 54 * MB},
        ),
    ],
)
def test_memory_is_the_containers(tmp_path, cgroup, files):
    assert machine.memory(system_with(tmp_path, cgroup, files)) == (64 * MB, 10 * MB)


@pytest.mark.parametrize(("cores", "available_mb", "jobs"), [(8, 64, 3), (1.5, 999, 2), (8, 1, 1)])
def test_the_default_jobs_fit_the_container(tmp_path, monkeypatch, cores, available_mb, jobs):
    (tmp_path / "trace").write_bytes(bytes(10 * MB))
    monkeypatch.setattr(machine, "usable_cores", lambda: cores)
    monkeypatch.setattr(machine, "memory", lambda: machine.Memory(999 * MB, available_mb * MB))
    assert executors._default_jobs([SimpleNamespace(traces=[str(tmp_path / "trace")])] * 8) == jobs


def test_cpu_samples_add_up_to_the_time_computed():
    meter = machine.CpuMeter()
    start = time.process_time()
    while time.process_time() < start + 0.1:
        pass
    time.sleep(0.1)
    meter.sample()
    computed_s = time.process_time() - start
    (sample,) = meter.samples
    assert sample.process_cores * sample.time_s == pytest.approx(computed_s, rel=0.2)
