"""The cores and memory that this process may use, and how busy those cores are."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from tfdata_doctor.context import Disk
from tfdata_doctor.result import CpuSample

_ROOT = Path("/")
_PROBE_BYTES = 32 * 2**20
_FILE_PAGES = ("active_file", "inactive_file")


class Memory(NamedTuple):
    total_bytes: int
    available_bytes: int


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores(root: Path = _ROOT) -> float:
    """The affinity mask, or the container's quota if that is smaller."""
    cores = float(len(allowed_cpus()))
    for group in _control_groups("cpu", root):
        limit = _words(group / "cpu.max") or (
            _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        )
        if len(limit) == 2 and all(word.isdigit() and int(word) for word in limit):
            cores = min(cores, int(limit[0]) / int(limit[1]))
    return cores


def memory(root: Path = _ROOT) -> Memory:
    """The host's memory, or the container's if that is smaller."""
    host = psutil.virtual_memory()
    total, available = host.total, host.available
    for group in _control_groups("memory", root):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        used = _words(group / "memory.current") or _words(group / "memory.usage_in_bytes")
        if limit and used and limit[0].isdigit():
            words = _words(group / "memory.stat")
            stat = dict(zip(words[::2], words[1::2], strict=False))
            # Files that were read count as used, but the kernel gives that memory back.
            reclaimable = sum(int(stat.get(f"total_{kind}") or stat.get(kind) or 0) for kind in _FILE_PAGES)
            total = min(total, int(limit[0]))
            available = min(available, max(0, int(limit[0]) - int(used[0]) + reclaimable))
    return Memory(total, min(total, available))


@functools.cache
def temporary_disk() -> Disk | None:
    """None if it is memory itself, or cannot be timed."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = (one for one in psutil.disk_partitions(all=True) if folder.is_relative_to(one.mountpoint))
    mount = max(mounts, key=lambda one: len(one.mountpoint), default=None)
    if not mount or mount.fstype in ("tmpfs", "ramfs") or not hasattr(os, "posix_fadvise"):
        return None
    with contextlib.suppress(OSError), tempfile.TemporaryFile(buffering=0) as file:
        file.write(os.urandom(_PROBE_BYTES))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        speed = len(os.pread(file.fileno(), _PROBE_BYTES, 0)) / (time.perf_counter() - start)
        return Disk(psutil.disk_usage(str(folder)).free, speed)
    return None


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroup (version 1 or 2) and those above it, whose limits also apply."""
    for entry in _words(root / "proc/self/cgroup"):
        controllers, _, path = entry.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))


def _words(file: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return file.read_text().split()
    return []


class CpuMeter:
    """Cores in use by this process, and by all processes on the CPUs that this one may run on."""

    def __init__(self) -> None:
        self.cpus = allowed_cpus()
        self.samples: list[CpuSample] = []
        self._last = self._read()
        self._start = self._last[0]

    @property
    def seconds_since_sample(self) -> float:
        return time.perf_counter() - self._last[0]

    def sample(self) -> None:
        now = self._read()
        seconds, process_s, host_s = (new - old for new, old in zip(now, self._last, strict=True))
        self._last = now
        process = min(process_s / seconds, len(self.cpus))
        # The host's counters tick every 10 ms, so they can lag behind the process's own clock.
        host = min(max(host_s / seconds, process), len(self.cpus))
        self.samples.append(CpuSample(round(now[0] - self._start, 4), round(process, 3), round(host, 3)))

    def _read(self) -> tuple[float, float, float]:
        times = psutil.cpu_times(percpu=True)
        busy_s = sum(
            getattr(times[cpu], state, 0.0)
            for cpu in self.cpus
            if cpu < len(times)
            for state in ("user", "nice", "system", "irq", "softirq", "steal")
        )
        return time.perf_counter(), time.process_time(), busy_s
