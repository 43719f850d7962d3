"""A progress bar on standard error, for work that turns out to be long."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from tfdata_doctor.units import duration

QUIET_S = 0.5
_REDRAW_S = 0.1


@contextlib.contextmanager
def progress_bar(description: str = "") -> Iterator[Callable[..., None]]:
    """Yields a function that takes the share done, and perhaps what is done next and the seconds left.

    Without a terminal there is no bar, and what is done next is a line.
    """
    if not sys.stderr.isatty():
        yield _as_line
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import BarColumn, Progress

    due = time.monotonic() + QUIET_S
    # No refresh thread: it would take the GIL in the middle of a timing.
    columns = ("{task.description}", BarColumn(), "{task.percentage:>3.0f}% {task.fields[left]}")
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, auto_refresh=False)
    task = bar.add_task(description, total=1.0, left="")

    def update(share: float, doing: str | None = None, left_s: float = 0.0) -> None:
        nonlocal due
        if doing or time.monotonic() > due:
            due = time.monotonic() + _REDRAW_S
            bar.start()
            bar.update(task, completed=min(share, 0.99), description=doing and escape(doing))
            bar.update(task, left=_left(left_s), refresh=True)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def _as_line(share: float, doing: str | None = None, left_s: float = 0.0) -> None:
    if doing:
        print(f"{doing}... {_left(left_s)}".strip(), file=sys.stderr)


def _left(seconds: float) -> str:
    return f"(up to about {duration(max(round(seconds), 1))} left)" if seconds else ""
