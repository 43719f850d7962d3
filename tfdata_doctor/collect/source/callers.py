"""Find, on a Python stack, the user's call that made a dataset."""

import functools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Literal, NamedTuple

import tfdata_doctor

Owner = Literal["user", "library", "tf.data", "tf.glue", "tensorflow", "doctor"]

_OUR_FOLDER = os.path.dirname(tfdata_doctor.__file__).replace(os.sep, "/") + "/"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib").replace(os.sep, "/") + "/"
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_GENERATED = "__autograph_generated_file"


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
    frame: Frame
    direct: bool  # False: a library called the API on the user's behalf


def find_caller(stack: Iterable[Frame]) -> Caller | None:
    """Who made the dataset that is being built. None for TensorFlow's own plumbing, and for ours."""
    entry, plumbing, direct = None, False, True
    for frame in stack:
        owner = owner_of(frame.file)
        if owner == "doctor":
            return None
        if owner == "user":
            if entry is None or plumbing or not frame.line:
                return None
            return Caller(_api_name(entry), frame, direct)
        if owner == "library":
            direct = False
        elif direct and owner == "tf.data":
            entry, plumbing = frame, False
        elif direct and owner == "tensorflow":
            plumbing = True
    return None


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


def _main_package() -> str:
    """Under `-m package.module`, that package is the user's code even when it is installed."""
    name = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return name.partition(".")[0]


def _api_name(entry: Frame) -> str:
    if entry.function != "__init__":
        return entry.function
    for line in reversed(linecache.getlines(entry.file)[: entry.line]):
        if found := re.match(r"class (\w+?)(V\d)?\b", line):
            return found[1]
    return "Dataset"
