from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls.edit import Edit, Remove
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.errors import Refused
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.moves import MoveBefore
from tfdata_doctor.rules.rule import USE_THE_COLLECTOR, Advice, Answer, CannotTell, Case, Rule
from tfdata_doctor.thresholds import WORTH_SAVING_BYTES

ENLARGED = 2
CHEAP_MAP = 0.2  # of the step: a cache or prefetch may go before such a map at little cost
_HANDS_ON = (Role.WRAPPER, Role.REPEAT, Role.PREFETCH, Role.SHUFFLE, Role.FILTER, Role.BATCH, Role.MAP)


@dataclass(frozen=True)
class BufferFirst(MoveBefore):
    """The buffer holds elements before a map enlarges them."""

    bytes_saved: int | None

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"bytes_saved": self.bytes_saved} if self.bytes_saved else {}


@dataclass(frozen=True)
class RemoveCache(Fix):
    stage: Stage

    @property
    def example(self) -> str:
        return 'ds = ds.cache("/local/disk/cache")  # or no cache at all'

    def edits(self, graph: Graph) -> list[Edit]:
        cache = graph.own_call(self.stage, "cache")
        if cache.is_shared or len(graph.instances(cache)) > 1:
            raise Refused(f"line {cache.line} also builds another pipeline, whose cache may fit")
        if any(one.random or one.reshuffles or "python" in one.effects for one in graph.upstream(cache)):
            raise Refused("later epochs could get other data without it")
        return [Remove(cache)]


def _cannot_fit(case: Case, cache: Stage) -> Advice | None:
    site, memory = cache.site("cache"), case.pipeline.context.memory_total_bytes
    each = next((stage.element_bytes for stage in cache.chain()[:2] if stage.element_bytes), 0)
    if not site or not memory or cache.on_disk or (total := (site.cardinality or 0) * (each or 0)) <= memory:
        return None
    return Advice(
        cache,
        f"This cache will grow to {units.size(total)} during the first epoch, and the machine has "
        f"{units.size(memory)}. The job will run out of memory.",
        "Remove it, or give it a file on a disk that has room.",
        RemoveCache(cache),
        catch="The work before it then runs in every epoch.",
    )


def check(case: Case) -> Iterator[Answer]:
    for buffer in case.pipeline.with_role(Role.SHUFFLE, Role.PREFETCH, Role.CACHE, Role.INTERLEAVE):
        held = _held_bytes(buffer)
        if buffer.role is Role.CACHE and (advice := _cannot_fit(case, buffer)):
            yield advice
        elif held >= WORTH_SAVING_BYTES and buffer.inputs:
            yield from _before_the_map(case, buffer, held)


def _held_bytes(buffer: Stage) -> float:
    if buffer.on_disk:
        return 0
    if measured := buffer.count("buffered_bytes_MB"):
        return measured * 1e6
    elements = (
        buffer.count("buffered_elements") or buffer.count("buffer_size") or buffer.count("buffer_limit") or 0
    )
    if buffer.role is Role.INTERLEAVE:
        elements = (buffer.count("cycle_length") or 0) * (buffer.count("buffer_output_elements") or 0)
    return elements * (buffer.element_bytes or 0)


def _before_the_map(case: Case, buffer: Stage, held: float) -> Iterator[Answer]:
    pipeline = case.pipeline
    for stage in buffer.inputs[0].chain():
        if stage.role not in _HANDS_ON:
            return
        if stage.role is not Role.MAP or not stage.inputs:
            continue
        # A shuffle can always go first. Anything else would then stop hiding or saving the map's work.
        if buffer.role is not Role.SHUFFLE and stage.cost.own_ns > CHEAP_MAP * pipeline.loop.step_ns:
            return
        before, after = stage.inputs[0].element_bytes, stage.element_bytes
        if before and after:
            growth = after / (stage.count("batch_size") or 1) / before
            if growth >= ENLARGED and held * (1 - 1 / growth) >= WORTH_SAVING_BYTES:
                yield _advice(buffer, stage, held, growth)
                return
        elif buffer.role is Role.SHUFFLE and any(op.startswith("Decode") for op in stage.function.ops):
            yield _advice(buffer, stage, held, None)
            return
        elif buffer.role is Role.SHUFFLE:
            yield CannotTell(
                f"{buffer.label} holds {units.size(held)}, but the size of the elements before the map is "
                "not known.",
                USE_THE_COLLECTOR,
            )
            return


def _advice(buffer: Stage, stage: Stage, held: float, growth: float | None) -> Advice:
    name = buffer.api
    grown = f"made {units.times(growth)} larger" if growth else "decoded"
    saved = held * (1 - 1 / growth) if growth else None
    return Advice(
        buffer,
        f"{buffer.label} holds {units.size(held)} of elements that the map before it has {grown}.",
        f"Put the {name} before the map"
        + (f", which saves about {units.size(saved)}." if saved else ", where they are still encoded."),
        BufferFirst(buffer, (stage,), int(saved) if saved else None),
    )


RULE = Rule(
    id="reduce-memory",
    summary="A buffer holds enlarged elements, or a cache cannot fit",
    when="A shuffle, prefetch, interleave or cache holds more than 100 MB, and moving it before a map would "
    "save at least half; or a cache will outgrow the memory. The only rule that speaks about a "
    "pipeline that keeps up.",
    why="Decoding, or casting bytes to floats, multiplies an element's size. A buffer before that holds as "
    "many in less memory.",
    example="ds = ds.map(decode_to_float).shuffle(10_000)",
    instead="ds = ds.shuffle(10_000).map(decode_to_float)",
    catch="It saves memory, not time. After a cache, the map runs again in every epoch.",
    check=check,
    about_speed=False,
    about_buffers=True,
)
