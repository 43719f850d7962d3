"""A thread of our own, for all work that can fail.

Python runs signal handlers in the main thread. That thread only waits for this one, outside any `except`, so
what a handler raises reaches the script, and nothing that we raise does.
"""

import os
import queue
import threading
from collections.abc import Callable

Task = Callable[[], object]


class Background:
    """Runs its tasks in order, and `tick` whenever it has been idle for a moment."""

    def __init__(
        self, name: str, failed: Callable[[Exception], None], tick: Task | None = None, tick_s: float = 0.04
    ) -> None:
        self._failed = failed
        self._tick, self._tick_s = tick, tick_s
        self._tasks: queue.SimpleQueue[tuple[Task | None, threading.Event]] = queue.SimpleQueue()
        self._process = os.getpid()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name=f"tfdata-doctor-{name}", daemon=True)
        self._thread.start()

    def submit(self, task: Task | None) -> threading.Event:
        """The event is set when the task is done. A forked child has no such thread, and drops it."""
        done = threading.Event()
        if self._closed or os.getpid() != self._process:
            done.set()
        else:
            self._closed = task is None
            self._tasks.put((task, done))
        return done

    def call(self, task: Task) -> None:
        self.submit(task).wait()

    def close(self) -> None:
        """Wait for all tasks, and end the thread."""
        self.submit(None).wait()

    def _work(self) -> None:
        while True:
            try:
                task, done = self._tasks.get(timeout=self._tick_s if self._tick else None)
            except queue.Empty:
                task, done = self._tick, threading.Event()
            try:
                if task is None:
                    return
                task()
            except Exception as error:
                self._failed(error)
            finally:
                done.set()
