from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.batches import MaskBatches
from tfdata_doctor.fixes.threads import ParallelizeFilter
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

SHORT_TEST_NS = 120_000
FEWEST_TESTS = 16  # per step
LARGEST_ROW_BYTES = 4_000  # Batching and masking copy each row three times.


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
        elif site and site.spec and not site.effects and case.pipeline.autotunes and not stage.per_file:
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
