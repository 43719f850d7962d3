"""Fixes that run the same stages on more threads."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes import snippets
from tfdata_doctor.fixes.fix import Fix, Need
from tfdata_doctor.fixes.moves import own_call
from tfdata_doctor.model.calibrate import order_slack
from tfdata_doctor.model.forecast import on_cores
from tfdata_doctor.model.throughput import Mode, Model, Work
from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting


@dataclass(frozen=True)
class AddPrefetch(Fix):
    after: Stage

    def effect(self, model: Model) -> Model:
        return model._replace(work=Work(model.work.stage, Mode.BUFFER, ahead=1.0, inputs=(model.work,)))

    @property
    def code(self) -> str:
        site = self.after.sites[-1] if self.after.sites else None
        return snippets.followed_by(site, "ds = ds", "prefetch(tf.data.AUTOTUNE)")

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"buffer_size": AUTOTUNE}


@dataclass(frozen=True)
class Parallelize(Fix):
    """A map or a batch works on `width` elements at once."""

    stage: Stage
    width: int
    thread_pool: int = 0  # 0: the pool stays as it is
    autotune: bool = False  # AUTOTUNE will choose `width`
    unbounded: bool = False  # The map gets threads of its own, which spares the larger pool.

    @property
    def calls(self) -> int:
        return AUTOTUNE if self.autotune else self.width

    def effect(self, model: Model) -> Model:
        slack = order_slack(self.stage, self.width)
        if self.unbounded:
            model = model.edit(self.stage.id, lambda work: work._replace(pool_ns=0.0))
        else:
            model = model._replace(thread_pool=max(model.thread_pool, self.thread_pool))
        return model.edit(self.stage.id, lambda work: work.in_parallel(self.width)._replace(slack=slack))

    @property
    def code(self) -> str:
        api = "batch" if self.stage.role is Role.BATCH else "map"
        argument = (self.stage.count("batch_size") or "size") if api == "batch" else "fn"
        pattern = f"ds = ds.{api}({argument})"
        if self.unbounded:
            return snippets.with_arguments(
                self.stage.site(api), pattern, num_parallel_calls=self.calls, use_unbounded_threadpool=True
            )
        code = snippets.with_arguments(self.stage.site(api), pattern, num_parallel_calls=self.calls)
        return _on_pool(code, self.thread_pool)

    @property
    def settings(self) -> Mapping[str, Setting]:
        threads = {"use_unbounded_threadpool": True} if self.unbounded else _pool_setting(self.thread_pool)
        return {"num_parallel_calls": self.calls, **threads}


@dataclass(frozen=True)
class ParallelizeFilter(Fix):
    stage: Stage
    width: int

    def effect(self, model: Model) -> Model:
        return model.edit(self.stage.id, lambda work: work.in_parallel(self.width))

    @property
    def code(self) -> str:
        return snippets.with_option("experimental_optimization.filter_parallelization", True)


@dataclass(frozen=True)
class AddWorkers(Fix):
    """Keras loads several batches of a PyDataset at once."""

    stage: Stage
    site: CallSite  # where it is constructed
    workers: int
    computing: float  # the share of its time that threads cannot overlap
    needs = frozenset[Need]({"python-threads"})

    def effect(self, model: Model) -> Model:
        return model.edit(self.stage.id, lambda work: work.own_scaled(max(1 / self.workers, self.computing)))

    @property
    def code(self) -> str:
        return f"dataset.workers = {self.workers}\ndataset.max_queue_size = {2 * self.workers}"

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"workers": self.workers}


@dataclass(frozen=True)
class ReadAtOnce(Fix):
    """`loop`, an interleave or a reader's own loop over files, has `width` of `source` at work."""

    loop: Stage
    source: Stage
    width: int
    thread_pool: int = 0

    @property
    def cycle_length(self) -> int:
        """TensorFlow rejects a `num_parallel_calls` above it."""
        return max(self.width, self.loop.count("cycle_length") or 1)

    def effect(self, model: Model) -> Model:
        model = model._replace(thread_pool=max(model.thread_pool, self.thread_pool))
        return model.edit(self.loop.id, lambda work: work.in_parallel(self.width)._replace(mode=Mode.FAN))

    @property
    def code(self) -> str:
        if self.loop.opens_files:
            site, pattern = self.loop.site() or self.source.site(), f"ds = {reader_call(self.source)}(files)"
            code = snippets.with_arguments(site, pattern, num_parallel_reads=self.width)
        else:
            code = snippets.with_arguments(
                self.loop.site("interleave", "flat_map"),
                "ds = files.interleave(read)",
                rename="interleave",
                cycle_length=self.cycle_length,
                num_parallel_calls=self.width,
            )
        return _on_pool(code, self.thread_pool)

    @property
    def settings(self) -> Mapping[str, Setting]:
        pool = _pool_setting(self.thread_pool)
        return {"cycle_length": self.cycle_length, "num_parallel_calls": self.width, **pool}

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset(() if self.cycle_length == self.loop.count("cycle_length") else ("reorder",))


@dataclass(frozen=True)
class Unorder(Fix):
    """A parallel stage hands on whichever element is ready."""

    stage: Stage
    needs = frozenset[Need]({"reorder"})

    def effect(self, model: Model) -> Model:
        return model.edit(self.stage.id, lambda work: work._replace(slack=1.0))

    @property
    def code(self) -> str:
        if self.stage.opens_files:  # A reader has no such argument.
            return snippets.with_option("deterministic", False)
        pattern = f"ds = ds.{self.stage.api}(fn, num_parallel_calls={self.stage.parallelism})"
        return snippets.with_arguments(self.stage.site(self.stage.api), pattern, deterministic=False)

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"deterministic": False}


@dataclass(frozen=True)
class RunCopies(Fix):
    """Copies of the pipeline up to `stage` run side by side, each over a shard."""

    stage: Stage
    copies: int
    needs = frozenset[Need]({"reorder"})

    def effect(self, model: Model) -> Model:
        def fanned(work: Work) -> Work:
            fan = Work(work.stage, Mode.FAN, width=self.copies, ahead=self.copies / max(work.calls, 1))
            return fan._replace(inner=work.inner, inputs=(work._replace(inner=True),))

        return model.edit(self.stage.id, fanned)

    @property
    def code(self) -> str:
        call = own_call(self.stage)
        return (
            "def copy(index):\n"
            f"    part = source.shard({self.copies}, index)  # before any shuffle, or copies overlap\n"
            f"    return part.{call}  # with the stages before it\n"
            f"ds = tf.data.Dataset.range({self.copies}).interleave(\n"
            f"    copy, cycle_length={self.copies}, num_parallel_calls={self.copies})"
        )

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"shards": self.copies}


@dataclass(frozen=True)
class OneThreadPerOp(Fix):
    root: Stage

    @property
    def code(self) -> str:
        return snippets.with_option("threading.max_intra_op_parallelism", 1)

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"max_intra_op_parallelism": 1}


@dataclass(frozen=True)
class MoreCores(Fix):
    """The job has this many cores, and every parallel map uses them."""

    pipeline: Pipeline
    cores: int

    def effect(self, model: Model) -> Model:
        def widened(work: Work) -> Work:
            is_map = work.mode is Mode.POOL and self.pipeline.stages[work.stage].role is Role.MAP
            return work._replace(width=self.cores) if is_map else work

        model = on_cores(model, self.pipeline, self.cores)
        return model._replace(work=model.work.mapped(widened))


def reader_call(source: Stage) -> str:
    return f"tf.data.{'experimental.' if source.api in ('CsvDataset', 'SqlDataset') else ''}{source.api}"


def _on_pool(code: str, threads: int) -> str:
    return (
        f"{code}\n{snippets.with_option('threading.private_threadpool_size', threads)}" if threads else code
    )


def _pool_setting(threads: int) -> dict[str, Setting]:
    return {"private_threadpool_size": threads} if threads else {}
