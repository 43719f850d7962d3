"""Does TensorFlow's autotuner oversleep more often under `run` than without it?

    python -m benchmarks.teardowns

Counts the stalls in 60 teardowns each way, in turns of 20. Exits with 1 if `run` has more.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TURNS, EPOCHS = 3, 20

# The autotuner wakes 0.30 s and 0.62 s after the first read. An epoch ends between the two, so that a
# teardown takes either about a millisecond or a quarter of a second.
SCRIPT = f"""
import time
import tensorflow as tf

dataset = tf.data.Dataset.range(10**6).map(tf.square, num_parallel_calls=tf.data.AUTOTUNE).prefetch(2)
stalls = 0
for _ in range({EPOCHS}):
    iterator = iter(dataset)
    next(iterator)
    end = time.perf_counter() + 0.34
    while time.perf_counter() < end:
        time.sleep(0.005)
        next(iterator)
    start = time.perf_counter()
    del iterator
    stalls += time.perf_counter() - start > 0.1
open("figure", "w").write(str(stalls))
"""
COMMANDS = {"python": [sys.executable], "run": [sys.executable, "-m", "tfdata_doctor", "run"]}


def figure_of(script: str, command: list[str]) -> int:
    """The one that the script writes to the file `figure`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(script)
        environment = os.environ | {"PYTHONPATH": os.getcwd()}
        subprocess.run([*command, "train.py"], cwd=folder, env=environment, check=True, capture_output=True)
        return int(Path(folder, "figure").read_text())


def main() -> int:
    stalls = dict.fromkeys(COMMANDS, 0)
    for _ in range(TURNS):
        for name, command in COMMANDS.items():
            stalls[name] += figure_of(SCRIPT, command)
    for name, count in stalls.items():
        print(f"{name}: {count} of {TURNS * EPOCHS} teardowns stalled")
    return int(stalls["run"] > stalls["python"])


if __name__ == "__main__":
    sys.exit(main())
