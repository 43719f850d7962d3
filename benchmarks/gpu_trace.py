"""Record a JAX loop on a GPU, whose input is 1.5 times as slow as its model: `python gpu_trace.py FOLDER`.

It needs no TensorFlow. The input is a pause, under the names that tf.data gives its events. `truth.json`
holds the loop's own timings.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.profiler import TraceAnnotation

STEPS = 20


@jax.jit
def step(weights):
    return jnp.tanh(weights @ weights @ weights)


def seconds_per_step(weights, input_s):
    start = time.perf_counter()
    for _ in range(STEPS):
        with (
            TraceAnnotation("IteratorGetNextOp::DoCompute"),
            TraceAnnotation("Iterator::Root", id=1),
            TraceAnnotation("Iterator::Root::TFRecord", id=2, parent_id=1),
        ):
            time.sleep(input_s)
        weights = step(weights)
    weights.block_until_ready()
    return (time.perf_counter() - start) / STEPS


if __name__ == "__main__":
    folder, weights = Path(sys.argv[1]), jnp.eye(12288)
    seconds_per_step(weights, 0)  # compiles
    model_s = seconds_per_step(weights, 0)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with tempfile.TemporaryDirectory() as logdir:
        with jax.profiler.trace(logdir, profiler_options=options):
            step_s = seconds_per_step(weights, 1.5 * model_s)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(next(Path(logdir).rglob("*.xplane.pb")), folder / "host.xplane.pb")
    truth = {"device": jax.devices()[0].device_kind, "model_s": model_s, "step_s": step_s}
    (folder / "truth.json").write_text(json.dumps(truth) + "\n")
