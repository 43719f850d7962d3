"""How close `tune`, with everything allowed, comes to the fix that each faulty case was written with.

    python -m benchmarks.tune [CASE...]

Needs a C compiler, for the shim that makes local files as slow as remote ones. Each case runs in its own
process, in a plain Python loop, and is timed here and not by `tune`.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The fixes that `tune` can make. The other cases only have to come back no slower.
FIXES = {
    "add-prefetch", "cache", "outer-parallelism", "parallelize-batch", "parallelize-map", "parallelize-reads",
    "relax-order", "vectorize-map",
}  # fmt: skip
TARGET_SHARE_OF_FIX = 0.9
TARGET_SHARE_OF_CASES = 0.75
TARGET_SECONDS = 30
CLOSE = 1.2
ROUNDS = 3
CLOSE_ROUNDS = 30
WINDOW_S = 0.5
ROOT = Path(__file__).resolve().parent.parent


def faulty_cases():
    from benchmarks.tune_faults import TRIALS

    return {case.name: case for case in TRIALS}


def steps_per_second(dataset, case):
    elements = iter(dataset)
    for _ in range(case.warmup):
        next(elements)
        time.sleep(case.step_s)
    start, steps = time.perf_counter(), 0
    while steps < 10 or time.perf_counter() - start < WINDOW_S:
        next(elements)
        time.sleep(case.step_s)
        steps += 1
    return steps / (time.perf_counter() - start)


def close_look(faulty, tuned, case):
    """The tuned dataset's speed over the faulty one's, and the standard error of that."""
    speeds = {id(faulty): [], id(tuned): []}
    for round_ in range(CLOSE_ROUNDS):
        for dataset in (faulty, tuned) if round_ % 2 else (tuned, faulty):
            speeds[id(dataset)].append(steps_per_second(dataset, case))
    logs = [math.log(after / before) for before, after in zip(*speeds.values(), strict=True)]
    return math.exp(statistics.mean(logs)), statistics.stdev(logs) / math.sqrt(len(logs))


def measure(name):
    from benchmarks.kit import write_data
    from tfdata_doctor import tune
    from tfdata_doctor.trials.request import PERMISSIONS

    write_data()
    case = faulty_cases()[name]
    faulty, fixed = case.build(None), case.build(True)
    start = time.perf_counter()
    tuning = tune(faulty, step_time=case.step_s, allow=PERMISSIONS)
    seconds = time.perf_counter() - start
    print(tuning, file=sys.stderr)
    datasets = [faulty, fixed, tuning.dataset] if tuning.changes else [faulty, fixed]
    rounds = [[steps_per_second(dataset, case) for dataset in datasets] for _ in range(ROUNDS)]
    before, known, *after = map(statistics.median, zip(*rounds, strict=True))
    tuned, error = after[0] / before if after else 1.0, 0.0
    if after and tuned < CLOSE:  # One round of Python-bound work can be 15% off.
        tuned, error = close_look(faulty, tuning.dataset, case)
        print(f"A close look gave {tuned:.3f} ± {error:.3f}", file=sys.stderr)
    return {
        "name": name,
        "fixable": case.rule in FIXES,
        "changes": [change.rule for change in tuning.changes],
        "known": known / before,
        "tuned": tuned,
        "slower": tuned + 2 * error < 1,
        "reported": tuning.speedup,
        "seconds": seconds,
    }


def in_own_process(folder, *arguments):
    environment = os.environ | {
        "LD_PRELOAD": str(folder / "slow_storage.so"),
        "PYTHONPATH": str(ROOT),
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    command = [sys.executable, "-m", "benchmarks.tune", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, timeout=300, check=True
    )
    return json.loads(done.stdout)


def row(result):
    share = f"{result['tuned'] / result['known']:.0%}" if result["fixable"] else "–"
    changes = ", ".join(dict.fromkeys(result["changes"])) or "none"
    speedups = " | ".join(f"{result[key]:.2f}×" for key in ("known", "tuned", "reported"))
    return f"| `{result['name']}` | {changes} | {speedups} | {share} | {result['seconds']:.0f} |"


def main(names):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shim = ROOT / "benchmarks" / "slow_storage.c"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "slow_storage.so", shim, "-ldl"], check=True)
        print(
            "| Case | Changes kept | Known fix | Tuned, first steps | `.speedup`, any cache full"
            " | Tuned ÷ known | Seconds |"
        )
        print("|---|---|--:|--:|--:|--:|--:|")
        results = []
        for name in names or in_own_process(folder, "--list"):
            results.append(in_own_process(folder, "--measure", name))
            print(row(results[-1]), flush=True)
    fixable = [result for result in results if result["fixable"]]
    reached = sum(
        result["tuned"] >= TARGET_SHARE_OF_FIX * result["known"] and result["seconds"] <= TARGET_SECONDS
        for result in fixable
    )
    slower = sum(result["slower"] for result in results)
    print(
        f"\n{reached} of {len(fixable)} reached {TARGET_SHARE_OF_FIX:.0%} of the fix"
        f" within {TARGET_SECONDS} s; {slower} of {len(results)} got slower."
    )
    return 0 if reached >= TARGET_SHARE_OF_CASES * len(fixable) and not slower else 1


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--list"]:
            print(json.dumps(list(faulty_cases())))
        case ["--measure", name]:
            print(json.dumps(measure(name)))
        case names:
            sys.exit(main(names))
