"""How much does `tfdata-doctor run` slow a training loop, outside its window and inside it?

    python -m benchmarks.collector_overhead [--seconds 40] [WORKLOAD ...]

Short blocks of steps with and without the collector take turns in one process. Each figure is the median
ratio of neighbouring blocks, with its 95% interval. `control` compares two blocks without the collector.
Exits with 1 if a figure outside the window reaches 2%.
"""

import argparse
import contextlib
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

from tfdata_doctor.collect.controller import Controller
from tfdata_doctor.collect.hooks import Hooks
from tfdata_doctor.collect.recording import Take
from tfdata_doctor.collect.window.plan import Plan
from tfdata_doctor.collect.window.policy import Kept, WindowPolicy

LIMIT_OUTSIDE = 0.02
BLOCK_S = 0.015
WINDOW_BLOCK_S = 0.25  # long enough for the CPU sampler to run
OUTSIDE = ("before", "after")

State = Callable[[], contextlib.AbstractContextManager[None]]


def images() -> tf.data.Dataset:
    pixels = tf.image.resize(tf.random.stateless_uniform([16, 16, 3], (1, 2), 0, 255), (192, 192))
    jpeg = tf.io.encode_jpeg(tf.cast(pixels, tf.uint8))

    def decode(data: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.io.decode_jpeg(data), (64, 64))

    return tf.data.Dataset.from_tensors(jpeg).repeat().map(decode, tf.data.AUTOTUNE).batch(16).prefetch(2)


def python_function() -> tf.data.Dataset:
    def compute(number: Any) -> Any:
        sum(range(20_000))
        return number

    numbers = tf.data.Dataset.range(10**12, output_type=tf.float64)
    return numbers.map(lambda number: tf.numpy_function(compute, [number], tf.float64)).batch(8).prefetch(2)


def tiny_steps() -> tf.data.Dataset:
    """The worst case: the loop does next to nothing but read."""
    return tf.data.Dataset.from_tensors(tf.ones([8])).repeat().batch(32).prefetch(2)


WORKLOADS = {workload.__name__: workload for workload in (images, python_function, tiny_steps)}


class Overhead(NamedTuple):
    share: float
    margin: float

    @classmethod
    def of(cls, ratios: list[float]) -> "Overhead":
        # The median's 95% interval lies within √n places of the middle.
        ordered, middle, reach = sorted(ratios), len(ratios) // 2, round(len(ratios) ** 0.5)
        low, high = ordered[max(middle - reach, 0)], ordered[min(middle + reach, len(ratios) - 1)]
        return cls(statistics.median(ratios) - 1, (high - low) / 2)


class Discard:
    def keep(self, take: Take, kept: Kept) -> None:
        pass

    def settle(self) -> None:
        pass


@contextlib.contextmanager
def hooked(hooks: Hooks) -> Iterator[None]:
    hooks.install()
    yield
    hooks.uninstall()


@contextlib.contextmanager
def unhooked(hooks: Hooks) -> Iterator[None]:
    """Patching a class slows the next few steps. A real run patches once, so both sides pay for it here."""
    hooks.install()
    hooks.uninstall()
    yield


class Bench:
    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._iterator = iter(dataset)
        self._model = tf.function(tf.reduce_sum)
        self.seconds_for(50)
        self.step_s = self.seconds_for(100) / 100

    def seconds_for(self, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            self._model(next(self._iterator))
        return time.perf_counter() - start

    def overhead(
        self, state: State, block_s: float, seconds: float, baseline: State = contextlib.nullcontext
    ) -> Overhead:
        steps = max(1, round(block_s / self.step_s))
        ratios = []
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            times = {}
            for with_collector in random.sample([False, True], 2):
                with state() if with_collector else baseline():
                    if block_s == WINDOW_BLOCK_S:
                        self.seconds_for(4)  # Drain what was prefetched while the last profile was saved.
                    times[with_collector] = self.seconds_for(steps)
            ratios.append(times[True] / times[False])
        return Overhead.of(ratios)

    def overhead_under(self, plan: Plan, seconds: float) -> Overhead:
        session = Controller(WindowPolicy(plan), Discard(), print)
        hooks = Hooks(session)
        with hooked(hooks):  # Get past the recorded part of warm-up, or past the window.
            self.seconds_for(110)
            time.sleep(0.5)
        result = self.overhead(lambda: hooked(hooks), BLOCK_S, seconds, baseline=lambda: unhooked(hooks))
        session.close()
        return result


@contextlib.contextmanager
def recording() -> Iterator[None]:
    session = Controller(WindowPolicy(Plan(warmup=0, steps=10**9)), Discard(), print)
    with hooked(Hooks(session)):
        yield
    session.close()


def measure(bench: Bench, seconds: float) -> dict[str, Overhead]:
    return {
        "control": bench.overhead(contextlib.nullcontext, BLOCK_S, seconds),
        "before": bench.overhead_under(Plan(warmup=10**9), seconds),
        "after": bench.overhead_under(Plan(warmup=0, steps=10), seconds),
        "inside": bench.overhead(recording, WINDOW_BLOCK_S, seconds),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=40, help="time spent on each figure")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    print(f"TensorFlow {tf.__version__}\n| Workload | Step | Control | Before | After | Inside |")
    worst = 0.0
    for name in options.workloads or WORKLOADS:
        bench = Bench(WORKLOADS[name]())
        figures = measure(bench, options.seconds)
        cells = " | ".join(f"{figure.share:+.1%} ± {100 * figure.margin:.1f}" for figure in figures.values())
        print(f"| {name} | {1000 * bench.step_s:.1f} ms | {cells} |", flush=True)
        worst = max(worst, *(figures[key].share for key in OUTSIDE))
    return int(worst >= LIMIT_OUTSIDE)


if __name__ == "__main__":
    sys.exit(main())
