"""The change that adds a cache."""

from tfdata_doctor.calls.live import effects, stages
from tfdata_doctor.calls.live.effects import Effect
from tfdata_doctor.calls.live.elements import same_elements
from tfdata_doctor.calls.live.stages import Dataset
from tfdata_doctor.errors import Refused
from tfdata_doctor.trials import names, rebuild, safety
from tfdata_doctor.trials.search import Rewrite
from tfdata_doctor.trials.stand_ins import Filled, Trials

_FROZEN = "and a cache would make every epoch the same"
_SAMPLE_ELEMENTS = 200
_SAMPLE_S = 0.5


def cache_after(root: Dataset, stage: Dataset, trials: Trials, seconds: float, memory_bytes: int) -> Rewrite:
    """Filling it for the trial runs may take `seconds`."""
    while stages.kind(stage) in ("prefetch", "with_options"):
        (stage,) = stages.inputs(stage)
    if stages.is_endless(stage):
        raise Refused(f"repeat comes before {names.call(stage)}, so a cache would never fill: repeat later")
    if stages.yields_datasets(stage):
        raise Refused("its elements are datasets, which are computed only when read")
    safety.check_same_every_pass(stage, _FROZEN)
    if Effect.PREFETCHES in effects.up_to(stage):
        raise Refused(
            f"a prefetch comes before {names.call(stage)}, {safety.CACHE_CUT_SHORT}: prefetch later"
        )
    if (reader := stops_short(root, stage)) is not None:
        raise Refused(f"{names.call(reader)} may stop before the end, and then a cache is thrown away")

    def apply() -> Dataset:
        if Effect.PYTHON in effects.up_to(stage):
            passes = (
                rebuild.with_options(rebuild.in_order(trials.copy(stage)), root.options()) for _ in range(2)
            )
            if not same_elements(next(passes), next(passes), _SAMPLE_ELEMENTS, _SAMPLE_S):
                raise Refused(f"its Python code gave other elements on a second pass, {_FROZEN}")
        cache = stage.cache()
        filled = trials.fill(root, cache, seconds, memory_bytes)
        _check_fits(filled, stages.cardinality(stage), seconds, memory_bytes)
        trials.keep_warm(cache, filled)
        return rebuild.replace(root, stage, cache)

    return Rewrite(
        f"cache after {names.located(stage)}",
        f"ds = ds.cache()  # right after {names.call(stage)}; it pays from the second epoch",
        frozenset({"cache"}),
        apply,
    )


def stops_short(root: Dataset, stage: Dataset) -> Dataset | None:
    """The later stage, if there is one, that may never read `stage` to its end."""
    for source, reader in stages.downstream(root, stage):
        if safety.stops_early(source, reader) and not safety.passes_through(source, stage, "repeat"):
            return reader
    return None


def _check_fits(filled: Filled, length: int, seconds: float, memory_bytes: int) -> None:
    size = filled.size_in_bytes
    if not filled.complete and length > 0:
        size = size * length // filled.elements
    if size > memory_bytes:
        raise Refused(
            f"it needs {'about' if filled.complete or length > 0 else 'over'} {size / 1e6:,.1f} MB,"
            f" and the memory budget is {memory_bytes / 1e6:,.1f} MB"
        )
    if not filled.complete and length < 0:
        raise Refused(
            f"an epoch did not end within {seconds:.1f} s, so its size is unknown: raise the time budget,"
            " or state the length with assert_cardinality"
        )
