"""Whoever starts the collector may follow the script's loops, change what they read, and end the script."""

from typing import Any

from tfdata_doctor.collect.window.watched_loop import WatchedLoop


class Listener:
    feeds = False  # Whether `fit` must be wrapped, for `before_fit`.

    def before_step(self, loop: WatchedLoop, *, fresh: bool) -> None:
        """On the script's thread. Of quick steps it hears only a few each second, and each pass's first."""

    def before_fit(self, model: Any, arguments: dict[str, Any]) -> None:
        """It may change the arguments."""

    def epoch_ended(self) -> None:
        """Of a `fit`, after its validation."""

    def fit_ended(self) -> None:
        pass

    def answered(self) -> bool:
        """A diagnosis has been shown. Return whether the script is being ended."""
        return False

    def data_for(self, loop: WatchedLoop, data: Any) -> Any:
        """What a pass is to read in place of `data`."""
        return data
