"""Python before a cache must read nothing that epochs change, and must not fill one array again and again."""

import ast
from collections.abc import Iterator
from itertools import takewhile

from tfdata_doctor.calls.graph import Call
from tfdata_doctor.edits.bindings import places_of
from tfdata_doctor.edits.invariance import CHANGES, is_outside, reached
from tfdata_doctor.edits.meanings import Code
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Source, assigned_in, dotted, name_of
from tfdata_doctor.errors import Refused

_HOLDERS = (ast.Tuple, ast.List, ast.Dict)


def check(project: Project, call: Call, read_at: str | None) -> None:
    """`read_at` is the line of the loop that reads the pipeline."""
    source = project.source(call.file)
    given = source.function_given(call.file, call.span)
    own, scope = set(reached(project, source, given)), source.scope(given)
    stores = (one for _, one in own if isinstance(one, ast.Subscript) and isinstance(one.ctx, ast.Store))
    filled = {dotted(one.value) for one in stores if not isinstance(getattr(one.slice, "value", 0), str)}
    for name in (name for place, node in own for name in _reused_by(place, node, filled)):
        raise Refused(f"{call.name} fills {name} anew each time, and a cache could hold only that one array")
    idle = (node for _, node in own if isinstance(node, ast.Call) and name_of(node) in ("sleep", "print"))
    unused = {node for one in idle for node in ast.walk(one)}
    read = {name_of(node) for place, node in own if node not in unused and is_outside(place, node, scope)}
    for place, node in _between_epochs(project, f"{call.file}:{call.line}", read_at):
        changed = _changed_by(node) if (place, node) not in own else None
        if changed and name_of(changed) in read and is_outside(place, changed, scope):
            raise Refused(f"{call.name} reads {name_of(changed)}, which the script changes between epochs")


def _reused_by(source: Source, node: ast.AST, filled: set[str]) -> Iterator[str]:
    """The arrays that a `yield` or a `return` hands out. TensorFlow copies only some of them."""
    if not isinstance(node, ast.Yield | ast.Return):
        return
    kinds = (ast.FunctionDef, *((ast.For, ast.While) if isinstance(node, ast.Yield) else ()))
    turn = next((one for one in source.around(node) if isinstance(one, kinds)), node)
    new = assigned_in(turn).union(*map(assigned_in, getattr(turn, "body", ())))
    new |= {one.arg for one in ast.walk(turn) if isinstance(one, ast.arg)}
    for part in ast.walk(node):
        outer = takewhile(lambda one: one is not node, source.around(part))
        if dotted(part) in filled - new - {""} and all(isinstance(one, _HOLDERS) for one in outer):
            yield dotted(part)


def _between_epochs(project: Project, built_at: str, read_at: str | None) -> Iterator[Code]:
    """The code of Keras's callbacks, and of the loops that read the dataset without building it."""
    for source in project.sources:
        for node in source.parents:
            if _is_callback(source, node):
                yield from reached(project, source, node)
            elif isinstance(node, ast.For | ast.While) and read_at:
                inside = reached(project, source, node)
                code = (places_of(place, one) for place, one in inside if isinstance(one, ast.expr))
                lines = set[str]().union(*code)
                yield from inside if read_at in lines and built_at not in lines else ()


def _is_callback(source: Source, node: ast.AST) -> bool:
    if isinstance(node, ast.keyword):
        return (node.arg or "").startswith("on_epoch_")
    bases = map(name_of, getattr(source.parents[node], "bases", ()))
    return isinstance(node, ast.FunctionDef) and node.name.startswith("on_") and "Callback" in bases


def _changed_by(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return node
        case ast.Subscript(whole, ctx=ast.Store()):
            return whole
        case ast.Call(ast.Attribute(whole, name)) if name in CHANGES:
            return whole
        case ast.Call(args=[whole, *_]) if name_of(node) == "shuffle":
            return whole
    return None
