"""`tfdata-doctor run`"""

import sys

import click

from tfdata_doctor.cli.output import Command
from tfdata_doctor.files import DEFAULT_LOGDIR


def script_arguments(command: Command) -> Command:
    """What one would give `python`."""
    is_module = click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as in `python -m`.")
    arguments = click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
    return is_module(click.argument("script")(arguments(command)))


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--logdir", default=DEFAULT_LOGDIR, show_default=True, metavar="DIR", help="Where to save the profile."
)
@click.option("--stop", is_flag=True, help="End the script once the diagnosis is printed.")
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    metavar="STEPS",
    help="Steps to skip first. 0 puts the cold start in the window.  [default: 10 steps and 1 s]",
)
@click.option("--steps", type=click.IntRange(min=1), metavar="STEPS", help="Length of the window in steps.")
@click.option("--duration", type=float, metavar="SECONDS", help="Length of the window in seconds.")
@click.option("--no-attach", is_flag=True, help="Do not write the HTML and JSON reports beside the profile.")
@click.option("-v", "--verbose", is_flag=True, help="Show every stage, note and finding in full.")
@script_arguments
def command(
    script: str,
    arguments: tuple[str, ...],
    *,
    logdir: str,
    is_module: bool,
    stop: bool,
    warmup: int | None,
    steps: int | None,
    duration: float | None,
    no_attach: bool,
    verbose: bool,
) -> None:
    """Run a training script or notebook unchanged, and diagnose its input pipeline.

    Skips warm-up, profiles a window of steps that sizes itself, prints the diagnosis, and lets the script
    carry on. Options go before SCRIPT; everything after it is the script's. The exit status is the script's.

    \b
      tfdata-doctor run train.py --epochs 3
      tfdata-doctor run train.ipynb
      tfdata-doctor run --stop -m project.train
    """
    from tfdata_doctor.collect.script import Script
    from tfdata_doctor.collect.script_run import run_script
    from tfdata_doctor.collect.window.schedule import Schedule

    plan = Schedule(warmup, steps, duration)
    try:
        status = run_script(
            Script(script, arguments, is_module),
            logdir,
            plan,
            stop=stop,
            attach=not no_attach,
            verbose=verbose,
        )
    except KeyboardInterrupt as interrupt:  # During the last diagnosis. Click would exit with 1.
        status = interrupt
    sys.exit(status)  # type: ignore[arg-type]
