"""Explain what went wrong, without ending the user's training."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report.terminal import tell


def has_tensorflow() -> bool:
    return sys.modules.get("tensorflow") is not None or importlib.util.find_spec("tensorflow") is not None


def require_tensorflow() -> None:
    if not has_tensorflow():
        raise TfdataDoctorError(
            "Capturing a profile needs TensorFlow, which is not installed. "
            "Install it with: pip install 'tfdata-doctor[collect]'"
        )


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, TfdataDoctorError) else f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def only_warn(consequence: str) -> Iterator[None]:
    """Turn a failure of ours into a warning."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(OSError, ValueError):  # Standard error may be closed.
            tell("warning", f"{consequence}: {explain(error)}")
