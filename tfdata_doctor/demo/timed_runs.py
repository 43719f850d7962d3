"""Run an experiment under the profiler."""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfdata_doctor.analysis.options import Options
from tfdata_doctor.analysis.survey import Survey
from tfdata_doctor.collect.profile_block import profile
from tfdata_doctor.demo.experiments import Experiment
from tfdata_doctor.result import Pipeline

_WHOLE_RUN = 10**6  # steps on either side of the one that a timeline is centred on
_UNTRACED_REPEATS = 5


class TimedRun(NamedTuple):
    seconds: float
    pipeline: Pipeline


class ExperimentResult(NamedTuple):
    experiment: Experiment
    before: TimedRun  # with TensorFlow's own fixes switched off
    by_default: TimedRun  # the same code with them on
    after: TimedRun

    @property
    def speedup(self) -> float:
        return self.before.seconds / self.after.seconds


def run_experiment(experiment: Experiment) -> ExperimentResult:
    return ExperimentResult(
        experiment,
        before=_run(experiment, lambda: _as_written(experiment.before())),
        by_default=_run(experiment, experiment.before),
        after=_run(experiment, experiment.after),
    )


def _as_written(dataset: Any) -> Any:
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_and_batch_fusion = False
    options.experimental_optimization.map_parallelization = False
    return dataset.with_options(options)


def _run(experiment: Experiment, build: Callable[[], Any]) -> TimedRun:
    # TensorFlow's first use of an op is slow, and that is no part of the experiment.
    for _ in build().take(1):
        pass
    dataset = build()
    with tempfile.TemporaryDirectory(prefix="tfdata-doctor-") as logdir:
        # The collector's note names this folder, which is about to go.
        with contextlib.redirect_stderr(io.StringIO()), profile(logdir) as capture:
            seconds = _train(experiment, dataset)
        capture.diagnosis  # noqa: B018 - raises, with the reason, if there is no profile
        result, _ = Survey(Options(timeline_reach=_WHOLE_RUN)).of(logdir)
    if experiment.profiler_distorts:
        seconds = statistics.median(_train(experiment, build()) for _ in range(_UNTRACED_REPEATS))
    return TimedRun(seconds, result.pipelines[0])


def _train(experiment: Experiment, dataset: Any) -> float:
    start = time.perf_counter()
    for _ in range(experiment.epochs):
        for _ in dataset:
            time.sleep(experiment.step_s)
    return time.perf_counter() - start
