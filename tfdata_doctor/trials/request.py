"""The arguments of `tune`, checked."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfdata_doctor import machine
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import require_tensorflow

PERMISSIONS = ("python-threads", "reorder", "cache", "vectorize", "shrink")
MENDING = "data-faults"  # for `fix` alone, and no part of "all": it changes the data on purpose
TIME_BUDGET_S = 30.0
_MEMORY_SHARE = 0.25  # of what is available


@dataclass(frozen=True)
class Request:
    dataset: Any
    step_time: float
    allow: frozenset[str]
    time_budget: float
    memory_budget: int


def checked(
    dataset: Any, step_time: float, allow: Iterable[str], time_budget: float, memory_budget: float | None
) -> Request:
    _check_dataset(dataset)
    _check_number("step_time", step_time, "seconds")
    _check_number("time_budget", time_budget, "seconds")
    if memory_budget is None:
        memory_budget = _MEMORY_SHARE * machine.memory().available_bytes
    _check_number("memory_budget", memory_budget, "bytes")
    return Request(dataset, float(step_time), _permissions(allow), float(time_budget), int(memory_budget))


def _check_dataset(dataset: Any) -> None:
    require_tensorflow()
    import tensorflow as tf

    if isinstance(dataset, tf.distribute.DistributedDataset):
        raise TfdataDoctorError("This dataset is already distributed. Tune it first, then distribute it.")
    if not isinstance(dataset, tf.data.Dataset):
        raise TfdataDoctorError(
            f"tune needs a tf.data.Dataset, not a {type(dataset).__name__}. Pass the dataset itself."
        )
    if not tf.executing_eagerly() or tf.is_symbolic_tensor(dataset._variant_tensor):
        raise TfdataDoctorError(
            "tune runs the dataset. Build it and call tune outside tf.function and graphs."
        )


def _check_number(name: str, value: Any, unit: str) -> None:
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or value < 0:
        raise TfdataDoctorError(f"{name} is {value!r}. Give a number of {unit}, zero or more.")


def _permissions(allow: Any) -> frozenset[str]:
    named = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    for name in named:
        if name not in PERMISSIONS:
            raise TfdataDoctorError(f"allow names {name!r}. Choose from {', '.join(map(repr, PERMISSIONS))}.")
    return frozenset(named)
