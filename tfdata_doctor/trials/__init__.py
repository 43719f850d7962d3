"""Apply the advice to a built dataset, measure it, and keep what works."""

from collections.abc import Callable, Iterable
from typing import Any

from tfdata_doctor.trials import request
from tfdata_doctor.trials.outcome import Tuning

__all__ = ["Tuning", "tune"]


def tune(
    dataset: Any,
    *,
    step_time: float = 0.0,
    allow: Iterable[str] = (),
    time_budget: float = request.TIME_BUDGET_S,
    memory_budget: float | None = None,
) -> Tuning:
    """Return a faster form of a `tf.data.Dataset`, which is itself left as it is.

    Args:
        step_time: the seconds that the model spends on each element.
        allow: the changes to try besides those that keep the elements and their order:
            "python-threads", "reorder", "cache", "vectorize".
        time_budget: about how many seconds to spend at most.
        memory_budget: the bytes that a cache may take; by default, a quarter of the available memory.
    """
    return run(request.checked(dataset, step_time, allow, time_budget, memory_budget), lambda *_: None)


def run(checked: request.Request, report: Callable[[float, str], None]) -> Tuning:
    from tfdata_doctor.trials.live_dataset import LiveDataset
    from tfdata_doctor.trials.search import Budget

    return LiveDataset(checked, Budget(checked.time_budget, report)).tuned()
