"""How a pass goes through a graph of calls: where it may end, and what the next one reads again."""

from collections.abc import Iterator

from tfdata_doctor.calls.graph import Call, Graph

_GROUPING = ("batch", "window", "zip", "enumerate", "scan")


def stops_early(graph: Graph, reader: Call) -> bool:
    if reader.api in ("zip", "sample_from_datasets") and not reader.library:
        lengths = {one.cardinality for one in (reader, *graph.inputs(reader))}
        stops = reader.api == "zip" or reader.setting("stop_on_empty_dataset") is not False
        return stops and (len(lengths) > 1 or None in lengths) and not graph.is_endless(reader)
    return reader.api == "take_while" or (reader.api == "take" and reader.setting("count") != -1)


def pairs_uncounted(graph: Graph, call: Call) -> bool:
    """A zip of generators, say. Inputs are zipped to be paired, and nothing shows that these do not."""
    inputs = graph.inputs(call) if call.api == "zip" else []
    counts = {next((up.records for up in graph.upstream(one) if up.records), None) for one in inputs}
    return {one.cardinality for one in inputs} == {None} and counts == {None}


def is_read_to_its_end(graph: Graph, call: Call) -> bool:
    """By at least one of the pipelines that it feeds."""
    pending, seen = [call], {call}
    while pending:
        readers = graph.next_calls(pending.pop())
        if graph.stages:  # Only then can a preview be told from what the job reads.
            readers = [one for one in readers if not graph.is_preview(one)]
        if not readers or any(one.api == "repeat" for one in readers):
            return True
        whole = (one for one in readers if pairs_uncounted(graph, one) or not stops_early(graph, one))
        pending += [one for one in whole if one not in seen]
        seen.update(readers)
    return False


def open_prefetches(graph: Graph, last: Call) -> Iterator[Call]:
    """One that is cancelled reports a false end. A cache after `last` would keep that, and count as full."""
    if last.api == "assert_cardinality" or (last.api == "cache" and not last.insertion):
        return
    if "prefetches" in last.effects and last.setting("prefetch_buffer_size") != 0:
        yield last
    for one in graph.inputs(last):
        yield from open_prefetches(graph, one)


def sharing_arrays(graph: Graph, cache: Call) -> Iterator[Call]:
    """The calls that get the very tensors of a cache in memory. A batch copies them."""
    later = [] if "filename" in cache.given else graph.downstream(cache)[1:]
    batches = {one for one in later if one.api in ("batch", "padded_batch")}
    return (call for call in later if batches.isdisjoint(graph.upstream(call)[1:]))


def whole_shards(graph: Graph, cache: Call) -> Iterator[Call]:
    """Of shuffled data before a new cache. They keep all of it, and the cache is made only while they do."""
    for call in graph.upstream(cache) if cache.insertion else ():
        shuffles = {one.library for one in graph.upstream(call) if one.reshuffles}
        is_whole = call.api == "shard" and not call.library and call.setting("num_shards") == 1
        if is_whole and shuffles and shuffles <= {None, "list_files"}:
            yield call


def varying_inputs(graph: Graph, mapping: Call) -> Iterator[Call]:
    """The calls that give it other elements in each epoch, and not just in another order."""
    holder = graph.calls.get(mapping.within or "")
    for one in graph.upstream(mapping)[1:] + (graph.upstream(holder)[1:] if holder else []):
        is_grouping = one.api.endswith(_GROUPING) and one.api != "unbatch"
        drifts = (up.reshuffles or up.api == "repeat" or graph.is_endless(up) for up in graph.upstream(one))
        if (one.is_random and one.api == "map") or (is_grouping and any(drifts)):
            yield one
