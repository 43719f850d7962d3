import ast
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls import pixels
from tfdata_doctor.calls.edit import Edit, Move, Need, Replace
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.context import FunctionLine
from tfdata_doctor.edits import bindings
from tfdata_doctor.edits.draft import Splice
from tfdata_doctor.edits.source import assigned_in
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.fixes import Fix, Lighten
from tfdata_doctor.rules.lines import lines_of, share_of
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

SMALLER = 0.5  # Shrinking by less does not make up for the other pixels.


@dataclass(frozen=True)
class AugmentLater(Fix):
    """The maps `stages` come after `last`, which leaves this share of each image."""

    stages: tuple[Stage, ...]
    last: Stage
    left: float

    def effect(self, model: Model) -> Model:
        for stage in self.stages:
            model = _lightened(stage, share_of(stage, lines_of(stage)), self.left).effect(model)
        return model

    def edits(self, graph: Graph) -> list[Edit]:
        last = graph.own_call(self.last, "map")
        return [Move(graph.own_call(stage, "map"), "after", last) for stage in self.stages]


@dataclass(frozen=True)
class RecolourLast(Fix):
    """In the function of `stage`, the lines `colours` come after the lines `picking`."""

    stage: Stage
    colours: tuple[FunctionLine, ...]
    picking: tuple[FunctionLine, ...]
    left: float

    def effect(self, model: Model) -> Model:
        return _lightened(self.stage, share_of(self.stage, self.colours), self.left).effect(model)

    @property
    def example(self) -> str:
        return RULE.instead

    def edits(self, graph: Graph) -> list[Edit]:
        rewrite = functools.partial(_swap, self.colours, self.picking)
        needs: dict[Need, str] = {"shrink": pixels.OTHER_PIXELS}
        return [Replace(graph.own_call(self.stage, "map"), rewrite=rewrite, needs=needs)]


def _lightened(stage: Stage, share: float, left: float) -> Fix:
    return Lighten(stage, 1 - share * (1 - left))


def _swap(colours: Sequence[FunctionLine], picking: Sequence[FunctionLine], call: WrittenCall) -> None:
    defined = bindings.binding(call.writer.project, call.source, call.argument("map_func")).definition
    source, draft = defined.source, call.writer.draft(defined.source.recorded_path)
    early = [n for n in source.parents if isinstance(n, ast.stmt) and _is_all(defined, n, colours, call)]
    late = [n for n in source.parents if isinstance(n, ast.stmt) and _is_all(defined, n, picking, call)]
    block = next(
        (source.block(one) for one in early if any(other in source.block(one) for other in late)), []
    )
    early, late = ([one for one in block if one in found] for found in (early, late))
    if not early or {*colours} != {line for one in early for line in defined.lines_of(one, colours)}:
        raise Refused("its colour changes and its resize are not statements of one block")
    passed = block[block.index(early[-1]) + 1 : block.index(late[-1]) + 1]
    moved = block[block.index(early[0]) : block.index(early[-1]) + 1]
    image = set().union(*map(assigned_in, moved))
    for statement in passed:
        takes, gives = bindings.loaded_in(statement), assigned_in(statement)
        is_lost = takes & image and (statement not in late or gives != image)
        if len(image) != 1 or is_lost or gives & bindings.loaded_in(*moved) - image:
            raise Refused("the lines between them need the changed colours")
    start, end = (
        source.line_around(source.span(moved[0])[0])[0],
        source.line_around(source.span(moved[-1])[1])[1],
    )
    place = source.line_around(source.span(late[-1])[1])[1]
    draft.edits[moved[0], "from"] = Splice(start, end + len(source.newline), "")
    draft.edits[moved[0], "to"] = Splice(place, place, "\n" + source.text[start:end])


def _is_all(
    defined: bindings.Definition, statement: ast.stmt, lines: Sequence[FunctionLine], call: WrittenCall
) -> bool:
    own = defined.lines_of(statement, call.site.lines)
    return isinstance(statement, ast.Assign | ast.If) and bool(own) and set(own) <= set(lines)


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.MAP):
        if fix := _between_maps(stage) or _inside(stage):
            first = fix.stages[0] if isinstance(fix, AugmentLater) else stage
            yield Advice(
                stage,
                f"{stage.label} does {case.cost_of(stage)}. It augments whole images, of which "
                f"only {units.percent(fix.left)} is left after they shrink.",
                "Crop and resize first, and augment the small image.",
                fix,
                conditions=(pixels.OTHER_PIXELS,),
                site=first.site("map"),
            )
            return


def _between_maps(stage: Stage) -> AugmentLater | None:
    def size(one: Stage) -> int | None:
        return site.element_bytes if (site := one.site("map")) else None

    def is_plain(one: Stage) -> bool:
        return pixels.recolours(lines_of(one)) or pixels.only_picks(lines_of(one))

    def only_mirrors(one: Stage) -> bool:
        return pixels.mirrors(lines_of(one)) and [size(one)] == [*map(size, one.inputs)]

    def augments(one: Stage) -> bool:
        return pixels.recolours(lines_of(one)) or only_mirrors(one)

    later = [*itertools.takewhile(is_plain, stage.above())]
    last = min(filter(size, later), key=lambda one: size(one) or 0, default=None)
    if not (last and augments(stage) and (whole := size(stage))):
        return None
    run = [*itertools.takewhile(augments, stage.chain())][::-1] + later[: later.index(last) + 1]
    moved = tuple(
        one
        for place, one in enumerate(run[:-1])
        if pixels.recolours(lines_of(one))
        or all(augments(passed) or pixels.is_symmetric(lines_of(passed)) for passed in run[place:])
        if augments(one)
    )
    left = (size(last) or whole) / whole
    return AugmentLater(moved, last, left) if stage in moved and left <= SMALLER else None


def _inside(stage: Stage) -> RecolourLast | None:
    lines = [line for line in lines_of(stage) if line.ops]
    for start in (place for place, line in enumerate(lines) if place and pixels.recolours([line])):
        ends = (end for end in range(len(lines), start, -1) if pixels.recolours(lines[start:end]))
        end = next(ends)
        picking = [*itertools.takewhile(lambda line: pixels.only_picks([line]), lines[end:])]
        whole = next((line.held_bytes for line in lines[start::-1] if line.held_bytes), None)
        # On another type, the same amounts of colour would mean something else.
        while picking and not (
            picking[-1].held_bytes and picking[-1].image_types == lines[start - 1].image_types
        ):
            picking.pop()
        if picking and whole and (left := (picking[-1].held_bytes or whole) / whole) <= SMALLER:
            return RecolourLast(stage, tuple(lines[start:end]), tuple(picking), left)
    return None


RULE = Rule(
    id="shrink-first",
    summary="An image is augmented before it shrinks",
    when="Under the collector, random brightness, contrast, saturation or hue takes time, and a later crop "
    "or resize leaves at most half of the image. A map that only flips moves too, past a resize or a random "
    "crop.",
    why="These ops cost the same for every pixel, and most of the pixels are thrown away.",
    example="image = tf.image.resize(tf.image.random_hue(image, 0.1), (8, 8))",
    instead="image = tf.image.random_hue(tf.image.resize(image, (8, 8)), 0.1)",
    catch="The pixels differ slightly, and contrast is then taken around the mean of the crop.",
    check=check,
)
