"""What the collector shows: a diagnosis of what it has stored, made in a process of its own."""

import pickle
import sys

from tfdata_doctor.diagnosis import diagnose
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report import formats, story
from tfdata_doctor.report.attach import attach


def main() -> None:
    """Take the question from standard input. Write the fields of an `Answer`, or exit with the reason."""
    path, attach_to, options = pickle.load(sys.stdin.buffer)
    try:
        diagnosis = diagnose(path)
    except TfdataDoctorError as error:
        sys.exit(str(error))
    notices = [("warning", warning) for warning in diagnosis.warnings]
    if attach_to:
        kind, text = attach(diagnosis, attach_to)
        has_more = diagnosis.data_faults or diagnosis.pipelines[0].verdict != "not_input_bound"
        notices += [(kind, text)] if has_more or kind == "warning" else []
    report = formats.render(diagnosis, "text", sys.stdout, **options)
    pickle.dump((story.points(diagnosis), report, notices, pickle.dumps(diagnosis)), sys.stdout.buffer)
