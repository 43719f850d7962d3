"""Tell which stage, and which pipeline, is which after a change.

Names in a trace do not survive a fix: `Map` becomes `ParallelMapV2`, or fuses into `MapAndBatch`,
and every long name below it changes. So stages are matched by the API calls that they stand for.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import networkx

from tfdata_doctor.report.outline import Row, in_code_order, outline
from tfdata_doctor.result import Pipeline, Stage

_SAME_CALL = {"flat_map": "interleave", "padded_batch": "batch", "prefetch (added by TF)": "prefetch"}
_BRANCH = re.compile(r"(?:Zip|Concatenate|DirectedInterleave|ChooseFastest|WeightedFlatMap)\[\d+\]")


@dataclass(eq=False)
class _ApiCall:
    api: str
    row: Row
    branch: tuple[str, ...]
    function: str | None
    ops: frozenset[str]
    top_op: str | None


class Match(NamedTuple):
    """One side has several stages if the other has fused them, and none if the stage is new or gone."""

    before: list[Row]
    after: list[Row]


# From the most telling to the least. A key with None in it tells nothing.
_KEYS: tuple[Callable[[_ApiCall], tuple[Hashable, ...]], ...] = (
    lambda call: (call.function, call.branch, call.ops),
    lambda call: (call.function if call.function != "<lambda>" else None,),
    lambda call: (call.ops or None, call.branch),
    lambda call: (call.top_op, call.branch),
    lambda call: (call.row.stage.source, call.branch),
    lambda call: (call.branch,),
    lambda call: (),
)


def match_stages(before: Pipeline, after: Pipeline) -> list[Match]:
    """In the order of the code after the change, with each stage that is gone where it was."""
    old, new = in_code_order(outline(before)), in_code_order(outline(after))
    alike = networkx.Graph()
    alike.add_nodes_from([*old, *new])
    alike.add_edges_from(_same_calls(_calls(old), _calls(new)))
    alike.add_edges_from(list(_fused_maps([*old, *new], alike)))
    place: dict[Row, tuple[int, int]] = {row: (number, 0) for number, row in enumerate(new)}
    last = -1
    for number, row in enumerate(old, 1):
        last = max((place[other][0] for other in alike[row] if other in place), default=last)
        place[row] = last, number
    is_old = {row: number for number, row in enumerate(old)}
    groups = sorted(networkx.connected_components(alike), key=lambda rows: min(map(place.__getitem__, rows)))
    return [
        Match(
            sorted(rows & is_old.keys(), key=is_old.__getitem__),
            sorted(rows - is_old.keys(), key=place.__getitem__),
        )
        for rows in groups
    ]


def _apis(stage: Stage) -> list[str]:
    return [_SAME_CALL.get(api, api) for api in stage.calls_in_code or [stage.label]]


def _calls(rows: list[Row]) -> list[_ApiCall]:
    calls = []
    for row in rows:
        stage = row.stage
        branch, (first, *fused) = tuple(_BRANCH.findall(stage.long_name)), _apis(stage)
        ops = frozenset(op.type for op in stage.ops)
        calls.append(_ApiCall(first, row, branch, stage.function, ops, stage.top_op))
        calls += [_ApiCall(api, row, branch, None, frozenset(), None) for api in fused]
    return calls


def _same_calls(old: list[_ApiCall], new: list[_ApiCall]) -> Iterator[tuple[Row, Row]]:
    for key in _KEYS:
        waiting: dict[Hashable, list[_ApiCall]] = defaultdict(list)
        for call in reversed(new):
            waiting[call.api, key(call)].append(call)
        matched = set()
        for call in old:
            if None not in key(call) and (candidates := waiting[call.api, key(call)]):
                matched |= {call, twin := candidates.pop()}
                yield call.row, twin.row
        old, new = ([call for call in side if call not in matched] for side in (old, new))


def _fused_maps(rows: list[Row], alike: networkx.Graph) -> Iterator[tuple[Row, Row]]:
    """A map with no twin belongs with its neighbour, if TensorFlow made one map of several there."""
    joined = {row for row in rows if any(_fuses_maps(twin.stage) for twin in alike[row])}
    for row in [*rows, *reversed(rows)]:
        if not alike[row] and row not in joined and _apis(row.stage)[0] == "map":
            for neighbour in joined & {row.parent, *row.inputs}:
                joined.add(row)
                yield row, neighbour


def _fuses_maps(stage: Stage) -> bool:
    name = stage.name or ""
    return stage.fused and _apis(stage)[0] == "map" and name.count(",") + 1 > len(stage.calls_in_code)


def match_pipelines(before: Sequence[Pipeline], after: Sequence[Pipeline]) -> dict[int, int]:
    """A fix may change which of a training and a validation pipeline waits more, so order is no guide."""
    pairs = [(old, new) for old in range(len(before)) for new in range(len(after))]
    matched: dict[int, int] = {}
    for old, new in sorted(pairs, key=lambda pair: -_likeness(before[pair[0]], after[pair[1]])):
        if old not in matched and new not in matched.values():
            matched[old] = new
    return dict(sorted(matched.items()))


def _likeness(one: Pipeline, other: Pipeline) -> float:
    mine, theirs = _traits(one), _traits(other)
    shared = (mine & theirs).total() / max((mine | theirs).total(), 1)
    length = min(one.steps, other.steps) / max(one.steps, other.steps, 1)
    return (one.role == other.role) + shared + 0.25 * length


def _traits(pipeline: Pipeline) -> Counter[str]:
    return Counter(
        trait
        for stage in pipeline.stages
        if not stage.added_by_tensorflow
        for trait in (*_apis(stage), stage.function, stage.source, *(op.type for op in stage.ops))
        if trait
    )
