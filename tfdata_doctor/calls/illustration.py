"""An edited graph as code to adapt, and as a sentence."""

import itertools
import textwrap
from collections.abc import Iterator

from tfdata_doctor.calls.expressions import CONDITION, RECEIVER, Argument, Code, Helper, Variable, spelled
from tfdata_doctor.calls.graph import Call, Graph, code_of
from tfdata_doctor.calls.signatures import METHODS, call_text, public_name
from tfdata_doctor.units import listed

_LONGEST_CHAIN = 88


class _UsualNames:
    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}

    def module(self, blank: str) -> str:
        return blank

    def autotune(self) -> str:
        return "tf.data.AUTOTUNE"

    def written(self, argument: Argument, default: str) -> str | None:
        return {RECEIVER: "ds", CONDITION: "training", **argument.call.expressions}.get(argument.name)

    def name(self, defined: Helper | Variable) -> str:
        if isinstance(defined, Variable):
            self.definitions[defined.name] = f"{defined.name} = {spelled(defined.value, self)}"
        elif defined.text:
            self.definitions[defined.name] = spelled(
                Code(defined.text.strip(), name=Helper(defined.name)), self
            )
        return defined.name


def illustration(after: Graph) -> str:
    """It starts from `ds`, the dataset before the first call that it shows."""
    words = _UsualNames()
    changed = [call for call in after if call.is_edited and not call.is_twin]
    options = [call for call in changed if call.api == "with_options"]
    shown = [call for call in changed if call not in options]
    shown += [call for group in after.reshaped if len(set(group)) > 1 for call in group if call in after]
    lines = list(_statements(after.run_through(*shown), after, words)) if shown else []
    if shown and all(call.insertion for call in shown) and not after.removed and "\n" not in lines[-1]:
        lines[-1] += f"  # after {after.before(after.run_through(*shown)[0]).name}"
    if options:
        settings = (f"options.{name} = {value}" for call in options for name, value in call.given.items())
        lines += ["options = tf.data.Options()", *settings, "ds = ds.with_options(options)"]
    return "\n".join([*words.definitions.values(), *lines])


def _statements(run: list[Call], graph: Graph, words: _UsualNames) -> Iterator[str]:
    start, links = "ds", list[str]()
    for library, calls in itertools.groupby(run, lambda call: call.library):
        if library:
            given = (f"{name}={spelled(one, words)}" for call in calls for name, one in call.given.items())
            start, links = f"{library}({', '.join(['...', *given])})", []
        for call in () if library else calls:
            if call.api == "copies":
                count = call.setting("count")
                copy = (
                    f"lambda i: source.{'.'.join(links)},\ncycle_length={count}, num_parallel_calls={count})"
                )
                yield f"source = ds  # what {graph.before(run[0]).name} gives"
                yield f"ds = tf.data.Dataset.range({count}).interleave(\n{textwrap.indent(copy, '    ')}"
                return
            if call.api in METHODS or (call.reads and not call.api.endswith("Dataset")):
                links += filter(None, [_link(call, graph, words)])
            else:
                text = _link(call, graph, words)
                start, links = text if code_of(call) else public_name(call.api) + text[len(call.api) :], []
    if len(line := ".".join([start, *links])) <= _LONGEST_CHAIN or any("len(ds)" in one for one in links):
        yield f"ds = {line}"
    else:
        yield from [f"ds = {start}"] if start != "ds" else []
        yield from (f"ds = ds.{one}" for one in links)


def _link(call: Call, graph: Graph, words: _UsualNames) -> str:
    """Empty for a call that another's code stands for, or that nobody writes."""
    if code := code_of(call):
        return spelled(code, words) if graph.stands_for_its_edit(call) else ""
    if call.api in ("view", "with_options") or call.function == "normalize":
        return ""
    return call_text(call.api, {**call.expressions, **{n: spelled(v, words) for n, v in call.given.items()}})


def summary(after: Graph) -> str:
    """Completes "tried to …"."""
    words, said = _UsualNames(), []
    for call in (one for one in after if one.is_edited and not one.is_twin):
        settings = ", ".join(f"{name}={spelled(value, words)}" for name, value in call.given.items())
        if call.api == "copies":
            return f"run {call.setting('count')} copies of {after.before(call).located}, each over a shard"
        if call.api == "with_options":
            said.append(f"set {settings}")
        elif call.home and after.stands_for_its_edit(call):
            what = f"add {call.api}" if call.insertion else f"move {call.located}"
            said.append(f"{what} {call.home.side} {call.home.beside.located}")
        elif not call.insertion:
            said.append(f"give {call.located} {settings}" if settings else f"replace {call.located}")
    return listed([*said, *(f"remove {call.name}" for call in after.removed)])
