"""Let a command finish its work when its standard output or error can no longer be written to."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from tfdata_doctor.errors import TfdataDoctorError


class _Stream:
    """After a failed write, the rest goes nowhere."""

    def __init__(self, stream: Any, failures: list[OSError]) -> None:
        self._stream, self._failures = stream, failures

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return _Stream(found, self._failures) if name == "buffer" else found

    def write(self, data: str | bytes) -> int:
        try:
            self._stream.write(data)
            self._stream.flush()
        except OSError as error:
            self._failures.append(error)
            with open(os.devnull, "wb") as nowhere:  # Python flushes once more as it exits.
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(data)


@contextlib.contextmanager
def guarded(name: str) -> Iterator[None]:
    """A reader that has seen enough, such as `head`, is no error. A report lost otherwise is, at the end."""
    failures: list[OSError] = []
    stream = getattr(sys, name)
    setattr(sys, name, stream and _Stream(stream, failures))
    try:
        yield
    finally:
        setattr(sys, name, stream)
        if name == "stdout" and failures and not isinstance(failures[0], BrokenPipeError):
            raise TfdataDoctorError(
                f"Cannot write to standard output: {failures[0].strerror}. Send it somewhere else."
            )
