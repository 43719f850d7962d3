"""A cache inside a map, for pipelines whose stages cannot be put in the order that `cache()` needs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from tfdata_doctor.calls.edit import Edit, Replace, SetArgument
from tfdata_doctor.calls.expressions import Helper
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.edits import new_cache
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.model.throughput import Model, Work
from tfdata_doctor.ops import AUTOTUNE
from tfdata_doctor.rules.cache_fixes import AddCache, split

# Of one look-up. `benchmarks.element_cache` measures these.
LOOK_UP_NS = 200_000
LOOK_UP_BYTE_NS = 0.4
_LEAST_SAVED = 3  # times a look-up: on busy cores, that too takes longer than it does alone.

HELPER = Helper(
    "cached_by_element",
    '''
def $name(function, most_gb):
    """A map's function that works each element out only once. It must not be random."""
    table = $tf.lookup.experimental.MutableHashTable("int64", "string", "", experimental_is_anonymous=True)

    def texts(parts):
        return [$tf.io.serialize_tensor(part) for part in $tf.nest.flatten(parts, True) if part is not None]

    def result_from_cache(*element):
        key, made = $tf.strings.to_hash_bucket_fast($tf.strings.join(texts(element)), 2**62), []

        def make():
            made.append(function(*element))
            entries = ["made", *texts(made[0])]
            size = table.size() * $tf.cast($tf.reduce_mean($tf.strings.length(entries)), "int64")
            keys = key + $tf.range(len(entries), dtype="int64")
            $tf.cond(size < int(most_gb * 1e9), lambda: table.insert(keys, entries), $tf.no_op)
            return made[0]

        def read():
            parts, place = [], key
            for part in $tf.nest.flatten(made[0], True):
                if part is not None:
                    like, place = $tf.convert_to_tensor(part), place + 1
                    part = $tf.ensure_shape($tf.io.parse_tensor(table.lookup(place), like.dtype), like.shape)
                parts.append(part)
            return $tf.nest.pack_sequence_as(made[0], parts, True)

        return $tf.cond(table.lookup(key) == "", make, read)

    return result_from_cache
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
        edits: list[Edit] = [replace(fixed, facts={**fixed.facts, "caches": True}, rewrite=write), *rest]
        if call.is_parallel and not call.setting("num_parallel_calls"):  # TensorFlow did that, but now won't.
            edits.append(SetArgument(call, "num_parallel_calls", AUTOTUNE))
        return edits

    def _write(self, write_split: Callable[[WrittenCall], None] | None, call: WrittenCall) -> None:
        new_cache.check_built_once(call.writer, call)
        if write_split:
            write_split(call)
        else:
            new_cache.check_function_stays_fixed(call)
        most_gb = float(f"{self.most_bytes / 1e9:.1g}")
        call.draft.wrap(call.argument("map_func"), f"{call.spelled(HELPER)}(", f", most_gb={most_gb:g})")

    @property
    def example(self) -> str:
        return "ds = ds.map(cached_by_element(decode, most_gb=4))  # The patch defines it."
