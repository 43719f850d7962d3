"""What the collector shows: a diagnosis of what it has stored, made in a process of its own."""

import pickle
import sys

from tfdata_doctor.diagnosis import diagnose
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.report import text
from tfdata_doctor.report.attach import attach


def main(path: str, attach_to: str) -> None:
    """Write the fields of `collect.answers.Answer` to standard output, or exit with the reason."""
    try:
        diagnosis = diagnose(path)
    except TfdataDoctorError as error:
        sys.exit(str(error))
    main_pipeline, job = diagnosis.pipelines[0], diagnosis.job
    verdict = (job or main_pipeline).verdict
    cause = main_pipeline.bottleneck.source if main_pipeline.bottleneck else None
    answer = {
        "gist": (
            verdict,
            [(fault.rule, fault.source) for fault in diagnosis.data_faults or ()],
            cause if verdict == "input_bound" else None,
            [found.rule for found in main_pipeline.findings[:1]],
        ),
        "text": text.render(diagnosis, stream=sys.stdout),
        "warnings": diagnosis.warnings,
        "attached": attach(diagnosis, attach_to) if attach_to else None,
        "pickled": pickle.dumps(diagnosis),
    }
    pickle.dump(answer, sys.stdout.buffer)
