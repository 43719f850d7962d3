"""When the collector speaks."""

import pytest

from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.collect.answers import Answer, Answers


def test_it_speaks_first_then_on_a_change_and_at_the_end(monkeypatch, capsys):
    answers = Answers("logs")
    gists = iter(enumerate(["healthy", "healthy", "slow", "slow", "slow"]))

    def ask(*_):
        number, gist = next(gists)
        return Answer(gist, f"{number} {gist}\n", (), None, b"")

    monkeypatch.setattr(answers, "_ask", ask)
    for final in (False, False, False, False, True):
        answers.give("logs", None, final=final)
    output = capsys.readouterr()
    assert output.out == "\n0 healthy\n\n2 slow\n\n4 slow\n"
    assert output.err.count("The answer has changed") == output.err.count("The job has ended") == 1


def test_the_other_processs_reason_is_passed_on(tmp_path):
    with pytest.raises(TfdataDoctorError, match="No profile under"):
        Answers("logs").give(str(tmp_path), None, final=True)
