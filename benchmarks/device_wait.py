"""Does the ledger count only the waiting that costs time, when the model runs behind the host?

    KERAS_BACKEND=jax python -m benchmarks.device_wait [--width 8192]     # or torch

Trains with Keras on a PyDataset that takes no time, or half, once and twice as long as the model. The truth
is what an epoch takes above one whose input costs nothing. Meant for a GPU, and needs no TensorFlow. Exits
with 1 if the ledger is 5 points off.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfdata_doctor import ledger
from tfdata_doctor.collect.collector import Collector

STEPS, EPOCHS = 150, 2
LIMIT = 0.05


class Batches(keras.utils.PyDataset):
    def __init__(self, seconds: float, rows: int) -> None:
        super().__init__()
        self._seconds, self._batch = seconds, np.ones((rows, 1), np.float32)

    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, _: int) -> tuple[Any, Any]:
        time.sleep(self._seconds)
        return self._batch, self._batch


def last_epoch_s(model: Any, batches: Batches) -> float:
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    clock.async_safe = True  # Or Keras would wait for the device after each step.
    model.fit(batches, epochs=EPOCHS, verbose=0, callbacks=[clock])
    return ends[-1] - ends[-2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--width", type=int, default=8192, help="of the layers")
    width = parser.parse_args().width
    layers = [keras.layers.Dense(units, "tanh") for units in (width, width, width, 1)]
    model = keras.Sequential([keras.Input((1,)), *layers])
    model.compile("sgd", "mse")
    free_s = last_epoch_s(model, Batches(0, width // 2))
    print(f"{keras.backend.backend()}: the model's step takes {1000 * free_s / STEPS:.1f} ms")
    print("| Input over model | Step, as timed | Host waits | Lost, by the ledger | Truly lost |")
    worst = 0.0
    for ratio in (0, 0.5, 1, 2):
        with tempfile.TemporaryDirectory() as logdir:
            collector = Collector(logdir, speak=False)
            collector.start()
            seconds = last_epoch_s(model, Batches(ratio * free_s / STEPS, width // 2))
            collector.stop()
            stored = ledger.loads(next(Path(logdir).rglob(f"*{ledger.SUFFIX}")).read_bytes())
        phase, step_s = stored.periods[-1].training, stored.training.model_step_s
        lost, truth = phase.lost_s / seconds, 1 - free_s / seconds
        timed = f"{1000 * step_s:.1f} ms" if step_s else "not behind the host"
        print(
            f"| {ratio} | {timed} | {phase.host_wait_s / seconds:.0%} | {lost:.0%} | {truth:.0%} |",
            flush=True,
        )
        worst = max(worst, abs(lost - truth))
    return int(worst >= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
