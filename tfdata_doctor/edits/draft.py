"""Edits to the user's files, gathered until they are turned into a diff."""

import ast
import io
import itertools
import re
import textwrap
import tokenize
import warnings
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tfdata_doctor.calls.expressions import BLANK, MODULES, Helper
from tfdata_doctor.edits.source import Source, encoding_of
from tfdata_doctor.edits.unified import Rewritten
from tfdata_doctor.errors import Refused

_FRAMEWORK = re.compile(r"tensorflow|keras|tf_keras")


class Splice(NamedTuple):
    start: int
    end: int
    text: str


class Draft:
    """The edits to one file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.edits: dict[Hashable, Splice] = {}  # A later edit of the same thing replaces the earlier.
        self.names: dict[Hashable, str] = {}  # of what has been defined
        self._imports: dict[tuple[str, ast.AST], str] = {}
        self._local_imports: set[ast.AST] = set()
        self._new_names: set[str] = set()

    def replace(self, node: ast.expr | ast.stmt, text: str) -> None:
        self.edits[node] = Splice(*self.source.span(node), text)

    def wrap(self, node: ast.expr, before: str, after: str) -> None:
        """Around whatever it becomes, and before any argument that is added after it."""
        start, end = self.source.span(node)
        self.edits = {(node, ")"): Splice(end, end, after), **self.edits}
        self.edits[node, "("] = Splice(start, start, before)

    def delete(self, statement: ast.stmt, *, moves: bool = False) -> None:
        """With its lines, but not its comments. If it `moves`, those inside it go with it."""
        source, (start, last) = self.source, self.source.span(statement)
        line_start, end = source.line_around(start)[0], source.line_around(last)[1] + len(source.newline)
        staying = source.text[last if moves else line_start : end]
        tokens = tokenize.generate_tokens(io.StringIO(staying).readline)
        comments = (token.string for token in tokens if token.type == tokenize.COMMENT)
        left = "".join(f"{source.text[line_start:start]}{comment}\n" for comment in comments)
        self.edits[statement] = Splice(line_start, min(end, len(source.text)), left)

    def insert_before(self, node: ast.AST, code: str, blank_lines: int = 0, key: Hashable = None) -> None:
        """Put statements before the one that holds `node`, and before the comment above it."""
        source, statement = self.source, self.source.statement(node)
        start = source.span(statement)[0]
        indent = source.text[source.line_around(start)[0] : start]
        if indent.strip() or source.text.startswith("elif", start):
            raise Refused("no statement can be put before its line")
        if decorators := getattr(statement, "decorator_list", None):
            start = source.span(decorators[0])[0]
        start = source.line_around(start)[0]
        while (
            start > 1 and source.text[(above := source.line_around(start - 1)[0]) : start].lstrip()[:1] == "#"
        ):
            if above <= 1:  # The file's first lines may say how to run it or to decode it.
                break
            start = above
        text = textwrap.indent(code, indent) + "\n" * (1 + blank_lines)
        self.edits[key or (start, code)] = Splice(start, start, text)

    def define(self, node: ast.AST, code: str, key: Hashable = None) -> None:
        """Add a function before `node`: at the top level, if the modules that it uses are known there.

        Of those with one key, the top level keeps the first in the file.
        """
        code, top = code.replace("    ", self.indent_unit), self.source.top(node)
        if top in self._local_imports:
            self.insert_before(node, code, 1)
        elif key not in self.edits or self.edits[key].start > self.source.span(top)[0]:
            self.insert_before(top, code, 2, key)

    def helper(self, helper: Helper, node: ast.AST) -> str:
        """Its name. It is defined before `node`, with the helper and the modules that it uses."""
        if helper not in self.names:
            self.names[helper] = self.new_name(helper.name)
        blanks = {"name": self.names[helper], "helper": helper.helper and self.helper(helper.helper, node)}
        text = BLANK.sub(
            lambda at: blanks.get(at[1]) or self.module(MODULES[at[1]], at[1], node), helper.text
        )
        if text:
            self.define(node, text.strip(), key=helper)
        return self.names[helper]

    @property
    def indent_unit(self) -> str:
        bodies = (
            n.body[0] for n in self.source.tree.body if isinstance(n, ast.FunctionDef | ast.If | ast.For)
        )
        return next(filter(None, map(self.source.indent, bodies)), "    ")

    def new_name(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        taken = self.source.words | self._new_names
        name = next(name for name in itertools.chain([wanted], numbered) if name not in taken)
        self._new_names.add(name)
        return name

    def module(self, name: str, usual: str, node: ast.AST) -> str:
        """What the file calls a module where `node` is. It gets an import if it has none."""
        source, imports = self.source, list(self.source.imports_before(node))
        for line in imports:
            for alias in line.names if isinstance(line, ast.Import) else ():
                called = alias.asname or alias.name
                is_it = alias.name in (name, f"{name}.compat.v2") and called.isidentifier()
                is_hidden = source.is_local(called, node) or called in source.other_names
                if is_it and (source.scope(line) is not source.tree or not is_hidden):
                    return self._imported(called, line, node)
        # Settings such as KERAS_BACKEND must be made first, so it goes where the framework is loaded anyway.
        loading = next((line for line in imports if _FRAMEWORK.search(source.of(line))), None)
        if not loading and name != "tensorflow":
            loading = next((line for line in imports if line is source.top(line)), None)
        place = loading if loading and source.indent(loading) is not None else source.statement(node)
        if (name, place) not in self._imports:
            taken = usual in (source.other_names if usual == name else source.words)
            taken |= source.is_local(usual, node)
            called = self._imports[name, place] = self.new_name(usual) if taken else usual
            code = f"import {name} as {called}" if called != name else f"import {name}"
            if place is loading:
                end = source.line_around(source.span(place)[1])[1]
                self.edits[name, place] = Splice(end, end, f"\n{source.indent(place)}{code}")
            else:
                earlier, self.edits = self.edits, {}  # Of two edits in one place, the first comes first.
                self.insert_before(place, code)
                self.edits |= earlier
        return self._imported(self._imports[name, place], place, node)

    def _imported(self, called: str, line: ast.stmt, user: ast.AST) -> str:
        if line is not self.source.top(line):
            self._local_imports.add(self.source.top(user))
        return called

    def text(self, start: int, end: int, more: Iterable[Splice] = ()) -> str:
        """That part of the file with its edits made. One that lies inside another is part of that."""
        inside = (edit for edit in (*self.edits.values(), *more) if start <= edit.start and edit.end <= end)
        parts: list[str] = []
        done = start
        for edit in sorted(inside, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end)):
            if edit.start >= done:
                parts += self.source.text[done : edit.start], re.sub(r"\r?\n", self.source.newline, edit.text)
                done = edit.end
            elif edit.end > done:
                raise Refused("two edits overlap")
        return "".join(parts) + self.source.text[done:end]

    def rewritten(self, more: Iterable[Splice]) -> Rewritten:
        old = self.source.data
        try:
            new = self.text(0, len(self.source.text), more).encode(encoding_of(old))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                ast.parse(new)
        except (SyntaxError, UnicodeError):
            raise Refused("the edit does not fit the way that its line is written") from None
        return Rewritten(old, new)
