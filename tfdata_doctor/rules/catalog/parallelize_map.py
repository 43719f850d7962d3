from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.threads import Parallelize
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import CAPTURE_LONGER, Advice, Answer, CannotTell, Case, Rule

WORTH_A_THREAD_NS = 60_000  # Handing a shorter call to another thread costs about what it saves.
MOST_THREADS = 32


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.MAP):
        work = case.forecast.base.find(stage.id)
        if not stage.calls and not len(stage.function.calls):
            yield CannotTell(
                f"{stage.label} holds the wait, but none of its calls fits in the capture.", CAPTURE_LONGER
            )
        if (
            work is None
            or stage.function_call_ns < WORTH_A_THREAD_NS
            or work.gil_ns > 0.5 * work.own_ns / work.width
        ):
            continue
        if work.cpu_ns < 0.5 * work.own_ns:
            yield from _for_waiting(case, stage)
        elif min(work.width, case.thread_pool) < case.cores:
            yield _for_computing(case, stage)


def _for_computing(case: Case, stage: Stage) -> Advice:
    pool = case.cores if case.thread_pool < case.cores and (stage.parallelism or 1) >= case.thread_pool else 0
    width = max(min(case.cores, pool or case.thread_pool), stage.parallelism or 1)
    tunes = not stage.autotuned and not pool and (case.pipeline.autotunes or not case.forecast.cores)
    advice = "Run it on every core." if not pool else "Let the thread pool use every core."
    found = _advice(case, Parallelize(stage, width, pool, tunes), advice)
    may_be_full = not case.forecast.cores and (stage.parallelism or 1) > 1
    return found._replace(conditions=("there are idle cores",)) if may_be_full else found


def _for_waiting(case: Case, stage: Stage) -> Iterator[Advice]:
    now, forecast = stage.parallelism or 1, case.forecast
    if min(now, case.thread_pool) >= MOST_THREADS:
        return
    spare = sum(
        other.parallelism or 1 for other in case.suspects() if other is not stage and other.cost.function_ns
    )
    widths = range(min(now, case.thread_pool) + 1, MOST_THREADS + 1)
    wanted = forecast.smallest_width(lambda width: Parallelize(stage, width, width + spare).effect, widths)
    advice = "Its calls seem to wait rather than compute, so more of them than cores can run at once."
    if now >= case.thread_pool or not case.pipeline.thread_pool:
        yield _advice(
            case, Parallelize(stage, wanted, wanted + spare), f"{advice} The thread pool must grow too."
        )
        return
    width = min(wanted, case.thread_pool)
    further = forecast.speedup(Parallelize(stage, wanted, wanted + spare).effect)
    if further > 1.15 * forecast.speedup(Parallelize(stage, width).effect):
        advice += (
            f" The pool of {case.thread_pool} threads caps them: with {wanted} calls and "
            f"`options.threading.private_threadpool_size = {wanted + spare}`, expect about "
            f"{units.times(further)}."
        )
    yield _advice(case, Parallelize(stage, width), advice)


def _advice(case: Case, fix: Parallelize, advice: str) -> Advice:
    stage, catch = fix.stage, None
    if stage.python_share > 0.1:
        catch = "The Python function must be safe to call from several threads."
        if not stage.python_use:
            catch += " If it computes in Python rather than waits, the GIL cancels the gain."
    return Advice(stage, _evidence(case, stage), advice, fix, catch=catch)


def _evidence(case: Case, stage: Stage) -> str:
    cost = f"{units.nanoseconds(stage.function_call_ns)} each"
    if (stage.parallelism or 1) > 1:
        chosen = " (AUTOTUNE's choice)" if stage.autotuned else ""
        return (
            f"This map runs {min(stage.parallelism or 1, case.thread_pool)} elements at a time{chosen}, "
            f"{cost}."
        )
    evidence = f"This map runs one element at a time, {cost}."
    if stage.python_share > 0.1:
        return f"{evidence} TensorFlow never parallelizes a Python function by itself."
    if case.pipeline.autotunes and not stage.autotuned and not stage.per_file:
        return f"{evidence} TensorFlow leaves a map sequential if it has random or other stateful ops."
    return evidence


RULE = Rule(
    id="parallelize-map",
    summary="A map is sequential, or its parallelism is the limit",
    when="A map holds the wait, and there are idle cores for it or its calls wait rather than compute. Not "
    "when its input is the limit, when it holds the GIL, or when its calls are too short to hand to a "
    "thread.",
    why="TensorFlow parallelizes a map by itself only if the function is stateless. Random augmentation "
    "and Python functions stay sequential, even when fused with the batch. A map never runs more calls "
    "than the thread pool has threads, which by default is the core count.",
    example="ds = ds.map(decode_and_augment)",
    instead="ds = ds.map(decode_and_augment, num_parallel_calls=tf.data.AUTOTUNE)",
    catch="The order is kept, but random ops no longer draw in a repeatable order.",
    check=check,
)
