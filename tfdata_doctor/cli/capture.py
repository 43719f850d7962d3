"""`tfdata-doctor capture`"""

import click

from tfdata_doctor.cli.output import Output
from tfdata_doctor.files import DEFAULT_LOGDIR, absolute
from tfdata_doctor.terminal import tell


@click.command()
@click.argument("addresses", nargs=-1, required=True, metavar="HOST:PORT...")
@click.option(
    "--duration", type=float, default=5.0, show_default=True, metavar="SECONDS", help="How long to record."
)
@click.option(
    "--logdir",
    default=DEFAULT_LOGDIR,
    show_default=True,
    metavar="DIR",
    help="Where the jobs save the profile. For other machines, choose storage that they share with this one.",
)
@click.option("--no-attach", is_flag=True, help="Do not write the HTML and JSON reports beside the profile.")
def command(addresses: tuple[str, ...], *, duration: float, logdir: str, no_attach: bool) -> None:
    """Profile running jobs, and diagnose them.

    Each job must have called tf.profiler.experimental.server.start(PORT). That server writes the profile on
    its own machine. It listens on every interface and has no authentication, so keep its port behind a
    firewall.
    """
    from tfdata_doctor.collect import remote
    from tfdata_doctor.collect.answers import analyze_command
    from tfdata_doctor.diagnosis import diagnose
    from tfdata_doctor.report.attach import attach

    logdir = absolute(logdir)  # Each job has a working directory of its own.
    folder = remote.capture(addresses, logdir, duration)
    tell(
        "note",
        "A profiler server has no authentication: whoever reaches its port can make the job write files.",
    )
    if folder is None:
        tell(
            "warning",
            f"Each job wrote its profile on its own machine, in {logdir}, which this one cannot see. "
            "Copy that folder here and run `tfdata-doctor analyze` on it, or give a shared --logdir.",
        )
        return
    tell("note", f"The jobs saved their profile. To see this again: {analyze_command(folder)}")
    diagnosis = diagnose(folder)
    Output({}, "text").write(diagnosis)
    if not no_attach:
        tell(*attach(diagnosis, folder))
