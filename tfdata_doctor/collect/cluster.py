"""Evidence that this process is one worker of a distributed job."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

# For each launcher: the variables that say where its workers meet, and the one that numbers them.
_LAUNCHERS = (
    (("MASTER_ADDR", "MASTER_PORT"), "RANK"),
    (("HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"), "HOROVOD_RANK"),
    (("PMIX_NAMESPACE",), "PMIX_RANK"),
    (("TPU_WORKER_HOSTNAMES",), "TPU_WORKER_ID"),
)


class Membership(NamedTuple):
    """Both are digests, so they can be a file's name."""

    cluster: str  # the same for all workers of a job
    task: str  # different for each of them


def membership() -> Membership | None:
    """Ask once training has begun, because a script may set its cluster up itself."""
    for found in _clusters_and_tasks():
        texts = (json.dumps(part, sort_keys=True) for part in found)
        return Membership(*(hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts))
    return None


def _clusters_and_tasks() -> Iterator[tuple[object, object]]:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        config = json.loads(os.environ["TF_CONFIG"])
        yield config["cluster"], config["task"]
    eager = sys.modules.get("tensorflow.python.eager.context")
    if server := getattr(eager and eager.context_safe(), "_collective_ops_server_def", None):
        tasks = {job.name: dict(job.tasks) for job in server.cluster.job}
        yield tasks, (server.job_name, server.task_index)
    if (jax := sys.modules.get("jax._src.distributed")) and jax.global_state.coordinator_address:
        yield jax.global_state.coordinator_address, jax.global_state.process_id
    for meeting, rank in _LAUNCHERS:
        if all(name in os.environ for name in (*meeting, rank)):
            yield [os.environ[name] for name in meeting], os.environ[rank]
