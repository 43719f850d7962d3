from collections.abc import Iterator

from tfdata_doctor.calls.edit import Move, Remove
from tfdata_doctor.calls.graph import Call
from tfdata_doctor.rules.data_faults.fault import Fault, FaultRule
from tfdata_doctor.rules.data_faults.splits import Splits, augments


def check(splits: Splits) -> Iterator[Fault]:
    for split, earlier, (cache, *_) in splits.replayed_caches():
        if any(one.api == "repeat" for one in earlier):
            continue
        drawing = (
            one for n, one in enumerate(earlier) if augments(earlier[:n], one) and _varies(splits, one)
        )
        if first := next(drawing, None):
            yield Fault(
                split.source(cache, first),
                f"{first.located} draws random numbers before the cache, so every epoch sees the first one's "
                "augmentation.",
                "Cache first, and augment after it."
                + (" Delete the cache's old files." if "on_disk" in cache.traits else ""),
                [[Move(cache, "before", first)], [Remove(cache)]],
            )
    for split in splits.trained:
        for mapping in splits.graph.upstream(split.last):
            if "caches_draws" in mapping.traits:  # It was edited after a patch had wrapped it.
                yield Fault(
                    split.source(mapping),
                    "A function inside `cached_by_element` draws random numbers, so every epoch sees the "
                    "first one's.",
                    "Draw them afterwards, outside that function.",
                )


def _varies(splits: Splits, call: Call) -> bool:
    """Seeds that are the same in every pass would give the same draws without the cache too."""
    seeds = (one for one in splits.graph.upstream(call) if one.api == "random")
    return "augments" in call.traits or any(
        one.setting("seed") is None or one.setting("rerandomize_each_iteration") for one in seeds
    )


RULE = FaultRule(
    id="frozen-augmentation",
    summary="A cache after random augmentation gives every epoch the same draws.",
    when="Training reads a cache in several epochs, and a map before that cache mixes random numbers into "
    "elements, by ops, layers or Python. Data that is repeated before the cache, to keep several draws, is "
    "left alone.",
    why="The map runs only while the cache fills. Each example then has one fixed variant, and the "
    "augmentation no longer protects against overfitting.",
    example="ds = ds.map(decode).map(augment).cache()",
    instead="ds = ds.map(decode).cache().map(augment)",
    catch="The map now runs in every epoch. If it also decodes, split it in two, and cache between them.",
    check=check,
)
