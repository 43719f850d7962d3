"""One call of the user's that makes a dataset, and what is to become of it."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

from tfdata_doctor.calls.expressions import Helper, Value, operand, spelled
from tfdata_doctor.calls.graph import Call
from tfdata_doctor.calls.signatures import METHODS, arguments_of
from tfdata_doctor.edits import bindings
from tfdata_doctor.edits.draft import Draft, Splice
from tfdata_doctor.edits.source import Function, dotted, name_of, read_in, without_comments
from tfdata_doctor.errors import Refused

if TYPE_CHECKING:
    from tfdata_doctor.edits.writer import Writer

_WITH_SETTINGS = Helper(
    "with_settings",
    """
def $name(batches, **settings):
    for name, value in settings.items():
        setattr(batches, name, value)
    return batches
""",
)


def unused_name(code: str) -> str:
    """For the dataset in a lambda around it."""
    return next(one for one in ("ds", "data", "rows", "_ds") if one not in re.findall(r"\w+", code))


class Link:
    """A call in a chain, such as "cache()"."""

    guard = ""  # the condition under which it runs, if no `if` of the user's stands around it
    measured = ""  # the name of its input, if its arguments ask for that one's length

    def __init__(self, text: str) -> None:
        self._text = text

    @property
    def text(self) -> str:
        return self._text

    def __str__(self) -> str:
        text, guard = self.text, self.guard
        if not (guard or self.measured):
            return text
        name = self.measured or unused_name(f"{text} {guard}")
        return f"apply(lambda {name}: {name}.{text}{guard and f' if {guard} else {name}'})"


class WrittenCall(Link):
    def __init__(self, writer: Writer, draft: Draft, site: Call, node: ast.Call) -> None:
        self.writer, self.draft, self.source, self.site, self.node = writer, draft, draft.source, site, node
        self.name, self.scope = name_of(node), draft.source.scope(node)
        self.before: list[Link] = []
        self.after: list[Link] = []
        self.removed = False
        self._is_inline = False  # `after` must stay in the call's own statement
        self._options: str | None = None  # the name of the `tf.data.Options` that follow it

    def spelled(self, value: Value) -> str:
        return spelled(value, self.writer.words(self))

    @property
    def tf(self) -> str:
        return self.draft.module("tensorflow", "tf", self.node)

    @property
    def autotune(self) -> str:
        """The file's own name for it, if it has one."""
        for line in self.source.tree.body:
            if isinstance(line, ast.Assign) and name_of(line.value) == "AUTOTUNE":
                name = ast.unparse(line.targets[0])
                if line.lineno < self.node.lineno and not self.source.is_local(name, self.node):
                    return name
        return f"{self.tf}.data.AUTOTUNE"

    @property
    def receiver(self) -> ast.expr:
        self.check_method()
        return cast(ast.Attribute, self.node.func).value

    @property
    def dataset(self) -> ast.expr:
        """The one that it reads."""
        return self.argument("validation_data") if self.site.api == "fit" else self.receiver

    def unchanged_receiver(self) -> str:
        """The name of the dataset that it reads, for use in its own statement."""
        if not dotted(self.receiver) or self.writer.is_reshaped_twice(self.site):
            raise Refused("the dataset would lose its length")
        self._is_inline = True
        return dotted(self.receiver)

    @property
    def _is_unbound(self) -> bool:
        """As in `Dataset.map(ds, f)`."""
        owner = name_of(self.node.func.value) if isinstance(self.node.func, ast.Attribute) else ""
        return self.site.is_unbound or (owner == "Dataset" and self.name in METHODS)

    def check_method(self) -> None:
        """Only then can calls be put before it, or can it be taken out of its chain."""
        is_method = isinstance(self.node.func, ast.Attribute) and not self._is_unbound
        if not is_method or not (self.site.inputs and self.name in (self.site.api, self.site.library)):
            raise Refused(f"{self.site.library or self.site.api} is not called as a method of its input")

    def given(self, name: str) -> ast.expr | None:
        # Keras's settings reach a PyDataset only by name, whatever its own constructor takes.
        call = ast.Call(self.node.func, [], self.node.keywords) if self.site.api == "PyDataset" else self.node
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            raise Refused("its arguments are passed with *")
        found = arguments_of(call, self.name, is_unbound=self._is_unbound)
        if found is None or (isinstance(self.node.func, ast.Name) and self.name in METHODS):
            raise Refused("it cannot be told which of its arguments is which")
        if isinstance(self.spread, ast.Dict):
            keys = (getattr(key, "value", None) for key in self.spread.keys)
            return found.get(name) or dict(zip(keys, self.spread.values, strict=True)).get(name)
        return found.get(name)

    @property
    def spread(self) -> ast.expr | None:
        """The dictionary after its `**`."""
        spread = [word.value for word in self.node.keywords if word.arg is None]
        if len(spread) > 1:
            raise Refused("its arguments come from several dictionaries")
        return spread[0] if spread else None

    @property
    def hidden_arguments(self) -> ast.expr | None:
        return None if isinstance(self.spread, ast.Dict) and all(self.spread.keys) else self.spread

    def argument(self, name: str) -> ast.expr:
        if (given := self.given(name)) is None:
            raise Refused(f"its {name} is not written in the call")
        return given

    def operand(self, node: ast.expr) -> str:
        text = self.source.of(node)
        return text if isinstance(node, ast.Call) and "\n" not in text else operand(text)

    def function(self, name: str) -> Function:
        if isinstance(given := self.argument(name), ast.Lambda):
            return given
        found = bindings.definition(self.writer.project, self.source, given)
        if not found or found.source is not self.source:
            raise Refused("its function is not a lambda, or a def in the same file")
        return found.node

    def set(self, **values: str) -> None:
        for name, value in values.items():
            if given := self.given(name):
                self.draft.replace(given, value)
            elif self.spread:  # The dictionary may hold this argument too.
                start, end = self.source.span(self.spread)
                self.draft.edits[self.node, "{"] = Splice(start, start, "{**")
                self.draft.edits.pop((self.node, "}"), None)
                self.draft.edits[self.node, name] = Splice(end, end, f', "{name}": {value}')
                self.draft.edits[self.node, "}"] = Splice(end, end, "}")
            else:
                self.add(name, f"{name}={value}")

    def set_attributes(self, **values: str) -> None:
        """Of its result, for a constructor that does not pass them on."""
        variable, statement = self.variable(), self.source.statement(self.node)
        if not variable or (indent := self.source.indent(statement)) is None:
            given = "".join(f", {name}={value}" for name, value in values.items())
            self.draft.wrap(self.node, f"{self.spelled(_WITH_SETTINGS)}(", f"{given})")
            return
        end = self.source.line_around(self.source.span(statement)[1])[1]
        for name, value in values.items():
            self.draft.edits[self.node, name] = Splice(end, end, f"\n{indent}{variable}.{name} = {value}")

    def set_options(self, values: Mapping[str, Value], links: list[Link]) -> None:
        if self._options is None:
            self._options = self.draft.new_name("options")
            self.draft.insert_before(self.node, f"{self._options} = {self.tf}.data.Options()")
            links.append(Link(f"with_options({self._options})"))
        for name, value in values.items():
            self.draft.insert_before(
                self.node, f"{self._options}.{name} = {value}", key=(self._options, name)
            )

    def become(self, text: str) -> None:
        """A method keeps the dataset that it is called on."""
        start, end = self.source.span(self.node)
        if self.site.inputs:
            self.check_method()
            start = self.source.span(self.node.func)[1] - len(self.name)
        self.draft.edits[self.node] = Splice(start, end, text)

    def add(self, name: str, argument: str) -> None:
        """After the last argument, and on a line of its own if that one is."""
        source, close = self.source, self.source.span(self.node)[1] - 1
        parts: list[ast.expr | ast.keyword] = [*self.node.args, *self.node.keywords]
        if not parts:
            added = any(key[0] is self.node for key in self.draft.edits if isinstance(key, tuple))
            self.draft.edits[self.node, name] = Splice(close, close, f", {argument}" if added else argument)
            return
        start, end = max(map(source.span, parts))
        end += without_comments(source.text[end:close]).rfind(")") + 1  # It may have parentheses of its own.
        indent, line_end = source.text[source.line_around(start)[0] : start], source.line_around(end)[1]
        if not indent.strip() and without_comments(source.text[end:line_end]).strip() == ",":
            self.draft.edits[self.node, name] = Splice(line_end, line_end, f"\n{indent}{argument},")
        else:
            self.draft.edits[self.node, name] = Splice(end, end, f", {argument}")

    def rename(self, name: str) -> None:
        self.check_method()
        end = self.source.span(self.node.func)[1]
        self.draft.edits[self.node.func] = Splice(end - len(self.name), end, name)

    @property
    def text(self) -> str:
        """From its name to its closing parenthesis, with its new arguments."""
        start = self.source.span(self.node.func)[1] - len(self.name)
        return self.draft.text(start, self.source.span(self.node)[1])

    @property
    def leaves_nothing(self) -> bool:
        """Whether its whole statement goes."""
        choice = self.source.choice(self.node)
        variable = choice.variable if choice and choice.branch is self.node else self.variable()
        is_alone = self.source.indent(self.source.statement(self.node)) is not None
        return bool(is_alone and variable and self._gone_from() == variable)

    def _gone_from(self) -> str | None:
        """The name that its chain starts from, if no call is left between them."""
        if not self.removed or self.before or self.after:
            return None
        earlier = self.writer.calls.get(self.receiver)
        return earlier._gone_from() if earlier else dotted(self.receiver)

    def _statements(self, variable: str, indent: str) -> Iterator[str]:
        after = (link if link.measured in ("", variable) else Link(str(link)) for link in self.after)
        for guard, links in itertools.groupby(after, lambda link: link.guard):
            yield from [f"{indent}if {guard}:"] if guard else []
            lead = indent + (self.draft.indent_unit if guard else "")
            yield from (f"{lead}{variable} = {variable}.{link.text}" for link in links)

    def chain_edits(self) -> Iterator[Splice]:
        """Write `before`, `after` and `removed` in the style of the user's own chain."""
        source, end = self.source, self.source.span(self.node)[1]
        if self.site.api == "fit":
            data = self.dataset
            yield Splice(*source.span(data), ".".join([self.operand(data), *map(str, self.before)]))
            return
        statement, choice = source.statement(self.node), source.choice(self.node)
        last = self.writer.calls.get(choice.branch if choice else getattr(statement, "value", statement))
        if last and last is not self and last.leaves_nothing:
            return
        variable, indent = self.variable(), source.indent(statement)
        if not (self.before or self.removed or isinstance(self.node.func, ast.Attribute)):
            dot, lead = end, "?"
        else:
            dot = source.text.rfind(".", 0, source.span(self.node.func)[1])
            lead = source.text[source.line_around(dot)[0] : dot]
        line_start, line_end = source.line_around(dot)[0], source.line_around(end)[1]
        rest = source.text[end:line_end]
        continued = source.text[:line_start].rstrip("\r\n").endswith("\\")
        joint = "." if lead.strip() else f" \\\n{lead}." if continued else f"\n{lead}."

        if self.before or self.removed:
            self.check_method()
        if self.before:
            yield Splice(dot, dot, "".join(f".{link}{joint[:-1]}" for link in self.before))
        alone = variable and indent is not None and (not self.removed or dotted(self.receiver) == variable)
        if self.leaves_nothing:
            first, end = source.span(statement)
            rest = source.text[end : (line_end := source.line_around(end)[1])]
            if rest.strip() or len(source.block(statement)) == 1:
                yield Splice(
                    first, line_end, ("" if source.block(statement)[1:] else "pass  ") + rest.strip()
                )
            else:
                yield Splice(source.line_around(first)[0], line_end + len(source.newline), "")
        elif self.removed and self.after:
            yield Splice(dot, end, "." + joint.join(map(str, self.after)))
        elif self.removed and joint != "." and rest.strip() == "\\" * continued and not self.before:
            yield Splice(line_start, line_end + len(source.newline), "")
        elif self.removed and continued and joint != "." and not (rest.strip() or self.before):
            yield Splice(len(source.text[:line_start].rstrip("\r\n").removesuffix("\\").rstrip()), end, "")
        elif self.removed:  # A comment that is left alone on its line takes the call's place.
            yield Splice(dot, line_end - len(rest.lstrip()) if joint != "." and "#" in rest else end, "")
        elif alone and self._may_part(variable) and joint == "." and source.span(statement)[1] == end:
            lines = self._statements(variable or "", indent or "")
            yield Splice(line_end, line_end, "".join(f"\n{line}" for line in lines))
        elif self.after:
            at = line_end if joint != "." and rest.lstrip().startswith("#") else end
            yield Splice(at, at, "".join(f"{joint}{link}" for link in self.after))

    def _may_part(self, variable: str | None) -> bool:
        """Whether `after` can become statements, in which `variable` has its new value."""
        moved = (link.node for link in self.after if isinstance(link, WrittenCall) and not link.measured)
        read = read_in(*(part for node in moved for part in (*node.args, *node.keywords)))
        return bool(self.after) and not self._is_inline and variable not in read

    def variable(self) -> str | None:
        """The one name that its result is assigned to."""
        parent = self.source.parents[self.node]
        return (
            dotted(parent.targets[0]) or None
            if isinstance(parent, ast.Assign) and len(parent.targets) == 1
            else None
        )
