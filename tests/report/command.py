"""Run the command inside the test's process, which saves a second each time."""

import contextlib
import io
import sys
from dataclasses import dataclass
from unittest import mock

import pytest

from tfdata_doctor.cli import main


@dataclass
class Done:
    status: int
    out: str
    err: str


def doctor(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["tfdata-doctor", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Done(ended.value.code, out.buffer.getvalue().decode(), err.getvalue())
