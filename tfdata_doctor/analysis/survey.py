"""Choose the runs under a path, and diagnose their hosts, in parallel if there is an executor."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tfdata_doctor import units
from tfdata_doctor.analysis import gather, saved
from tfdata_doctor.analysis.host import HostOutcome, diagnose_host
from tfdata_doctor.analysis.job import diagnose_job, stored
from tfdata_doctor.analysis.job.roles import loops_in
from tfdata_doctor.analysis.options import Options
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.ledger import Ledger
from tfdata_doctor.result import Result
from tfdata_doctor.rules.data_faults import data_faults
from tfdata_doctor.trace.runs import HostFiles, Run, choose_run, find_runs

if TYPE_CHECKING:
    from concurrent.futures import Executor

MOST_MESSAGES = 5
_WORKER_REMEDY = (
    "Check that the workers have enough memory and this version of tfdata-doctor, or use --jobs 1."
)

Task = tuple[HostFiles, Options]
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
        logdir, job = stored.logdir_and_job(path)
        runs = find_runs(logdir, warnings)
        wanted = job if self.run is None else self.run
        candidates = [choose_run(runs, wanted)] if wanted is not None else runs
        outcomes: list[HostOutcome] = []
        for batch in [candidates] if self.all_runs else [[run] for run in candidates]:
            outcomes += self._of_runs(batch, warnings)
            if any(outcome.pipelines for outcome in outcomes):
                break
        errors = _abridged([error for outcome in outcomes for error in outcome.errors])
        pipelines = gather.ordered_pipelines(outcomes)
        if not pipelines:
            raise TfdataDoctorError("\n".join(errors or warnings))
        warnings += [f"Skipped {error}" for error in errors]
        warnings += _abridged([warning for outcome in outcomes for warning in outcome.warnings])
        if len(candidates) > 1 and not self.all_runs:
            warnings.append(
                f"Found {units.plural(len(runs), 'run')}, and analysed the newest usable one, "
                f"{pipelines[0].run}. {self.how_to_choose}"
            )
        lead = next(one for one in outcomes if any(pipeline is pipelines[0] for pipeline in one.pipelines))
        faults = data_faults(lead.data, self.options.ignore) if lead.data else None
        result = replace(gather.result(path, pipelines, tuple(warnings), lead.job), data_faults=faults)
        covered = {pipeline.run for pipeline in pipelines}
        return result, [run for run in runs if run.name in covered]

    def _of_runs(self, runs: Sequence[Run], warnings: list[str]) -> list[HostOutcome]:
        """One outcome for each host of each run."""
        hosts: list[tuple[HostFiles, Ledger | None, list[Task]]] = []
        for run in runs:
            ledgers, windows = stored.ledgers_of(run, warnings), defaultdict(list)
            for files in run.hosts:
                windows[files.host].append(files)
            for host in sorted(windows.keys() | ledgers.keys()):
                if ledger := ledgers.get(host):
                    tasks = self._tasks(windows[host], ledger)
                else:
                    tasks = [(windows[host][0]._replace(run=run.name), self.options)]
                hosts.append((HostFiles(run.name, host, (), None), ledger, tasks))
        tasks = [task for *_, tasks in hosts for task in tasks]
        with self.executor_for([files for files, _ in tasks]) as executor:
            done = iter(list(self._here(tasks)) if executor is None else self._through(executor, tasks))
        return [
            self._of_job(files, ledger, [next(done) for _ in tasks]) if ledger else next(done)
            for files, ledger, tasks in hosts
        ]

    def _tasks(self, windows: list[HostFiles], ledger: Ledger) -> list[Task]:
        known = {window.run: window for window in ledger.windows}
        named = [files._replace(run=files.run.rpartition("/")[2]) for files in windows]
        return [(one, self.options._replace(loops=loops_in(known.get(one.run), ledger))) for one in named]

    def _of_job(self, files: HostFiles, ledger: Ledger, windows: list[HostOutcome]) -> HostOutcome:
        seen = [pipeline for window in windows for pipeline in window.pipelines]
        job, pipelines = diagnose_job(replace(ledger, host=files.host), files.run, seen, self.options)
        warnings = tuple(text for window in windows for text in window.warnings)
        errors = tuple(text for window in windows for text in window.errors)
        return HostOutcome(files, pipelines, warnings, errors, job, ledger.data)

    def _here(self, tasks: Sequence[Task]) -> Iterator[HostOutcome]:
        done = 0.0

        def advance(share: float) -> None:
            nonlocal done
            done += share
            self.progress(min(done / len(tasks), 1.0))

        for number, task in enumerate(tasks):
            done = number
            yield diagnose_host(*task, advance)

    def _through(self, executor: Executor, tasks: Sequence[Task]) -> list[HostOutcome]:
        from concurrent.futures import as_completed

        futures = [executor.submit(diagnose_host, *task) for task in tasks]
        try:
            for done, _ in enumerate(as_completed(futures), 1):
                self.progress(done / len(tasks))
        finally:
            for future in futures:
                future.cancel()
        return [
            HostOutcome(host, errors=(f"{host.traces[0]}: its worker failed ({error!r}). {_WORKER_REMEDY}",))
            if (error := future.exception())
            else future.result()
            for (host, _), future in zip(tasks, futures, strict=True)
        ]


def _abridged(messages: list[str]) -> list[str]:
    if len(messages) <= MOST_MESSAGES:
        return messages
    return [*messages[: MOST_MESSAGES - 1], f"{len(messages) - MOST_MESSAGES + 1} more files with problems."]
