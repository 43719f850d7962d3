import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfdata_doctor import ops
from tfdata_doctor.calls.edit import Edit, Replace
from tfdata_doctor.calls.expressions import operand
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.context import FunctionLine
from tfdata_doctor.edits.source import name_of
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.fixes import Fix, Lighten, Manual
from tfdata_doctor.rules.lines import lines_of, share_of, site_at
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

MOSTLY = 0.5
# These take as long for the same rows, with or without a loop.
_HEAVY = ("DecodeJpeg", "DecodePng", "DecodeImage", "ReadFile", "Resize", *ops.PYTHON)


@dataclass(frozen=True)
class AllRowsAtOnce(Lighten):
    """`tf.map_fn(f, rows)` becomes `f(rows)`."""

    @property
    def example(self) -> str:
        return RULE.instead

    def edits(self, graph: Graph) -> list[Edit]:
        return [Replace(graph.own_call(self.stage, "map"), rewrite=_call_directly, needs={"vectorize": ""})]


def _call_directly(call: WrittenCall) -> None:
    call.writer.check_all_was_traced(call.site)
    for place in {line.frames[-1] for line in call.site.lines if _loops(line)}:
        path, _, number = place.rpartition(":")
        draft = call.writer.draft(path)
        source, line_number = draft.source, draft.source.line(path, int(number))
        loops = [n for n in source.parents if isinstance(n, ast.Call) and name_of(n) == "map_fn"]
        loops = [n for n in loops if source.statement(n).lineno <= line_number <= (n.end_lineno or 0)]
        tried = {one.span for one in call.writer.before if one.loopless_ns and one.lines == call.site.lines}
        if len(loops) != 1 or call.writer.project.uses(source.scope(loops[0])) > len(tried):
            raise Refused(f"the loop of line {number} was not tried for all that use it")
        given = dict(zip(("fn", "elems"), loops[0].args, strict=False)) | {
            w.arg: w.value for w in loops[0].keywords
        }
        draft.replace(loops[0], f"{operand(source.of(given['fn']))}({source.of(given['elems'])})")


def _loops(line: FunctionLine) -> bool:
    return any(op.endswith("While") for op in line.ops)


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.MAP):
        site, loops = stage.site("map"), [*filter(_loops, lines_of(stage))]
        heavy = stage.op_share(*(op for op in stage.function.ops if op.startswith(_HEAVY)))
        share = 1 - max(share_of(stage, [line for line in lines_of(stage) if line not in loops]), heavy)
        if not site or not loops or share < MOSTLY:
            continue
        place = max(loops, key=lambda line: share_of(stage, [line])).frames[-1]
        fix: Fix = Manual(RULE.instead, (Lighten(stage, 1 - share),))
        if site.loopless_ns:
            fix = AllRowsAtOnce(stage, min(site.loopless_ns / max(stage.function_call_ns, 1.0), 1.0))
        yield Advice(
            stage,
            f"{stage.label} does {case.cost_of(stage)}, mostly in the loop at {place}, which starts its ops "
            "anew in each turn.",
            "Call the loop's function on all rows at once."
            if site.loopless_ns
            else "Write the loop's work with ops that take the whole tensor, or try `tf.vectorized_map`.",
            fix,
            catch="It was tried on a sample, and gave the same results." if site.loopless_ns else None,
            conditions=() if site.loopless_ns else ("the loop can be replaced",),
            upper_bound=not site.loopless_ns,
            site=site_at(stage, place),
        )


RULE = Rule(
    id="loop-in-graph",
    summary="A map's function loops inside its graph",
    when="Under the collector, most of a map's time is in `tf.map_fn`, `tf.while_loop` or a `for` over "
    "`tf.range`, and not in decoding, resizing or Python.",
    why="Each turn of a loop starts a dozen small ops, which costs far more than their work.",
    example="ds = ds.map(lambda rows: tf.map_fn(scale, rows))",
    instead="ds = ds.map(lambda rows: scale(rows))",
    catch="The function must treat each row on its own: check reductions, and random ops, which would draw "
    "once for all rows.",
    check=check,
)
