"""What the rules about sources share: finding the loop over files, and widening it."""

from itertools import pairwise

from tfdata_doctor.model.forecast import Change
from tfdata_doctor.model.throughput import Mode, Model, Work
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import Case

USUAL_MOST_READERS = 16


def file_loop(case: Case, source: Stage) -> Stage | None:
    """The interleave that opens one file after another: the user's if there is one, else the reader's own."""
    path = [source, *source.above()]
    loops = [up for stage, up in pairwise(path) if stage.inner and up.role is Role.INTERLEAVE]
    chosen = next((loop for loop in loops if not loop.opens_files or loop.asynchronous), None)
    return chosen or (loops[0] if loops and source.role is Role.FILE else None)


def reading_at_once(loop: Stage, width: int, thread_pool: int = 0) -> Change:
    def widened(work: Work) -> Work:
        return work._replace(mode=Mode.FAN, width=width, ahead=max(work.ahead, width / max(work.calls, 1)))

    def change(model: Model) -> Model:
        return model._replace(thread_pool=max(model.thread_pool, thread_pool)).edit(loop.id, widened)

    return change


def reader_call(source: Stage) -> str:
    api = source.api
    return f"tf.data.{'experimental.' if api in ('CsvDataset', 'SqlDataset') else ''}{api}"
