"""Give each new dataset a name that reaches the trace, and note the line that made it.

Only the name changes. No op or stage is added, so graph rewrites, seeds and fingerprints stay the same.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tfdata_doctor.calls.recording import calls, py_datasets
from tfdata_doctor.calls.recording.arguments import setting
from tfdata_doctor.calls.recording.callers import live_stack, owner_of
from tfdata_doctor.calls.recording.calls import named_sites
from tfdata_doctor.calls.recording.sites import SITE
from tfdata_doctor.failures import only_warn
from tfdata_doctor.replacements import Replacements

__all__ = ["named_sites", "naming", "start", "stop"]

_NO_STAGES = ("_OptionsDataset", "_VariantDataset")
# Advice is about these, and must change the user's own setting where there is one.
_OPTIONS = (
    ("DistributeOptions", "auto_shard_policy"),
    ("Options", "deterministic"),
    ("OptimizationOptions", "filter_parallelization"),
    ("ThreadingOptions", "max_intra_op_parallelism"),
    ("ThreadingOptions", "private_threadpool_size"),
)

_lock = threading.RLock()
_patches = Replacements()
_users = 0


def start() -> None:
    """Imports neither TensorFlow nor Keras, and takes effect when they are."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _patches.when_imported("tensorflow", _hook_tensorflow)
            py_datasets.watch(_patches)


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


def _hook_tensorflow(tf: ModuleType) -> None:
    with only_warn("Stages will have no source lines"):
        from tensorflow.python.data.ops import dataset_ops, options

        _patches.replace(dataset_ops.DatasetV2, "_metadata", _with_label)
        _patches.replace(dataset_ops.DatasetV2, "__init__", functools.partial(calls.followed_by, _describe))
        for kind, name in _OPTIONS:
            _patches.replace(getattr(options, kind), name, functools.partial(_with_line, name))


def _with_label(original: Any) -> property:
    def metadata(dataset: Any) -> Any:
        message = original.fget(dataset)
        with only_warn(None):  # The stage then merely has no source line.
            # A dataset that is already built cannot be renamed.
            if SITE not in vars(dataset) and "_variant_tensor_attr" not in vars(dataset):
                _register(dataset)
            if site := vars(dataset).get(SITE):
                message.name = site.call.label.encode()
        return message

    return property(metadata)


def _describe(dataset: Any) -> None:
    # Some kinds take no name. They get a site all the same, as part of the user's graph.
    if SITE not in vars(dataset) and not _only_wraps(dataset):
        _register(dataset)
    if (site := vars(dataset).get(SITE)) and site.python_tokens is None:
        calls.describe(site, dataset)


def _register(dataset: Any) -> None:
    vars(dataset)[SITE] = None if type(dataset).__name__ in _NO_STAGES else calls.site_of_new(dataset)


def _only_wraps(dataset: Any) -> bool:
    variant = dataset._variant_tensor_attr
    return any(
        getattr(held, "__dict__", {}).get("_variant_tensor_attr") is variant
        for held in vars(dataset).values()
    )


def _with_line(name: str, original: Any) -> property:
    def set_option(options: Any, value: Any) -> None:
        original.fset(options, value)
        with only_warn(None):
            # TensorFlow sets it too, whenever it copies options.
            setter = next(frame for frame in live_stack() if frame.function != "__setattr__")
            if owner_of(setter.file) == "user":
                calls.note_call(name, arguments={"value": str(setting(value))})

    return property(original.fget, set_option, doc=original.__doc__)
