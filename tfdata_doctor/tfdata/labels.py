"""Describe stages in the words of the user's code, and mark what TensorFlow adds."""

import re

import numpy as np

from tfdata_doctor.pipeline.branches import MANY_BRANCHES
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.tfdata import names
from tfdata_doctor.tfdata.grouping import INJECTED

_SHOWN_SETTING = {
    "batch": "batch_size",
    "padded_batch": "batch_size",
    "shuffle": "buffer_size",
    "shard": "num_shards",
    "window": "window_size",
    "interleave": "cycle_length",
}
# Calls that build an iterator of another name.
_MADE_BY = {
    ("list_files", "Shuffle"): "list_files",
    ("list_files", "TensorSlice"): "file list",
    ("bucket_by_sequence_length", "GroupByWindow"): "bucket_by_sequence_length",
    ("enumerate", "Zip"): "enumerate",
}
_SAMPLED_BRANCH = re.compile(r"(?<=DirectedInterleave)\[\d+(?=\])")
_BRANCH = re.compile(r"\[\d+(?=\])")
SLOW_OP_NS = 100_000  # Whether the op of a quicker call leaves events is chance.


def mark(stage: Stage) -> None:
    """Set the flags that follow from its kind, its name and its place. Its parent must have them."""
    dataset = stage.dataset or ""
    # `CsvDataset` goes through its files by itself, so an interleave over it is the user's.
    stage.opens_files = stage.role is Role.INTERLEAVE and any(
        child.role in (Role.FILE, Role.GENERATOR) and child.inner and child.kind not in ("CSV", "Sql")
        for child in stage.inputs
    )
    stage.endless, stage.on_disk = stage.kind == "ForeverRepeat", stage.kind == "FileCacheImpl"
    stage.made_parallel = stage.autotuned and dataset.removeprefix("fused(").startswith("MapDataset:")
    stage.injected = stage.role is Role.PREFETCH and dataset.startswith(INJECTED)
    stage.fused = len(stage.apis) > 1 or (stage.role is not Role.WRAPPER and dataset.startswith("fused("))
    plumbing = stage.role is Role.WRAPPER or stage.injected or stage.opens_files
    stage.added = plumbing or _on_device(stage) or _is_file_list(stage) or _draws_a_branch(stage)
    # Threads and buffers stay in view, whoever added them.
    relays = stage.role is Role.DEVICE_LINK and bool(stage.inputs)
    stage.folded = stage.added and (not stage.asynchronous or relays) and stage.role is not Role.MAP


def mark_training_loop(stage: Stage) -> None:
    """AutoGraph runs the body of a `for` loop in a Scan."""
    stage.runs_model = stage.added = True
    stage.folded = stage.kind != "Scan"
    stage.label = stage.label if stage.folded else "for loop (tf.function)"


def mark_twins(stages: list[Stage]) -> None:
    """The branches of `sample_from_datasets`, and of a wide zip, are often built in a loop: none is slow
    alone, and one change mends them all. So it does where one line makes a stage of several branches."""
    firsts: dict[object, Stage] = {}
    in_wide_fork: set[Stage | None] = set()
    for stage in stages:
        if stage.parent and (stage.parent in in_wide_fork or len(stage.parent.inputs) >= MANY_BRANCHES):
            in_wide_fork.add(stage)
        if (
            name := (_BRANCH if stage in in_wide_fork else _SAMPLED_BRANCH).sub("", stage.long_name)
        ) != stage.long_name:
            origin, function = [(site.file, site.line) for site in stage.sites], stage.function
            slow = (
                function.ops
                and not stage.sites
                and np.sort(function.busy)[len(function.busy) // 2] > SLOW_OP_NS
            )
            costliest_op = next(iter(function.ops)) if slow else None
            first = firsts.setdefault((name, *origin, costliest_op), stage)
            stage.twin_of = None if first is stage else first
        elif stage.sites:
            calls = ((site.file, site.span or site.label, site.function_line) for site in stage.sites)
            first = firsts.setdefault((stage.kind, stage.library and stage.sites[0].label, *calls), stage)
            is_apart = first is not stage and first not in stage.above()  # A library's call makes a chain.
            stage.twin_of = first if is_apart else None


def _on_device(stage: Stage) -> bool:
    while stage.role in (Role.WRAPPER, Role.PREFETCH) and len(stage.inputs) == 1:
        stage = stage.inputs[0]
    return stage.role is Role.DEVICE_LINK


def _is_file_list(stage: Stage) -> bool:
    return stage.role is Role.MEMORY and stage.parent is not None and stage.parent.opens_files


def _starts_a_generator(stage: Stage) -> bool:
    return stage.opens_files and any(child.role is Role.GENERATOR for child in stage.inputs)


def _draws_a_branch(stage: Stage) -> bool:
    """`sample_from_datasets` maps pairs of random numbers to the branch that comes next."""
    in_fork = (
        stage.role is Role.MAP and stage.parent is not None and stage.parent.kind == "DirectedInterleave"
    )
    return in_fork and names.parent_index(stage.long_name) is None and stage.chain()[-1].kind == "Random"


def label(stage: Stage) -> str:
    if (site := stage.site()) and (site.api, stage.kind) in _MADE_BY:
        return _MADE_BY[site.api, stage.kind]
    if stage.role is Role.DEVICE_LINK:
        return "copy from host"
    if stage.role is Role.SERVICE:
        return "tf.data service"
    if stage.role is Role.PREFETCH and stage.added:
        return "prefetch (added by TF)" if stage.injected else "prefetch to device"
    if _starts_a_generator(stage):
        return "start of the generator"
    if stage.opens_files:
        return "parallel reads" if stage.asynchronous else "next file"
    if _is_file_list(stage):
        return "its arguments" if stage.parent and _starts_a_generator(stage.parent) else "file list"
    if _draws_a_branch(stage):
        return "choice of branch"
    if stage.role is Role.WINDOW and not stage.inputs:
        return "window contents"
    sizes = [stage.count(_SHOWN_SETTING.get(api, "")) for api in stage.apis]
    calls = (f"{api}({size})" if size else api for api, size in zip(stage.apis, sizes, strict=True))
    return " + ".join(calls) or stage.kind
