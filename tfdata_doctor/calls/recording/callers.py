"""Find, on a Python stack, the user's call that made a dataset."""

import functools
import itertools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

import tfdata_doctor

Owner = Literal["user", "library", "tf.data", "tf.glue", "tensorflow", "doctor"]

_OUR_FOLDER = os.path.dirname(tfdata_doctor.__file__).replace(os.sep, "/") + "/"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib").replace(os.sep, "/") + "/"
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_GENERATED = "__autograph_generated_file"
_DISTRIBUTING = ("experimental_distribute_dataset", "distribute_datasets_from_function")
# Functions of tf.data itself that build a pipeline of several stages.
_COMPOUND = {
    "bucket_by_sequence_length", "list_files", "load", "make_batched_features_dataset", "make_csv_dataset",
    "make_tf_record_dataset", "rejection_resample",
}  # fmt: skip


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    live: FrameType | None = None  # None in a stack that TensorFlow stored; never keep one
    converted: bool = False  # by AutoGraph, which keeps the statement but not the exact line


def live_stack() -> Iterator[Frame]:
    """This thread's frames, innermost first, from the first one that is not ours."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and owner_of(frame.f_code.co_filename) == "doctor":
        frame = frame.f_back
    while frame is not None:
        found = Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name, frame)
        yield _before_autograph(found) if _GENERATED in found.file else found
        frame = frame.f_back


def _before_autograph(frame: Frame) -> Frame:
    from tensorflow.python.util import tf_stack

    mapper = tf_stack._source_mapper_stacks[tf_stack._get_thread_key()][-1]
    file, line, _ = mapper.get_effective_source_map().get((frame.file, frame.line), (frame.file, 0, ""))
    return frame._replace(file=file, line=line, converted=True)


class Caller(NamedTuple):
    api: str
    frame: Frame  # the user's
    above: tuple[Frame, ...] = ()  # the user's frames that led to it
    library: str | None = None  # what the user called, if that called the API on their behalf
    entry: Frame | None = None  # the API's own frame
    library_entry: Frame | None = None


def find_caller(stack: Iterable[Frame]) -> Caller | None:
    """Who made the dataset that is being built. None for TensorFlow's own plumbing, and for ours."""
    inside, users = split_at_user(stack)
    owners = [owner_of(frame.file) for frame in inside]
    if not users or not users[0].line or "doctor" in owners:
        return None
    # A library's function may be traced by TensorFlow, so only its innermost frame ends the API's frames.
    own = inside[: owners.index("library")] if "library" in owners else inside
    api_frames = [frame for frame in own if owner_of(frame.file) == "tf.data"]
    if not api_frames:
        return None
    outer = [frame for frame in inside[inside.index(api_frames[-1]) + 1 :] if _is_public(frame)]
    plumbing = any(owner_of(frame.file) == "tensorflow" for frame in own[own.index(api_frames[-1]) :])
    if plumbing and not any(frame.function in _DISTRIBUTING for frame in outer):
        return None
    compound = [frame for frame in api_frames if _api_name(frame) in _COMPOUND]
    if compound:
        api_frames = api_frames[: api_frames.index(compound[0])]
    if "library" in owners or plumbing or compound:
        library_entry = [*compound, *outer][-1] if compound or outer else inside[-1]
        library = "tfds" if "/tensorflow_datasets/" in library_entry.file else _api_name(library_entry)
        # Stop where a function is being traced: the frames beyond are those of the stage that holds it.
        innermost = set(itertools.takewhile(lambda frame: "structured_function" not in frame.file, inside))
        entry = next(
            (frame for frame in reversed(api_frames) if frame in innermost and _is_public(frame)), inside[0]
        )
        return Caller(_api_name(entry), users[0], tuple(users[1:]), library, entry, library_entry)
    return Caller(_api_name(api_frames[-1]), users[0], tuple(users[1:]), entry=api_frames[-1])


def caller_of_traced(function: Any) -> Caller | None:
    """TensorFlow keeps the Python stack with each op of a function that it traces."""
    stack = function.graph.get_operations()[0].traceback
    return find_caller(Frame(frame.filename, frame.lineno, frame.name) for frame in reversed(list(stack)))


def split_at_user(stack: Iterable[Frame]) -> tuple[list[Frame], list[Frame]]:
    """The frames inside the user's innermost call, and all of the user's frames."""
    inside: list[Frame] = []
    users: list[Frame] = []
    for frame in stack:
        if owner_of(frame.file) == "user":
            users.append(frame)
        elif _only_passes_on(frame):
            continue
        elif not users:
            inside.append(frame)
        elif owner_of(frame.file) == "doctor":  # We run the script or the cell, and the rest is our caller's.
            break
    return inside, users


def _only_passes_on(frame: Frame) -> bool:
    if owner_of(frame.file) == "doctor":
        return frame.live is not None and is_hook(frame.live.f_code)
    return owner_of(frame.file) == "tf.glue" or frame.function == "error_handler"  # Keras's decorator


def is_users(code: CodeType) -> bool:
    """AutoGraph's copy of their function is in no file of theirs."""
    return owner_of(code.co_filename) == "user" and _GENERATED not in code.co_filename


def is_hook(code: CodeType) -> bool:
    """Our own wrappers of a method are those that hold its `original`."""
    return "original" in code.co_freevars


def _is_public(frame: Frame) -> bool:
    return frame.function == "__init__" or frame.function[:1].isalpha()


@functools.lru_cache(maxsize=4096)
def owner_of(file: str) -> Owner:
    path = file.replace(os.sep, "/")
    if path.startswith(_OUR_FOLDER):
        return "doctor"
    if "/tensorflow/python/" in path:
        inside = path.rpartition("/tensorflow/python/")[2]
        if inside.startswith("data/"):
            return "tf.data"
        return "tf.glue" if inside.startswith(("util/", "autograph/impl/")) else "tensorflow"
    if "/tensorflow/core/" in path:
        return "tensorflow"
    if installed := _INSTALLED.match(path):
        return "user" if installed[1] == _main_package() else "library"
    return "library" if path.startswith((_STANDARD_LIBRARY, "<frozen ")) else "user"


def is_no_loop(file: str, function: str) -> bool:
    """An iterator that is read below such a frame belongs to a pipeline, or prepares a layer."""
    return file.endswith(("script_ops.py", "structured_function.py")) or function == "adapt"


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.match(file.replace(os.sep, "/")))


def _main_package() -> str:
    """Under `-m package.module`, that package is the user's code even when it is installed."""
    name = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return name.partition(".")[0]


def _api_name(entry: Frame) -> str:
    if entry.function != "__init__":
        return re.sub(r"_v\d$", "", entry.function)
    for line in reversed(linecache.getlines(entry.file)[: entry.line]):
        if found := re.match(r"class _?(\w+?)(V\d)?\b", line):
            return found[1]
    return "Dataset"
