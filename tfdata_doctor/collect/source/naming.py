"""Give each new dataset a name that reaches the trace, and note the line that made it.

Only the name changes. No op or stage is added, so graph rewrites, seeds and fingerprints stay the same.
"""

import contextlib
import functools
import itertools
import re
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from tfdata_doctor.collect.failures import only_warn
from tfdata_doctor.collect.patching import Patches
from tfdata_doctor.collect.source.callers import find_caller, live_stack
from tfdata_doctor.collect.source.sites import SITE, Site, locate

# A line that builds a dataset at every step must neither fill the memory nor slow the step.
_SITES_PER_CALL = 256
_SITES_BEFORE_SHARING = 8
_SHARED_FOR_S = 1.0


class _Call:
    """One place in the code, reached by one stack, and the datasets that it has made."""

    def __init__(self, codes: list[CodeType], dataset: Any) -> None:
        self._codes = codes  # Their ids are this call's key, and must not be used again.
        self._place = locate(find_caller(live_stack()))
        self._first = weakref.ref(dataset)
        self._newest_at = 0.0
        self.sites: deque[Site] = deque(maxlen=_SITES_PER_CALL)

    def site_for(self, name: str | None) -> Site | None:
        if self._place is None:
            return None
        # Datasets that live side by side are a pipeline's branches, and each has its own facts.
        in_turn = len(self.sites) >= _SITES_BEFORE_SHARING and self._first() is None and not name
        if not in_turn or time.monotonic() - self._newest_at > _SHARED_FOR_S:
            label = name or re.sub(r"\W", "_", f"{self._place.api}_L{self._place.line}_{next(_numbers)}")
            self.sites.append(Site(replace(self._place, label=label)))
            self._newest_at = time.monotonic()
        return self.sites[-1]


_lock = threading.RLock()
_calls: dict[tuple[int, ...], _Call] = {}
_numbers = itertools.count(1)
_patches = Patches()
_users = 0


def named_sites() -> list[Site]:
    with _lock:
        return [site for call in _calls.values() for site in call.sites]


def start() -> None:
    from tensorflow.python.data.ops.dataset_ops import DatasetV2

    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _patches.replace(DatasetV2, "_metadata", _with_label)
            _patches.replace(DatasetV2, "__init__", _with_description)


def stop() -> None:
    global _users
    with _lock:
        _users -= 1
        if _users == 0:
            _patches.undo()


@contextlib.contextmanager
def naming() -> Iterator[None]:
    start()
    try:
        yield
    finally:
        stop()


def _with_label(original: Any) -> property:
    def metadata(dataset: Any) -> Any:
        message = original.fget(dataset)
        with only_warn(None):  # The stage then merely has no source line.
            if site := vars(dataset).get(SITE) or _register(dataset):
                message.name = site.call.label.encode()
        return message

    return property(metadata)


def _with_description(original: Any) -> Any:
    @functools.wraps(original)
    def initialize(dataset: Any, *args: Any, **kwargs: Any) -> None:
        original(dataset, *args, **kwargs)
        if (site := vars(dataset).get(SITE)) and site.python_tokens is None:
            with only_warn(None):  # These facts are optional.
                site.describe(dataset)

    return initialize


def _register(dataset: Any) -> Site | None:
    # Options are no stage, and a dataset that is already built cannot be renamed.
    if type(dataset).__name__ == "_OptionsDataset" or "_variant_tensor_attr" in vars(dataset):
        return None
    codes, offsets = [], []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        codes.append(frame.f_code)
        offsets.append(frame.f_lasti)
        frame = frame.f_back
    key = (*map(id, codes), *offsets)  # Hashing the code itself would take far longer.
    with _lock:
        if key not in _calls:
            _calls[key] = _Call(codes, dataset)
        site = vars(dataset)[SITE] = _calls[key].site_for(dataset._name)
    return site
