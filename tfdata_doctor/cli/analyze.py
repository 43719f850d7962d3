import json
import os
import sys

import click

from tfdata_doctor.cli.explain import complete_rule


@click.command("analyze")
@click.argument("path", type=click.Path(readable=False))
@click.option(
    "--format", "format_", type=click.Choice(["text", "json"]), default="text", help="What to print."
)
@click.option("--run", metavar="NAME", help="Analyse this run, not the newest. Part of its name is enough.")
@click.option("--all-runs", is_flag=True, help="Analyse every run.")
@click.option(
    "--cores", type=float, metavar="N", help="The core count, if the trace lacks it; or ask what if."
)
@click.option(
    "--ignore", metavar="RULE", multiple=True, shell_complete=complete_rule, help="Switch a rule off."
)
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Read this many hosts at once.")
@click.option("--scheduler", metavar="ADDRESS", help="Read the hosts on this Dask cluster.")
@click.option(
    "-v", "--verbose", is_flag=True, help="Show every stage, host and finding, and the trace's names."
)
def command(
    *,
    path: str,
    format_: str,
    run: str | None,
    all_runs: bool,
    cores: float | None,
    ignore: tuple[str, ...],
    jobs: int | None,
    scheduler: str | None,
    verbose: bool,
) -> None:
    """Diagnose a profile. PATH is a logdir, a run folder or a file, or a URL such as gs://bucket/logs."""
    from tfdata_doctor.analysis.host import Options
    from tfdata_doctor.analysis.survey import Survey
    from tfdata_doctor.cli.executors import Executors
    from tfdata_doctor.cli.progress import progress_bar
    from tfdata_doctor.diagnosis import checked_cores
    from tfdata_doctor.files import is_url
    from tfdata_doctor.report import terminal, text
    from tfdata_doctor.rules.registry import rule_named

    if run is not None and all_runs:
        raise click.UsageError("Give --run or --all-runs, not both.")
    ignored = frozenset(rule_named(name.strip()).id for names in ignore for name in names.split(","))
    if scheduler and not is_url(path):
        path = os.path.abspath(path)  # The workers have another working directory.
    with progress_bar("Reading traces") as progress:
        survey = Survey(
            Options(checked_cores(cores), ignored), run, all_runs, Executors(jobs, scheduler), progress
        )
        result, _ = survey.of(path)
    for warning in result.warnings:
        terminal.tell("warning", warning)
    if format_ == "json":
        print(json.dumps(result.to_dict(), indent=2))
    else:
        text.show(result, sys.stdout, verbose)
