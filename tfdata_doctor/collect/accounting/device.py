"""Wait until the devices, or the input's threads, have done their work. That changes timing, and never data.

Only a framework that the script has already started is asked: starting one would claim the GPU's memory.
"""

import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

_GLANCE_S = 0.02  # Another thread's CPU time is booked only at a tick, which may be 16 ms apart.
_IDLE = 0.25  # of a core


def wait_for_threads(longest_s: float) -> float:
    """Return how much of the wait came after they had stopped."""
    end = time.monotonic() + longest_s
    while (start := time.monotonic()) < end:
        used_s = time.process_time()
        time.sleep(_GLANCE_S)
        if time.process_time() - used_s < _IDLE * (glance_s := time.monotonic() - start):
            return glance_s
    return 0.0


def wait_for_devices() -> float | None:
    """Return how long they were still busy, or None if nothing here runs behind the host."""
    waits = [*_other_frameworks(), *_tensorflow()]
    moments = [time.perf_counter()]
    for _ in range(2):  # The second time shows what asking costs.
        for wait in waits:
            wait()
        moments.append(time.perf_counter())
    return max(2 * moments[1] - moments[0] - moments[2], 0.0) if waits else None


def others_may_trace_the_gpu() -> bool:
    """CUPTI serves one tracer at a time. JAX and PyTorch have their own, and Nsight injects one."""
    return "CUDA_INJECTION64_PATH" in os.environ or any(_other_frameworks())


def _other_frameworks() -> Iterator[Callable[[], object]]:
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and bridge.backends_are_initialized():
        jax = sys.modules["jax"]
        yield lambda: jax.block_until_ready(jax.live_arrays())
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        # Asking an unused GPU would make a context on it.
        used = [number for number in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(number)]
        yield lambda: [torch.cuda.synchronize(number) for number in used]
    if torch and torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        yield torch.mps.synchronize


def _tensorflow() -> Iterator[Callable[[], object]]:
    eager = sys.modules.get("tensorflow.python.eager.context")
    context = eager and eager.context_safe()
    if context and context._initialized and context.executing_eagerly():
        tf = sys.modules["tensorflow"]
        for device in tf.config.list_logical_devices():
            if device.device_type in ("GPU", "TPU") or context.is_async():
                yield functools.partial(_round_trip, tf, device.name)


def _round_trip(tf: Any, device: str) -> None:
    """An op queues behind the device's other work. `sync_devices` would wait only for CUDA and ROCm."""
    with tf.device(device):
        tf.negative(1.0).numpy()
