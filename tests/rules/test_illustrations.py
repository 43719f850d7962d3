"""Every piece of code that a rule shows runs on TensorFlow, given the names that it leaves to the reader."""

import concurrent.futures
import functools
import importlib
import itertools
import pkgutil
import re
from types import SimpleNamespace

import numpy as np
import pytest

from tfdata_doctor.context import CallSite, Context
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules import catalog
from tfdata_doctor.rules.cache_fixes import AddCache, CacheFirstSteps, CacheInMemory, CompleteCache
from tfdata_doctor.rules.catalog import filter_early, shard_files
from tfdata_doctor.rules.catalog.add_prefetch import AddPrefetch
from tfdata_doctor.rules.catalog.decode_less import DecodeCrop
from tfdata_doctor.rules.catalog.filter_early import DropFirst
from tfdata_doctor.rules.catalog.fixed_shapes import FixShapes
from tfdata_doctor.rules.catalog.gather_rows import GatherRows, GatherWindows, SliceWindows
from tfdata_doctor.rules.catalog.intra_op import OneThreadPerOp
from tfdata_doctor.rules.catalog.iterator_restart import KeepIterator
from tfdata_doctor.rules.catalog.outer_parallelism import RunCopies
from tfdata_doctor.rules.catalog.parallelize_pydataset import AddWorkers
from tfdata_doctor.rules.catalog.reduce_memory import BufferFirst, RemoveCache
from tfdata_doctor.rules.catalog.relax_order import Unorder
from tfdata_doctor.rules.catalog.shrink_first import AugmentLater, RecolourLast
from tfdata_doctor.rules.catalog.shuffle_fill import ShrinkShuffle
from tfdata_doctor.rules.catalog.vectorize_filter import MaskBatches, ParallelizeFilter
from tfdata_doctor.rules.catalog.vectorize_map import DropUnbatch, Vectorize
from tfdata_doctor.rules.catalog.yield_batches import YieldBatches
from tfdata_doctor.rules.fixes import Fix, Manual
from tfdata_doctor.rules.moves import MoveBefore, StallFirst
from tfdata_doctor.rules.patcher import Patcher
from tfdata_doctor.rules.read_cache import CacheReads
from tfdata_doctor.rules.registry import all_rules
from tfdata_doctor.rules.threads import Parallelize, ReadAtOnce

pytestmark = pytest.mark.tensorflow
tf = pytest.importorskip("tensorflow")


def chain(*stages):
    """From the source to the consumer. Each is a role, its calls, and perhaps its parameters."""
    built = []
    for role, apis, *parameters in stages:
        built.append(Stage(role, tuple(apis.split()), built[-1:], parameters=dict(*parameters)))
    return built


def fixes():
    """Each kind, in each of its forms, for a profile that has no source."""
    rows, mapped = (Role.MEMORY, "from_tensor_slices"), (Role.MAP, "map")
    batched = (Role.BATCH, "batch", {"batch_size": 4, "drop_remainder": True})
    shuffled = (Role.SHUFFLE, "shuffle", {"buffer_size": 20})
    source, _, _, mapping, batch = chain(rows, shuffled, (Role.REPEAT, "repeat"), mapped, batched)
    reader, loop = chain((Role.FILE, "TFRecordDataset"), (Role.INTERLEAVE, "interleave"))
    inner = Stage(Role.FILE, ("TFRecordDataset",), inner=True)
    file_loop = Stage(Role.INTERLEAVE, ("flat_map",), [inner], opens_files=True, parallelism=2)
    _, lone_map = chain(rows, mapped)
    _, filtering = chain(rows, (Role.FILTER, "filter"))
    arrays, arrays_batch = chain(rows, batched)
    yield from (AddPrefetch(batch), OneThreadPerOp(batch), RunCopies(mapping, 2))
    yield from (Parallelize(mapping, 4, 8), Parallelize(batch, 4, autotune=True))
    yield from (ParallelizeFilter(filtering, 2), AddWorkers(source, None, 4, 0.0))
    yield from (ReadAtOnce(loop, reader, 2), ReadAtOnce(file_loop, inner, 2, 4))
    yield from (Unorder(lone_map), Unorder(file_loop))
    yield from (AddCache(mapping, fixed_share=0.5), AddCache(source, on_disk=True), AddCache(mapping))
    yield AddCache(chain(rows, mapped, shuffled, (Role.OTHER, "take"))[1])
    yield from (CacheInMemory(mapping), CacheFirstSteps(mapping), RemoveCache(mapping))
    _, colours, resize = chain(rows, mapped, mapped)
    yield from (AugmentLater((colours,), resize, 0.1), RecolourLast(mapping, (), (), 0.1))
    yield from (CompleteCache(mapping), Vectorize(mapping), Vectorize(lone_map))
    _, *regrouping = chain(rows, batched, mapped, (Role.UNBATCH, "unbatch"), batched)
    yield from (DropUnbatch(*regrouping), DropUnbatch(*regrouping[:3], None))
    yield from (MaskBatches(filtering), FixShapes(None, 0.5), YieldBatches(source))
    yield from (GatherRows(arrays, arrays_batch), SliceWindows(source, loop, 0))
    yield GatherWindows(batch, 4, 3)
    yield from (DecodeCrop(mapping, 0.1), ShrinkShuffle(chain(rows, shuffled)[1], 10))
    yield from (KeepIterator(3, 0.1), KeepIterator(None, 0.1, CallSite("", "iter", "a.py", 1)))
    windowed = (Role.WINDOW, "window", {"window_size": 2, "window_shift": 4})
    for last in ((Role.FILTER, "filter"), (Role.SHARD, "shard", {"num_shards": 2}), windowed):
        _, mapping, stage = chain(rows, mapped, last)
        yield DropFirst(stage, (mapping,), 0.5)
        yield filter_early._drop_first(chain(rows, last)[-1], 0.5).fix
    yield filter_early._split_by_class([(stage, 0.5)]).fix
    for between, last in itertools.product([[], [batched]], [shuffled, (Role.SKIP, "skip")]):
        _, mapping, *_, stage = chain(rows, mapped, *between, last)
        yield StallFirst(stage, (mapping,))
    for last in ((Role.CACHE, "cache"), (Role.PREFETCH, "prefetch", {"buffer_limit": 2})):
        _, mapping, stage = chain(rows, mapped, last)
        yield BufferFirst(stage, (mapping,), None)


def illustration(fix):
    stage = next((one for one in vars(fix).values() if isinstance(one, Stage)), Stage(Role.OTHER))
    *_, root = stage, *stage.above()
    return Patcher(root, Context()).illustration(fix).code


def illustrations():
    for rule in all_rules():
        yield from ((f"{rule.id}-example", rule.example), (f"{rule.id}-instead", rule.instead))
    yield from ((type(fix).__name__, illustration(fix)) for fix in fixes())
    for reader in ("tf.data.TFRecordDataset", "tf.data.TextLineDataset"):
        yield "shard-files", shard_files._code(reader, 2)
    # The rules keep their other illustrations in constants.
    blanks = {"records": "paths.map(tf.io.read_file)", "kind": "", "workers": 2}
    for module in pkgutil.iter_modules(catalog.__path__):
        for name, text in vars(importlib.import_module(f"{catalog.__name__}.{module.name}")).items():
            if (
                name.isupper()
                and isinstance(text, str)
                and "$name" not in text
                and re.search(r"tf\.|pool|functools|model\.", text)
            ):
                yield f"{module.name}.{name}", text.format(**blanks)


ILLUSTRATIONS = list(illustrations())


def test_no_kind_of_fix_is_left_out():
    kinds = {*Fix.__subclasses__(), *MoveBefore.__subclasses__()}
    shown = {kind for fix in fixes() for kind in type(fix).__mro__}
    shown.add(CacheReads)  # It is advised only with a patch.
    assert {kind for kind in kinds if {"edits", "example"} & vars(kind).keys()} | {Manual} <= shown


@pytest.fixture(scope="module")
def service():
    """The address of a tf.data service in this process."""
    api = tf.data.experimental.service
    dispatcher = api.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    worker = api.WorkerServer(api.WorkerConfig(dispatcher_address=address))
    yield address
    worker.stop()
    dispatcher.stop()


def readers_names():
    """What the reader is taken to have. Files are written to the current folder."""
    files = ["train-0", "train-1"]
    for path in [*files, "train.tfrecord", *(f"{file}.plain" for file in files)]:
        with tf.io.TFRecordWriter(path) as writer:
            for _ in range(4):
                writer.write(b"record")

    class Batches(getattr(tf.keras.utils, "PyDataset", tf.keras.utils.Sequence)):
        def __init__(self, **options):  # Keras 2 takes `workers` in `fit` instead.
            super().__init__(**(options if hasattr(tf.keras.utils, "PyDataset") else {}))

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return np.ones(1)

    def fit(data, epochs=1, steps_per_epoch=1, validation_data=(), validation_freq=1):
        assert len(list(itertools.islice(data, epochs * steps_per_epoch))) == epochs * steps_per_epoch

    same = ["fn", "parse", "augment", "lookup", "normalize", "decode_and_augment", "decode_to_float"]
    return dict.fromkeys(same, lambda *parts: parts[0]) | {
        "tf": tf,
        "itertools": itertools,
        "np": np,
        "concurrent": concurrent,
        "functools": functools,
        "load_example": lambda _: np.ones(1),
        "indices": [1, 1],
        "decode": lambda record: (record, 1),
        "label_of": lambda record: tf.constant(1),
        "keep": lambda x: x >= 0,
        "keep_raw_record": lambda x: True,
        "read": tf.data.TFRecordDataset,
        "generate": lambda index: iter([index]),
        "spec": tf.TensorSpec([], tf.int64),
        "rows": np.ones((600, 8), np.float32),
        "data": tf.io.encode_jpeg(tf.zeros((64, 64, 3), tf.uint8)),
        **dict.fromkeys(["source", "validation"], tf.data.Dataset.range(99)),
        "paths": tf.data.Dataset.from_tensor_slices(files),
        "options": tf.data.Options(),
        "model": SimpleNamespace(fit=fit),
        "dataset": Batches(),
        "Batches": Batches,
        **dict.fromkeys(["files", "shards", "parts", "files_by_class"], files),
        **dict.fromkeys(["epochs", "steps", "steps_per_epoch", "count", "size", "shift"], 2),
        "image": tf.zeros((16, 16, 3)),
        "scale": tf.negative,
        "validation_steps": 2,
        "path": files[0],
        "index": 0,
        "top": 0,
        "left": 0,
        "height": 8,
        "width": 8,
    }


def given_to(code):
    """The `ds`, and any other name, whose elements the code says something about."""
    numbers = tf.data.Dataset.range(99)
    if "interleave(read" in code:
        return dict.fromkeys(["ds", "files"], tf.data.Dataset.from_tensor_slices(["train-0"]))
    if "padded_batch" in code or re.search(r"\bscale", code):
        return {"ds": numbers.batch(3)}
    if "lambda x, y" in code:
        return {"ds": numbers.enumerate()}
    if "_from_directory" in code:
        tf.io.write_file("photos/cats/1.png", tf.io.encode_png(tf.zeros((4, 4, 3), tf.uint8)))
        return {"directory": "photos"}
    if "GZIP" in code:
        tf.io.TFRecordWriter("packed", "GZIP").write(b"record")
        return {"files": ["packed"]}
    return {"ds": numbers.map(lambda x: tf.cast(x, tf.float32))}


@pytest.mark.parametrize("code", [code for _, code in ILLUSTRATIONS], ids=[name for name, _ in ILLUSTRATIONS])
def test_it_runs(code, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    names = readers_names() | given_to(code)
    if "experimental.service" in code:
        names["address"] = request.getfixturevalue("service")
        code = code.replace("dispatcher:5050", names["address"]).replace("worker.join()", "worker.stop()")
        code = code.replace("server.start(6009)", "server.start")  # A profiler's server cannot be stopped.
    code = code.replace("/local/disk/", "").replace("cache(path)", "cache('cache')")
    assert code.strip()
    exec(code, names)
    assert list(names["ds"].take(1))
