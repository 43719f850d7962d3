"""Wait until the devices have done all that was asked of them. That changes timing, and never data.

Only a framework that the script has already started is asked: starting one would claim the GPU's memory.
"""

import sys
import time
from collections.abc import Callable, Iterator


def wait_for_devices() -> float | None:
    """Return how long they were still busy, or None if nothing here runs behind the host."""
    waits = list(_waits())
    moments = [time.perf_counter()]
    for _ in range(2):  # The second time shows what asking costs.
        for wait in waits:
            wait()
        moments.append(time.perf_counter())
    return max(2 * moments[1] - moments[0] - moments[2], 0.0) if waits else None


def _waits() -> Iterator[Callable[[], object]]:
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge and bridge.backends_are_initialized():
        jax = sys.modules["jax"]
        yield lambda: jax.block_until_ready(jax.live_arrays())
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        # Asking an unused GPU would make a context on it.
        used = [number for number in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(number)]
        yield lambda: [torch.cuda.synchronize(number) for number in used]
    eager = sys.modules.get("tensorflow.python.eager.context")
    context = eager and eager.context_safe()
    started = context and context._initialized and context.executing_eagerly()
    if context and started and (context.is_async() or any(":CPU:" not in name for name in context.devices())):
        yield sys.modules["tensorflow"].test.experimental.sync_devices
