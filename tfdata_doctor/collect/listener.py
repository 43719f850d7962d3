"""Whoever starts the collector may follow the script's loops, change what they read, and end the script."""

from typing import Any

from tfdata_doctor.collect.window.watched_loop import WatchedLoop


class Listener:
    feeds = False  # Whether `fit` must be wrapped, to show its data to `data_for`.

    def before_step(self, loop: WatchedLoop) -> None:
        """On the script's thread. Of quick steps it hears only a few each second."""

    def fit_ended(self) -> None:
        pass

    def answered(self) -> bool:
        """A diagnosis has been shown. Return whether the script is being ended."""
        return False

    def data_for(self, loop: WatchedLoop, data: Any, *, steps: int | None = None, at_once: int = 1) -> Any:
        """What a pass is to read in place of `data`. A `fit` may state its `steps`, and group them."""
        return data
