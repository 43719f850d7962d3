from collections.abc import Iterator

from tfdata_doctor import ops, units
from tfdata_doctor.fixes.caches import AddCache, CompleteCache
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import SUSPECT_SHARE, Advice, Answer, Case, Rule

WORTH_CACHING_NS = 60_000  # per element
USABLE_MEMORY = 0.7
ENDLESS = -1
_COSTLY = (Role.MAP, Role.FILE, Role.GENERATOR, Role.FILTER)


def check(case: Case) -> Iterator[Answer]:
    pipeline = case.pipeline
    costly = pipeline.most_waited
    if filling := next((up for up in costly.above() if up.role is Role.CACHE), None):
        yield _still_filling(filling)
    elif costly.role in _COSTLY and not _mostly_random(costly) and _element_ns(costly) > WORTH_CACHING_NS:
        point = _cache_point(pipeline, costly)
        repeats = any("repeat" in stage.apis for stage in point.walk())
        if repeats or not any(site.cardinality == ENDLESS for site in point.sites):
            yield _add_cache(case, costly, point)


def _element_ns(stage: Stage) -> float:
    return stage.cost.own_ns / max(stage.cost.function_calls or stage.cost.calls, 1e-9)


def _random_ops(stage: Stage) -> list[str]:
    return list(filter(ops.is_random, stage.function.ops))


def _mostly_random(stage: Stage) -> bool:
    return stage.op_share(*_random_ops(stage)) > 0.3


def _is_random(pipeline: Pipeline, stage: Stage) -> bool | None:
    """Cheap ops leave no event. But TensorFlow makes a map parallel if, and only if, it is stateless."""
    if stage.role not in (Role.MAP, Role.FILTER):
        return False
    if (site := stage.site("map", "filter")) and site.random is not None:
        return site.random
    if _random_ops(stage):
        return True
    if stage.made_parallel:
        return False
    left_sequential = (
        stage.parallelism == 1 and not stage.autotuned and pipeline.autotunes and not stage.per_file
    )
    return True if left_sequential and stage.python_share < 0.1 else None


def _cache_point(pipeline: Pipeline, costly: Stage) -> Stage:
    """Outside any per-file dataset, and after the later maps that are costly too."""
    path = [costly, *costly.above()]
    start = max((position + 1 for position, stage in enumerate(path[:-1]) if stage.inner), default=0)
    point = path[start]
    for stage in path[start + 1 :]:
        if stage.role not in (Role.MAP, Role.FILTER, Role.PREFETCH) or any(
            _is_random(pipeline, s) for s in (stage, point)
        ):
            break
        if stage.wait_share >= SUSPECT_SHARE and stage.role is not Role.PREFETCH:
            point = stage
    return point


def _add_cache(case: Case, costly: Stage, point: Stage) -> Advice:
    pipeline = case.pipeline
    below = list(point.walk())
    each, total = _sizes(point)
    memory = pipeline.context.memory_available_bytes
    fits = total <= USABLE_MEMORY * memory if total and memory else None
    misplaced = any(stage.role is Role.CACHE for stage in below)
    evidence = f"{costly.label} does {case.cost_of(costly)}, again in every epoch"
    evidence += ", because the cache sits before it." if misplaced else "."
    if total:
        evidence += f" Its results take {units.size(total)}" + (
            f", with {units.size(memory)} free." if memory else "."
        )
    elif each:
        evidence += f" Its results take {units.size(each)} per element."

    where = "the source" if point.role is Role.INTERLEAVE else f"this {point.api}"
    advice = f"{'Move the cache to' if misplaced else 'Cache'} after {where}"
    advice += ", in a file on a fast local disk: it does not fit in memory." if fits is False else "."
    randomness = {_is_random(pipeline, stage) for stage in below}
    if True in randomness:
        advice += (
            " A function before it seems to draw random numbers: split it, and keep that part after the "
            "cache."
        )
    elif None in randomness:
        advice += " Any random augmentation must move to after the cache."
    return Advice(point, evidence, advice, AddCache(point, total, fits is False, True in randomness))


def _sizes(point: Stage) -> tuple[int | None, int | None]:
    """Bytes of one element at the cache, and of all of them."""
    batch = point.count("batch_size") if point.role is Role.MAP else None
    each = point.element_bytes // (batch or 1) if point.element_bytes else None
    for stage in point.chain():
        known = [
            site.cardinality for site in stage.sites if (site.cardinality or 0) > 0 and site.api != "batch"
        ]
        if stage.role is Role.CACHE and not stage.inputs:
            known.append(stage.count("buffered_elements"))
        if known and known[0]:
            return each, each * known[0] if each else None
        if stage is not point and stage.role not in (
            Role.MAP,
            Role.REPEAT,
            Role.SHUFFLE,
            Role.WRAPPER,
            Role.PREFETCH,
        ):
            break
    return each, None


def _still_filling(cache: Stage) -> Advice:
    evidence = f"The stages before the cache hold {units.percent(cache.wait_share_below)} of the wait"
    endless = any(stage.endless for stage in cache.walk())
    if endless or cache.lives > 2:  # One restart may only be a look at the first element.
        cause = (
            "a `repeat()` before it never ends"
            if endless
            else f"it started over {units.plural(cache.lives - 1, 'time')}"
        )
        return Advice(
            cache,
            f"{evidence}, and the cache never completes: {cause}.",
            "A cache is kept only once it has been read to its end. Put `take` before it and `repeat` "
            "after it.",
            CompleteCache(cache),
            catch="The whole of what it caches must fit in memory.",
        )
    return Advice(
        cache,
        f"{evidence}: the cache is still filling, so this capture shows the first epoch.",
        "Let one epoch read to its end, then profile a later one. If every epoch is this slow, `take` or "
        "`steps_per_epoch` stops the reading early, and TensorFlow discards the partial cache.",
        CompleteCache(cache, may_be_filling=True),
        catch="The first epoch stays as slow.",
    )


RULE = Rule(
    id="cache",
    summary="Costly work repeats each epoch",
    when="A map or a source holds the wait and no cache follows it; or one does, but is still filling or "
    "never completes.",
    why="A cache does the work before it once. Put it after the map that takes time, before any that only "
    "enlarges the data, and never after random ops. It is kept only if the first pass reads it to its end.",
    example="ds = ds.cache().map(decode).map(augment)",
    instead="ds = ds.map(decode).cache().map(augment)",
    catch="The first epoch is no faster, and any random op before the cache gives the same draws in every "
    "epoch.",
    check=check,
)
