"""Choose a mechanism, prepare a command for it, and explain a failure that it caused."""

import contextlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfdata_doctor.confinement import diversion, mirror, services
from tfdata_doctor.confinement.terms import VARIABLE, Mechanism, Terms, is_within
from tfdata_doctor.errors import Refused, TfdataDoctorError

_PACKAGE = str(Path(__file__).parent.parent)
_FRAME = re.compile(r'File "([^"<]+)", line (\d+)')
_REFUSAL = re.compile(
    "Permission denied|read-?only (file|database)|unable to open database|cross-device|resource busy|"
    f"too large for defined|not permitted|{services.TrialMayNotSend.__name__}",
    re.IGNORECASE,
)
_TRY_TO_WRITE = "import sys\ntry: open(sys.argv[1], 'w')\nexcept OSError: pass"


class Enclosure:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.scratch = terms, Path(terms.scratch)

    def inside(self, path: str) -> str:
        """What the command is to call this path."""
        return mirror.mirrored(self.terms, path)

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        folder = self.inside(self.terms.folders[0])
        own = {
            VARIABLE: json.dumps(self.terms),
            "PYTHONDONTWRITEBYTECODE": "1",
            "HOME": self.inside(os.path.expanduser("~")),
            "PWD": folder,
        }
        if self.terms.mechanism is not Mechanism.OVERLAY:
            own["TMPDIR"] = self.terms.scratch
        return subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.launcher", *command],
            env={**environment, **services.environment(self.terms.scratch), **own},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            **options,
        )

    def outside(self, text: str) -> str:
        """Output of the command, with the user's own paths."""
        return text.replace(mirror.root_of(self.terms), "").replace(self.terms.place("diverted"), "")

    def obstacle(self, output: str) -> str:
        """Where the confinement stopped a command that failed with this output, if it did."""
        if _REFUSAL.search(output[-2000:]) and (lines := self._users_lines(output)):
            return f"It stopped at {lines[-1]}, since a trial run may change nothing outside its own folder."
        log = self.scratch / diversion.LOG
        for entry in log.read_text().split("\0")[:-1] if log.exists() else ():
            path, lines = self.outside(entry.rpartition("\n")[2]), self._users_lines(self.outside(entry))
            if lines and path in output[-2000:]:
                return f"It needs {path}, which {lines[0]} may not write in a trial run."
        return ""

    def _users_lines(self, traceback: str) -> list[str]:
        return [
            f"{os.path.relpath(file)}:{line}"
            for file, line in _FRAME.findall(traceback)
            if is_within(os.path.realpath(file), *self.terms.folders)
            and not is_within(file, _PACKAGE, sysconfig.get_path("stdlib"))
            and "-packages/" not in file
        ]


@contextlib.contextmanager
def enclosure(
    mechanism: Mechanism, folders: Sequence[str], sources: Mapping[str, bytes]
) -> Iterator[Enclosure]:
    """`folders` hold the project's code, beside the current one. `sources` stand in for files."""
    with tempfile.TemporaryDirectory(prefix="tfdata-doctor-", ignore_cleanup_errors=True) as scratch:
        terms = Terms(mechanism, os.path.realpath(scratch), [os.getcwd(), *folders], {})
        for number, (path, data) in enumerate(sources.items()):
            terms.replaced[os.path.realpath(path)] = terms.place(f"source-{number}")
            Path(terms.place(f"source-{number}")).write_bytes(data)
        if mechanism is not Mechanism.OVERLAY:
            try:
                mirror.Mirror(terms).build()
            except OSError as error:
                raise TfdataDoctorError(
                    f"Cannot copy the project for a trial run: {error}. "
                    "Run fix from the project's own folder, with TMPDIR set to a folder that has room."
                ) from error
        yield Enclosure(terms)


def strongest() -> Mechanism:
    """The first that is seen to protect a file. Raises Refused if none does."""
    reasons = []
    for mechanism in (Mechanism.OVERLAY, Mechanism.BAN) if sys.platform == "linux" else (Mechanism.BAN,):
        with tempfile.NamedTemporaryFile() as file, enclosure(mechanism, [], {}) as place:
            Path(file.name).write_text("kept")
            command = [sys.executable, "-S", "-c", _TRY_TO_WRITE, file.name]
            process = place.start(command, os.environ, stderr=subprocess.PIPE)
            said = process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
            if not process.returncode and file.read():
                return mechanism
        reasons.append(f"{mechanism.value}: {said or 'a write got through'}")
    raise Refused("; ".join(reasons))
