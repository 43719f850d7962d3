"""Python in a pipeline may read what the script changes between epochs, such as a list that it shuffles."""

import ast
from collections.abc import Iterator

from tfdata_doctor.calls.graph import Call
from tfdata_doctor.edits.bindings import places_of
from tfdata_doctor.edits.invariance import CHANGES, is_outside, reached
from tfdata_doctor.edits.meanings import Code
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Source, name_of
from tfdata_doctor.errors import Refused


def check(project: Project, call: Call, read_at: str | None) -> None:
    """`read_at` is the line of the loop that reads the pipeline."""
    source = project.source(call.file)
    given = source.function_given(call.file, call.span)
    own, scope = set(reached(project, source, given)), source.scope(given)
    idle = (node for _, node in own if isinstance(node, ast.Call) and name_of(node) in ("sleep", "print"))
    unused = {node for one in idle for node in ast.walk(one)}
    read = {name_of(node) for place, node in own if node not in unused and is_outside(place, node, scope)}
    for place, node in _between_epochs(project, f"{call.file}:{call.line}", read_at):
        changed = _changed_by(node) if (place, node) not in own else None
        if changed and name_of(changed) in read and is_outside(place, changed, scope):
            raise Refused(f"{call.name} reads {name_of(changed)}, which the script changes between epochs")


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
        case ast.Subscript(whole, ctx=ast.Store()) | ast.Call(ast.Attribute(whole)) if (
            isinstance(node, ast.Subscript) or name_of(node) in CHANGES
        ):
            return whole
        case ast.Call(args=[whole, *_]) if name_of(node) == "shuffle":
            return whole
    return None
