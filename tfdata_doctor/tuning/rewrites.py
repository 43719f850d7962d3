"""The changes that keep a pipeline's shape: more parallel calls, more threads, a prefetch."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tfdata_doctor.dataset import stages
from tfdata_doctor.dataset.stages import AUTOTUNE, ENDLESS, Dataset, Refused
from tfdata_doctor.tuning import names, rebuild, safety


@dataclass(frozen=True)
class Rewrite:
    summary: str
    code: str
    needs: frozenset[str]  # what `allow` must name
    apply: Callable[[], Dataset]  # returns the new root; may run the user's code, and may raise Refused
    most_gain: float = math.inf
    edits_call: bool = False  # The code replaces the stage's call, and adds none.


def final_prefetch(root: Dataset, buffer_size: int = AUTOTUNE) -> Rewrite:
    safety.check_no_cache_cut_short(root, root)
    return Rewrite(
        "end with a prefetch",
        f"ds = ds.prefetch({names.number(buffer_size)})",
        frozenset(),
        lambda: root.prefetch(buffer_size),
    )


def with_threads(root: Dataset, count: int, rewrite: Rewrite | None = None) -> Rewrite:
    """A thread pool of `count`, alone or on top of `rewrite`."""

    def apply() -> Dataset:
        options = tf.data.Options()
        options.threading.private_threadpool_size = count
        return rebuild.with_options(rewrite.apply() if rewrite else root, options)

    code = (
        "options = tf.data.Options()\n"
        f"options.threading.private_threadpool_size = {count}\n"
        "ds = ds.with_options(options)"
    )
    if rewrite is None:
        return Rewrite(f"use a pool of {count} threads", code, frozenset(), apply)
    summary = f"{rewrite.summary}, on {count} threads"
    return replace(rewrite, summary=summary, code=f"{rewrite.code}\n{code}", apply=apply)


def parallel_calls(stage: Dataset) -> int | None:
    """The stage's `num_parallel_calls`, or None if it is sequential."""
    if hasattr(stage, "_num_parallel_calls"):
        return int(stage._num_parallel_calls)
    return int(stage._cycle_length) if type(stage).__name__ == "ParallelInterleaveDataset" else None


def parallel_map(root: Dataset, stage: Dataset, calls: int, *, ordered: bool = True) -> Rewrite:
    needs = safety.concurrency_needs(stage)
    safety.check_read_ahead(root, stage)
    if getattr(stage, "_force_synchronous", False):
        raise Refused("it was written with synchronous=True")
    if parallel_calls(stage) not in (None, 1):
        needs -= {"python-threads"}  # Its author already runs it concurrently.
    if not ordered:
        safety.check_reorder(root, stage)
        needs |= {"reorder"}
    order = _order(stage, ordered)
    return Rewrite(
        f"run {names.located(stage)} {_at_a_time(calls)}{'' if ordered else ', in any order'}",
        f"ds = ds.map({names.function(stage)}, num_parallel_calls={names.number(calls)}{_order_code(order)})",
        needs,
        _replacing(root, stage, form=rebuild.ParallelMap, num_parallel_calls=calls, deterministic=order),
        edits_call=True,
    )


def parallel_batch(root: Dataset, stage: Dataset, calls: int) -> Rewrite:
    safety.check_read_ahead(root, stage)
    safety.check_errors_pass_unchanged(root, stage)
    order = _order(stage, ordered=True)
    arguments = f"{names.batch_arguments(stage)}, num_parallel_calls={names.number(calls)}"
    return Rewrite(
        f"run {names.call(stage)} {_at_a_time(calls)}",
        f"ds = ds.batch({arguments}{_order_code(order)})",
        frozenset(),
        _replacing(root, stage, form=rebuild.ParallelBatch, num_parallel_calls=calls, deterministic=order),
        edits_call=True,
    )


def parallel_interleave(
    root: Dataset, stage: Dataset, width: int | None = None, *, ordered: bool = True
) -> Rewrite:
    """Read all the open inputs of an interleave or flat_map at once. Another `width` reorders."""
    needs = safety.concurrency_needs(stage)
    safety.check_read_ahead(root, stage)
    if parallel_calls(stage) not in (None, 1):
        needs -= {"python-threads"}
    width = width or cycle_length(stage)
    if width != cycle_length(stage) or not ordered:
        safety.check_reorder(root, stage)
        needs |= {"reorder"}
    else:
        safety.check_errors_pass_unchanged(root, stage)
    order = _order(stage, ordered)
    block = int(getattr(stage, "_block_length", 1))
    summary = f"read {width} inputs of {names.located(stage)} at a time{'' if ordered else ', in any order'}"
    if stages.is_file_reader(stage) and ordered:
        # The same op as the code to paste makes.
        form, buffers = rebuild.ParallelReader, (2 * block, 2 * width)
        code = f"ds = tf.data.{names.reader(stage)}(filenames, num_parallel_reads={width})"
        order = "true"
    else:
        form, buffers = rebuild.ParallelInterleave, (AUTOTUNE, AUTOTUNE)
        function = f"tf.data.{names.reader(stage)}" if stages.is_file_reader(stage) else names.function(stage)
        code = (
            f"ds = ds.interleave({function}, cycle_length={width}{f', block_length={block}' * (block > 1)},"
            f" num_parallel_calls={width}{_order_code(order)})"
        )

    def apply() -> Dataset:
        (source,) = stages.inputs(stage)
        if stages.cardinality(source) == ENDLESS and stages.cardinality(stage) != ENDLESS:
            # Only the parallel form would call itself endless. A filter hides that, at a call per input.
            source = source.filter(_keep)
        new = rebuild.rebuild(
            stage,
            [source],
            form=form,
            cycle_length=width,
            block_length=block,
            num_parallel_calls=width,
            buffer_output_elements=buffers[0],
            prefetch_input_elements=buffers[1],
            deterministic=order,
            # The two forms keep their element spec under different names.
            structure=stage.element_spec,
            element_spec=stage.element_spec,
        )
        return rebuild.replace(root, stage, rebuild.with_cardinality_of(stage, new))

    now = parallel_calls(stage) or 1
    most_gain = width / now if now > 0 and ordered else math.inf
    return Rewrite(summary, code, needs, apply, most_gain, edits_call=True)


def _keep(*_: Any) -> bool:
    return True


def cycle_length(stage: Dataset) -> int:
    """How many inputs an interleave has open, with AUTOTUNE resolved."""
    given = int(getattr(stage, "_cycle_length", 1))
    return _automatic_cycle_length(parallel_calls(stage)) if given == AUTOTUNE else given


@functools.cache
def _automatic_cycle_length(calls: int | None) -> int:
    """It depends on the cores, `calls` and TensorFlow's version, so see when the first input comes again."""
    twice_each = tf.data.Dataset.range(2**31).interleave(
        lambda index: tf.data.Dataset.from_tensors(index).repeat(2), num_parallel_calls=calls
    )
    return next(position for position, index in enumerate(twice_each) if position and index == 0)


def _order(stage: Dataset, ordered: bool) -> str:
    if not ordered:
        return "false"
    # A stage that was sequential stays in order even under options that give the order up.
    return "true" if parallel_calls(stage) in (None, 1) else rebuild.determinism(stage)


def _order_code(order: str) -> str:
    return "" if order == "default" else f", deterministic={order.title()}"


def _at_a_time(calls: int) -> str:
    return "in parallel" if calls == AUTOTUNE else f"{calls} at a time"


def _replacing(root: Dataset, stage: Dataset, **arguments: Any) -> Callable[[], Dataset]:
    return lambda: rebuild.replace(root, stage, rebuild.rebuild(stage, **arguments))
