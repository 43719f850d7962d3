"""Does the advice work? `python -m benchmarks.advice [NAME...] [--keep FOLDER]`, on an idle machine.

For each trial: record the faulty pipeline, diagnose it, apply the finding with its numbers, and time both.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from benchmarks.workspace import keep_profile, workspace

TARGET_ERROR = 0.15


def run_trials(names):
    """Runs inside the workspace. Prints a JSON line per trial."""
    import tfdata_doctor
    from benchmarks import faults, held_out

    trials = {trial.name: trial for trial in (*faults.TRIALS, *held_out.TRIALS)}
    for trial in (trials[name] for name in names or trials):
        trial.record(trial.name)
        findings = tfdata_doctor.diagnose(trial.name).pipelines[0].findings
        row = {"name": trial.name, "rule": trial.rule, "held_out": trial.held_out, "rank": None}
        if finding := next((finding for finding in findings if finding.rule == trial.rule), None):
            row |= {"rank": findings.index(finding) + 1, "predicted": finding.predicted_speedup}
            row |= {"range": finding.speedup_range, "measured": trial.measured_speedup(finding.settings)}
        print(json.dumps(row), flush=True)


def error(row):
    """A rule that should have spoken and did not counts as wholly wrong."""
    if row["rank"] is None:
        return 1.0
    return row["predicted"] / row["measured"] - 1 if row["predicted"] else None


def table(rows):
    yield "| Fault | Rule | Rank | Predicted | Range | Measured | Error |\n|---|---|--:|--:|--:|--:|--:|"
    for row in rows:
        name = row["name"].replace("_", " ") + (" †" if row["held_out"] else "")
        cells = ["not found", "", "", "", ""]
        if row["rank"] and row["predicted"]:
            low, high = row["range"]
            cells = [
                row["rank"],
                f"{row['predicted']:.2f}×",
                f"{low:.1f}–{high:.1f}",
                f"{row['measured']:.2f}×",
                f"{error(row):+.0%}",
            ]
        elif row["rank"]:
            cells = [row["rank"], "none", "", f"{row['measured']:.2f}×", ""]
        yield f"| {name} | `{row['rule']}` | {' | '.join(map(str, cells))} |"


def median_error(rows):
    errors = [abs(found) for found in map(error, rows) if found is not None]
    return statistics.median(errors) if errors else 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path, help="copy each trace into this folder")
    arguments = parser.parse_args()
    with workspace() as (folder, python):
        printed = python(
            "-c", "import sys, benchmarks.advice as a; a.run_trials(sys.argv[1:])", *arguments.names
        )
        rows = [json.loads(line) for line in printed.splitlines()]
        for row in rows if arguments.keep else ():
            keep_profile(folder / row["name"], arguments.keep / row["name"])
    print(*table(rows), sep="\n")
    ranged = [row for row in rows if row.get("range")]
    inside = sum(row["range"][0] <= row["measured"] <= row["range"][1] for row in ranged)
    held_out = median_error([row for row in rows if row["held_out"]])
    print(
        "\n"
        f"Median error {median_error(rows):.0%}; held out (†) {held_out:.0%}; {inside} of {len(ranged)} "
        "inside the range."
    )
    return median_error(rows) > TARGET_ERROR


if __name__ == "__main__":
    sys.exit(main())
