from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls.edit import Edit, Insert, New, Replace, after
from tfdata_doctor.calls.expressions import Argument, Code, Helper
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.model.throughput import Model
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.result import Setting
from tfdata_doctor.rules.batches import BATCHING_NS, USUAL_BATCH
from tfdata_doctor.rules.fixes import Fix
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule
from tfdata_doctor.rules.threads import set_option

SHORT_TEST_NS = 120_000
FEWEST_TESTS = 16  # per step
LARGEST_ROW_BYTES = 4_000  # Batching and masking copy each row three times.
_MASKING = '''
def $name(keep):
    """Turn a filter's test into a function that drops rows from a batch."""

    def masked(*parts):
        mask = keep(*parts)
        kept = $tf.nest.map_structure(lambda part: $tf.boolean_mask(part, mask), parts)
        return kept if len(kept) > 1 else kept[0]

    return masked
'''


@dataclass(frozen=True)
class MaskBatches(Fix):
    """The filter `stage` tests a batch at a time."""

    stage: Stage
    size = USUAL_BATCH

    def effect(self, model: Model) -> Model:
        cost = self.stage.cost
        # Every row is batched, and those that are kept are split off again.
        own_ns = BATCHING_NS * (cost.function_calls + cost.calls) + 3 * cost.own_ns / self.size
        return model.edit(
            self.stage.id, lambda work: work.own_scaled(min(own_ns / max(work.own_ns, 1.0), 1.0))
        )

    @property
    def settings(self) -> Mapping[str, Setting]:
        return {"batch_size": self.size}

    def edits(self, graph: Graph) -> list[Edit]:
        call = graph.own_call(self.stage, "filter")
        masking = Code(
            "map($masking($test))", masking=Helper("masking", _MASKING), test=Argument(call, "predicate")
        )
        batch = Insert((New("batch", {"batch_size": self.size}),), "before", call)
        return [Replace(call, {"api": "map"}, masking), batch, after(call, "unbatch")]


@dataclass(frozen=True)
class ParallelizeFilter(Fix):
    stage: Stage
    width: int

    def effect(self, model: Model) -> Model:
        return model.edit(self.stage.id, lambda work: work.in_parallel(self.width))

    def edits(self, graph: Graph) -> list[Edit]:
        graph.own_call(self.stage, "filter")
        return [set_option(graph, self.stage, "experimental_optimization.filter_parallelization", True)]


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.FILTER):
        site, each = stage.site("filter"), units.nanoseconds(stage.function_call_ns)
        if stage.asynchronous or not stage.function_call_ns or (site and site.library):
            continue
        if stage.function_call_ns < SHORT_TEST_NS:
            is_small = 0 < (stage.element_bytes or 0) <= LARGEST_ROW_BYTES
            if (
                stage.cost.function_calls >= FEWEST_TESTS
                and is_small
                and not (site and site.on_batches == "differs")
            ):
                yield Advice(
                    stage,
                    f"This filter makes {units.number(stage.cost.function_calls)} tests for each step, of "
                    f"only {each} each. Calling the test costs more than running it.",
                    "Test a whole batch at once, and drop rows with a mask.",
                    MaskBatches(stage),
                )
        # TensorFlow does this only for a stateless test in the outer pipeline, which a trace does not show.
        elif site and site.components and not site.effects and case.pipeline.autotunes and not stage.per_file:
            yield Advice(
                stage,
                f"This filter tests one element at a time, {each} each.",
                "Let TensorFlow run the test on every core.",
                ParallelizeFilter(stage, min(case.cores, case.thread_pool)),
                catch="The order is kept.",
            )


RULE = Rule(
    id="vectorize-filter",
    summary="A filter tests one element at a time",
    when="A `filter` holds the wait. A cheap test on small rows can run on batches. A costly one can run in "
    "parallel, if the collector found it stateless.",
    why="Each call of a test costs tens of microseconds before its first op, and `filter` makes one call at "
    "a time unless `options.experimental_optimization.filter_parallelization` is set.",
    example="ds = ds.filter(lambda x: x % 3 == 0)",
    instead="ds = ds.batch(256).map(lambda x: tf.boolean_mask(x, x % 3 == 0)).unbatch()",
    catch="The test must give one answer for each row of a batch.",
    check=check,
)
