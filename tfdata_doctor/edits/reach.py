"""The collector saw only the code that ran. These checks keep an edit from reaching any other."""

import ast
from collections.abc import Sequence
from itertools import pairwise

from tfdata_doctor.edits.source import assigned_in, read_in
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused


def check_flow(calls: Sequence[WrittenCall]) -> None:
    """What each of these calls returns goes to the next one, and nowhere else."""
    for call, reader in pairwise(calls):
        if not _flows_to(call, reader):
            raise Refused(f"the dataset of line {call.site.line} is also used elsewhere")


def run_together(calls: Sequence[WrittenCall]) -> bool:
    return len({(id(call.source.block(call.node)), call.scope) for call in calls}) == 1


def check_always_runs(call: WrittenCall) -> None:
    if call.source.is_conditional(call.node):
        raise Refused(f"line {call.site.line} does not run in every case")


def _flows_to(call: WrittenCall, reader: WrittenCall) -> bool:
    source = call.source
    use: ast.AST = call.node
    while isinstance(parent := source.parents[use], ast.Assign | ast.AnnAssign):
        target, *others = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
        if others or not isinstance(target, ast.Name):
            return False
        mentions = source.mentions(target.id, call.scope)
        later = mentions[mentions.index(target) + 1 :]
        end = next((i for i, name in enumerate(later) if isinstance(name.ctx, ast.Store)), len(later))
        if end != 1:
            return False
        use = later[0]
    if isinstance(parent, ast.Attribute):
        return source.parents[parent] is reader.node
    return call.scope is not reader.scope and isinstance(parent, ast.Return | ast.Call | ast.keyword)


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
