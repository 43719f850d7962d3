"""`tfdata-doctor demo`"""

import os

import click

from tfdata_doctor.errors import TfdataDoctorError

DEFAULT_OUTPUT = "tfdata-doctor-demo.html"
# Listed here too, so that --help needs no TensorFlow.
NAMES = ("prefetch", "interleave", "map", "cache", "vectorize", "whole")


@click.command("demo", short_help="Take a tour of the common faults and their fixes.")
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="[EXPERIMENT]...")
@click.option("-o", "--output", default=DEFAULT_OUTPUT, show_default=True, metavar="FILE", help="The page.")
def command(names: tuple[str, ...], output: str) -> None:
    """Run the experiments of TensorFlow's tf.data performance guide, and write one HTML page.

    Each shows the diagnosis of a slow pipeline, and its time and timeline before and after the fix.
    All of them take about a minute. To run fewer, name some of: prefetch, interleave, map, cache,
    vectorize, whole.
    """
    from tfdata_doctor.failures import require_tensorflow
    from tfdata_doctor.files import is_url, write_atomically

    if not is_url(output) and (os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or ".")):
        raise TfdataDoctorError(f"Cannot write {output}. Name a file in a folder that exists.")
    require_tensorflow()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # The profiler logs five lines for each capture.
    from tfdata_doctor.demo import experiments, page, timed_runs

    chosen = [each for each in experiments.EXPERIMENTS if not names or each.name in names]
    outcomes = []
    for number, experiment in enumerate(chosen, 1):
        click.echo(f"Running {number} of {len(chosen)}: {experiment.title}…", err=True)
        outcomes.append(timed_runs.run_experiment(experiment))
    write_atomically(output, page.render(outcomes))
    click.echo(page.summary(outcomes))
    click.echo(f"The diagnoses and timelines are in {output}", err=True)
