"""A cache inside a map, for pipelines whose stages cannot be put in the order that `cache()` needs."""

import ast
import functools
import string
from collections.abc import Callable
from dataclasses import dataclass, replace

from tfdata_doctor.calls import passes
from tfdata_doctor.calls.edit import Edit, Replace, SetArgument
from tfdata_doctor.calls.expressions import Helper
from tfdata_doctor.calls.graph import Call, Graph
from tfdata_doctor.edits import hoisting, new_cache
from tfdata_doctor.edits.bindings import Definition
from tfdata_doctor.edits.decoding_calls import decoding_calls
from tfdata_doctor.edits.source import name_of
from tfdata_doctor.edits.writer import Writer
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.ops import AUTOTUNE, MAPPING_CALLS
from tfdata_doctor.rules.cache_fixes import AddCache, split

# Of one look-up. `benchmarks.element_cache` measures these.
LOOK_UP_NS = 200_000
LOOK_UP_BYTE_NS = 0.2
_LEAST_SAVED = 3  # times a look-up: on busy cores, that too takes longer than it does alone.

_TABLE = string.Template('''
def $name(function, most_gb):
    """A function for maps that works each element out only once$where. It must not be random."""
    with $tf.init_scope():
        table = $tf.lookup.experimental.MutableHashTable(
            "int64", "string", "", experimental_is_anonymous=True
        )$kept

    def texts(parts):
        return [$tf.io.serialize_tensor(part) for part in $tf.nest.flatten(parts, True) if part is not None]
$digest
    def result_from_cache(*element):
        work = $tf.function(lambda: function(*element)).get_concrete_function()
        given = [part for part in work.captured_inputs if not hasattr(part, "numpy")]
        key = $tf.strings.to_hash_bucket_fast($tf.strings.join([$version, *texts(given)]), 2**62)

        def make():
            result = work()
            entries = ["made", *texts(result)]
            size = table.size() * $tf.cast($tf.reduce_mean($tf.strings.length(entries)), "int64")
            keys = key + $tf.range(len(entries), dtype="int64")
            $tf.cond(size < int(most_gb * 1e9), lambda: table.insert(keys, entries), $tf.no_op)
            return result

        def read():
            parts, place = [], key
            for part in $tf.nest.flatten(work.structured_outputs, True):
                if part is not None:
                    place += 1
                    part = $tf.ensure_shape($tf.io.parse_tensor(table.lookup(place), part.dtype), part.shape)
                parts.append(part)
            return $tf.nest.pack_sequence_as(work.structured_outputs, parts, True)

        with $tf.name_scope("result_from_cache"):
            return $tf.compat.v1.cond(table.lookup(key) == "", make, read, strict=True)

    return result_from_cache
''')
_DIGEST = '''
    def digest(work):
        """A function that has other settings or tensors by now gets other keys."""
        graph = work.graph.as_graph_def()
        held = {inner.op.name: part._id for part, inner in work.graph.captures if hasattr(part, "numpy")}
        numbered = "|".join([*held, *(inner.signature.name for inner in graph.library.function)])
        code = ($re.sub(f'"({numbered})"', "", str(part)) for part in (*graph.node, *graph.library.function))
        return str(hash((*sorted(code), *held.values())))
'''
HELPER = Helper("cached_by_element", _TABLE.safe_substitute(where="", kept="", digest="", version='""'))
_LASTING = Helper(
    "cached_across_builds",
    _TABLE.safe_substitute(
        where=", in any dataset",
        kept='\n    table = vars($name).setdefault("table", table)',
        digest=_DIGEST,
        version="digest(work)",
    ),
)
_IN_MAPS = Helper(
    "cached_in_maps",
    '''
def $name(function, most_gb):
    """Any other caller, such as a model that is exported, gets the plain function."""
    graph = $tf.compat.v1.get_default_graph()
    while graph.building_function and not graph.name.startswith("Dataset_"):
        graph = graph.outer_graph
    return $helper(function, most_gb) if graph.building_function else function
''',
)


@dataclass(frozen=True)
class CacheByElement(AddCache):
    """The map that `stage` is looks its results up by its input, so every other stage stays as it is."""

    element_bytes: int = 0  # of its input, which is hashed, and of its result
    most_bytes: float = 0.0  # Past this it keeps no more, whatever another caller feeds it.

    dealt_batch = 0
    fallback = None

    @property
    def look_up_ns(self) -> float:
        """Per step."""
        return (LOOK_UP_NS + LOOK_UP_BYTE_NS * self.element_bytes) * self.stage.cost.function_calls

    def pays(self, model: Model) -> bool:
        """By the model's times, since those of the trace hold the profiler's cost and others' turns."""
        work = model.find(self.stage.id)
        return work is not None and self.fixed_share * work.pool_ns >= _LEAST_SAVED * self.look_up_ns

    def effect(self, model: Model) -> Model:
        ns, cost = self.look_up_ns, self.stage.cost
        in_function = min(cost.function_ns / max(cost.own_ns, 1.0), 1.0)  # A fused batch still copies.

        def looked_up(work: Work) -> Work:
            rest = work.own_scaled(1 - self.fixed_share * in_function)
            return rest._replace(own_ns=rest.own_ns + ns, cpu_ns=rest.cpu_ns + ns, pool_ns=rest.pool_ns + ns)

        return model.edit(self.stage.id, looked_up)

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.own_call(self.stage, "map")
        fixed, *rest = split(call, self.cut) if self.is_partial else (Replace(call),)
        write = functools.partial(self._write, fixed.rewrite)
        return [replace(fixed, facts={**fixed.facts, "caches": "all"}, rewrite=write), *rest, *_as_wide(call)]

    def _write(self, write_split: Callable[[WrittenCall], None] | None, call: WrittenCall) -> None:
        helper = _helper_for(call, runs_python="python" in call.site.effects)
        if write_split:
            write_split(call)
        else:
            new_cache.check_function_stays_fixed(call)
        call.draft.wrap(call.argument("map_func"), f"{call.spelled(helper)}(", self._limit())

    def _limit(self, tables: int = 1) -> str:
        return f", {limit_of(self.most_bytes / tables)})"

    @property
    def example(self) -> str:
        return "ds = ds.map(cached_by_element(decode, most_gb=4))  # The patch defines it."


@dataclass(frozen=True)
class CacheDecoding(CacheByElement):
    """Only the calls that decode look their results up, wherever in the stage's function they stand."""

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.own_call(self.stage, *MAPPING_CALLS)
        return [Replace(call, {"caches": "decoding"}, rewrite=self._write_calls), *_as_wide(call)]

    def _write_calls(self, call: WrittenCall) -> None:
        writer, site = call.writer, call.site
        helper = _IN_MAPS._replace(helper=_helper_for(call, runs_python=False))
        if not (found := decoding_calls(writer.project, site.lines)):
            raise Refused("its function has no fixed part of its own")
        _check_traced_anew(writer, site)
        is_varied = any(passes.varying_inputs(writer.before, site))
        for one in found:
            source, node, _ = one
            if is_varied and len(one.variables) > 1:
                raise Refused(f"line {source.place(node.lineno)[1]} may get other values in each epoch")
            inner = WrittenCall(writer, writer.draft(source.recorded_path), site, node)
            start, limit = f"{inner.spelled(helper)}(", self._limit(len(found))
            if node.keywords or sum(isinstance(part, ast.Call) for part in ast.walk(node)) > 1:
                inner.draft.wrap(node, f"{start}lambda: ", f"{limit}()")
            else:
                inner.draft.wrap(node.func, start, limit)


def _helper_for(call: WrittenCall, *, runs_python: bool) -> Helper:
    return _LASTING if hoisting.stays_in_its_loop(call.writer, call.site, runs_python=runs_python) else HELPER


def limit_of(most_bytes: float) -> str:
    """As the argument of a helper that keeps results."""
    return f"most_gb={float(f'{most_bytes / 1e9:.1g}'):g}"


def _check_traced_anew(writer: Writer, mapping: Call) -> None:
    """A `tf.function` keeps its graph, and would hand the table on to a model that is exported."""
    for source, node in writer.project.definitions:
        if not isinstance(node, ast.FunctionDef) or "function" not in map(name_of, node.decorator_list):
            continue
        if Definition(source, node).lines_of(node, mapping.lines):
            users = (place.parents[use] for place, use in writer.project.references(node))
            if any(name_of(user) not in MAPPING_CALLS for user in users):
                raise Refused(f"{node.name} is a tf.function that other code calls too")


def _as_wide(call: Call) -> list[Edit]:
    """TensorFlow made it parallel, and will not once it has a table."""
    is_widened = call.api == "map" and call.is_parallel and not call.setting("num_parallel_calls")
    return [SetArgument(call, "num_parallel_calls", AUTOTUNE)] if is_widened else []
