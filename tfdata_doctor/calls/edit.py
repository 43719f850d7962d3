"""The six kinds of edit, and the graph that they make of another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tfdata_doctor.calls.expressions import Argument, Code, Value
from tfdata_doctor.calls.graph import Call, Graph, Home, Side
from tfdata_doctor.calls.signatures import METHODS
from tfdata_doctor.errors import Refused

if TYPE_CHECKING:
    from tfdata_doctor.edits.writer import Writer
    from tfdata_doctor.edits.written_call import WrittenCall

Need = Literal["python-threads", "reorder", "cache", "vectorize", "shrink"]  # the words of `--allow`
# They hand on what they are given, wherever they stand.
_PASSIVE = ("prefetch", "with_options", "assert_cardinality")
KEEP_LENGTH = (*_PASSIVE, "cache", "map", "shuffle")


class New(NamedTuple):
    api: str
    arguments: Mapping[str, Value] = {}
    facts: Mapping[str, Any] = {}  # further fields of its `Call`


@dataclass(frozen=True)
class SetArgument:
    call: Call
    name: str
    value: Value


@dataclass(frozen=True)
class Insert:
    new: tuple[New, ...]
    side: Side
    call: Call
    code: Code | None = None  # to write in place of them all
    assumes: tuple[Argument, ...] = ()  # It is right only for their present values.
    mixes_as: Call | None = None  # Where that call does not shuffle, `code` adds at most a cache.


@dataclass(frozen=True)
class Move:
    call: Call
    side: Side
    beside: Call


@dataclass(frozen=True)
class Remove:
    call: Call
    assumes: tuple[Argument, ...] = ()


@dataclass(frozen=True)
class Replace:
    """The call, or the code of its function, becomes another. Only its author knows what that keeps."""

    call: Call
    facts: Mapping[str, Any] = field(default_factory=dict)  # fields of its `Call` that change
    code: Code | None = None
    rewrite: Callable[[WrittenCall], None] | None = None
    needs: Mapping[Need, str] = field(default_factory=dict)  # each with its condition, if it has one
    fits_any_data: bool = False  # Its code is right for other data than was seen, too.


@dataclass(frozen=True)
class Memoize:
    """Python that the call runs keeps its results. Every caller gets what it got, so no call changes."""

    call: Call
    place: str  # `file:line`
    rewrite: Callable[[Writer], None]


Edit = SetArgument | Insert | Move | Remove | Replace | Memoize


def after(call: Call, api: str, **arguments: Value) -> Insert:
    return Insert((New(api, arguments),), "after", call)


def edited(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """An edit of a line reaches every dataset that the line made."""
    if not edits:
        raise Refused("the code is already written that way")
    if reshaping := [call for edit in edits for call in _reshaped_by(edit)]:
        run = graph.run_through(*reshaping)
        _check_private(graph, run)
        slots = (one for call in run for one in (call, call.home and call.home.beside) if one)
        graph = replace(graph, reshaped=(*graph.reshaped, tuple(one for one in slots if not one.insertion)))
    latest: dict[Call, Call] = {}  # What one list of edits puts after a call keeps its order.
    for edit in edits:
        graph = _applied(graph, edit, latest)
    return graph


def _reshaped_by(edit: Edit) -> tuple[Call, ...]:
    match edit:
        case Move(call, _, beside):
            return call, beside
        case SetArgument(call, name):
            return (call,) if name == "num_epochs" else ()
        case Memoize() | Replace(facts={"caches": "decoding"}):
            return ()
        case Insert(new) if all(one.api in _PASSIVE for one in new):
            return ()
    return (edit.call,)


def _check_private(graph: Graph, run: list[Call]) -> None:
    for place, call in enumerate(run, 1):
        if call.api in METHODS and not call.library and len(graph.members(call)) > 1:
            raise Refused(f"line {call.line} adds several stages in a loop")
        if call.insertion and call.api not in (*_PASSIVE, "cache"):
            raise Refused("an earlier change has moved these calls")
        # Another run of the same lines may leave some of them out.
        readers = (one for instance in graph.instances(call) for one in graph.readers(instance))
        if run[place:] and not all(any(map(one.is_same_call, run[place:])) for one in readers):
            raise Refused(f"the dataset of line {call.line} is also used elsewhere")


def _applied(graph: Graph, edit: Edit, latest: dict[Call, Call]) -> Graph:
    if isinstance(edit, Memoize):
        return replace(graph, memoized=(*graph.memoized, edit))
    calls, own = dict(graph.calls), graph.result(edit.call)
    instances = graph.instances(edit.call)
    # One line, as in a comprehension, may ask for both splits.
    kinds = {(one.callers, any(up.reshuffles for up in graph.upstream(one))) for one in instances}
    beside = _pairs(graph, edit) if isinstance(edit, Move) else {}
    removed = graph.removed
    for instance in instances:
        marks: dict[str, Any] = {"is_twin": instance != own, "is_shared": len(kinds) > 1}
        members = graph.members(instance)
        call = next((one for one in members if one.api == edit.call.api), instance)
        call = graph[edit.call] if instance == own else call
        match edit:
            case SetArgument(_, name, value):
                in_a_loop = call.api in METHODS and not call.library  # Each of its rounds makes a stage.
                for one in members if in_a_loop else [call]:
                    calls[one.key] = replace(one, given={**one.given, name: value}, **marks)
            case Replace(_, facts):
                if call.replacement:
                    raise Refused(f"an earlier change has replaced {call.name}")
                calls[call.key] = replace(call, replacement=edit, **facts, **marks)
            case Insert(_, side):
                if new := _made(graph, edit, instance, marks):
                    calls.update((one.key, one) for one in new)
                    _put(graph, calls, new, side, instance, latest)
            case Move(_, side):
                _take_out(graph, calls, instance)
                is_optional = sum(map(len, beside.values())) < len(graph.instances(edit.beside))
                calls[instance.key] = replace(calls[instance.key], is_optional=is_optional, **marks)
                latest.pop(instance, None)
                first, *branches = beside[instance]
                for branch in branches:  # Each branch that read it now gets its own.
                    copy = replace(instance, key=f"{instance.key} {branch.key}", reads=(), is_twin=True)
                    calls[copy.key] = copy
                    _put(graph, calls, [copy], side, branch, latest)
                _put(graph, calls, members[::-1], side, first, latest)
            case Remove():
                _take_out(graph, calls, instance)
                removed += (replace(instance, replacement=None, **marks),)
                calls = {key: one for key, one in calls.items() if one not in members}
    assumed = edit.assumes if isinstance(edit, Insert | Remove) else ()
    return replace(graph, calls=calls, removed=removed, assumed=graph.assumed + assumed)


def _pairs(graph: Graph, move: Move) -> dict[Call, list[Call]]:
    """Each run of the moved call, with the runs of the other that are in its pipeline."""
    others, pairs = set(graph.instances(move.beside)), {}
    for instance in graph.instances(move.call):
        near = graph.upstream(instance) + graph.downstream(instance)
        pairs[instance] = sorted((one for one in near if one in others), key=lambda one: one != move.beside)
    if not all(pairs.values()) or sum(map(len, pairs.values())) > len(others):
        raise Refused(f"line {move.beside.line} also builds another pipeline, which must not get the change")
    return pairs


def _made(graph: Graph, insert: Insert, beside: Call, marks: Mapping[str, Any]) -> list[Call]:
    made: list[Call] = []
    switch = insert.mixes_as
    mixing = graph.runs_before(switch, beside) if switch else []
    # A loader's switch says nothing of data that comes from elsewhere.
    is_in_order = switch and (mixing or not switch.library) and not any(one.reshuffles for one in mixing)
    for number, new in enumerate(insert.new, len(graph.calls) + len(graph.removed)):
        if is_in_order and new.api != "cache":
            continue
        key = f"{beside.key} {new.api} {number}"
        place = beside.span and (0, 0, 0, number)  # in no file, and shared with its twins alone
        call = Call(key, new.api, beside.file, beside.line, span=place, callers=beside.callers, key=key)
        if new.api in KEEP_LENGTH and (made or insert.side == "after"):
            call = replace(call, cardinality=(made[-1] if made else beside).cardinality)
        reads = tuple(one.key for one in made[-1:])
        made.append(replace(call, reads=reads, given=new.arguments, insertion=insert, **new.facts, **marks))
    return made


def _take_out(graph: Graph, calls: dict[str, Call], last: Call) -> None:
    source = graph.before(last)
    _redirect(calls, graph.direct_readers(last), last, source.key)
    _redirect(calls, graph.members(last), source, "")


def _put(
    graph: Graph, calls: dict[str, Call], new: list[Call], side: Side, beside: Call, latest: dict[Call, Call]
) -> None:
    """The first of `new` reads nothing yet, or the key ""."""
    home = beside.home or Home(side, beside)
    if side == "after":
        source, latest[beside] = latest.get(beside, beside), new[-1]
        readers = [one for one in calls.values() if source.key in one.reads and not graph.is_preview(one)]
    else:
        source, readers = graph.before(beside), graph.members(beside)
    _redirect(calls, [reader for reader in readers if reader not in new], source, new[-1].key)
    for call in (calls[one.key] for one in new):
        reads = tuple(key or source.key for key in call.reads or ("",))
        calls[call.key] = replace(call, reads=reads, home=home, within=beside.within)


def _redirect(calls: dict[str, Call], readers: list[Call], old: Call, new: str) -> None:
    for reader in (calls[one.key] for one in readers):
        reads = tuple(new if key == old.key else key for key in reader.reads)
        calls[reader.key] = replace(reader, reads=reads)
