import math
from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.threads import AddWorkers
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

MOST_WORKERS = 16
HEADROOM = 1.5


def check(case: Case) -> Iterator[Answer]:
    sites = case.job.reader.sites if case.job else ()
    stage = next(iter(case.suspects(Role.GENERATOR)), None)
    made = next((site for site in sites if site.api == "PyDataset"), None)
    if not stage or not made:
        return
    needed = math.ceil(HEADROOM * stage.cost.own_ns / max(case.pipeline.loop.model_ns, 1))
    workers = min(max(needed, 2), MOST_WORKERS)
    use = next((site.python for site in sites if site.python and site.python.wall_s > 0), None)
    computing = min(use.cpu_s / use.wall_s, 1) if use else 0
    yield Advice(
        stage,
        f"Training waits for this PyDataset's `__getitem__`, which does {case.cost_of(stage)}"
        + (f", {units.percent(computing)} of it on the CPU." if use else "."),
        f"Let Keras load {workers} batches at once.",
        AddWorkers(stage, made, workers, computing),
        conditions=("`__getitem__` is safe to call from several threads",)
        + ("it mostly waits, as for a disk",) * (use is None),
    )


RULE = Rule(
    id="parallelize-pydataset",
    summary="A Keras PyDataset loads one batch at a time",
    when="Under `tfdata-doctor run`, `fit` reads a `keras.utils.PyDataset` or `Sequence`, on any backend, "
    "and training waits for it.",
    why="With one worker, Keras asks for the next batch only when it needs it. With several, it loads "
    "batches ahead on that many threads, and still hands them over in order.",
    example="model.fit(Batches())",
    instead="model.fit(Batches(workers=8))",
    catch="Threads do not speed up Python that computes. For that, also pass `use_multiprocessing=True`.",
    check=check,
    needs_trace=False,
)
