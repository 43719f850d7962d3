"""`tfdata-doctor fix`"""

import signal
import sys

import click

from tfdata_doctor.cli.run import script_arguments
from tfdata_doctor.cli.tune import allow_option, time_budget_option
from tfdata_doctor.terminal import tell

TIME_BUDGET_S = 300.0
EXIT_INTERRUPTED = 130


@click.command(
    short_help="Try the patches on a training script, and print those that work as a diff.",
    context_settings={"allow_interspersed_args": False},
)
@allow_option
@click.option("--write", is_flag=True, help="Also write the changes into your files.")
@time_budget_option(TIME_BUDGET_S)
@click.option(
    "--format",
    "format_",
    type=click.Choice(["diff", "json", "markdown"]),
    default="diff",
    help="What goes to standard output.  [default: diff]",
)
@script_arguments
def command(
    script: str,
    arguments: tuple[str, ...],
    *,
    is_module: bool,
    allow: frozenset[str],
    write: bool,
    time_budget: float,
    format_: str,
) -> None:
    """Make a training script faster, and print a diff that was measured on its own model.

    Runs the script several times, for a few seconds each. A patch is kept if the data stays the same and
    the loop gets faster. Options go before SCRIPT; everything after it is the script's.

    \b
      tfdata-doctor fix train.py --epochs 3 | git apply
      tfdata-doctor fix --allow all --write -m project.train
    """
    from tfdata_doctor.cli.progress import progress_bar
    from tfdata_doctor.collect.script import Script
    from tfdata_doctor.failures import require_tensorflow
    from tfdata_doctor.report.formats import render
    from tfdata_doctor.trials import script as renderers
    from tfdata_doctor.trials.script.trial import VARIABLE
    from tfdata_doctor.trials.script.whole_script import WholeScript
    from tfdata_doctor.trials.search import Budget

    target = Script(script, arguments, is_module)
    target.check()
    require_tensorflow()
    tell(
        "note",
        f"This runs {script} several times, with {VARIABLE}=1 set. Checkpoints, summaries and the files "
        "that Python writes are kept away from your real ones. Uploads, databases, other programs and "
        "what it deletes before training are not guarded.",
    )
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with progress_bar() as progress:
        result, sources = WholeScript(target, Budget(time_budget, progress)).fixed(allow)
    print(render(result, "text", renderers.__name__, stream=sys.stderr), end="", file=sys.stderr)
    printed = sources.diff() if format_ == "diff" else render(result, format_, renderers.__name__).encode()
    click.echo(printed, nl=False)
    if result.interrupted:
        sys.exit(EXIT_INTERRUPTED)
    if write and result.changes:
        sources.write()
        tell("note", f"Wrote {', '.join(sources.patched)}")
