"""The values that a running call was given, as far as they are simple enough to store."""

import enum
import inspect
import math
import os
from typing import Any

from tfdata_doctor.calls.recording.callers import Frame
from tfdata_doctor.calls.recording.sites import SITE
from tfdata_doctor.result import Setting

_NOT_SETTINGS = ("self", "name", "tensors", "data", "targets")
_LONGEST_TEXT = 200
_MOST_ITEMS = 16


def of_call(frame: Frame | None) -> dict[str, Setting]:
    if frame is None or frame.live is None:
        return {}
    given = inspect.getargvalues(frame.live)
    found = {name: setting(given.locals.get(name)) for name in given.args if name not in _NOT_SETTINGS}
    if "filenames" in found:
        del found["filenames"]
        found["files"] = _count_files(given.locals["filenames"])
    return {name: value for name, value in found.items() if value is not None}


def setting(value: Any) -> Setting | None:
    import numpy as np  # Not before the script, which may set its environment variables.

    if isinstance(value, enum.Enum):
        return value.name
    if type(value).__name__ == "EagerTensor":
        value = value.numpy() if value.shape.rank == 0 else None
    if isinstance(value, np.generic | np.ndarray):
        value = value.item() if value.ndim == 0 else None
    if hasattr(value, "dtype"):  # A variable, or a tensor of a graph.
        return "?"
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsencode(value).decode(errors="replace")[:_LONGEST_TEXT]
    if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        return repr(value) if all(type(item) in (int, float) for item in value) else None
    is_number = isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value)
    return value if is_number else None


def _count_files(filenames: Any) -> Any:
    if hasattr(filenames, "element_spec"):  # A reader turns its list into a dataset first.
        site = vars(filenames).get(SITE)
        count = site and site.call.cardinality
        return count if count and count > 0 else None
    if hasattr(filenames, "shape"):
        return filenames.size if isinstance(filenames.shape, tuple) else filenames.shape.num_elements()
    return len(filenames) if isinstance(filenames, list | tuple) else 1
