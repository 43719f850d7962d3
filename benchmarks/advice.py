"""Does the advice work? `python -m benchmarks.advice [NAME...] [--keep FOLDER]`, on an idle machine.

For each trial: record the faulty pipeline, diagnose it, apply the finding's patch, and time both. Advice that
is no edit, such as to rewrite the files, is followed by the trial's own code.
"""

import argparse
import importlib
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.workspace import TOP, keep_profile, workspace

TARGET_ERROR = 0.15


def trials_in(package):
    modules = (importlib.import_module(f"{package}.{name}") for name in ("faults", "held_out"))
    return {trial.name: trial for module in modules for trial in module.TRIALS}


def patched(trial, patch):
    """The trial as a copy of this package has it, once the patch is applied."""
    package = f"patched_{trial.name}"
    shutil.copytree("benchmarks", package, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run(["patch", "-p2", "--silent"], input=patch, text=True, cwd=package, check=True)
    for path in Path(package).glob("*.py"):
        path.write_text(path.read_text().replace("from benchmarks.", f"from {package}."))
    importlib.invalidate_caches()
    return trials_in(package)[trial.name]


def run_trials(names):
    """Runs inside the workspace, on its copy of this package. Prints a JSON line per trial."""
    import tfdata_doctor

    trials = trials_in("benchmarks")
    for trial in (trials[name] for name in names or trials):
        trial.record(trial.name)
        if trial.rule is None:
            continue
        findings = tfdata_doctor.diagnose(trial.name).pipelines[0].findings
        row = {"name": trial.name, "rule": trial.rule, "held_out": trial.held_out, "rank": None}
        finding = next((finding for finding in findings if finding.rule == trial.rule), None)
        if finding and (finding.patch or trial.follows_advice):
            changed = (patched(trial, finding.patch), None) if finding.patch else (trial, finding.settings)
            row |= {"rank": findings.index(finding) + 1, "predicted": finding.predicted_speedup}
            row |= {"range": finding.speedup_range, "measured": trial.measured_speedup(*changed)}
            row |= {"patched": bool(finding.patch)}
        elif finding:
            row |= {"lacks_patch": True}
        print(json.dumps(row), flush=True)


def error(row):
    """A rule that should have spoken and did not, or withheld its patch, counts as wholly wrong."""
    if row["rank"] is None:
        return 1.0
    return row["predicted"] / row["measured"] - 1 if row["predicted"] else None


def table(rows):
    yield "| Fault | Rule | Rank | Predicted | Range | Measured | Error |\n|---|---|--:|--:|--:|--:|--:|"
    for row in rows:
        name = row["name"].replace("_", " ") + " †" * row["held_out"] + " ‡" * (row.get("patched") is False)
        cells = ["no patch" if row.get("lacks_patch") else "not found", "", "", "", ""]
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
        shutil.copytree(TOP / "benchmarks", folder / "benchmarks")  # Patches are for files in this folder.
        printed = python(
            "-c", "import sys, benchmarks.advice as a; a.run_trials(sys.argv[1:])", *arguments.names
        )
        rows = [json.loads(line) for line in printed.splitlines()]
        for plugins in folder.glob("*/plugins") if arguments.keep else ():
            next(plugins.rglob("*.tfdata-context.json")).unlink()  # The tests want bare traces.
            keep_profile(plugins, arguments.keep / plugins.parent.name)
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
