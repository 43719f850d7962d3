"""A progress bar on standard error, for work that turns out to be long."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

QUIET_S = 0.5


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Nothing is drawn unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    began = time.monotonic()
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=1.0)

    def update(share: float) -> None:
        if time.monotonic() - began > QUIET_S:
            bar.start()
            bar.update(task, completed=min(share, 0.99))

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
