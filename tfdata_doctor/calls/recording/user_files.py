"""The user's files and notebook cells: how to name them, and what they held when they ran."""

import contextlib
import functools
import hashlib
import linecache
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

import psutil

from tfdata_doctor.calls.recording.callers import is_installed
from tfdata_doctor.context import SourceFile

FOLDER = os.getcwd()  # `run` imports this before the script can change directory.
real_paths: dict[str, str] = {}  # by the name that is shown
_STARTED = psutil.Process().create_time()


def shown_path(file: str) -> str:
    """A notebook's cell as its tracebacks name it. A file relative to the starting folder, if below it."""
    shown = _cell_name(file) or file.removeprefix(os.path.join(FOLDER, ""))
    real_paths[shown] = file
    return shown


def source_file(file: str, code: CodeType | None) -> SourceFile | None:
    """None for what may not be edited: an installed file, or one that changed after `code` was loaded."""
    if name := _cell_name(file):
        text = "".join(linecache.getlines(file))
        return SourceFile(name, hashlib.sha256(text.encode()).hexdigest(), text)
    if is_installed(file) or not os.path.isfile(file):
        return None
    data = Path(file).read_bytes()
    if code is not None and os.path.getmtime(file) > _STARTED and code not in _compiled(data):
        return None
    return SourceFile(shown_path(file), hashlib.sha256(data).hexdigest())


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """For a second look at the user's code, of which they have been warned already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _cell_name(file: str) -> str | None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    with contextlib.suppress(AttributeError, TypeError):  # No shell, or not one of its cells.
        return " ".join(shell.compile.format_code_name(file))  # type: ignore[union-attr]
    return None


@functools.lru_cache(maxsize=8)
def _compiled(data: bytes) -> list[CodeType]:
    try:
        with no_warnings():
            return list(nested_code(compile(data, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return []


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)
