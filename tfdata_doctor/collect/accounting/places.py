"""Where another thread is in the user's code."""

import linecache

from tfdata_doctor.calls.recording.callers import is_hook, is_users, owner_of
from tfdata_doctor.calls.recording.user_files import shown_path
from tfdata_doctor.collect.stacks import stack_of
from tfdata_doctor.result import Pause

_TRACING = ("func_graph_from_py_func", "_create_pjit_jaxpr", "trace_to_jaxpr", "compile_or_get_cached")
_KERAS_HOOKS = ("on_train_", "on_test_", "on_epoch_", "on_batch_")
_LONGEST_CODE = 200


def place_of(thread: int) -> Pause | None:
    """As a pause with no time. None if the thread has ended."""
    if not (stack := stack_of(thread)):
        return None
    lines: list[tuple[str, int]] = []
    callback, recompiles = None, False
    for code, number in stack:
        if lines and owner_of(code.co_filename) == "doctor" and not is_hook(code):
            break  # We run the script or the cell, and the rest is our caller's.
        if code.co_name in _TRACING:
            lines.clear()  # Those are in the function that is being traced, or in a dataset's.
            recompiles = True
        elif "/tensorflow/python/data/" in code.co_filename.replace("\\", "/"):
            recompiles = False
        elif is_users(code):
            lines.append((code.co_filename, number))
        name = getattr(code, "co_qualname", code.co_name)  # The class is known from Python 3.11.
        in_callback = code.co_name.startswith(_KERAS_HOOKS) and owner_of(code.co_filename) != "doctor"
        if in_callback and not code.co_filename.endswith("callback_list.py") and "CallbackList." not in name:
            callback = callback or name.split(".")[-2:][0]
    source, called_from, *_ = [f"{shown_path(file)}:{line}" for file, line in lines[:2]] + [None, None]
    text = linecache.getline(*lines[0]).strip()[:_LONGEST_CODE] if lines else ""
    return Pause(0.0, 0, source, text, called_from, callback, recompiles)
