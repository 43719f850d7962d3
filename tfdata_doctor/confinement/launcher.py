"""Confine this process, while it has one thread, and then become the command."""

import os
import sys

from tfdata_doctor.confinement import private_view, write_ban
from tfdata_doctor.confinement.terms import Mechanism, Terms


def launch(terms: Terms, command: list[str]) -> None:
    if terms.mechanism is Mechanism.OVERLAY:
        private_view.enter(terms)
    elif terms.mechanism is Mechanism.BAN and sys.platform == "darwin":
        command = [*write_ban.sandboxed(terms.scratch), *command]
    elif terms.mechanism is Mechanism.BAN:
        write_ban.impose(terms.scratch, write_ban.landlock_version())
    startup = os.path.join(os.path.dirname(__file__), "startup")
    search = os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH"))))
    os.execve(command[0], command, os.environ | {"PYTHONPATH": search})


if __name__ == "__main__":
    try:
        launch(Terms.inherited(), sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
