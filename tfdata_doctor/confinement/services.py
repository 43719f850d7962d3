"""Keep a confined command out of experiment trackers and buckets, which the system cannot tell from reading.

Known clients are switched off, so that the script carries on. Any other request that may write is refused.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tfdata_doctor.confinement.diversion import Diversion
from tfdata_doctor.confinement.terms import Mechanism, Terms
from tfdata_doctor.replacements import Replacements, preceded_by

_READING_POST = re.compile(r"token|oauth|/sts\b|//sts\.|paths-info|/queries\b|/_?search\b", re.IGNORECASE)
_READING_AWS_CALL = re.compile(
    "Get|BatchGet|List|Head|Describe|Select|Query|Scan|Assume|CreateSession|CreateToken"
)
_WRITING_COMMAND = re.compile(  # It removes, or its last operand is remote.
    r"\b(gsutil|gcloud|aws|s5cmd|s3cmd|rclone|azcopy)\b.* "
    r"((rm|mv|rb|mb|delete|purge|move) |\w+:\S*( -\S+)*\s*($|[;&|]))"
)
_READING_COMMAND = re.compile(r" (ls|du|cat|stat) ")


class TrialMayNotSend(Exception):
    """Not an OSError, which clients would try again."""


def environment(scratch: str) -> dict[str, str]:
    return {
        "WANDB_MODE": "disabled",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": f"file://{scratch}/mlruns",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "COMET_START_ONLINE": "0",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
    }


def keep_out(patches: Replacements, terms: Terms, diversion: Diversion) -> None:
    def replace(module: str, names: str, wrap: Callable[[Any], Any]) -> None:
        def act(loaded: ModuleType) -> None:
            for *path, name in (one.split(".") for one in names.split()):
                with contextlib.suppress(AttributeError):  # Each version has some of them.
                    owner = functools.reduce(getattr, path, loaded)
                    setattr(owner, name, wrap(getattr(owner, name)))

        patches.when_imported(module, act)

    def opening(original: Any) -> Any:
        def open_(self: Any, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
            place = diversion.for_mode(mode)(url := self.unstrip_protocol(path))
            return original(self, path, mode, *args, **kwargs) if place is url else open(place, mode)

        return open_

    # What a script passes comes before the environment.
    replace("wandb", "init", _forcing(mode="disabled"))
    replace("wandb", "login", _answering(True))
    replace("mlflow", "set_tracking_uri set_registry_uri", _answering(None))
    replace("comet_ml", "Experiment.__init__ ExistingExperiment.__init__", _forcing(disabled=True))
    replace("comet_ml", "start", _forcing(online=False))
    replace("neptune", "Run.__init__", _forcing(mode="debug"))
    replace("neptune_scale", "Run.__init__", _forcing(mode="disabled"))
    replace("botocore.client", "BaseClient._make_api_call", _reading_only)
    replace("aiobotocore.client", "AioBaseClient._make_api_call", _reading_only)
    replace("s3fs", "S3FileSystem._open", opening)
    replace("gcsfs", "core.GCSFileSystem._open", opening)
    for name in ("_pipe_file", "_put_file", "_cp_file", "_mv_file", "_rm_file", "_rm", "_mkdir", "_rmdir"):
        replace("gcsfs", f"core.GCSFileSystem.{name}", _answering(None))
    replace("google.cloud.storage", "Blob._prep_and_do_upload Bucket.delete_blob", _answering(None))
    replace("tensorflow.python.eager.context", "Context.enable_collective_ops", _before(_check_alone))
    if terms.mechanism is not Mechanism.NONE:
        replace("http.client", "HTTPConnection.putrequest", _before(_check_connection))
        replace("aiohttp", "ClientSession._request", _before(lambda _, verb, url, **__: _check(verb, url)))
        sending = _before(lambda _, request, **__: _check(request.method, request.url))
        replace("httpx", "Client.send AsyncClient.send", sending)
        replace("subprocess", "Popen.__init__", _before(lambda _, args, *__, **___: _check_command(args)))
        replace("os", "system", _before(_check_command))


def _before(check: Callable[..., None]) -> Callable[[Any], Any]:
    return functools.partial(preceded_by, check)


def _forcing(**forced: Any) -> Callable[[Any], Any]:
    return lambda original: functools.wraps(original)(
        lambda *args, **kwargs: original(*args, **kwargs | forced)
    )


def _answering(answer: Any) -> Callable[[Any], Any]:
    async def later(*_: Any, **__: Any) -> Any:
        return answer

    return lambda original: later if inspect.iscoroutinefunction(original) else lambda *_, **__: answer


def _reading_only(original: Any) -> Any:
    pretend = _answering({"UploadId": "trial", "ETag": "trial", "CopyPartResult": {"ETag": "trial"}})(
        original
    )
    return lambda client, name, given: (original if _READING_AWS_CALL.match(name) else pretend)(
        client, name, given
    )


def _check_connection(connection: Any, method: str, url: str, *_: Any, **__: Any) -> None:
    _check(method, f"//{connection.host}{url}")


def _check(method: str, url: object) -> None:
    address, method = str(url).partition("?")[0], method.upper()  # A query may hold a secret.
    if method not in ("GET", "HEAD", "OPTIONS") and not (method == "POST" and _READING_POST.search(address)):
        raise TrialMayNotSend(f"A trial run may not send a {method} request")


def _check_command(command: Any) -> None:
    line = " ".join(map(str, command)) if isinstance(command, list | tuple) else str(command)
    if (found := _WRITING_COMMAND.search(line)) and not _READING_COMMAND.search(found[0]):
        raise TrialMayNotSend(f"A trial run may not change a bucket with {found[1]}")


def _check_alone(_: Any, server: Any) -> None:
    if sum(len(job.tasks) for job in server.cluster.job) > 1:
        raise RuntimeError(NEEDS_PEERS)


NEEDS_PEERS = (
    "TF_CONFIG names other workers, and a trial run would wait for them. "
    "Run fix on one machine without it, or watch the whole job with `tfdata-doctor run`."
)
