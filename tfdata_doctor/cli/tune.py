"""`tfdata-doctor tune`"""

import contextlib
import os
import sys
from collections.abc import Callable

import click

from tfdata_doctor.cli.output import Command
from tfdata_doctor.trials.request import PERMISSIONS, TIME_BUDGET_S

_NOT_NEGATIVE = click.FloatRange(min=0)


def allow_option(*beyond_all: str) -> Callable[[Command], Command]:
    return click.option(
        "--allow",
        type=click.Choice([*PERMISSIONS, "all", *beyond_all]),
        multiple=True,
        callback=lambda _, __, words: (
            frozenset([*words, *PERMISSIONS] if "all" in words else words) - {"all"}
        ),
        help="Also try this kind of change, which may alter the elements or their order. Can be repeated.",
    )


def time_budget_option(default: float) -> Callable[[Command], Command]:
    return click.option(
        "--time-budget",
        type=_NOT_NEGATIVE,
        default=default,
        metavar="SECONDS",
        help=f"About how long to spend at most.  [default: {default:g}]",
    )


@click.command("tune", short_help="Apply the fixes to a dataset, and keep those that work.")
@click.argument("target", metavar="MODULE:FUNCTION")
@click.option(
    "--step-time",
    type=_NOT_NEGATIVE,
    default=0.0,
    metavar="SECONDS",
    help="How long the model spends on each element.  [default: 0]",
)
@allow_option()
@time_budget_option(TIME_BUDGET_S)
@click.option(
    "--memory-budget",
    type=_NOT_NEGATIVE,
    metavar="MB",
    help="The most that a cache may take.  [default: a quarter of the available memory]",
)
def command(
    target: str, step_time: float, allow: frozenset[str], time_budget: float, memory_budget: float | None
) -> None:
    """Try the fixes on a dataset, measure each, and print the code of those that work.

    FUNCTION takes no arguments and returns a tf.data.Dataset. MODULE is a module name or a .py file:

    \b
        tfdata-doctor tune train.py:make_dataset --step-time 0.02 --allow reorder
    """
    from tfdata_doctor import trials
    from tfdata_doctor.cli.progress import progress_bar
    from tfdata_doctor.trials import request
    from tfdata_doctor.trials import target as targets

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # The profiler logs five lines for each capture.
    # Only the report goes to standard output, whatever the user's code prints.
    with contextlib.redirect_stdout(sys.stderr):
        checked = request.checked(
            targets.load(target),
            step_time,
            allow,
            time_budget,
            None if memory_budget is None else memory_budget * 1e6,
        )
        with progress_bar() as progress:
            result = trials.run(checked, progress)
    click.echo(result)
