"""Explain what went wrong, without ending the user's training."""

import contextlib
import importlib.util
import inspect
import itertools
import signal
import sys
import traceback
from collections.abc import Iterator

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.notices import say


def has_tensorflow() -> bool:
    return sys.modules.get("tensorflow") is not None or importlib.util.find_spec("tensorflow") is not None


def require_keras_or_tensorflow() -> None:
    """Keras's `fit` on another backend gets a ledger, though no profile."""
    if sys.modules.get("keras") is None and importlib.util.find_spec("keras") is None:
        require_tensorflow()


def require_tensorflow() -> None:
    if not has_tensorflow():
        raise TfdataDoctorError(
            "Capturing a profile needs TensorFlow, which is not installed. "
            "Install it with: pip install 'tfdata-doctor[collect]'"
        )


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, TfdataDoctorError) else f"{type(error).__name__}: {error}"


def warn(consequence: str, error: Exception) -> None:
    say("warning", f"{consequence}: {explain(error)}")


@contextlib.contextmanager
def only_warn(consequence: str | None) -> Iterator[None]:
    """On the script's own thread, turn a failure of ours into a warning, or with None into nothing."""
    try:
        yield
    except Exception as error:
        if raised_by_signal_handler(error):
            raise
        if consequence:
            warn(consequence, error)


def raised_by_signal_handler(error: Exception) -> bool:
    """A handler is known by being registered, or by being given the frame that it interrupted."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in itertools.pairwise(frames):
        given = inspect.getargvalues(frame)
        arguments = [*map(given.locals.get, given.args), *given.locals.get(given.varargs or "", ())]
        if frame.f_code in handlers or any(argument is interrupted for argument in arguments):
            return True
    return False
