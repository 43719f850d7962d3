"""Show on standard error what is being done, and how much of the time is spent."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


@contextlib.contextmanager
def bar(seconds: float) -> Iterator[Callable[[str], None]]:
    """Yields the function to tell what comes next. Without a terminal, each is a line."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda doing: console.print(f"{doing}…", markup=False, highlight=False)
        return
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # No refresh thread: it would take the GIL in the middle of the timings.
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as progress:
        task, start = progress.add_task("", total=seconds), time.perf_counter()
        yield lambda doing: progress.update(
            task, description=doing, completed=min(time.perf_counter() - start, 0.99 * seconds), refresh=True
        )
