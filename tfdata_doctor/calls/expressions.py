"""Values that an edit writes. A setting of the user's is referred to, never copied, so it stays a setting."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.result import Setting

if TYPE_CHECKING:
    from tfdata_doctor.calls.graph import Call

RECEIVER = "self"  # as an argument's name: the dataset that a method was called on
CONDITION = "if"  # likewise: the condition under which the call runs
_STANDARD = ("atexit", "copy", "functools", "inspect", "itertools", "os", "pickle", "re", "tempfile", "time")
MODULES = {"tf": "tensorflow", "np": "numpy", **{name: name for name in _STANDARD}}
BLANK = re.compile(r"\$(\w+)")


class Argument(NamedTuple):
    """What the user wrote for an argument of a call."""

    call: Call
    name: str
    default: Value | None = None  # for when they wrote nothing


class Keywords(NamedTuple):
    """Those of these arguments that the user wrote, each as `, name=…`."""

    call: Call
    defaults: tuple[tuple[str, Setting | None], ...]


class Helper(NamedTuple):
    """A function that the edit defines. `$name` in its text is the name that it gets."""

    name: str
    text: str = ""  # empty: a rewrite defines it
    helper: Helper | None = None  # what `$helper` stands for


class Variable(NamedTuple):
    """A name that the edit gives to a value, just before a call."""

    name: str
    value: Code
    before: Call


class Parameter(NamedTuple):
    """Of a lambda in a template. It gives way to the names in the user's expressions."""

    name: str


class Code:
    """An expression. Each `$blank` is one of `parts`, or of `MODULES`. `value` is what it comes to now."""

    def __init__(self, template: str, value: Setting | None = None, /, **parts: Value | None) -> None:
        self.template, self.value, self.parts = template, value, parts


Value = Setting | Argument | Keywords | Helper | Variable | Parameter | Code


class Vocabulary(Protocol):
    """What things are called in the place where a value is written."""

    def module(self, blank: str) -> str: ...

    def autotune(self) -> str: ...

    def written(self, argument: Argument, default: str) -> str | None:
        """None if the user wrote nothing for it."""

    def name(self, defined: Helper | Variable) -> str: ...


def spelled(value: Value | None, words: Vocabulary) -> str:
    match value:
        case Argument(call, name, default):
            usual = spelled(call.setting(name) if default is None else default, words)
            return words.written(value, usual) or usual
        case Keywords(call, defaults):
            texts = {name: words.written(Argument(call, name), repr(usual)) for name, usual in defaults}
            return "".join(f", {name}={text}" for name, text in texts.items() if text)
        case Helper() | Variable():
            return words.name(value)
        case Parameter(name):
            return name
        case Code():
            return _filled(value, words)
    return words.autotune() if type(value) is int and value == AUTOTUNE else repr(value)


def value_of(value: Value | None) -> Setting | None:
    """In the run that was seen. None if only running the code would tell."""
    match value:
        case Argument(call, name):
            return call.setting(name, value_of(value.default))
        case Code():
            return value.value
        case Keywords() | Helper() | Variable() | Parameter():
            return None
    return value


def _filled(code: Code, words: Vocabulary) -> str:
    used = {blank: code.parts[blank] for blank in BLANK.findall(code.template) if blank not in MODULES}
    texts = {blank: spelled(part, words) for blank, part in used.items() if not isinstance(part, Parameter)}
    taken = set(re.findall(r"\w+", " ".join(texts.values())))
    for blank in used.keys() - texts.keys():
        texts[blank] = spelled(used[blank], words)
        while texts[blank] in taken:
            texts[blank] += "_"

    def fill(blank: re.Match[str]) -> str:
        if blank[1] in MODULES:
            return words.module(blank[1])
        text, before, after = texts[blank[1]], code.template[: blank.start()], code.template[blank.end() :]
        stands_alone = before.endswith(("(", ", ", "=")) and after.startswith((")", ",", "$"))
        return operand(text) if isinstance(used[blank[1]], Argument) and not stands_alone else text

    return BLANK.sub(fill, code.template)


def operand(text: str) -> str:
    """Fit to stand beside an operator, or to be called."""
    return text if re.fullmatch(r"[\w.]+(\([^()]*\)|\[[^][]*\])?", text) else f"({text})"
