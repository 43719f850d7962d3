"""On a small trace, starting up takes longer than the analysis."""

import contextlib
import gc
import os
from collections.abc import Iterator


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """For a command that owns its process, and so not for one that runs the user's code."""
    # NumPy would start a thread per core, for linear algebra that is never done.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # Modules hold no garbage, so no collection need look through them, even at exit.
        gc.enable()
        gc.set_threshold(100_000)  # A wide trace makes many small objects, and hardly any garbage.
