"""Choose the runs under a path, and diagnose their hosts, in parallel if there is an executor."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tfdata_doctor import units
from tfdata_doctor.analysis import gather, saved
from tfdata_doctor.analysis.host import HostOutcome, diagnose_host
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.result import Result
from tfdata_doctor.trace.runs import HostFiles, Run, choose_run, find_runs

if TYPE_CHECKING:
    from concurrent.futures import Executor

MOST_MESSAGES = 5

ExecutorFor = Callable[[Sequence[HostFiles]], contextlib.AbstractContextManager["Executor | None"]]


class Survey(NamedTuple):
    options: Options = Options()
    run: str | None = None
    all_runs: bool = False
    executor_for: ExecutorFor = lambda hosts: contextlib.nullcontext()
    progress: Callable[[float], None] = lambda share: None  # told the share of the work that is done
    how_to_choose: str = "Give a run's folder to choose another."
    profile_options: Sequence[str] = ()  # the names of those given that a saved report cannot honour

    def of(self, path: str) -> tuple[Result, list[Run]]:
        """The result, and the runs that it covers. A saved report is opened as it is, and covers none."""
        if saved.is_report(path):
            if self.profile_options:
                raise TfdataDoctorError(
                    f"{path} is a saved report, and {self.profile_options[0]} needs a profile. "
                    "Give the logdir instead."
                )
            return saved.load(path), []
        warnings: list[str] = []
        runs = find_runs(path, warnings)
        candidates = [choose_run(runs, self.run)] if self.run is not None else runs
        outcomes: list[HostOutcome] = []
        for batch in [candidates] if self.all_runs else [[run] for run in candidates]:
            outcomes += self._diagnose([host for run in batch for host in run.hosts])
            if not all(outcome.errors for outcome in outcomes):
                break
        errors = _abridged([error for outcome in outcomes for error in outcome.errors])
        pipelines = gather.ordered_pipelines(outcomes)
        if not pipelines:
            raise TfdataDoctorError("\n".join(errors))
        warnings += [f"Skipped {error}" for error in errors]
        warnings += _abridged([warning for outcome in outcomes for warning in outcome.warnings])
        if len(candidates) > 1 and not self.all_runs:
            warnings.append(
                f"Found {units.plural(len(runs), 'run')}, and analysed the newest usable one, "
                f"{pipelines[0].run}. {self.how_to_choose}"
            )
        result = Result(path, pipelines, gather.host_groups(pipelines), tuple(warnings))
        covered = {pipeline.run for pipeline in pipelines}
        return result, [run for run in runs if run.name in covered]

    def _diagnose(self, hosts: Sequence[HostFiles]) -> list[HostOutcome]:
        with self.executor_for(hosts) as executor:
            return list(self._here(hosts)) if executor is None else self._through(executor, hosts)

    def _here(self, hosts: Sequence[HostFiles]) -> Iterator[HostOutcome]:
        done = 0.0

        def advance(share: float) -> None:
            nonlocal done
            done += share
            self.progress(min(done / len(hosts), 1.0))

        for number, host in enumerate(hosts):
            done = number
            yield diagnose_host(host, self.options, advance)

    def _through(self, executor: Executor, hosts: Sequence[HostFiles]) -> list[HostOutcome]:
        from concurrent.futures import as_completed

        futures = [executor.submit(diagnose_host, host, self.options) for host in hosts]
        try:
            for done, _ in enumerate(as_completed(futures), 1):
                self.progress(done / len(hosts))
        finally:
            for future in futures:
                future.cancel()
        outcomes = []
        for host, future in zip(hosts, futures, strict=True):
            if error := future.exception():
                remedy = (
                    "Check that the workers have enough memory and this version of tfdata-doctor, or use "
                    "--jobs 1."
                )
                outcomes.append(
                    HostOutcome(host, errors=(f"{host.traces[0]}: its worker failed ({error!r}). {remedy}",))
                )
            else:
                outcomes.append(future.result())
        return outcomes


def _abridged(messages: list[str]) -> list[str]:
    if len(messages) <= MOST_MESSAGES:
        return messages
    return [*messages[: MOST_MESSAGES - 1], f"{len(messages) - MOST_MESSAGES + 1} more files with problems."]
