import os

import click

from tfdata_doctor.cli import gates
from tfdata_doctor.cli.explain import complete_rule
from tfdata_doctor.cli.imports import quick_imports
from tfdata_doctor.cli.output import Output, output_options
from tfdata_doctor.terminal import tell


@click.command("analyze")
@click.argument("path", type=click.Path(readable=False))
@output_options("diff")
@click.option("--attach", is_flag=True, help="Also write the HTML and JSON reports beside the profile.")
@click.option("--fail-on-input-bound", is_flag=True, help="Exit with 1 if training is input-bound.")
@click.option(
    "--fail-on-data-fault", is_flag=True, help="Exit with 1 if the data has a fault, such as a leak."
)
@click.option(
    "--max-wait",
    type=gates.Percent(100),
    help="Exit with 1 if training waits more than this share of the time.",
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
@click.option("-v", "--verbose", is_flag=True, help="Show every stage, host, note and finding in full.")
def command(
    *,
    path: str,
    format_: str | None,
    outputs: tuple[str, ...],
    attach: bool,
    fail_on_input_bound: bool,
    fail_on_data_fault: bool,
    max_wait: float | None,
    run: str | None,
    all_runs: bool,
    cores: float | None,
    ignore: tuple[str, ...],
    jobs: int | None,
    scheduler: str | None,
    verbose: bool,
) -> None:
    """Diagnose a profile.

    PATH is a logdir, a run folder, a trace or a saved JSON report, or a URL such as gs://bucket/logs.
    """
    with quick_imports():
        from tfdata_doctor.analysis.options import Options
        from tfdata_doctor.analysis.survey import Survey
        from tfdata_doctor.cli.executors import Executors
        from tfdata_doctor.cli.progress import progress_bar
        from tfdata_doctor.diagnosis import checked_cores
        from tfdata_doctor.files import is_url
        from tfdata_doctor.report import attach as attaching
        from tfdata_doctor.rules.registry import rule_named

    if run is not None and all_runs:
        raise click.UsageError("Give --run or --all-runs, not both.")
    ignored = frozenset(rule_named(name.strip()).id for names in ignore for name in names.split(","))
    output = Output.checked(outputs, format_, [path])
    if scheduler and not is_url(path):
        path = os.path.abspath(path)  # The workers have another working directory.
    given = {"--attach": attach, "--run": run, "--cores": cores, "--ignore": ignore}
    with progress_bar("Reading traces") as progress:
        result, runs = Survey(
            Options(checked_cores(cores), ignored),
            run,
            all_runs,
            Executors(jobs, scheduler),
            progress,
            how_to_choose="Choose with --run NAME or --all-runs.",
            profile_options=[name for name, value in given.items() if value],
        ).of(path)
    for each in runs if attach else ():
        tell(*attaching.attach(attaching.part_for_run(result, each.name), each.folder, "Attached"))
    output.write(result, verbose=verbose)
    faults = gates.data_faults(result) if fail_on_data_fault else ()
    gates.exit_if_tripped([*faults, *gates.waiting(result, fail_on_input_bound, max_wait)])
