"""Remember each place that makes or reads datasets, at a cost that a training step can bear."""

import functools
import logging
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any

from tfdata_doctor.calls.live import distributed
from tfdata_doctor.calls.recording import arguments
from tfdata_doctor.calls.recording.callers import Caller, Frame, find_caller, live_stack, split_at_user
from tfdata_doctor.calls.recording.row_timer import RowTimer
from tfdata_doctor.calls.recording.sites import Site, labels_of, place_of
from tfdata_doctor.calls.recording.user_files import no_warnings, real_paths, source_file
from tfdata_doctor.context import CallSite
from tfdata_doctor.failures import only_warn
from tfdata_doctor.ops import MAPPING_CALLS

# A line that builds a dataset at every step must neither fill the memory nor slow the step.
_SITES_PER_CALL = 256
_SITES_BEFORE_SHARING = 8
_SHARED_FOR_S = 1.0
_CELL = "_tfdata_doctor_cell"


class _Cell:
    """One run of a notebook's cell. Its datasets hold it, and its calls are forgotten with them."""

    def __init__(self) -> None:
        self.timer = RowTimer()


class _Call:
    """One place in the code, reached by one stack, and the sites that it has had."""

    def __init__(self, frames: list[FrameType], place: Site | None, subject: Any) -> None:
        self._codes = [frame.f_code for frame in frames]  # Their ids are our key, and must not be reused.
        self._first = weakref.ref(subject) if subject is not None else lambda: None
        self._newest_at = 0.0
        self.cell = weakref.ref(_cell)
        self.place = place
        self.sites: deque[Site] = deque(maxlen=_SITES_PER_CALL)

    def shared_site(self) -> Site | None:
        """Datasets that live side by side are a pipeline's branches, and each has its own facts."""
        in_turn = len(self.sites) >= _SITES_BEFORE_SHARING and self._first() is None
        return self.sites[-1] if in_turn and time.monotonic() - self._newest_at < _SHARED_FOR_S else None

    def add(self, site: Site) -> Site:
        with _lock:
            self.sites.append(site)
        self._newest_at = time.monotonic()
        return site


_lock = threading.RLock()
_calls: dict[tuple[object, ...], _Call] = {}
_cell = _Cell()  # A script is a single one.
_by_object: dict[int, tuple[Site, _Cell]] = {}
_tried: dict[tuple[object, ...], dict[str, Any]] = {}


def followed_by(note: Callable[[Any], None], original: Any) -> Any:
    """An `__init__` that then takes notes on the new object. They are optional, so they may fail."""

    @functools.wraps(original)
    def initialize(made: Any, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        with only_warn(None):
            note(made)

    return initialize


def begin_cell() -> None:
    """Without this, a cell that was run twice would look like two pipelines that share their code."""
    global _cell
    _cell = _Cell()


def is_of_this_cell(dataset: Any) -> bool:
    return vars(dataset).get(_CELL) is _cell


def named_sites() -> list[Site]:
    with _lock:
        for key in [key for key, call in _calls.items() if call.cell() is None]:
            del _calls[key]
        return [site for call in _calls.values() for site in call.sites]


def site_of_new(dataset: Any) -> Site | None:
    """The site of the dataset that is being built."""
    call = _current_call("", dataset, _place_of_new)
    vars(dataset)[_CELL] = _cell
    name = getattr(dataset, "_name", None)
    if call.place is None:
        return None
    if not name and (shared := call.shared_site()):
        return shared
    site, caller = call.place.labelled(name), find_caller(live_stack())
    with only_warn(None):  # An argument of an unforeseen kind.
        assert caller is not None
        site.note(arguments=arguments.of_call(caller.entry))
        site.note(library_arguments=site.call.library_arguments or arguments.of_call(caller.library_entry))
    return call.add(site)


def describe(site: Site, dataset: Any) -> None:
    """Note what the finished dataset knows about itself."""
    site.describe(dataset)
    call = site.call
    if call.api in (*MAPPING_CALLS, "filter", "batch") and call.span and not call.library:
        # Once for each call, since a script may build its pipeline again in every epoch.
        file, specs = site.files[call.file], str([dataset.element_spec, dataset._inputs()[0].element_spec])
        key = (file, call.span, call.callers, call.function_line, call.function, call.effects, specs)
        if key not in _tried:
            _tried[key] = {}
            _try_out(dataset, _tried[key])
        site.note(**_tried[key])
        for path in {frame.rpartition(":")[0] for line in site.call.lines for frame in line.frames}:
            if path not in site.files:
                site.files[path] = source_file(real_paths[path], None)


def _try_out(dataset: Any, found: dict[str, Any]) -> None:
    import tensorflow as tf

    from tfdata_doctor.calls.live import stages
    from tfdata_doctor.calls.recording import (
        batch_rows,
        crops,
        function_lines,
        loops,
        on_batches,
        record_counts,
    )

    if not tf.executing_eagerly():
        return
    logger = logging.getLogger("tensorflow")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with no_warnings(), tf.device("/CPU:0"):
            if stages.kind(dataset) in ("flat_map", "interleave"):
                with only_warn(None):
                    found["lines"] = function_lines.of(dataset)
                return
            found |= on_batches.try_out(dataset, _cell.timer)
            if stages.kind(dataset) == "map":
                with only_warn(None):
                    found["joins_rows"] = batch_rows.are_joined(dataset)
                with only_warn(None):
                    found["lines"] = function_lines.of(dataset)
                    found["loopless_ns"] = loops.loopless_ns(dataset)
                    found["crop_share"] = crops.decoding_share(dataset)
                    found["records"] = record_counts.reaching(dataset)
    finally:
        logger.disabled = was_disabled


def note_call(api: str, *datasets: Any, **facts: Any) -> CallSite | None:
    """Record the user's running call as one that reads `datasets`, such as `iter` or `fit`. Never raises."""
    with only_warn(None):
        call = _current_call(api, None, lambda: place_of_call(api, split_at_user(live_stack())[1]))
        if call.place is None:
            return None
        inputs = tuple(label for dataset in datasets for label in _labels(dataset))
        if not call.sites or call.sites[-1].call.inputs != inputs:
            call.add(call.place.labelled()).note(inputs=inputs, **facts)
        return call.sites[-1].call
    return None


def remember(site: Site, made: Any) -> None:
    """`made` is an object of the user's. It gets no attribute, since they may pickle it."""
    _by_object[id(made)] = _current_call(site.call.api, None, lambda: None).add(site), _cell
    weakref.finalize(made, _by_object.pop, id(made), None)


def remembered(made: Any) -> Site | None:
    return _by_object[id(made)][0] if id(made) in _by_object else None


def place_of_call(api: str, users: list[Frame]) -> Site | None:
    return place_of(Caller(api, users[0], tuple(users[1:])), any_name=True) if users else None


def _labels(dataset: Any) -> list[str]:
    if site := remembered(dataset):
        return [site.call.label]
    dataset = distributed.original(dataset)
    return list(labels_of(dataset)) if hasattr(dataset, "_variant_tensor") else []


def _current_call(kind: str, subject: Any, find_place: Callable[[], Site | None]) -> _Call:
    frames = [sys._getframe(2)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    # Hashing the code objects themselves would take far longer.
    key = (kind, *[id(frame.f_code) for frame in frames], *[frame.f_lasti for frame in frames])
    call = _calls.get(key)
    if call is None or call.cell() is not _cell:
        call = _Call(frames, find_place(), subject)
        with _lock:
            _calls[key] = call
    return call


def _place_of_new() -> Site | None:
    stack = list(live_stack())
    caller = find_caller(stack)
    for frame in stack if caller and caller.library else ():
        # Keras reads a PyDataset through a generator, which stands for the user's object.
        if frame.function == "get_tf_dataset" and frame.live and caller:
            py_dataset = getattr(frame.live.f_locals.get("self"), "py_dataset", None)
            if made := remembered(py_dataset):
                place = Site(made.call, made.files)
                place.note(api=caller.api, library="PyDataset", library_arguments=made.call.arguments)
                return place
    if (own := place_of(caller)) and any(frame.file.endswith("script_ops.py") for frame in stack):
        own.note(is_made_in_python=True)
    return own
