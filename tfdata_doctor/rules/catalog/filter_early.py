import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls.edit import Edit, Move, Replace, SetArgument
from tfdata_doctor.calls.expressions import (
    Argument,
    Code,
    Parameter,
)
from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.edits.draft import Splice
from tfdata_doctor.edits.source import Function, parameters, read_in
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Mode, Model, Work
from tfdata_doctor.pipeline.pipeline import Pipeline
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.fixes import Lighten, Manual
from tfdata_doctor.rules.moves import MoveBefore, StallFirst
from tfdata_doctor.rules.rule import CAPTURE_LONGER, SUSPECT_SHARE, Advice, Answer, CannotTell, Case, Rule

WASTEFUL = 0.75  # keeps at most this share
FEWEST_SEEN = 8
_MOVES_PAST = (Role.MAP, Role.REPEAT, Role.PREFETCH, Role.SHUFFLE, Role.WRAPPER)
_BY_FILE = """options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.FILE
ds = ds.with_options(options)"""


@dataclass(frozen=True)
class DropFirst(MoveBefore):
    """The maps run only on the share of elements that a filter, shard or window keeps."""

    kept: float

    def effect(self, model: Model) -> Model:
        def lighter(work: Work) -> Work:
            # TensorFlow does not parallelize a map inside a window.
            mode = Mode.INLINE if self.stage.role is Role.WINDOW else work.mode
            return work.own_scaled(self.kept)._replace(mode=mode)

        for stage in self.maps:
            model = model.edit(stage.id, lighter)
        return model

    @property
    def conditions(self) -> tuple[str, ...]:
        return ("the test can be made before the map",) if self.stage.role is Role.FILTER else ()

    def edits(self, graph: Graph) -> list[Edit]:
        if self.stage.role is Role.SHARD:
            return super().edits(graph)
        if len(calls := self.run(graph)) != 2:
            raise Refused("more than one map lies before it")
        mapping, dropping = calls
        source, function = graph.before(mapping).element, Argument(mapping, "map_func")
        move, names = (
            Move(mapping, "after", dropping),
            {name: Parameter(name) for name in ("window", "kind", "element")},
        )
        if self.stage.role is Role.WINDOW:
            if any(element and element.outer != "tensor" for element in (mapping.element, source)):
                raise Refused("its windows have several parts")
            return [
                move,
                SetArgument(
                    mapping, "map_func", Code("lambda $window: $window.map($f)", f=function, **names)
                ),
            ]
        if not dropping.library:
            test = functools.partial(_test_before, mapping, "predicate")
            return [Replace(dropping, code=Code("filter(keep_raw_record)"), rewrite=test), move]
        spread = "*" if source and source.outer == "tuple" else ""
        paired = Code(f"lambda $kind, $element: ($kind, $f({spread}$element))", f=function, **names)
        test = functools.partial(_test_before, mapping, "class_func")
        return [Replace(dropping, rewrite=test), move, SetArgument(mapping, "map_func", paired)]

    @property
    def example(self) -> str:
        return (
            "ds = ds.rejection_resample(class_of_raw_record, [0.5, 0.5]).map(fn)"
            if self.stage.library
            else ""
        )


def _test_before(map_call: Call, argument: str, dropping: WrittenCall) -> None:
    """The test calls the map's function itself. TensorFlow drops the ops whose results it does not use."""
    mapping, test, source = dropping.writer.call(map_call), dropping.function(argument), dropping.source
    names = parameters(test)
    if not _reads_only_scalars(test, names, map_call.element.scalars if map_call.element else ()):
        raise Refused("the test needs the part of the element that is costly to make")
    raw = parameters(mapping.function("map_func"))
    if (set(raw) - set(names)) & (read_in(test) | read_in(mapping.argument("map_func"))):
        raise Refused("the names of the two functions would clash")
    given = ", ".join(raw)
    mapped = f"{mapping.operand(mapping.argument('map_func'))}({given})"
    if not isinstance(test, ast.Lambda):
        tested = f"*{mapped}" if len(names) > 1 else mapped
        dropping.set(
            **{argument: f"lambda {given}: {dropping.operand(dropping.argument(argument))}({tested})"}
        )
        return
    plain = test.args.args[: len(names)]
    dropping.draft.edits[test.args] = Splice(source.span(plain[0])[0], source.span(plain[-1])[1], given)
    for position, name in enumerate(names):
        for mention in source.mentions(name, test):
            dropping.draft.replace(mention, f"{mapped}[{position}]" if len(names) > 1 else mapped)


def _reads_only_scalars(test: Function, names: list[str], scalars: tuple[str, ...]) -> bool:
    nodes = list(ast.walk(test))
    read = [node for node in nodes if isinstance(node, ast.Name) and node.id in names]
    if len(names) > 1:
        return all(str(names.index(name.id)) in scalars for name in read)
    keys = [n.slice for n in nodes if isinstance(n, ast.Subscript) and n.value in read]
    return len(keys) == len(read) and all(
        isinstance(k, ast.Constant) and str(k.value) in scalars for k in keys
    )


def check(case: Case) -> Iterator[Answer]:
    pipeline = case.pipeline
    per_class = []
    for stage in pipeline.with_role(Role.FILTER, Role.SHARD, Role.WINDOW):
        kept = _kept(stage)
        if kept is None and stage.wait_share_below >= 0.5:
            yield CannotTell(f"{stage.label} saw too few elements to show how many it keeps.", CAPTURE_LONGER)
        if kept is None or kept > WASTEFUL:
            continue
        if stage.role is Role.FILTER and not stage.library and _sampler(stage):
            per_class.append((stage, kept))
            if stage.twin_of is None and _maps_before(stage):
                yield _drop_first(stage, kept)
        elif stage.wait_share_below >= SUSPECT_SHARE and _is_auto_shard(stage):
            yield _shard_by_file(pipeline, stage, kept)
        elif stage.wait_share_below >= SUSPECT_SHARE:
            yield _drop_first(stage, kept)
    if per_class:
        yield _split_by_class(per_class)
    for stage in pipeline.with_role(Role.SKIP):
        if stage.burst_wait_ns and (maps := _maps_before(stage, Role.BATCH)):
            yield _skip_first(stage, maps)


def _kept(stage: Stage) -> float | None:
    if stage.role is Role.SHARD:
        return 1 / (stage.count("num_shards") or 1)
    if stage.role is Role.WINDOW:
        size, shift = stage.count("window_size"), stage.count("window_shift")
        return min(size / shift, 1.0) if size and shift else None
    seen = sum(child.calls for child in stage.inputs)
    return max(stage.calls, 1) / seen if seen >= FEWEST_SEEN else None


def _sampler(stage: Stage) -> Stage | None:
    return next((up for up in stage.above() if up.api == "sample_from_datasets"), None)


def _maps_before(stage: Stage, *also_past: Role) -> list[Stage]:
    """The costly maps that the dropping could move ahead of."""
    if stage.library:  # `rejection_resample` filters what the user's own map has made.
        fed = (below for below in stage.walk() if not below.library and below.parent and below.parent.library)
        return [below for below in fed if below.role is Role.MAP and below.wait_share >= SUSPECT_SHARE][:1]
    maps = []
    for below in stage.chain()[1:]:
        if below.role not in _MOVES_PAST + also_past or ("batch" in below.apis and not also_past):
            break
        maps += [below] if below.role is Role.MAP else []
    return maps if sum(m.wait_share for m in maps) >= 0.4 * stage.wait_share_below else []


def _drop_first(stage: Stage, kept: float) -> Advice:
    evidence = f"{stage.library or stage.label} keeps {units.percent(kept)} of its input"
    if maps := _maps_before(stage):
        *_, root = stage, *stage.above()
        calls = {one.twin_of or one for one in maps}  # A call that runs in many branches is changed in all.
        mapping_ns = sum(one.cost.own_ns for one in root.walk() if (one.twin_of or one) in calls)
        wasted = units.nanoseconds(mapping_ns * (1 - kept))
        return Advice(
            stage,
            f"{evidence}, so {wasted} of mapping per step goes to elements that are thrown away.",
            "Drop them before the map.",
            DropFirst(stage, tuple(maps), kept),
        )
    evidence += f", so the stages before it make {units.number(1 / kept)} elements for each one that is used."
    never_read = (Lighten(stage, kept, with_inputs=True),)
    if stage.role is Role.SHARD:
        code = (
            f"files = tf.data.Dataset.from_tensor_slices(sorted(files)).shard({stage.count('num_shards')}, "
            f"index)\n"
            "ds = tf.data.TFRecordDataset(files)  # Shuffle the files only after the shard.\n"
        )
        return Advice(
            stage,
            evidence,
            "Shard the files, not the records.",
            Manual(code, never_read),
            ("there is a file for each worker",),
        )
    # A window is a dataset, which `load` cannot read back.
    size, shift = stage.count("window_size"), stage.count("window_shift")
    dropping = f"window({size}, {shift}).flat_map(lambda w: w.batch({size}))" if size else "filter(keep)"
    code = f'ds.{dropping}.save("kept")  # once\nds = tf.data.Dataset.load("kept")'
    return Advice(
        stage,
        evidence,
        "Drop them once, and train from what is left.",
        Manual(code, never_read),
        ("the data can be rewritten",),
    )


def _is_auto_shard(stage: Stage) -> bool:
    """tf.distribute adds a shard that is no call of the user's."""
    distributed = any(up.role is Role.DEVICE_LINK or up.api == "rebatch" for up in stage.above())
    return stage.role is Role.SHARD and distributed and not stage.site("shard")


def _shard_by_file(pipeline: Pipeline, stage: Stage, kept: float) -> Advice:
    return Advice(
        stage,
        f"tf.distribute shards this pipeline by data: each worker makes every element, and keeps "
        f"{units.percent(kept)} of them.",
        "Let it shard the files. Add no `shard` of your own, or each worker gets a share of its share.",
        Manual(_BY_FILE, (Lighten(stage, kept, with_inputs=True),)),
        ("there is a file for each worker", "every worker lists the files in the same order"),
        site=next((site for site in pipeline.context.sites if site.api == "auto_shard_policy"), None),
    )


def _split_by_class(filters: list[tuple[Stage, float]]) -> Advice:
    kept = sum(share for _, share in filters) / len(filters)
    return Advice(
        _sampler(filters[0][0]),
        f"Under sample_from_datasets, {units.plural(len(filters), 'filter')} each read the whole dataset, "
        f"and keep {units.percent(kept)} of it.",
        "Split the data by class once, or at least filter on the label before any costly map.",
        Manual(
            "parts = [tf.data.TFRecordDataset(files).repeat() for files in files_by_class]\n"
            "ds = tf.data.Dataset.sample_from_datasets(parts).map(fn)",
            tuple({s.twin_of or s: Lighten(s, kept, with_inputs=True) for s, _ in filters}.values()),
        ),
        conditions=("the data can be split by class",),
    )


def _skip_first(stage: Stage, maps: list[Stage]) -> Advice:
    return Advice(
        stage,
        f"Training waited {units.nanoseconds(stage.burst_wait_ns)} while skip mapped elements only to throw "
        "them away.",
        "Skip before the map.",
        StallFirst(stage, tuple(maps)),
    )


RULE = Rule(
    id="filter-early",
    summary="Costly elements are thrown away",
    when="`filter`, `shard`, `skip` or a `window` whose shift exceeds its size discards elements that were "
    "costly to make. This includes tf.distribute's sharding by data, and one filter per class under "
    "`sample_from_datasets`.",
    why="Every stage before the one that drops an element has already worked on it.",
    example="ds = ds.map(decode).filter(lambda image, label: label < 2)",
    instead="ds = ds.filter(lambda record: label_of(record) < 2).map(decode)",
    catch="The test then sees the raw element, and random ops draw for different elements.",
    check=check,
)
