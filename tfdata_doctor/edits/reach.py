"""The collector saw only the code that ran. These checks keep an edit from reaching any other."""

import ast
from collections.abc import Sequence
from itertools import takewhile

from tfdata_doctor.edits.source import Source, Variable, assigned_in, dotted, name_of, read_in
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused


def check_flow(call: WrittenCall, reader: WrittenCall, *, keeps_length: bool, keeps_elements: bool) -> None:
    """What `call` returns goes to `reader`, and to nothing else that the edit would change."""
    source, elsewhere = call.source, Refused(f"the dataset of line {call.site.line} is also used elsewhere")
    use: ast.AST = call.node
    while isinstance(parent := source.parents[use], ast.Assign | ast.AnnAssign):
        target, *others = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
        if others or not isinstance(target, Variable) or not dotted(target):
            raise elsewhere
        mentions = source.mentions(dotted(target), call.scope)
        later = mentions[mentions.index(target) + 1 :]
        reads = list(takewhile(lambda name: isinstance(name.ctx, ast.Load), later))
        is_kept = isinstance(target, ast.Attribute) and reads == later  # Any method may read it later.
        uses = [name for name in reads if not _is_unaffected(source, name, keeps_length, keeps_elements)]
        if len(uses) != 1 or is_kept:
            raise elsewhere
        (use,) = uses
    is_handed_on = call.scope is not reader.scope and isinstance(parent, ast.Return | ast.Call | ast.keyword)
    if not (source.parents[parent] is reader.node if isinstance(parent, ast.Attribute) else is_handed_on):
        raise elsewhere


def _is_unaffected(source: Source, name: Variable, keeps_length: bool, keeps_elements: bool) -> bool:
    """Whether it only prints the dataset, counts it, or looks at its first elements."""
    outer = list(takewhile(lambda node: not isinstance(node, ast.stmt), source.around(name)))
    calls, statement = [name_of(node) for node in outer if isinstance(node, ast.Call)], source.statement(name)
    if calls[:1] in (["len"], ["cardinality"]):
        return keeps_length or calls[-1] == "print"
    if any(isinstance(loop, ast.For | ast.While) and loop is not statement for loop in source.around(name)):
        return calls == ["print"]
    is_first = calls[:2] == ["iter", "next"] or (calls == ["take"] and isinstance(statement, ast.For))
    return calls == ["print"] or (keeps_elements and is_first)


def run_together(calls: Sequence[WrittenCall]) -> bool:
    return len({(id(call.source.block(call.node)), call.scope) for call in calls}) == 1


def check_always_runs(call: WrittenCall) -> None:
    if call.source.is_conditional(call.node):
        raise Refused(f"line {call.site.line} does not run in every case")


def check_names(nodes: Sequence[ast.AST], origin: WrittenCall, target: WrittenCall) -> None:
    """Code of `origin` must mean the same beside `target`."""
    names, source = read_in(*nodes), origin.source
    if not names:
        return
    if source is not target.source:
        raise Refused("its names are not known in the other file")
    first, last = sorted((source.statement(call.node) for call in (origin, target)), key=source.span)
    if origin.scope is not target.scope:
        changing = {n for n in names if source.is_local(n, origin.node) or source.is_local(n, target.node)}
        # The other function may run before the module has given them their last value.
        later = source.tree.body[source.tree.body.index(source.top(target.node)) :]
        changing |= {
            name for line in later if not isinstance(line, ast.FunctionDef) for name in assigned_in(line)
        }
    else:
        start, end = source.span(first)[0], source.span(last)[0]
        between = (line for line in ast.walk(source.scope(first)) if isinstance(line, ast.stmt))
        between = (line for line in between if start <= source.span(line)[0] < end)
        changing = {name for line in between for name in assigned_in(line)}
        loops = (outer for call in (origin, target) for outer in source.around(call.node))
        changing |= {
            name for loop in loops for part in getattr(loop, "generators", ()) for name in assigned_in(part)
        }
    if moved := sorted(names & changing):
        raise Refused(f"{moved[0]} would mean something else on line {target.site.line}")
