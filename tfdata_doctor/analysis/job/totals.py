"""Where a job's time went, its verdict, and what that verdict has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

from tfdata_doctor import result, units
from tfdata_doctor.analysis.job import recurring
from tfdata_doctor.analysis.job.roles import loops_of
from tfdata_doctor.analysis.verdict import INPUT_BOUND, OPENINGS
from tfdata_doctor.ledger import Ledger, Period, by_place
from tfdata_doctor.pipeline.loop import FEWEST_STEPS
from tfdata_doctor.thresholds import SLOW_START_S

CROWDED_OUT = 0.25  # of a job. It is above INPUT_BOUND, since this loss is estimated and waiting is timed.
MOST_PERIODS = 120
MOST_PAUSES = 10
HIDDEN_VALIDATION = "Validation reads its data inside a graph, and no window shows how long it waits there."


def job_of(ledger: Ledger, run: str, filling: bool) -> result.Job:
    """`filling`: a window shows that training waits for a cache's first fill."""
    periods = recurring.recurring(ledger)
    times, training = _times(periods), recurring.total(periods, "training")
    share = min(times.lost_s / times.seconds, 1) if times.seconds else 0.0
    doubt = _doubt(ledger, periods, share, filling)
    verdict: result.Verdict = "input_bound" if share >= INPUT_BOUND else "not_input_bound"
    summary = f"{_opening(verdict, ledger.finished)}: {_in_words(share)} of this job is lost waiting for data"
    hidden = (HIDDEN_VALIDATION,) if ledger.validation and not ledger.validation.waits_known else ()
    return result.Job(
        run=run,
        host=ledger.host,
        verdict="inconclusive" if doubt else verdict,
        summary=f"Inconclusive: {doubt}" if doubt else summary,
        finished=ledger.finished,
        wall_s=_s(ledger.wall_s),
        epochs=sum(period.epochs for period in ledger.periods),
        steps=training.steps,
        epoch_s=_epoch_s(ledger, periods),
        input_wait_fraction=round(share, 6),
        ceiling_speedup=None if doubt else ceiling(share),
        recurring=times,
        once=_once(ledger, periods),
        pauses=tuple(by_place(pause for period in periods for pause in period.pauses)[:MOST_PAUSES]),
        periods=tuple(_periods(ledger.periods, periods)),
        windows=tuple(replace(one, start_s=_s(one.start_s), end_s=_s(one.end_s)) for one in ledger.windows),
        notes=(*_notes(ledger, periods, share), *hidden),
        cautions=hidden if times.validation_s >= INPUT_BOUND * times.seconds else (),
    )


def with_removable(job: result.Job, share: float, has_remedy: bool) -> result.Job:
    """`share` also holds what the model loses by sharing its cores with the input."""
    if job.verdict == "not_input_bound" and share >= CROWDED_OUT and has_remedy:
        lost = f"the input takes the model's cores, and so costs this job up to {units.percent(share)}"
        job = replace(job, verdict="input_bound", summary=f"{_opening('input_bound', job.finished)}: {lost}")
    return replace(job, ceiling_speedup=job.ceiling_speedup and ceiling(share))


def _opening(verdict: result.Verdict, finished: bool) -> str:
    return OPENINGS[verdict] if finished else f"{OPENINGS[verdict]} so far"


def _in_words(share: float) -> str:
    """Rounding must not make it look as if it had passed the limit."""
    words = units.percent(share)
    return f"just under {words}" if share < INPUT_BOUND and words == units.percent(INPUT_BOUND) else words


def ceiling(removable: float) -> float | None:
    return round(1 / (1 - removable), 2) if removable < 1 else None


def _doubt(ledger: Ledger, periods: list[Period], share: float, filling: bool) -> str | None:
    if not ledger.training.waits_known and share < INPUT_BOUND:
        return "training reads its data inside a graph, and no window shows how long it waits there"
    few = recurring.total(periods, "training").steps < FEWEST_STEPS
    if (few and ledger.training.waits_known and not ledger.windows) or not recurring.seconds(periods):
        return "the job has run too few steps to judge"
    one_whole_pass = ledger.finished and ledger.last_epoch_ended and ledger.periods[-1].epoch == 1
    if filling and share >= INPUT_BOUND and periods[0].training.model_s and not one_whole_pass:
        return "training has been waiting for a cache to fill, and later epochs will read from that cache"
    return None


def _epoch_s(ledger: Ledger, periods: list[Period]) -> float | None:
    loop = loops_of(ledger)["training"]
    if loop.steps_per_epoch and loop.time.steps:
        return _s(loop.job_s * loop.steps_per_epoch / loop.time.steps)
    # A loop inside a graph may show its epochs, but not its steps.
    ended = [one for one in periods[: None if ledger.last_epoch_ended else -1] if recurring.seconds([one])]
    epochs = sum(period.epochs for period in ended) if loop.epochs > 1 or ledger.last_epoch_ended else 0
    return _s(recurring.seconds(ended) / epochs) if epochs else None


def _s(seconds: float) -> float:
    return round(max(seconds, 0.0), 6)


def _times(periods: Sequence[Period]) -> result.Times:
    training, validation = (recurring.total(periods, role) for role in ("training", "validation"))
    return result.Times(
        model_s=_s(training.model_s),
        wait_s=_s(training.wait_s + training.restart_s),
        epoch_start_s=_s(training.start_s),
        validation_s=_s(validation.model_s),
        validation_wait_s=_s(validation.lost_s),
        pause_s=_s(sum(pause.seconds for period in periods for pause in period.pauses)),
    )


def _once(ledger: Ledger, periods: list[Period]) -> result.Once:
    compile_s = sum(recurring.total(ledger.periods, role).compile_s for role in ("training", "validation"))
    collector_s = sum(period.collector_s for period in ledger.periods)
    first = sum(period.epoch == 1 for period in periods)
    warm_up_s = _times(ledger.periods[:first]).seconds - _times(periods[:first]).seconds
    known_s = ledger.setup_s + compile_s + warm_up_s + collector_s + _times(periods).seconds
    return result.Once(*map(_s, (ledger.setup_s, compile_s, warm_up_s, collector_s, ledger.wall_s - known_s)))


def _periods(measured: Sequence[Period], counted: Sequence[Period]) -> Iterator[result.Stretch]:
    """Neighbours are merged until they are few, but never a one-off period with one that recurs."""
    once = next((n for n, period in enumerate(counted) if recurring.seconds([period])), len(counted))
    size = -(-len(measured) // MOST_PERIODS)
    starts = [*range(0, once, size), *range(once, len(measured), size)]
    for start, end in zip(starts, [*starts[1:], len(measured)], strict=True):
        group = measured[start:end]
        yield result.Stretch(
            start_s=_s(group[0].start_s),
            end_s=_s(group[-1].end_s),
            epoch=group[0].epoch,
            epochs=sum(period.epochs for period in group),
            steps=recurring.total(group, "training").steps,
            times=_times(group),
            recurs=start >= once,
        )


def _notes(ledger: Ledger, periods: list[Period], share: float) -> Iterator[str]:
    epochs = sum(period.epochs for period in ledger.periods)
    if not ledger.finished:
        unseen = compress(
            ["the start of a second epoch", "any validation"], [epochs < 2, not ledger.validation]
        )
        listed = units.listed([*unseen, "how later steps go"], "or")
        yield f"The job is still running, or was stopped, so this has not seen {listed}."
    first = sum(period.epoch == 1 for period in periods)
    measured = _times(ledger.periods[:first])
    once_s = measured.lost_s - _times(periods[:first]).lost_s
    if share < INPUT_BOUND and once_s > 2 * INPUT_BOUND * measured.seconds:
        cached = any(reader and reader.caches for reader in (ledger.training, ledger.validation))
        cached &= once_s > SLOW_START_S  # One in memory may have been full, and a start takes a moment too.
        why = "while a cache filled" if cached else "at the start" if epochs < 2 else "in the first epoch"
        yield f"The job waited {units.duration(once_s)} for data {why}, but that happens only once."
