import math
from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.fixes import Lighten, Manual
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

MOST_GROWTH = 4  # Beyond this, the network or the client is likely to be the limit first.
_WORKER = """worker = tf.data.experimental.service.WorkerServer(
    tf.data.experimental.service.WorkerConfig(dispatcher_address=address))
tf.profiler.experimental.server.start(6009)  # to profile it
worker.join()"""


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.SERVICE):
        yield _advice(case, stage)


def _advice(case: Case, stage: Stage) -> Advice:
    workers = stage.count("num_tasks") or 1
    growth = min(case.forecast.ceiling or MOST_GROWTH, MOST_GROWTH)
    wanted = max(math.ceil(workers * growth), workers + 1)
    return Advice(
        stage,
        f"{units.percent(stage.wait_share)} of the wait is for the tf.data service, which has "
        f"{units.plural(workers, 'worker')}. Their pipeline runs in their own processes.",
        f"Profile a worker with `tfdata-doctor capture HOST:PORT` to see what slows it, or run {wanted} "
        "workers.",
        Manual(_WORKER, (Lighten(stage, workers / wanted),), {"workers": wanted}),
        conditions=(f"there are {wanted} workers",),
    )


RULE = Rule(
    id="scale-data-service",
    summary="The wait is on tf.data service workers",
    when="The stage that fetches from a tf.data service holds the wait.",
    why="The client's trace shows only that elements arrive slowly. The stages that make them are in the "
    "workers' traces.",
    example="# one worker serves the job",
    instead="# start more WorkerServers on the same dispatcher; a running job picks them up",
    catch="Each worker needs cores of its own. With `parallel_epochs`, each also yields the whole dataset.",
    check=check,
)
