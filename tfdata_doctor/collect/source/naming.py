"""Give each new dataset a name that reaches the trace, and note the line that made it.

Only the name changes. No op or stage is added, so graph rewrites, seeds and fingerprints stay the same.
"""

import contextlib
import functools
import itertools
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from tfdata_doctor.collect.patching import Patches
from tfdata_doctor.collect.source.callers import Caller, find_caller, live_stack
from tfdata_doctor.collect.source.sites import Site

# A line that builds a dataset at every step must not fill the memory.
_SITES_PER_CALL = 256
_SITE = "_tfdata_doctor_site"

_lock = threading.RLock()
_sites: dict[Caller, deque[Site]] = defaultdict(lambda: deque(maxlen=_SITES_PER_CALL))
_numbers = itertools.count(1)
_patches = Patches()
_users = 0


def named_sites() -> list[Site]:
    with _lock:
        return [site for sites in _sites.values() for site in sites]


def is_named(dataset: Any) -> bool:
    return _SITE in vars(dataset)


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
        with contextlib.suppress(Exception):  # The stage then merely has no source line.
            if site := vars(dataset).get(_SITE) or _register(dataset):
                message.name = site.label.encode()
        return message

    return property(metadata)


def _with_description(original: Any) -> Any:
    @functools.wraps(original)
    def initialize(dataset: Any, *args: Any, **kwargs: Any) -> None:
        original(dataset, *args, **kwargs)
        if site := vars(dataset).get(_SITE):
            with contextlib.suppress(Exception):  # These facts are optional.
                site.describe(dataset)

    return initialize


def _register(dataset: Any) -> Site | None:
    # Options are no stage, and a dataset that is already built cannot be renamed.
    if type(dataset).__name__ == "_OptionsDataset" or "_variant_tensor_attr" in vars(dataset):
        return None
    caller = find_caller(live_stack())
    if caller is None:
        return None
    label = dataset._name or re.sub(r"\W", "_", f"{caller.api}_L{caller.frame.line}_{next(_numbers)}")
    site = vars(dataset)[_SITE] = Site(label, caller)
    with _lock:
        _sites[caller].append(site)
    return site
