"""Find the slow stage of a tf.data input pipeline, what to change, and what that will gain."""

import importlib
from typing import TYPE_CHECKING, Any

from tfdata_doctor._version import __version__
from tfdata_doctor.errors import TfdataDoctorError

if TYPE_CHECKING:
    from tfdata_doctor.collect.dataset_diagnosis import diagnose_dataset
    from tfdata_doctor.collect.keras_callback import KerasCallback
    from tfdata_doctor.collect.profile_block import profile
    from tfdata_doctor.comparison import Comparison, compare
    from tfdata_doctor.diagnosis import Diagnosis, diagnose
    from tfdata_doctor.trials import Tuning, tune

__all__ = [
    "Comparison",
    "Diagnosis",
    "KerasCallback",
    "TfdataDoctorError",
    "Tuning",
    "__version__",
    "compare",
    "diagnose",
    "diagnose_dataset",
    "profile",
    "tune",
]

# Imported on first use, so that analysis starts fast and never loads TensorFlow.
_HOMES = {
    "Comparison": "comparison",
    "Diagnosis": "diagnosis",
    "KerasCallback": "collect.keras_callback",
    "Tuning": "trials",
    "compare": "comparison",
    "diagnose": "diagnosis",
    "diagnose_dataset": "collect.dataset_diagnosis",
    "profile": "collect.profile_block",
    "tune": "trials",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module(f"{__name__}.notebook").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    importlib.import_module(f"{__name__}.notebook").unload(shell)


def __dir__() -> list[str]:
    return list(__all__)
