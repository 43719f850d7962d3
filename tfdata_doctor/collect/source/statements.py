"""Find a call in the user's source: its line, its statement, and its place in that statement."""

import ast
import functools
import sys
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tfdata_doctor.collect.source.callers import Caller

Position = tuple[int, int]  # line from 1, UTF-8 byte from 0, as in `ast`


@dataclass(frozen=True)
class Excerpt:
    line: int
    code: str = ""
    call_span: tuple[int, int] | None = None


@dataclass(frozen=True)
class _Call:
    statement: ast.stmt
    node: ast.Call
    name: str
    in_lambda: bool

    @property
    def start(self) -> Position:
        line, column = _end(self.node.func)
        return line, column - len(self.name.encode())


def excerpt(source: str, caller: Caller, function: str | None, others: Collection[Caller]) -> Excerpt | None:
    """Locate `caller` in `source`. `others` are all known callers of the same API in that file.

    None when not even the line is certain.
    """
    frame = caller.frame
    statements = _statements_by_line(source).get(frame.line, [])
    calls = [
        call
        for statement in statements
        for call in _calls(statement, statement, in_lambda=False)
        if caller.direct and call.name == caller.api and call.in_lambda == _in_lambda(caller)
    ]
    if not calls:
        if frame.converted:
            return None
        return Excerpt(frame.line, _quote(source, statements[0])[0] if statements else "")
    calls = _narrow(sorted(calls, key=lambda call: _end(call.node)), caller, function, others)
    statement, lines = calls[0].statement, {call.start[0] for call in calls}
    if len(calls) > 1:
        return Excerpt(lines.pop() if len(lines) == 1 else statement.lineno, _quote(source, statement)[0])
    code, (start, end) = _quote(source, statement, calls[0].start, _end(calls[0].node))
    return Excerpt(lines.pop(), code, (start, end))


def _narrow(
    calls: list[_Call], caller: Caller, function: str | None, others: Collection[Caller]
) -> list[_Call]:
    """Which of a statement's calls of one method is meant? `calls` are in the order in which they run."""
    if len(calls) == 1:
        return calls
    if exact := [call for call in calls if _end(call.node) == caller.end]:
        return exact
    frame = caller.frame
    if frame.code is not None:
        lines = {line for call in calls for line in _own_lines(call.statement)}
        seen = {
            other.frame.instruction
            for other in others
            if other.direct and other.frame.code is frame.code and other.frame.line in lines
        }
        if len(seen) == len(calls):
            return [calls[sorted(seen).index(frame.instruction)]]
    if sys.version_info >= (3, 11) and not frame.converted:  # Before, it may be the chain's first line.
        calls = [call for call in calls if call.start[0] == frame.line] or calls
    return [call for call in calls if function in _argument_names(call.node)] or calls


def _argument_names(call: ast.Call) -> list[str]:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return ["<lambda>" if isinstance(argument, ast.Lambda) else _name(argument) for argument in arguments]


def _in_lambda(caller: Caller) -> bool:
    return caller.frame.function == "<lambda>"


def _name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _end(node: ast.expr | ast.stmt) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def _calls(statement: ast.stmt, node: ast.AST, *, in_lambda: bool) -> Iterator[_Call]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _calls(statement, child, in_lambda=in_lambda or isinstance(child, ast.Lambda))
        if isinstance(child, ast.Call):
            yield _Call(statement, child, _name(child.func), in_lambda)


@functools.lru_cache(maxsize=16)
def _statements_by_line(source: str) -> dict[int, list[ast.stmt]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has already warned about this source.
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, list[ast.stmt]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            for line in _own_lines(node):
                found.setdefault(line, []).append(node)
    return found


def _own_end(statement: ast.stmt) -> Position:
    """Where a statement ends, or the header of one with a body."""
    body = getattr(statement, "body", None)
    return (body[0].lineno, body[0].col_offset) if body else _end(statement)


def _own_lines(statement: ast.stmt) -> range:
    last = _own_end(statement)[0] - hasattr(statement, "body")
    return range(statement.lineno, max(last, statement.lineno) + 1)


def _quote(source: str, statement: ast.stmt, *positions: Position) -> tuple[str, list[int]]:
    """The statement's dedented text, and the offset in it of each position."""
    lines = [line.encode() for line in source.split("\n")]
    first = lines[statement.lineno - 1]
    indent = first[: len(first) - len(first.lstrip())]

    def text_until(end: Position) -> str:
        head, *rest = [*lines[statement.lineno - 1 : end[0] - 1], lines[end[0] - 1][: end[1]]]
        return b"\n".join(
            [head[statement.col_offset :], *(line.removeprefix(indent) for line in rest)]
        ).decode()

    kept = text_until(_own_end(statement)).split("\n")
    while len(kept) > 1 and hasattr(statement, "body") and kept[-1].lstrip()[:1] in ("", "#"):
        kept.pop()
    return "\n".join(kept).rstrip(), [len(text_until(position)) for position in positions]
