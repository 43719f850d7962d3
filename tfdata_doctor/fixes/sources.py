"""Fixes that get the data out of its source in larger pieces, or with less work."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfdata_doctor.fixes.batches import BATCHING_NS, CALL_OVERHEAD_NS, USUAL_BATCH
from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.pipeline.stage import Stage
from tfdata_doctor.result import Setting

LEAVING_PYTHON_NS = 400_000  # at most, for one element of a generator
STACKING_NS = 3_000  # for one array of a row: to copy it, stack it, and split it off again
GATHER_NS = 12_000  # for one column of a batch
GATHERED_ROW_NS = 25  # for each row of a window
# A JPEG is one stream. The rows above a crop must still be unpacked, which is about half of decoding them.
OUTSIDE_CROP = 0.25


def parts_of(stage: Stage) -> int:
    """How many tensors an element has."""
    site = stage.site()
    return (site and site.components) or len(str(stage.parameters.get("types", "")).split()) or 1


def _inline(work: Work, own_ns: float, inputs: tuple[Work, ...] = ()) -> Work:
    return Work(work.stage, own_ns=own_ns, cpu_ns=own_ns, calls=work.calls, inner=work.inner, inputs=inputs)


@dataclass(frozen=True)
class YieldBatches(Fix):
    """The generator `stage` hands its rows over in batches."""

    stage: Stage
    needs = frozenset[Need]({"vectorize"})

    @property
    def size(self) -> int:
        return next(filter(None, (up.count("batch_size") for up in self.stage.above())), USUAL_BATCH)

    def effect(self, model: Model) -> Model:
        def batched(work: Work) -> Work:
            own_ns = max(work.own_ns - LEAVING_PYTHON_NS * work.calls, 0.0)
            own_ns += work.own_ns / self.size + STACKING_NS * parts_of(self.stage) * work.calls
            return work.own_scaled(min(own_ns / max(work.own_ns, 1.0), 1.0))

        return model.edit(self.stage.id, batched)

    @property
    def code(self) -> str:
        return (
            "def batches():\n"
            f"    for start in range(0, len(rows), {self.size}):\n"
            f"        yield rows[start : start + {self.size}]\n"
            "spec = tf.TensorSpec([None, *rows.shape[1:]], rows.dtype)\n"
            "ds = tf.data.Dataset.from_generator(batches, output_signature=spec).unbatch()"
        )

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"batch_size": self.size}


@dataclass(frozen=True)
class GatherRows(Fix):
    """Row numbers go from `source` to `batch`, and then each array is gathered once."""

    source: Stage
    batch: Stage
    needs = frozenset[Need]({"vectorize"})

    def effect(self, model: Model) -> Model:
        for stage in self.batch.chain():
            model = model.edit(stage.id, lambda work: _inline(work, BATCHING_NS / 3 * self.rows, work.inputs))
        copied = (self.source.element_bytes or 0) * self.rows / 2  # at two bytes for each ns
        gather_ns = self.batch.cost.calls * GATHER_NS * parts_of(self.source) + copied
        return model.edit(self.batch.id, lambda work: _inline(work, work.own_ns + gather_ns, work.inputs))

    @property
    def rows(self) -> float:
        return self.source.cost.calls

    @property
    def code(self) -> str:
        return (
            f"ds = tf.data.Dataset.range(len(rows)).batch({self.batch.count('batch_size') or 'size'})\n"
            "ds = ds.map(lambda numbers: tf.gather(rows, numbers))"
        )


@dataclass(frozen=True)
class SliceWindows(Fix):
    """Each window is cut out of the arrays of `source`. `joining` is the flat_map that batched it."""

    source: Stage
    joining: Stage
    maps: int  # between the two
    needs = frozenset[Need]({"vectorize"})

    def effect(self, model: Model) -> Model:
        each_ns = CALL_OVERHEAD_NS * (1 + self.maps) + GATHER_NS * parts_of(self.source)
        return model.edit(
            self.joining.id, lambda work: _inline(work, min(each_ns * work.calls, model.cpu_ns(work)))
        )

    @property
    def code(self) -> str:
        return (
            "ds = tf.data.Dataset.range(0, len(rows) - size + 1, shift)\n"
            "ds = ds.map(lambda start: tf.gather(rows, start + tf.range(size, dtype=tf.int64)))"
        )


@dataclass(frozen=True)
class GatherWindows(Fix):
    """`timeseries_dataset_from_array`, whose last stage is `stage`, cuts out a batch of windows at once."""

    stage: Stage
    size: int  # of a batch
    length: int  # of a window
    needs = frozenset[Need]({"vectorize"})

    def effect(self, model: Model) -> Model:
        window_ns = BATCHING_NS + GATHERED_ROW_NS * self.length
        batch_ns = CALL_OVERHEAD_NS + GATHER_NS * (1 + parts_of(self.stage)) + self.size * window_ns
        return model.edit(self.stage.id, lambda work: _inline(work, batch_ns * work.calls).in_parallel(1))

    @property
    def code(self) -> str:
        return (
            f"ds = tf.data.Dataset.range(len(rows) - {self.length - 1}).batch({self.size})\n"
            f"offsets = tf.range({self.length}, dtype=tf.int64)\n"
            "ds = ds.map(lambda starts: tf.gather(rows, starts[:, None] + offsets))"
        )


@dataclass(frozen=True)
class DecodeCrop(Fix):
    """The map decodes only the share of each image that it keeps."""

    stage: Stage
    kept: float

    def effect(self, model: Model) -> Model:
        saved = self.stage.op_share("DecodeJpeg") * (1 - self.kept) * (1 - OUTSIDE_CROP)
        return model.edit(self.stage.id, lambda work: work.own_scaled(1 - saved))

    @property
    def code(self) -> str:
        return (
            "crop = tf.io.decode_and_crop_jpeg(data, [top, left, height, width], channels=3)\n"
            "thumbnail = tf.io.decode_jpeg(data, channels=3, ratio=4)  # a quarter of each side"
        )
