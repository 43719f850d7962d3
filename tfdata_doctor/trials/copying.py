"""The change that runs several copies of part of a pipeline, each over a shard: outer parallelism."""

from tfdata_doctor.calls.live import effects, stages
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.trials import names, rebuild, safety
from tfdata_doctor.trials.search import Rewrite

# Copies of these, each over a shard, give the same elements between them.
_PER_ELEMENT = {
    "filter", "flat_map", "ignore_errors", "interleave", "map", "prefetch", "shuffle", "unbatch", "view",
    "with_options",
}  # fmt: skip
_BATCHES = {"batch", "padded_batch"}
_OVERLAP = "so the copies' shards could overlap"


def outer_parallelism(root: Dataset, stage: Dataset, count: int) -> Rewrite:
    if not _can_be_copied(stage):
        cause = (
            "each copy would end with a short batch" if stages.kind(stage) in _BATCHES else "it keeps state"
        )
        raise Refused(f"{names.call(stage)} cannot be split: {cause}")
    chain = _chain(root, stage, count)
    (source,) = stages.inputs(chain[0])
    last = chain[-1]
    safety.check_same_every_pass(source, _OVERLAP)
    if Effect.PYTHON in effects.up_to(source):
        raise Refused(f"each copy would run the Python code before {names.call(chain[0])} again, {_OVERLAP}")
    if any(stages.kind(upstream) == "cache" for upstream in stages.walk(source)):
        raise Refused(f"a cache comes before {names.call(chain[0])}, and every copy would fill it")
    if any(_may_reorder(root, upstream) for upstream in stages.walk(source)):
        raise Refused(f"a stage before {names.call(chain[0])} need not keep its order, {_OVERLAP}")
    for link in chain:
        safety.check_concurrent(link)
    needs = safety.read_ahead_needs(root, last) | {"reorder"}
    safety.check_reorder(root, last)

    def copy(index: int) -> Dataset:
        dataset = source.shard(count, index)
        for link in chain:
            dataset = rebuild.rebuild(link, [dataset])
        return dataset

    def apply() -> Dataset:
        merged = stages.Copies([copy(index) for index in range(count)])
        return rebuild.replace(root, last, rebuild.with_cardinality_of(last, merged))

    return Rewrite(
        f"run {count} copies of {names.located(stage)}, each over a shard",
        f"source = ds  # what {names.call(source)} gives\n"
        f"ds = tf.data.Dataset.range({count}).interleave(\n"
        f"    lambda i: source.shard({count}, i){''.join(map(names.code, chain))},\n"
        f"    cycle_length={count}, num_parallel_calls={count})",
        needs,
        apply,
    )


def _can_be_copied(stage: Dataset) -> bool:
    if stages.kind(stage) in _BATCHES:
        return stages.is_endless(stage)
    return stages.kind(stage) in _PER_ELEMENT and not stages.is_sealed(stage)


def _chain(root: Dataset, stage: Dataset, count: int) -> list[Dataset]:
    """The stages to copy. All that comes before them is done once by every copy, so start early."""
    chain = [stage]
    while True:
        (source,) = stages.inputs(chain[0])
        if not _can_be_copied(source) or 0 <= stages.cardinality(stages.inputs(source)[0]) < count:
            break
        chain.insert(0, source)
    # Merging costs time for each element, so merge batches if that is possible.
    following = stages.readers(root, stage)
    if len(following) == 1 and stages.kind(following[0]) in _BATCHES and _can_be_copied(following[0]):
        chain.append(following[0])
    return chain


def _may_reorder(root: Dataset, stage: Dataset) -> bool:
    setting = rebuild.determinism(stage)
    return setting == "false" or (setting == "default" and root.options().deterministic is False)
