"""One stretch of profiling, with our own measurements beside it."""

import io
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfdata_doctor import machine
from tfdata_doctor.calls.recording.sites import Site, call_sites, source_files
from tfdata_doctor.calls.recording.user_files import FOLDER
from tfdata_doctor.collect.accounting.device import others_may_trace_the_gpu
from tfdata_doctor.collect.heap import Heap
from tfdata_doctor.collect.python_use import PythonMeter
from tfdata_doctor.collect.sizes import Size
from tfdata_doctor.context import CallSite, Context
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import only_warn
from tfdata_doctor.replacements import Replacements
from tfdata_doctor.result import Window
from tfdata_doctor.thresholds import USABLE_MEMORY

_CPU_INTERVAL_S = 0.1
_CPU_SAMPLES_BEFORE_THINNING = 100
_MIN_CPU_INTERVAL_S = 0.02
_HEAP_INTERVAL_S = 0.02
_STEP_EVENTS = (
    ("IteratorGetNextOp::DoCompute", "IteratorGetNextAsOptionalOp::DoCompute"),
    ("ReduceIterator::Root",),  # AutoGraph's `for`
)


class ProfilerBusyError(TfdataDoctorError):
    def __init__(self) -> None:
        super().__init__(
            "A profiler is already running, and TensorFlow allows one at a time. Stop it with "
            "tf.profiler.experimental.stop(), or remove profile_batch from the TensorBoard callback."
        )


@dataclass(frozen=True)
class RecordedTrace:
    """A finished recording."""

    xplane: bytes
    seconds: float
    cpu: machine.CpuMeter
    python: PythonMeter
    paging_share: float = 0.0
    window: Window | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # further fields of the context
    sizes: dict[str, Size] = field(default_factory=dict)
    keeps_last: bool = False  # It lacks something that the recording before it showed.

    @property
    def size(self) -> int:
        return len(self.xplane)

    def count_steps(self) -> tuple[int, float | None]:
        """For loops that run inside a graph, out of Python's sight. Also when tf.data first did anything."""
        from tfdata_doctor.trace.load import read_file

        trace = read_file(io.BytesIO(self.xplane), "window.xplane.pb")
        starts = {
            name: trace.events.start[trace.events.name == code]
            for code, name in enumerate(trace.names)
            if "Iterator" in name
        }
        steps = max(sum(len(starts.get(name, ())) for name in names) for names in _STEP_EVENTS)
        return steps, min((found.min() / 1e9 for found in starts.values() if len(found)), default=None)

    def context(self, sites: Sequence[Site]) -> Context:
        import tensorflow as tf
        from tensorflow.python.framework.config import is_op_determinism_enabled

        memory = machine.memory()
        for site in (one for one in sites if one.python_tokens):
            site.note_sampled(self.python.code.values())
        calls = tuple(map(self._with_size, call_sites(sites, self.python.use_of)))
        largest = max(((one.element_bytes or 0) * (one.cardinality or 0) for one in calls), default=0)
        return Context(
            tensorflow=tf.__version__,
            cores=machine.usable_cores(),
            host_cpus=len(self.cpu.cpus),
            memory_total_bytes=memory.total_bytes,
            memory_available_bytes=memory.available_bytes,
            cpu=tuple(self.cpu.samples),
            sites=calls,
            disk=machine.temporary_disk() if largest > USABLE_MEMORY * memory.available_bytes else None,
            folder=FOLDER,
            files=source_files(sites),
            op_determinism=is_op_determinism_enabled(),
            paging_share=self.paging_share,
            **self.facts,
        )

    def _with_size(self, site: CallSite) -> CallSite:
        if (size := self.sizes.get(site.label)) is None:
            return site
        element_bytes = site.element_bytes or size.element_bytes or None
        return replace(site, element_bytes=element_bytes, buffered_bytes=size.buffered_bytes or None)


class Recording:
    """Starts at once. If the user's code starts a profiler, `give_way` is called first and must end it."""

    def __init__(self, give_way: Callable[[], None], *, background: bool = False) -> None:
        from tensorflow.python.profiler import profiler_v2, trace

        self.give_way = give_way
        self.background = background  # nobody asked for this very stretch, so it can be taken later
        self._cpu = machine.CpuMeter()
        self._python = PythonMeter()
        self._patches = Replacements()
        self._ended = threading.Event()
        self._sampler = threading.Thread(target=self._sample, name="tfdata-doctor-sampler", daemon=True)
        self._folder = f"ram://{uuid.uuid4().hex}"  # A folder on disk would outlive a killed process.
        self._heap = Heap()
        self._session = None
        try:
            self._session = _start_session(
                self._folder, devices=not (background and others_may_trace_the_gpu())
            )
            self.start = time.perf_counter()
            with trace.Trace("tfdata-doctor"):  # A trace's clock starts at its first event.
                pass
            self._patches.replace(profiler_v2, "_pywrap_profiler", lambda real: _ProfilerModule(real, self))
            self._python.start()
            self._sampler.start()
        except BaseException:
            self.abandon()
            raise

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start

    @property
    def memory_growth_bytes(self) -> int:
        """The only sign of how many events there are, until the recording stops."""
        return self._heap.growth_bytes

    def stop(self) -> RecordedTrace:
        from tensorflow.python.platform import gfile

        seconds, paging_share = self.seconds, self._heap.paging_share
        try:
            self._end_measurements()
            if self._cpu.seconds_since_sample > _MIN_CPU_INTERVAL_S:
                self._cpu.sample()
            assert self._session is not None
            self._session.export_to_tb()
            xplane = b""
            for path in gfile.Glob(f"{self._folder}/plugins/profile/*/*.xplane.pb"):
                with gfile.GFile(path, "rb") as file:
                    xplane = file.read()
                gfile.DeleteRecursively(self._folder)
        finally:
            self.abandon()
        if not xplane:
            raise TfdataDoctorError("TensorFlow wrote an empty profile. Capture a shorter window.")
        return RecordedTrace(xplane, seconds, self._cpu, self._python, paging_share)

    def abandon(self) -> None:
        self._end_measurements()
        self._session = None  # Its destructor frees the profiler.
        self._patches.undo()

    def _end_measurements(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            self._python.stop()

    def _sample(self) -> None:
        with only_warn("CPU use is missing from part of the profile"):
            while not self._ended.is_set():
                interval_s = max(_CPU_INTERVAL_S, self.seconds / _CPU_SAMPLES_BEFORE_THINNING)
                self._heap.tidy()
                if self._cpu.seconds_since_sample >= interval_s:
                    self._cpu.sample()
                elif not self._python.probe():
                    self._ended.wait(min(_HEAP_INTERVAL_S, interval_s - self._cpu.seconds_since_sample))


def interrupt_background_recording() -> None:
    from tensorflow.python.profiler import profiler_v2

    module = profiler_v2._pywrap_profiler
    if isinstance(module, _ProfilerModule) and module.recording.background:
        module.recording.give_way()


def _start_session(folder: str, *, devices: bool) -> Any:
    """A session of our own, so that a `stop()` in the user's code cannot end it or be ended by it."""
    import tensorflow as tf
    from tensorflow.python.profiler import profiler_v2

    if profiler_v2._profiler is not None or isinstance(profiler_v2._pywrap_profiler, _ProfilerModule):
        raise ProfilerBusyError
    session = profiler_v2._pywrap_profiler.ProfilerSession()
    try:
        session.start(folder, {"device_tracer_level": int(devices)})
    except tf.errors.AlreadyExistsError as error:
        raise ProfilerBusyError from error
    return session


class _ProfilerModule:
    """Stands in for TensorFlow's profiler module. Without it, the user's own `start()` would raise."""

    def __init__(self, real: Any, recording: Recording) -> None:
        self._real = real
        self.recording = recording

    def __getattr__(self, name: str) -> Any:
        if name == "ProfilerSession":
            self.recording.give_way()
        return getattr(self._real, name)
