"""Diagnose one host. This is the unit of work that goes to another process or machine."""

import gc
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tfdata_doctor import result
from tfdata_doctor.analysis.describe import describe
from tfdata_doctor.analysis.job.roles import reader_of
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.context import Context, DataUse
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.tfdata.measure import measure_pipelines
from tfdata_doctor.trace import load
from tfdata_doctor.trace.problems import UnusableTraceError
from tfdata_doctor.trace.runs import HostFiles
from tfdata_doctor.trace.table import Trace

LARGE_TRACE_EVENTS = 1_000_000


class HostOutcome(NamedTuple):
    files: HostFiles
    pipelines: tuple[result.Pipeline, ...] = ()
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()  # why there is no pipeline
    job: result.Job | None = None
    data: DataUse | None = None


def diagnose_host(
    files: HostFiles, options: Options, progress: load.Progress = lambda share: None
) -> HostOutcome:
    warnings: list[str] = []
    errors = []
    context = load.read_context(files.context, warnings)
    for path in files.traces:
        try:
            trace = load.read_trace(path, progress)
            pipelines = diagnose_trace(trace, context, files, options)
        except UnusableTraceError as error:
            errors.append(f"{path}: {error}")
        except TfdataDoctorError as error:
            errors.append(str(error))
        except MemoryError:
            remedy = "Reading takes up to twice the file's size, for each of --jobs."
            errors.append(f"{path}: there is not enough memory. {remedy}")
        else:
            warnings += [f"{error} Using {path} instead." for error in errors]
            warnings += [f"{path}: {warning}" for warning in trace.warnings]
            if trace.recorded > LARGE_TRACE_EVENTS:
                # A tree's stages refer to each other, and would hold their arrays through the next host.
                gc.collect()
            return HostOutcome(files, pipelines, tuple(warnings))
    return HostOutcome(files, errors=tuple(errors))


def diagnose_trace(
    trace: Trace, context: Context, files: HostFiles, options: Options
) -> tuple[result.Pipeline, ...]:
    pipelines = measure_pipelines(trace, context)
    if not pipelines:
        raise load.explain_no_pipeline(trace)
    described = [describe(one, files, options, reader_of(one, options.loops)) for one in pipelines]
    # One line of code often builds both the training and the validation pipeline.
    seen, named = Counter[str](), []
    for pipeline in sorted(described, key=lambda pipeline: -pipeline.calls):
        seen[pipeline.name] += 1
        number = seen[pipeline.name]
        named.append(replace(pipeline, name=f"{pipeline.name} #{number}") if number > 1 else pipeline)
    return tuple(named)
