"""How much does `tfdata-doctor run` slow a training loop, with the ledger alone and with the profiler?

    python -m benchmarks.collector_overhead [--seconds 20] [WORKLOAD ...]

Short blocks of steps with and without the collector take turns in one process. Each figure is the median
ratio of neighbouring blocks, with its 95% interval. `control` compares two blocks without the collector.
A median passes over what happens only now and then, so that is timed apart: `booking` is the share of the
loop's time that goes to booking its steps, and `threads` the share of a core that our own threads use.
Exits with 1 if, at 5 ms a step or more, hooks and booking are shown to cost 1%.
"""

import argparse
import contextlib
import functools
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

from tfdata_doctor.collect.collector import Collector
from tfdata_doctor.collect.profiler_session import Recording
from tfdata_doctor.collect.window.schedule import Schedule

LIMIT, LIMIT_FROM_S = 0.01, 0.005
BLOCK_S = 0.02
WINDOW_BLOCK_S = 0.25  # long enough for the CPU sampler to run
THREADS_S = 2.0

State = Callable[[], contextlib.AbstractContextManager[object]]
Script = Iterator[None]  # advanced after each step


def python_loop(dataset: tf.data.Dataset, model_s: float, script: Script) -> None:
    model = tf.function(tf.reduce_sum)
    for batch, _ in zip(dataset, script, strict=False):
        model(batch)
        if model_s:
            time.sleep(model_s)


def images(script: Script) -> None:
    pixels = tf.image.resize(tf.random.stateless_uniform([16, 16, 3], (1, 2), 0, 255), (192, 192))
    jpeg = tf.io.encode_jpeg(tf.cast(pixels, tf.uint8))

    def decode(data: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.io.decode_jpeg(data), (64, 64))

    decoded = tf.data.Dataset.from_tensors(jpeg).repeat().map(decode, tf.data.AUTOTUNE)
    python_loop(decoded.batch(16).prefetch(2), 0, script)


def ready_batches() -> tf.data.Dataset:
    return tf.data.Dataset.from_tensors(tf.ones([32, 8])).repeat().prefetch(2)


def healthy(script: Script) -> None:
    python_loop(ready_batches(), 0.004, script)


def tiny_steps(script: Script) -> None:
    """The worst case: the loop does next to nothing but read."""
    python_loop(ready_batches(), 0, script)


def keras_fit(script: Script) -> None:
    model = tf.keras.Sequential([tf.keras.layers.Dense(8)])
    model.compile("sgd", "mse")

    def after_step(*_: Any, **__: Any) -> None:
        time.sleep(0.003)
        model.stop_training = next(script, True) is True

    callback = tf.keras.callbacks.LambdaCallback(on_train_batch_end=after_step)
    model.fit(
        ready_batches().map(lambda x: (x, x)).prefetch(2), verbose=0, shuffle=False, callbacks=[callback]
    )


WORKLOADS = {workload.__name__: workload for workload in (healthy, keras_fit, images, tiny_steps)}


class Overhead(NamedTuple):
    share: float
    margin: float

    @classmethod
    def of(cls, ratios: list[float]) -> "Overhead":
        # The median's 95% interval lies within √n places of the middle.
        ordered, middle, reach = sorted(ratios), len(ratios) // 2, round(len(ratios) ** 0.5)
        low, high = ordered[max(middle - reach, 0)], ordered[min(middle + reach, len(ratios) - 1)]
        return cls(statistics.median(ratios) - 1, (high - low) / 2)


class Bench:
    def __init__(self, collector: Collector, seconds: float) -> None:
        self._collector, self._seconds = collector, seconds
        self.step_s = self.threads = self.booking = 0.0
        self.figures: dict[str, Overhead] = {}

    def script(self) -> Script:
        yield from [None] * 100  # Get past the window.
        start, cpu_s, steps = time.perf_counter(), _cpu_of_our_threads(), 0
        watcher = self._collector.watcher
        with mock.patch.multiple(
            watcher, step=self._timed(watcher.step), catch_up=self._timed(watcher.catch_up)
        ):
            while time.perf_counter() < start + THREADS_S:
                steps += 1
                yield
        self.step_s, self.threads = THREADS_S / steps, (_cpu_of_our_threads() - cpu_s) / THREADS_S
        self._collector.unhook()
        yield from self._compare("control", self._unhooked, BLOCK_S, self._seconds / 2)
        yield from self._compare("hooks", self._hooked, BLOCK_S, self._seconds)
        yield from self._compare("profiler", self._recording, WINDOW_BLOCK_S, self._seconds / 2)

    def _timed(self, book: Callable[..., None]) -> Callable[..., None]:
        def timed(*args: Any, **kwargs: Any) -> None:
            start, before = time.perf_counter(), self.booking
            book(*args, **kwargs)
            if threading.current_thread() is threading.main_thread():
                self.booking = before + (time.perf_counter() - start) / THREADS_S  # One may call the other.

        return timed

    def _compare(self, name: str, state: State, block_s: float, seconds: float) -> Script:
        ratios, deadline = [], time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            times = {}
            for with_collector in random.sample([False, True], 2):
                with state() if with_collector else self._unhooked():
                    # Patching a class slows the next step, and buffers fill while a profile is dropped.
                    yield from [None] * (4 if block_s == WINDOW_BLOCK_S else 2)
                    start = time.perf_counter()
                    yield from [None] * max(1, round(block_s / self.step_s))
                    times[with_collector] = time.perf_counter() - start
            ratios.append(times[True] / times[False])
        self.figures[name] = Overhead.of(ratios)

    @contextlib.contextmanager
    def _hooked(self) -> Iterator[None]:
        self._collector.hook()
        yield
        self._collector.unhook()

    @contextlib.contextmanager
    def _unhooked(self) -> Iterator[None]:
        self._collector.hook()
        self._collector.unhook()
        yield

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        with self._hooked(), contextlib.ExitStack() as stack:
            stack.callback(Recording(functools.partial(sys.exit, "Another profiler has started.")).abandon)
            yield


def _cpu_of_our_threads() -> float:
    ours = [thread.ident or 0 for thread in threading.enumerate() if thread.name.startswith("tfdata-doctor")]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread)) for thread in ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=20, help="time spent on the hooks' figure")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    print(
        f"TensorFlow {tf.__version__}\n| Workload | Step | Control | Hooks | Profiler | Booking | Threads |"
    )
    missed = False
    for name in options.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as logdir:
            collector = Collector(logdir, Schedule(warmup=10, steps=10), speak=False)
            bench = Bench(collector, options.seconds)
            collector.start()
            WORKLOADS[name](bench.script())
            collector.stop()
        cells = " | ".join(f"{one.share:+.1%} ± {100 * one.margin:.1f}" for one in bench.figures.values())
        cells += f" | {bench.booking:.1%} | {bench.threads:.1%}"
        print(f"| {name} | {1000 * bench.step_s:.1f} ms | {cells} |", flush=True)
        hooks = bench.figures["hooks"]
        missed |= bench.step_s >= LIMIT_FROM_S and hooks.share - hooks.margin + bench.booking >= LIMIT
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
