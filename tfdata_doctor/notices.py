"""Write to the script's streams, so that a closed pipe or a full disk is never the script's problem."""

import contextlib
import io
import os
import signal
import sys
import threading
from typing import TextIO

from tfdata_doctor.terminal import printable


def say(kind: str, message: str) -> None:
    """Print a warning or a note on standard error."""
    write(sys.stderr, f"tfdata-doctor: {kind}: {printable(message)}\n")


def write(stream: TextIO, text: str) -> None:
    thread = threading.Thread(target=_write, args=(stream, text), name="tfdata-doctor-output", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python 3.12 starts no thread while it exits.
        _write(stream, text)
    else:
        thread.join()


def _write(stream: TextIO, text: str) -> None:
    if hasattr(signal, "pthread_sigmask"):  # The script may have made a closed pipe fatal.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    with contextlib.suppress(Exception, SystemExit):
        stream.flush()
        if (
            type(stream) is io.TextIOWrapper
            and type(getattr(stream.buffer, "raw", stream.buffer)) is io.FileIO
        ):
            # What stays in the script's buffer would fail again at exit, and change the exit status.
            with open(os.dup(stream.fileno()), "w", encoding=stream.encoding, errors="replace") as copy:
                copy.write(text)
        else:
            stream.write(text)
            stream.flush()
