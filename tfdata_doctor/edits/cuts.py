"""Where a function's work can be cut, so that all before the cut is the same in every epoch."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from tfdata_doctor.context import FunctionLine
from tfdata_doctor.edits import bindings
from tfdata_doctor.edits.bindings import Definition, loaded_in
from tfdata_doctor.edits.project import Project
from tfdata_doctor.edits.source import Source, assigned_in, dotted, locals_of, name_of
from tfdata_doctor.edits.values import Values, changed_in_place
from tfdata_doctor.errors import Refused

# On a line that draws, only these are known not to: they take no function, and are no layer.
_PLAIN = re.compile(
    r"tf\.((io|image|audio|signal|strings)\.|(cast|reshape|ensure_shape|expand_dims|squeeze)$)"
)
_ALWAYS_RUN = (ast.Call, ast.Tuple, ast.Dict, ast.BinOp, ast.keyword, ast.Starred, ast.Subscript)
_DEEPEST = 4  # helpers in helpers, which also ends a recursion


class Cut(NamedTuple):
    lines: list[FunctionLine]  # those before it
    statements: int = 0  # how many come before it
    parts: tuple[ast.expr, ...] = ()  # of the next statement, which come before it too
    inner: tuple[Body, Cut] | None = None  # The last of them calls a function that is cut itself.


class Body:
    """A function's statements, as far as a cut can follow them. `given` are the parameters that hold data."""

    def __init__(
        self,
        project: Project,
        defined: Definition,
        given: list[str],
        lines: Sequence[FunctionLine],
        depth: int = 0,
    ) -> None:
        self.project, self.given, self._depth = project, given, depth
        self.source, self.function = source, function = defined
        decorators = {*map(name_of, function.decorator_list)} - {"function", "staticmethod"}
        if function.args.vararg or function.args.kwarg or decorators:
            raise Refused("its function is decorated, or takes any number of arguments")
        self.statements = [one for outer in function.body for one in _unscoped(outer)]
        self._lines = [defined.lines_of(statement, lines) for statement in self.statements]
        self.data, self.late = [set(given)], list[ast.stmt]()  # The first has an entry for each place.
        for statement, own in zip(self.statements, self._lines, strict=True):
            is_random = any(line.varies for line in own) or any(bindings.draws(project, source, statement))
            if not self._passes(statement, is_random):
                break

    def _passes(self, statement: ast.stmt, is_random: bool) -> bool:
        """A draw that needs no data moves to after the cut."""
        data, read = self.data[-1], loaded_in(statement)
        is_random = is_random or bool(read & self._drawn)
        returns = not isinstance(statement, ast.FunctionDef) and any(
            isinstance(node, ast.Return) for node in ast.walk(statement)
        )
        if returns or (is_random and read & data):
            return False
        self.late += [statement] if is_random else []
        self.data.append(data | self.changed_by(statement) if read & data else data - assigned_in(statement))
        return True

    @property
    def _drawn(self) -> set[str]:
        return set[str]().union(*map(self.changed_by, self.late))

    def changed_by(self, statement: ast.stmt) -> set[str]:
        return (assigned_in(statement) | changed_in_place(statement, self.function)) & locals_of(
            self.function
        )

    def values_at(self, cut: Cut) -> Values:
        return Values(self.project, self.source, self.statements[: cut.statements])

    def cuts(self) -> Iterator[Cut]:
        """The earliest first."""
        before, stop = list[FunctionLine](), len(self.data) - 1
        for count, (statement, own) in enumerate(zip(self.statements[:stop], self._lines, strict=False), 1):
            before = before + ([] if statement in self.late else own)
            if count < len(self.statements):
                yield Cut(before, count)
        match self.statements[stop:]:
            case [ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.Return(value), *_] if value:
                inside = Expression(self.project, self.source, self.data[-1], self._lines[stop], self._drawn)
                for cut in inside.cuts(value, self._depth):
                    yield cut._replace(lines=before + cut.lines, statements=stop)


class Expression(NamedTuple):
    """What is known around one, such as `augment(decode(path))`."""

    project: Project
    source: Source
    data: set[str]  # the names that hold it
    lines: Sequence[FunctionLine]
    drawn: set[str]  # the names that hold random numbers

    def cuts(self, whole: ast.expr, depth: int = 0) -> Iterator[Cut]:
        """In and after each of the user's functions that it calls, and before its first draw."""
        calls = [node for node in _always_run(whole) if isinstance(node, ast.Call) and self._has_data(node)]
        names = [name_of(node) for node in ast.walk(whole) if isinstance(node, ast.Call)]
        for call in calls if depth < _DEEPEST else ():
            found, passed = self._definition(call), [*call.args, *call.keywords]
            if found and names.count(name_of(call)) == 1 and all(map(self._is_fixed, passed)):
                parts = (*self._fixed_parts(whole, self.source.span(call)[0]), call)
                yield from self._inside(found, call, parts, depth)
                if self._is_fixed(call) and (own := found.lines_of(found.node, self.lines)):
                    yield Cut(self._until(own[-1]), parts=parts)
        if not self._is_fixed(whole) and (parts := tuple(self._fixed_parts(whole, len(self.source.text)))):
            steady = bindings.before_first_draw(self.lines)
            # A helper or an object that draws may begin with fixed work, which stays after this cut.
            carried = (self._definition(call) for call in calls if any(call in ast.walk(n) for n in parts))
            before = {line for found in carried if found for line in found.lines_of(found.node, steady)}
            here = bindings.places_of(self.source, self.source.statement(whole))
            yield Cut([*takewhile(lambda one: one in before or one.frames[-1] in here, steady)], parts=parts)

    def _inside(
        self, found: Definition, call: ast.Call, parts: tuple[ast.expr, ...], depth: int
    ) -> Iterator[Cut]:
        try:
            arguments = bindings.bound(found, call.args, call.keywords)
            given = [name for name, value in arguments.items() if self._has_data(value)]
            body = Body(self.project, found, given, self.lines, depth + 1)
        except Refused:
            return
        for cut in body.cuts():
            if cut.lines:
                skipped = found.lines_of(found.node, self.lines)
                earlier = [line for line in self._until(cut.lines[-1]) if line not in skipped]
                yield Cut(earlier + cut.lines, parts=parts, inner=(body, cut))

    def _until(self, last: FunctionLine) -> list[FunctionLine]:
        return list(self.lines[: self.lines.index(last) + 1])

    def _has_data(self, node: ast.AST) -> bool:
        return bool(loaded_in(node) & self.data)

    def _definition(self, call: ast.Call) -> Definition | None:
        return bindings.definition(self.project, self.source, call.func)

    def _fixed_parts(self, node: ast.AST, end: int) -> Iterator[ast.expr]:
        """The largest ones before `end` that do work on the data."""
        is_work = isinstance(node, ast.Call | ast.BinOp) and self.source.span(node)[1] <= end
        if isinstance(node, ast.expr) and is_work and self._has_data(node) and self._is_fixed(node):
            yield node
        elif isinstance(node, _ALWAYS_RUN):
            for child in ast.iter_child_nodes(node):
                yield from self._fixed_parts(child, end)

    def _is_fixed(self, node: ast.AST) -> bool:
        if loaded_in(node) & self.drawn or any(bindings.draws(self.project, self.source, node)):
            return False
        if not any(line.varies for line in self.lines):
            return True
        for call in (one for one in ast.walk(node) if isinstance(one, ast.Call)):
            own = (found := self._definition(call)) and found.lines_of(found.node, self.lines)
            if any(line.varies for line in own) if own else not _PLAIN.match(dotted(call.func)):
                return False
        return True


def _always_run(node: ast.AST) -> Iterator[ast.AST]:
    """Its parts that run exactly once, in that order."""
    if isinstance(node, _ALWAYS_RUN):
        for child in ast.iter_child_nodes(node):
            yield from _always_run(child)
        yield node


def _unscoped(statement: ast.stmt) -> list[ast.stmt]:
    match statement:
        case ast.With([ast.withitem(scope, None)], body) if name_of(scope) in ("name_scope", "device"):
            return body
    return [statement]
