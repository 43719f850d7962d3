import click

from tfdata_doctor.cli import gates
from tfdata_doctor.cli.output import Output, output_options


@click.command("compare")
@click.argument("before", type=click.Path(readable=False))
@click.argument("after", type=click.Path(readable=False))
@output_options()
@click.option(
    "--fail-on-regression",
    "limit",
    type=gates.Percent(),
    help="Exit with 1 if a step takes this much longer, and that is not noise.",
)
def command(
    before: str, after: str, format_: str | None, outputs: tuple[str, ...], limit: float | None
) -> None:
    """Show what a change did.

    BEFORE and AFTER are each a logdir, a run folder, a trace or a saved JSON report.
    """
    from tfdata_doctor.analysis.survey import Survey
    from tfdata_doctor.cli.executors import Executors
    from tfdata_doctor.cli.progress import progress_bar
    from tfdata_doctor.comparison import compare

    output = Output.checked(outputs, format_, [before, after])
    sides = []
    for path in (before, after):
        with progress_bar("Reading traces") as progress:
            sides.append(Survey(executor_for=Executors(None, None), progress=progress).of(path)[0])
    comparison = compare(*sides)
    output.write(comparison)
    gates.exit_if_tripped(gates.regression(comparison, limit))
