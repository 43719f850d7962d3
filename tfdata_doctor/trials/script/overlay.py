"""A trial's view of the disk: it reads the patched sources, and writes to a scratch folder."""

import builtins
import functools
import importlib.machinery
import io
import os
import pathlib
import shutil
import tokenize
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from tfdata_doctor.replacements import Replacements

# Writers that go past Python's `open`. In a trial they do nothing.
_TENSORFLOW_WRITERS = (
    "train.Checkpoint.save", "train.Checkpoint.write", "train.CheckpointManager.save", "saved_model.save",
    "compat.v1.train.Saver.save",
)  # fmt: skip
_KERAS_WRITERS = (
    "Model.save", "Model.save_weights", "Model.export", "models.save_model", "saving.save_model",
    "saving.save_weights", "callbacks.ModelCheckpoint._save_model", "callbacks.BackupAndRestore._save_model",
    "callbacks.BackupAndRestore.on_epoch_end", "callbacks.BackupAndRestore.on_train_batch_end",
)  # fmt: skip


class Overlay:
    def __init__(self, scratch: str, sources: Mapping[str, bytes], is_training: Callable[[], bool]) -> None:
        self._scratch, self._is_training = os.path.realpath(scratch), is_training
        self._copies: dict[str, str] = {}  # by the real path that each stands in for
        for path, data in sources.items():
            pathlib.Path(self._copy_of(os.path.realpath(path))).write_bytes(data)

    def install(self) -> None:
        # AutoGraph and the diagnosis read the sources again, through these.
        open_ = builtins.open = io.open = vars(tokenize)["_builtin_open"] = self._opening(io.open)
        patches = Replacements()
        patches.replace(pathlib.Path, "open", lambda _: lambda path, *a, **k: open_(path, *a, **k))
        patches.replace(io, "open_code", lambda _: lambda path: open_(path, "rb"))
        loader: Any = importlib.machinery.SourceFileLoader
        loader.get_code = self._compiling(loader.get_code)
        for owner, name in (
            (os, "remove"),
            (os, "unlink"),
            (shutil, "rmtree"),
            (os, "rename"),
            (os, "replace"),
        ):
            patches.replace(owner, name, self._removing)
        patches.when_imported("tensorflow", lambda tf: self._guard_tensorflow(patches, tf))
        for name in ("keras", "tf_keras"):
            patches.when_imported(name, lambda keras: _disable(keras, _KERAS_WRITERS))

    def _copy_of(self, path: str) -> str:
        name = f"{len(self._copies)}-{os.path.basename(path)[-100:]}"
        return self._copies.setdefault(path, os.path.join(self._scratch, name))

    def _users(self, file: Any) -> str | None:
        """The real path, unless it is a descriptor, a device or ours."""
        if not isinstance(file, str | bytes | os.PathLike):
            return None
        named = os.fsdecode(file)
        path = named if "://" in named else os.path.realpath(named)
        return None if path.startswith((self._scratch, "/dev/", "/proc/", "/sys/")) else path

    def _place(self, file: Any, mode: str) -> Any:
        """Before training, a script may make new files: they are the data that it is about to read."""
        writes = not set(mode).isdisjoint("wax+")
        if not (writes or self._copies) or (path := self._users(file)) is None:
            return file
        if writes and path not in self._copies and (self._is_training() or os.path.isfile(path)):
            if "r" in mode:
                shutil.copyfile(path, os.path.join(self._scratch, "draft"))
                os.rename(os.path.join(self._scratch, "draft"), self._copy_of(path))
            return self._copy_of(path)
        return self._copies.get(path, file)

    def _opening(self, original: Any) -> Any:
        @functools.wraps(original)
        def open_(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            return original(file if kwargs.get("opener") else self._place(file, mode), mode, *args, **kwargs)

        return open_

    def _compiling(self, original: Any) -> Any:
        def get_code(loader: Any, name: str) -> Any:
            copy = self._copies.get(os.path.realpath(loader.path))
            # The cached bytecode is that of the file on disk.
            return (
                loader.source_to_code(loader.get_data(copy), loader.path) if copy else original(loader, name)
            )

        return get_code

    def _removing(self, original: Any) -> Any:
        """Once training has begun, nothing of the user's is removed or renamed. `target` is a new name."""

        @functools.wraps(original)
        def remove(file: Any, *target: Any, **kwargs: Any) -> Any:
            path = None if kwargs.get("dir_fd") is not None else self._users(file)
            renames = original.__name__ in ("rename", "replace")
            new = self._users(target[0]) if renames and target else None
            if path in self._copies:
                self._copies[new or path] = self._copies[path]
            elif path is None or not (self._is_training() or (new and os.path.isfile(new))):
                return original(file, *target, **kwargs)
            return None

        return remove

    def _guard_tensorflow(self, patches: Replacements, tf: ModuleType) -> None:
        from tensorflow.python.lib.io import file_io
        from tensorflow.python.ops import gen_dataset_ops, gen_summary_ops

        def summaries(original: Any) -> Any:
            return lambda writer, **given: original(writer, **given | {"logdir": self._scratch})

        def caches(original: Any) -> Any:
            def cache(*args: Any, filename: Any, **kwargs: Any) -> Any:
                # A file cache that is left half written locks out the next run.
                name = os.fsdecode(bytes(tf.get_static_value(filename) or b""))
                if name and not tf.io.gfile.exists(f"{name}.index"):
                    filename = self._copy_of(f"{name}.cache")
                return original(*args, filename=filename, **kwargs)

            return cache

        def files(original: Any) -> Any:
            return lambda file, name, mode, *a, **k: original(file, self._place(name, mode), mode, *a, **k)

        patches.replace(gen_summary_ops, "create_summary_file_writer", summaries)
        patches.replace(gen_dataset_ops, "cache_dataset_v2", caches)
        patches.replace(file_io.FileIO, "__init__", files)
        _disable(tf, _TENSORFLOW_WRITERS)


def _disable(package: Any, names: tuple[str, ...]) -> None:
    for name in names:
        *path, last = name.split(".")
        owner = functools.reduce(lambda held, part: getattr(held, part, None), path, package)
        if hasattr(owner, last):  # Each version has some of them.
            setattr(owner, last, lambda *_, **__: "")
