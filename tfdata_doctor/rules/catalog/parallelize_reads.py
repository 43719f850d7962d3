from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules import readers
from tfdata_doctor.rules.rule import Advice, Answer, CannotTell, Case, Rule
from tfdata_doctor.rules.threads import ReadAtOnce


def check(case: Case) -> Iterator[Answer]:
    for source in case.suspects(Role.FILE, Role.GENERATOR):
        loop = readers.file_loop(source)
        if loop is None or source.reading is None or source.holds_gil:
            continue
        if source.role is Role.GENERATOR and case.pipeline.context.op_determinism:
            yield CannotTell(
                "Under `enable_op_determinism()`, an interleave runs its generators one at a time.",
                "Capture with it turned off, to see what it costs.",
            )
            continue
        if source.role is Role.FILE and not source.reading.several_files:
            yield CannotTell(
                f"{source.label} is slow, but the capture shows only one file, and one file has one reader.",
                "Capture long enough to reach a second file.",
            )
            continue
        now = loop.parallelism or 1
        most = source.reading.all_files if source.role is Role.FILE and not loop.asynchronous else None
        if (most := min(most or 1 << 30, max(readers.USUAL_MOST_READERS, 4 * now))) > now:
            yield _advice(case, source, loop, range(now + 1, most + 1))


def _advice(case: Case, source: Stage, loop: Stage, widths: range) -> Advice:
    def reading(width: int) -> ReadAtOnce:
        """A generator runs on the thread pool. File readers have threads of their own."""
        pool = width + 1 if source.role is Role.GENERATOR and width >= case.thread_pool else 0
        return ReadAtOnce(loop, source, width, pool)

    width = case.forecast.smallest_width(lambda n: reading(n).effect, widths)
    noun = "file" if source.role is Role.FILE else "generator"
    now = loop.parallelism or 1
    reads = f"one {noun} at a time" if now == 1 else f"{now} {noun}s at a time"
    if loop.autotuned:
        reads += " (AUTOTUNE follows the core count, which is too narrow for slow storage)"
    per_record = units.nanoseconds(source.cost.own_ns / max(source.cost.calls, 1e-9))
    catch = f"It needs at least {width} {noun}s, and storage that serves them together as fast as singly."
    if (work := case.forecast.base.find(source.id)) and work.cpu_ns > work.own_ns / 2:
        catch = (
            f"These reads compute rather than wait, so the cores limit the gain. It needs {width} {noun}s."
        )
    elif work and work.unknown_ns > work.own_ns / 2 and source.role is Role.FILE:
        catch += " If the time goes to inflating compressed files, expect the low end of the range."
    return Advice(
        source,
        f"{source.label} reads {reads}, at {per_record} per record: {case.cost_of(source)}.",
        f"Read {width} {noun}s at once.",
        reading(width),
        catch=catch,
    )


RULE = Rule(
    id="parallelize-reads",
    summary="A source is the limit",
    when="A file reader, or a generator inside an interleave, holds the wait, and there are more files "
    "than readers.",
    why="A reader waits for storage, so many can run at once whatever the core count. More parallel calls "
    "in a later map do nothing: a map pulls its input from one thread. The width is worked out from the "
    "trace, because AUTOTUNE's follows the core count.",
    example="ds = tf.data.TFRecordDataset(files)",
    instead="ds = tf.data.TFRecordDataset(files, num_parallel_reads=8)",
    catch="Records from several files are mixed, so their order changes unless `cycle_length` stays the "
    "same.",
    check=check,
)
