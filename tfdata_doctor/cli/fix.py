"""`tfdata-doctor fix`"""

import json
import os
import signal
import sys

import click

from tfdata_doctor.cli.run import script_arguments
from tfdata_doctor.cli.tune import allow_option, time_budget_option
from tfdata_doctor.confinement.terms import Mechanism
from tfdata_doctor.errors import Refused, TfdataDoctorError
from tfdata_doctor.terminal import tell
from tfdata_doctor.trials.request import MENDING

TIME_BUDGET_S = 300.0
EXIT_INTERRUPTED = 130
_PROMISES = {
    Mechanism.OVERLAY: "What it writes goes to a private overlay, and is thrown away.",
    Mechanism.BAN: "It runs in a copy of the project, and the system forbids it to write anywhere else.",
    Mechanism.NONE: "Nothing stops it from changing your files.",
}


@click.command(
    short_help="Try the patches on a training script, and print those that work as a diff.",
    context_settings={"allow_interspersed_args": False},
)
@allow_option(MENDING)
@click.option("--write", is_flag=True, help="Also write the changes into your files.")
@click.option("--unconfined", is_flag=True, help="Let the trial runs change your files, and send requests.")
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
    unconfined: bool,
    time_budget: float,
    format_: str,
) -> None:
    """Make a training script faster, and print a diff that was measured on its own model.

    Starts the script or notebook at most three times, and times a few seconds of each loop. A patch is kept
    if the data stays the same and the job gets faster. One that needs --allow is measured without it too.
    Options go before SCRIPT; everything after it is the script's. Faults in the data
    are shown, and mended only with `--allow data-faults`, which `all` does not include.

    \b
      tfdata-doctor fix train.py --epochs 3 | git apply
      tfdata-doctor fix --allow all --write -m project.train
    """
    from tfdata_doctor.cli.progress import progress_bar
    from tfdata_doctor.collect.script import Script
    from tfdata_doctor.failures import require_tensorflow
    from tfdata_doctor.report import json_report
    from tfdata_doctor.trials.script.fix_report import as_markdown, as_text
    from tfdata_doctor.trials.script.trial import VARIABLE
    from tfdata_doctor.trials.script.whole_script import WholeScript

    target = Script(script, arguments, is_module)
    target.check()
    require_tensorflow()
    _check_can_run()
    mechanism = Mechanism.NONE if unconfined else _mechanism(script)
    tell("note", f"This runs {script} up to three times, with {VARIABLE}=1 set. {_PROMISES[mechanism]}")
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with progress_bar() as progress:
        result, sources = WholeScript(target, time_budget, mechanism, progress).fixed(allow)
    print(as_text(result, sys.stderr), end="", file=sys.stderr)
    report = json_report.dumps(result.to_dict()) if format_ == "json" else as_markdown(result)
    click.echo(bytes(sources.diff()) if format_ == "diff" else report.encode(), nl=False)
    if result.interrupted:
        sys.exit(EXIT_INTERRUPTED)
    if write and result.diff:
        sources.write()
        tell("note", f"Wrote {', '.join(sources.patched)}")


def _check_can_run() -> None:
    from tfdata_doctor.confinement.services import NEEDS_PEERS

    if sys.platform == "win32":
        raise TfdataDoctorError(
            "fix cannot confine its trial runs on Windows. Run it in WSL, "
            "or use `tfdata-doctor run`, which prints the patches without trying them."
        )
    try:
        tasks = sum(map(len, json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {}).values()))
    except (ValueError, AttributeError, TypeError):
        raise TfdataDoctorError("TF_CONFIG does not describe a cluster. Correct it, or unset it.") from None
    if tasks > 1:
        raise TfdataDoctorError(NEEDS_PEERS)


def _mechanism(script: str) -> Mechanism:
    from tfdata_doctor.confinement.enclosure import strongest

    try:
        return strongest()
    except Refused as reasons:
        danger = (
            f"This system cannot keep a trial run from changing your files ({reasons}). "
            f"{script} would run up to three times, and may overwrite or remove whatever a real run does."
        )
    if not sys.stdin.isatty():
        raise TfdataDoctorError(f"{danger} Give --unconfined to accept that.")
    tell("warning", danger)
    if not click.confirm("Run it all the same?", err=True):
        raise TfdataDoctorError("Nothing was run. `tfdata-doctor run` prints the patches from one real run.")
    return Mechanism.NONE
