"""Set up one Python process of a confined command."""

import builtins
import contextlib
import functools
import io
import os
import pathlib
import shutil
import sys
from types import ModuleType
from typing import Any

from tfdata_doctor.confinement import mirror, services
from tfdata_doctor.confinement.diversion import Diversion, Diverted, Place, across_mounts
from tfdata_doctor.confinement.terms import Mechanism, Terms
from tfdata_doctor.replacements import Replacements


def install() -> None:
    terms, patches = Terms.inherited(), Replacements()
    diversion = Diversion(terms)
    if terms.mechanism is not Mechanism.OVERLAY:
        sys.path[:] = [mirror.mirrored(terms, folder) for folder in sys.path]
        shutil.rmtree = mirror.removing_links(terms, shutil.rmtree)  # type: ignore[assignment]
    os.rename, os.replace = across_mounts(os.rename), across_mounts(os.replace)
    if diversion.is_local:
        _divert_python(diversion)
        patches.when_imported("h5py", functools.partial(_divert_h5py, diversion))
    if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 keeps the originals there.
        for name in ("open", "stat", "mkdir", "unlink", "rename", "replace"):
            setattr(accessor, name, staticmethod(getattr(io if name == "open" else os, name)))
    patches.when_imported("tensorflow", functools.partial(_divert_tensorflow, diversion))
    services.keep_out(patches, terms, diversion)


def _divert(owner: Any, names: str, **places: Place | None) -> None:
    for name in names.split():
        setattr(owner, name, Diverted(getattr(owner, name), **places))


def _divert_python(diversion: Diversion) -> None:
    original = io.open

    def open_(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return original(
            file if kwargs.get("opener") else diversion.for_mode(mode)(file), mode, *args, **kwargs
        )

    builtins.open = io.open = Diverted(functools.wraps(original)(open_))
    _divert(os, "rename replace", src=diversion.to_read, dst=diversion.to_rename)
    _divert(os, "mkdir", path=diversion.to_make)
    _divert(os, "chmod utime", path=diversion.to_update)  # Landlock does not forbid these.
    _divert(os, "remove unlink rmdir stat", path=diversion.to_read)
    _divert(shutil, "rmtree", path=diversion.to_read)
    _divert(os, "listdir scandir", path=diversion.to_list)


def _divert_h5py(diversion: Diversion, h5py: ModuleType) -> None:
    original = h5py.File.__init__
    h5py.File.__init__ = lambda self, name, mode="r", *args, **kwargs: original(
        self, diversion.for_mode(mode)(name), mode, *args, **kwargs
    )


def _divert_tensorflow(diversion: Diversion, tf: ModuleType) -> None:
    from tensorflow.python.client import _pywrap_events_writer
    from tensorflow.python.lib.io import _pywrap_file_io as files
    from tensorflow.python.ops import gen_dataset_ops, gen_io_ops, gen_summary_ops, io_ops
    from tensorflow.python.ops import gen_experimental_dataset_ops as more_dataset_ops
    from tensorflow.python.saved_model import save

    read, write, in_graph = diversion.to_read, diversion.to_write, diversion.to_write_in_graph

    def removing(original: Any, path: bytes) -> None:
        place = write(path)
        with contextlib.suppress(*([tf.errors.NotFoundError] if place is not path else [])):
            original(place)

    def renaming(original: Any, source: bytes, target: bytes, overwrite: bool) -> None:
        if write(source) is not source and read(source) is source:  # The real one must stay.
            files.CopyFile(source, target, overwrite)
        elif os.path.exists(source) and (overwrite or not os.path.exists(target)):
            os.replace(read(source), write(target))  # It can cross an overlay's bounds.
        else:
            original(read(source), write(target), overwrite)

    def caching(name: Any) -> Any:
        prefix = os.fsdecode(bytes(tf.get_static_value(name) or b""))
        return name if prefix and tf.io.gfile.exists(f"{prefix}.index") else in_graph(name)

    _divert(files, "BufferedInputStream FileExists IsDirectory Stat", path=read)
    _divert(files, "GetChildren", path=diversion.to_list)
    _divert(files, "WritableFile CreateDir RecursivelyCreateDir", path=write)
    _divert(files, "CopyFile", source=read, target=write)
    files.RenameFile = functools.partial(renaming, files.RenameFile)
    files.DeleteFile = functools.partial(removing, files.DeleteFile)
    files.DeleteRecursively = functools.partial(removing, files.DeleteRecursively)
    writer = tf.io.TFRecordWriter
    writer.__init__ = functools.partialmethod(Diverted(writer.__init__, _=None, path=write))
    for owner in (tf.io, tf.compat.v1, tf.compat.v1.io):
        _divert(owner, "write_file", filename=in_graph)
    _divert(io_ops, "save_v2", prefix=in_graph)
    _divert(gen_io_ops, "merge_v2_checkpoints", checkpoint_prefixes=in_graph, destination_prefix=in_graph)
    _divert(gen_summary_ops, "create_summary_file_writer", writer=None, logdir=in_graph)
    _divert(gen_dataset_ops, "cache_dataset_v2", input_dataset=None, filename=caching)
    _divert(
        more_dataset_ops,
        "save_dataset save_dataset_v2 snapshot_dataset_v2",
        input_dataset=None,
        path=in_graph,
    )
    _divert(more_dataset_ops, "dataset_to_tf_record", input_dataset=None, filename=in_graph)
    _divert(_pywrap_events_writer, "EventsWriter", prefix=write)
    _divert(save, "save_and_return_nodes", obj=None, export_dir=write)
    _divert(tf.profiler.experimental, "start", logdir=write)
