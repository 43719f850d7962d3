"""Get the dataset that `module:function` builds."""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import require_tensorflow


def load(target: str) -> Any:
    place, _, name = target.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise TfdataDoctorError(f"{target} names no function. Write it like train.py:make_dataset.")
    require_tensorflow()
    module = _import(place)
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise TfdataDoctorError(f"{place} has no {name}. {_suggestion(module)}") from None
    import tensorflow as tf

    dataset = _call(found, target) if callable(found) else found
    if not isinstance(dataset, tf.data.Dataset | tf.distribute.DistributedDataset):
        raise TfdataDoctorError(
            f"{target} gave a {type(dataset).__name__}. Name a function that returns one tf.data.Dataset."
        )
    return dataset


def _import(place: str) -> ModuleType:
    is_file = place.endswith(".py")
    if is_file and not os.path.isfile(place):
        raise TfdataDoctorError(f"There is no file {place}. Check the path.")
    sys.path.insert(0, str(Path(place).resolve().parent) if is_file else os.getcwd())
    # A script that parses its arguments on import must not see ours.
    arguments, sys.argv = sys.argv, [place]
    try:
        return _import_file(place) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise TfdataDoctorError(
                f"There is no module {place}. Run from the folder that holds it, or give its .py file."
            ) from None
        raise TfdataDoctorError(f"Importing {place} failed: {_describe(error)}. Mend that first.") from error
    finally:
        sys.argv = arguments


def _import_file(path: str) -> ModuleType:
    name = Path(path).stem
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None and specification.loader is not None  # noqa: PT018 - true of any .py
    module = importlib.util.module_from_spec(specification)
    sys.modules.setdefault(name, module)
    specification.loader.exec_module(module)
    return module


def _call(function: Any, target: str) -> Any:
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise TfdataDoctorError(
            f"{target} needs arguments ({error}). Name a function that takes none and calls it."
        ) from None
    except ValueError:
        pass  # It has no signature to check.
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise TfdataDoctorError(f"{target} failed: {_describe(error)}. Mend that first.") from error


def _suggestion(module: ModuleType) -> str:
    own = [
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
    ]
    return f"Its functions are: {', '.join(own)}." if own else "Add a function that returns the dataset."


def _describe(error: BaseException) -> str:
    """The error, and the last line of the user's own code that led to it."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__
        and not frame.filename.startswith(("<", os.path.dirname(os.__file__)))
        and "site-packages" not in frame.filename
    ]
    where = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{where}: {str(error).strip().rstrip('.')}"
