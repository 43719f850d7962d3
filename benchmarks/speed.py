"""Time and memory of `analyze` beside other tools: `python -m benchmarks.speed FOLDER [PART...]`.

FOLDER keeps the recorded traces and the other tools' environments between runs.
The parts are rivals, sample, scaling, json, wide, hosts and devices.
"""

import compileall
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.workspace import TOP

OLD_PLUGIN, XPROF = "tensorboard-plugin-profile==2.19.0", "xprof==2.24.*"
CONVERT = """
import sys
from {package}.convert import raw_to_tool_data
assert raw_to_tool_data.xspace_to_tool_data([sys.argv[1]], "{tool}", {{}})[0]
"""
# The generated module alone: importing it by its name would load all of TensorFlow.
BARE_PARSE = """
import importlib.util, pathlib, runpy, sys
top = pathlib.Path(importlib.util.find_spec("tensorflow").origin).parent
module = runpy.run_path(str(top / "tsl/profiler/protobuf/xplane_pb2.py"))
module["XSpace"].FromString(open(sys.argv[1], "rb").read())
"""
JSON_LOAD = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))"
ANALYZE = [sys.executable, "-m", "tfdata_doctor", "analyze"]
# A child's peak memory starts from its parent's, so a small process starts each one.
PEAK = "import resource, subprocess, sys, time; start = time.perf_counter(); "
PEAK += "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
PEAK += "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"


def run_once(command, trace):
    """Seconds and peak bytes. The trace is in a folder of its own, as xprof caches results beside it."""
    with tempfile.TemporaryDirectory() as folder:
        linked = Path(folder, trace.name)
        linked.symlink_to(trace.resolve())
        done = subprocess.run([sys.executable, "-c", PEAK, *command, linked], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-2000:])
    return tuple(map(float, done.stdout.split()))


def measure(*jobs, runs=3):
    """The median run of each (title, command, trace). They take turns, as the machine's pace drifts."""
    rounds = [[run_once(command, trace) for _, command, trace in jobs] for _ in range(runs)]
    medians = [sorted(results)[runs // 2] for results in zip(*rounds, strict=True)]
    for (title, _, trace), (seconds, peak) in zip(jobs, medians, strict=True):
        size = trace.stat().st_size / 1e6
        print(f"| {title} | {size:.1f} MB | {seconds:.2f} s | {peak / 1e6:,.0f} MB |", flush=True)
    return medians


def analysis(trace):
    return f"tfdata-doctor analyze, {trace.parent.name}", ANALYZE, trace


def holds(what, value, target):
    print(f"{what}: {value:.2f} (target: at most {target:.2f})")
    return value <= target


class Bench:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)

    def trace(self, megabytes):
        logdir = self.folder / f"trace-{megabytes}"
        if not logdir.exists():
            subprocess.run(
                [sys.executable, "-m", "benchmarks.big_trace", logdir, str(megabytes)], check=True, cwd=TOP
            )
        return next(logdir.rglob("*.xplane.pb"))

    def converter(self, requirement, tool):
        name = requirement.split("==")[0]
        python = self.folder / name / "bin/python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", self.folder / name], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], check=True)
        return [python, "-c", CONVERT.format(package=name.replace("-", "_"), tool=tool)]

    def rivals(self):
        trace = self.trace(95)
        measure((OLD_PLUGIN, self.converter(OLD_PLUGIN, "tf_data_bottleneck_analysis^"), trace), runs=1)
        xprof, bare, ours = measure(
            (XPROF, self.converter(XPROF, "input_pipeline_analyzer"), trace),
            ("protobuf parsing, and nothing else", [sys.executable, "-c", BARE_PARSE], trace),
            analysis(trace),
        )
        print(f"time over the bare parse's: {ours[0] / bare[0]:.2f}")
        return holds("time over xprof's", ours[0] / xprof[0], 0.2) & holds(
            "memory over xprof's", ours[1] / xprof[1], 1 / 3
        )

    def sample(self):
        trace = TOP / "sample_traces/sequential_map/host.xplane.pb"
        plugin = self.converter(OLD_PLUGIN, "tf_data_bottleneck_analysis^")
        old, ours = measure((OLD_PLUGIN, plugin, trace), analysis(trace), runs=9)
        return holds("time over the old plugin's", ours[0] / old[0], 1)

    def scaling(self):
        small, large = self.trace(95), self.trace(950)
        (seconds, _), (large_seconds, peak) = measure(analysis(small), analysis(large))
        growth = large_seconds / seconds * 10 * small.stat().st_size / large.stat().st_size
        return holds("time at ten times the size", growth, 11) & holds(
            "memory over the file's size", peak / large.stat().st_size, 2
        )

    def json(self):
        """TensorFlow no longer writes JSON, so repeat a real trace's events until it would have cut them."""
        trace = self.folder / "million.trace.json.gz"
        if not trace.exists():
            real = json.loads(
                gzip.decompress((TOP / "tests/traces/paired_sequential_map/host.trace.json.gz").read_bytes())
            )
            events = [event for event in real["traceEvents"] if event.get("ph") == "X"]
            period = max(event["ts"] + event["dur"] for event in events)
            with gzip.open(trace, "wt", compresslevel=1) as file:
                file.write('{"traceEvents":[')
                for number in range(1_000_000):
                    lap, event = number // len(events), events[number % len(events)]
                    arguments = event.get("args", {})
                    if "id" in arguments and "Iterator" not in event["name"]:
                        arguments = arguments | {"id": str(int(arguments["id"]) + lap)}
                    file.write(
                        json.dumps(event | {"ts": round(event["ts"] + lap * period, 3), "args": arguments})
                        + ","
                    )
                file.write("{}]}")
        warned = (
            "TensorFlow cut this trace"
            in subprocess.run([*ANALYZE, trace], capture_output=True, text=True).stderr
        )
        print(f"warns of the cut: {warned}")
        (bare, _), (seconds, peak) = measure(
            ("json.load, and nothing else", [sys.executable, "-c", JSON_LOAD], trace), analysis(trace), runs=1
        )
        fits = holds("GB for a million JSON events", peak / 1e9, 1)
        return warned & fits & holds("time over json.load's", seconds / bare, 2)

    def wide(self):
        """A thousand branches, beside a narrow pipeline's trace of the same size."""
        met = True
        for fork in ("zip", "sample_from_datasets"):
            trace = self.trace(fork)
            narrow = self.trace(round(trace.stat().st_size / 1e6))
            (seconds, _), (narrow_seconds, _) = measure(analysis(trace), analysis(narrow), runs=9)
            met &= holds(f"time for a wide {fork} over a narrow trace's", seconds / narrow_seconds, 2)
        return met

    def hosts(self):
        run = self.folder / "hosts"
        run.mkdir(exist_ok=True)
        for number in range(8):
            (run / f"{number}.xplane.pb").unlink(missing_ok=True)
            (run / f"{number}.xplane.pb").symlink_to(self.trace(95))
        (alone, peak), (paired, _) = (run_once([*ANALYZE, "--jobs", jobs], run) for jobs in "12")
        print(f"8 hosts: {alone:.1f} s and {peak / 1e6:.0f} MB with one job, {paired:.1f} s with two")
        return holds("time with two jobs over one", paired / alone, 0.75)

    def devices(self):
        """An XSpace is a list of planes, so a GPU that is busy throughout can simply be appended."""
        host, trace = self.trace(95), self.folder / "devices.xplane.pb"
        if not trace.exists():
            shutil.copy(host, trace)
            subprocess.run(
                [sys.executable, "-m", "benchmarks.device_plane", trace, "95"], check=True, cwd=TOP
            )
        (alone, _), (both, peak) = measure(analysis(host), analysis(trace), runs=5)
        return holds("time with a large device plane over without", both / alone, 1.2) & holds(
            "memory over the file's size", peak / trace.stat().st_size, 2
        )


if __name__ == "__main__":
    bench, parts = (
        Bench(sys.argv[1]),
        sys.argv[2:] or ["rivals", "sample", "scaling", "json", "wide", "hosts", "devices"],
    )
    compileall.compile_dir(TOP / "tfdata_doctor", quiet=1)  # as pip does for the others
    met = [getattr(bench, part)() for part in parts]
    sys.exit(not all(met))
