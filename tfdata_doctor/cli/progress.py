"""A progress bar on standard error, for work that turns out to be long."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

QUIET_S = 0.5
_REDRAW_S = 0.1


@contextlib.contextmanager
def progress_bar(description: str = "") -> Iterator[Callable[..., None]]:
    """Yields a function that takes the share done, and perhaps what is done next.

    Without a terminal there is no bar, and what is done next is a line.
    """
    if not sys.stderr.isatty():
        yield lambda share, doing=None: print(f"{doing}...", file=sys.stderr) if doing else None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    due = time.monotonic() + QUIET_S
    # No refresh thread: it would take the GIL in the middle of a timing.
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False)
    task = bar.add_task(description, total=1.0)

    def update(share: float, doing: str | None = None) -> None:
        nonlocal due
        if doing or time.monotonic() > due:
            due = time.monotonic() + _REDRAW_S
            bar.start()
            bar.update(task, completed=min(share, 0.99), description=doing and escape(doing), refresh=True)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
