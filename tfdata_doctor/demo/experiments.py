"""The experiments of TensorFlow's guide "Better performance with the tf.data API"."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfdata_doctor.demo import pipelines
from tfdata_doctor.rules.catalog import add_prefetch, cache, parallelize_map, parallelize_reads, vectorize_map


class Experiment(NamedTuple):
    name: str
    title: str
    story: str
    before: Callable[[], Any]
    after: Callable[[], Any]
    rules: tuple[str, ...]  # the advice that `after` follows
    epochs: int = 2
    step_s: float = 0.01
    profiler_distorts: bool = False  # Its calls are so cheap that it must be timed apart from the trace.
    guide_s: tuple[float, float] | None = None  # the guide's own times, where it runs the same sizes


EXPERIMENTS = (
    Experiment(
        "prefetch",
        "Prefetch",
        "The source takes 30 ms to open and 15 ms for each of its 8 records, and a training step takes 10 ms."
        " Without a prefetch they take turns. With one, the next record is read during the step.",
        pipelines.naive,
        pipelines.prefetched,
        (add_prefetch.RULE.id,),
    ),
    Experiment(
        "interleave",
        "Read in parallel",
        "Two such sources. A plain interleave alternates between them but reads one at a time."
        " A parallel one opens and reads both at once.",
        pipelines.sequential_interleave,
        pipelines.parallel_interleave,
        (parallelize_reads.RULE.id,),
    ),
    Experiment(
        "map",
        "Map in parallel",
        "Each record now needs 30 ms of preparation. Records do not depend on each other, so several can be"
        " prepared at once.",
        pipelines.sequential_map,
        pipelines.parallel_map,
        (parallelize_map.RULE.id,),
    ),
    Experiment(
        "cache",
        "Cache",
        "Every epoch opens, reads and prepares the same records again. A cache after the map does that once.",
        pipelines.parallel_map,
        pipelines.cached_map,
        (cache.RULE.id,),
        epochs=5,
    ),
    Experiment(
        "vectorize",
        "Vectorize",
        "Adding one to an integer costs far less than calling the function that does it. Batching first"
        " turns 10,000 calls into 40.",
        pipelines.scalar_map,
        pipelines.vectorized_map,
        (vectorize_map.RULE.id,),
        epochs=1,
        step_s=0.0,
        profiler_distorts=True,
        guide_s=(0.24, 0.05),
    ),
    Experiment(
        "whole",
        "All together",
        "Two sources of 50 records, a map that takes 1 ms to decode and 0.1 ms to enlarge, and batches of 50."
        " The cache goes after the slow half of the map and before the half that needs memory.",
        pipelines.whole_naive,
        pipelines.whole_optimized,
        (parallelize_reads.RULE.id, parallelize_map.RULE.id, cache.RULE.id, add_prefetch.RULE.id),
        epochs=5,
        guide_s=(13.2, 6.8),
    ),
)
