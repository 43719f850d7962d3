"""The `tfdata-doctor` command. Each subcommand is the `command` of the module with its name."""

import contextlib
import importlib
import sys

import click

from tfdata_doctor._version import __version__
from tfdata_doctor.cli import streams
from tfdata_doctor.errors import TfdataDoctorError

COMMANDS = ("analyze", "run", "fix", "capture", "compare", "tune", "explain", "demo")
EXIT_GATE_TRIPPED = 1
EXIT_UNUSABLE = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tfdata-doctor")
def group() -> None:
    """Is the tf.data input pipeline slowing your training, where, and what should you change?"""


def main() -> None:
    # Under `run` the streams are the script's, and must stay as they are.
    guarded = contextlib.nullcontext if sys.argv[1:2] == ["run"] else streams.guarded
    with guarded("stderr"):
        try:
            with guarded("stdout"):
                group(prog_name="tfdata-doctor")
        except SystemExit as stop:
            if not isinstance(stop.code, KeyboardInterrupt):
                raise
            # Python then cleans up and dies of SIGINT, which tells a shell to stop its loop too.
            sys.excepthook = lambda *_: None
            raise KeyboardInterrupt from None
        except TfdataDoctorError as error:
            from tfdata_doctor.terminal import tell

            tell("error", str(error))
            sys.exit(EXIT_UNUSABLE)
