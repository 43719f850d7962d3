"""The graph of a profiled pipeline: as the collector stored it, or as far as its trace alone shows it."""

import ast
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tfdata_doctor.calls.graph import Call, Graph, Use
from tfdata_doctor.calls.signatures import arguments_of
from tfdata_doctor.context import CallSite, Element
from tfdata_doctor.ops import ENDLESS
from tfdata_doctor.pipeline.stage import Role, Stage

# What an illustration leaves to its reader, by call. The trace has the values of some.
_BLANKS = {
    "map": {"map_func": "fn"},
    "filter": {"predicate": "keep"},
    "flat_map": {"map_func": "read"},
    "interleave": {"map_func": "read"},
    "batch": {"batch_size": "size"},
    "padded_batch": {"batch_size": "size"},
    "shuffle": {"buffer_size": "size"},
    "prefetch": {"buffer_size": "tf.data.AUTOTUNE"},
    "skip": {"count": "count"},
    "take": {"count": "count"},
    "shard": {"num_shards": "count", "index": "index"},
    "window": {"size": "size", "shift": "shift"},
    "from_tensor_slices": {"tensors": "rows"},
}
_IN_TRACE = {"size": "window_size", "shift": "window_shift"}


def stored(sites: Sequence[CallSite], use: Use) -> Graph:
    named: dict[str, list[Call]] = defaultdict(list)
    calls = []
    for site in sites:
        key = f"{site.label} {len(named[site.label])}" if named[site.label] else site.label
        width = site.arguments.get("num_parallel_calls", site.arguments.get("num_parallel_reads", 1))
        calls.append(_call(site, key=key, is_parallel=width != 1))
        named[site.label].append(calls[-1])
    earlier: set[Call] = set()

    def meant(label: str, reader: Call) -> list[Call]:
        """A name that the user gave may be on several."""
        near = [one for one in named[label] if one in earlier and one.callers == reader.callers]
        return near[-1:] or [one for one in named[label] if one != reader]

    for place, call in enumerate(calls):
        calls[place] = replace(
            call, reads=tuple(one.key for name in call.inputs for one in meant(name, call))
        )
        earlier.add(call)
    return Graph({call.key: call for call in calls}, use)


def _call(site: CallSite, **fields: Any) -> Call:
    return replace(Call(**vars(site)), element=_element(site), **fields)


def _element(site: CallSite) -> Element | None:
    """Release 0.2 stored a line of text: `({image: uint8[?,?,3]}, int64[])`."""
    if site.element or not (text := site.spec):
        return site.element
    is_tensor = re.fullmatch(r"\w+\[[^]]*]", text)
    outer = "tensor" if is_tensor else {"(": "tuple", "{": "dict", "d": "dataset"}.get(text[0], "other")
    parts = re.sub(r"\([^()]*\)|\{[^{}]*}", "nested", text[1:-1]).split(", ")
    keys = (part.partition(":")[0] if outer == "dict" else str(n) for n, part in enumerate(parts))
    scalars = tuple(key for key, part in zip(keys, parts, strict=True) if part.endswith("[]"))
    lengths = {None if n == "?" else int(n or 0) for n in re.findall(r"\[(\d+|\?|(?=]))", text)}
    return Element(outer, bool(re.search(r"[({]", text[1:])), "string" in text, scalars, tuple(lengths))


def bound(graph: Graph, root: Stage) -> Graph:
    """With the calls behind each stage, and with what only the trace knows of them."""
    keys = {(call.label, call.api, call.line): call.key for call in reversed(list(graph))}
    stages: dict[Stage, tuple[str, ...]] = {}
    known: dict[str, Call] = {}
    for stage in root.walk():
        found = (keys.get((site.label, site.api, site.line)) for site in stage.sites)
        stages[stage] = tuple(filter(None, found))
        holder = next((stages[up] for up in stage.above() if stages.get(up) and not up.per_file), ())
        for call in (known.get(key, graph.calls[key]) for key in stages[stage]):
            if stage.per_file and holder and call.key not in holder:
                call = replace(call, within=holder[0])
            if stage.role is Role.INTERLEAVE:
                call = replace(call, cycle_length=stage.count("cycle_length") or call.cycle_length)
            known[call.key] = replace(call, is_parallel=call.is_parallel or (stage.parallelism or 1) > 1)
    return replace(graph.with_calls(known.values()), stages=stages)


def sketched(root: Stage, others: Iterable[CallSite], use: Use) -> Graph:
    """`others` are calls that make no stage, such as `iter`."""
    calls = {site.label: _call(site, key=site.label) for site in others}
    stages: dict[Stage, tuple[str, ...]] = {}
    outputs: dict[Stage, tuple[str, ...]] = {}
    for number, stage in enumerate(reversed(list(root.walk()))):
        reads = tuple(key for below in stage.inputs if not below.inner for key in outputs[below])
        apis, made = () if stage.added or stage.role is Role.WRAPPER else stage.apis, []
        if stage.opens_files:  # It is the reader's own loop over files.
            apis, reads = tuple(below.api for below in stage.inputs if below.inner)[:1], ()
        for api in apis:
            made.append(_sketched_call(stage, api, f"{number} {api}", reads))
            reads = (made[-1].key,)
        calls.update((call.key, call) for call in made)
        stages[stage], outputs[stage] = tuple(call.key for call in made), reads
    return Graph(calls, use, stages)


def _sketched_call(stage: Stage, api: str, key: str, reads: tuple[str, ...]) -> Call:
    site = stage.site(api) or CallSite(key, api, "", 0, library=stage.library)
    is_reader = stage.opens_files or stage.role is Role.FILE
    expressions = dict(_BLANKS.get(api, {"filenames": "files"} if is_reader else {}))
    traced = {name: size for name in expressions if (size := stage.count(_IN_TRACE.get(name, name)))}
    if api.endswith("batch") and stage.parameters.get("drop_remainder"):
        traced["drop_remainder"] = True
    if api in ("map", "interleave") and stage.asynchronous and not stage.autotuned:
        traced["num_parallel_calls"] = stage.parallelism or 1
    if api == "repeat" and not stage.endless:
        expressions["count"] = "epochs"
    expressions |= {name: str(value) for name, value in traced.items()}
    return _call(
        site,
        span=None,
        arguments=traced | site.arguments,
        cardinality=ENDLESS if stage.endless else site.cardinality,
        key=key,
        reads=reads,
        is_parallel=stage.asynchronous,
        cycle_length=stage.count("cycle_length") or 1,
        expressions=written_arguments(site) or expressions,
    )


def written_arguments(site: CallSite) -> dict[str, str] | None:
    """None for a call with `*` or `**`, which may hide the arguments that a change sets."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        call = site.call_span and ast.parse(site.code[slice(*site.call_span)], mode="eval").body
        if isinstance(call, ast.Call) and all(word.arg for word in call.keywords):
            given = arguments_of(call, site.api, is_unbound=site.is_unbound)
            return {name: ast.unparse(value) for name, value in given.items()} if given else None
    return None
