import json

from release import reference
from tests.support import SAMPLES, TOP, doctor
from tfdata_doctor.rules.registry import all_rules


def test_the_rules_page_is_up_to_date():
    assert (TOP / "docs" / "rules.md").read_text(encoding="utf-8") == reference.rules_page(), (
        "run `make docs`"
    )


def test_each_rule_is_in_the_file_of_its_name():
    assert [rule.check.__module__.rpartition(".")[2].replace("_", "-") for rule in all_rules()] == [
        r.id for r in all_rules()
    ]


def test_explain_lists_the_rules_and_shows_one():
    listed = doctor("explain").stdout
    assert all(rule.id in listed for rule in all_rules())
    assert "deterministic=False" in doctor("explain", "relax-order").stdout


def test_a_misspelt_rule_gets_a_suggestion():
    for done in (doctor("explain", "cahce"), doctor("analyze", SAMPLES / "healthy", "--ignore", "cahce")):
        assert done.returncode == 2
        assert "Did you mean cache?" in done.stderr


def test_ignore_switches_a_rule_off():
    done = doctor("analyze", SAMPLES / "sequential_map", "--format", "json", "--ignore", "parallelize-map")
    assert [finding["rule"] for finding in json.loads(done.stdout)["pipelines"][0]["findings"]] == ["cache"]
