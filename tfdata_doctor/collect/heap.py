"""Give back the memory that the profiler strands, and work out what it costs to replace.

glibc cuts slivers off the block of an aligned tensor, and the profiler's events come to live in them. Once
freed, the block is then too small for the next such tensor. So each decoded image needs new pages.
"""

import ctypes
import mmap
import sys
import time
from typing import NamedTuple

from tfdata_doctor import machine

_HEADROOM = 1.125  # Below this, free blocks are left resident for the job to use again.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    system_s: float
    faults: float


class Heap:
    def __init__(self) -> None:
        self._at_start = self._tidied = machine.resident_bytes()
        self._limit, self._stranded, self._usage = _HEADROOM * self._at_start, 0, _usage()

    @property
    def growth_bytes(self) -> int:
        return machine.resident_bytes() - self._at_start

    @property
    def paging_share(self) -> float:
        """Of the time so far. Threads that run side by side share the delay."""
        used = Usage(*(now - then for now, then in zip(_usage(), self._usage, strict=True)))
        ours = min(self._stranded / mmap.PAGESIZE / max(used.faults, 1), 1)
        return round(ours * used.system_s / max(used.cpu_s, used.wall_s, 1e-9), 3)

    def tidy(self) -> None:
        if _trim and (before := machine.resident_bytes()) > self._limit:
            _trim(ctypes.c_size_t(0))
            after = machine.resident_bytes()
            self._stranded += max(before - max(after, self._tidied), 0)  # The rest was free already.
            self._tidied, self._limit = after, max(self._limit, _HEADROOM * after)


def _usage() -> Usage:
    if sys.platform != "linux":
        return Usage(0, 0, 0, 0)
    import resource

    used = resource.getrusage(resource.RUSAGE_SELF)
    return Usage(time.perf_counter(), used.ru_utime + used.ru_stime, used.ru_stime, used.ru_minflt)
