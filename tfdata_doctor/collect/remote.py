"""Profile running jobs through `tf.profiler.experimental.server`."""

import contextlib
import math
import os
import re
import socket
from collections.abc import Iterator, Sequence

from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.failures import require_tensorflow
from tfdata_doctor.terminal import tell

_ADDRESS = re.compile(r"(?:grpc://)?(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+):(?P<port>[0-9]{1,5})")
_CONNECT_TIMEOUT_S = 5.0
_LONGEST_S = 3600.0


def capture(addresses: Sequence[str], logdir: str, duration_s: float) -> str | None:
    """Return the new run folder, or None if the servers wrote it where this machine cannot see it."""
    if not 0 < duration_s <= _LONGEST_S:
        raise TfdataDoctorError(f"The duration must be above 0 and at most {_LONGEST_S:.0f} seconds.")
    servers = list(dict.fromkeys(_parse(address) for address in addresses))
    require_tensorflow()
    for host, port in servers:
        _check_listening(host, port)
    import tensorflow as tf

    before = _profiles(logdir)
    try:
        with _silenced_standard_output():
            tf.profiler.experimental.client.trace(
                ",".join(f"{host}:{port}" for host, port in servers),
                logdir,
                math.ceil(duration_s * 1000),
                num_tracing_attempts=1,
            )
    except (tf.errors.OpError, RuntimeError) as error:
        cause = str(getattr(error, "message", error)).rstrip(". ")
        raise TfdataDoctorError(
            f"The capture failed: {cause}. Check that the port is the profiler server's, that the job is "
            f"training, that no other profiler is running in it, and that it may write to {logdir}."
        ) from error
    added = _profiles(logdir) - before
    if not added:
        return None
    if len(added) < len(servers):
        tell(
            "warning",
            f"Only {len(added)} of {len(servers)} profiles are in {logdir}. "
            "The other jobs were idle, or wrote theirs on their own machines.",
        )
    run = max(path.rsplit("/", 2)[1] for path in added)
    return f"{logdir}/plugins/profile/{run}"


def _parse(address: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address)
    if found is None or not 0 < int(found["port"]) < 2**16:
        raise TfdataDoctorError(f"{address} is not an address. Write HOST:PORT, such as localhost:6009.")
    return found["host"], int(found["port"])


def _check_listening(host: str, port: int) -> None:
    """TensorFlow's client would wait for a minute, and then not say which server was missing."""
    try:
        socket.create_connection((host.strip("[]"), port), _CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TfdataDoctorError(
            f"Cannot reach {host}:{port}: {cause}. "
            f"The job must call tf.profiler.experimental.server.start({port})."
        ) from error


@contextlib.contextmanager
def _silenced_standard_output() -> Iterator[None]:
    """TensorFlow's client prints progress there, and tips about options that we do not have."""
    saved = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _profiles(logdir: str) -> set[str]:
    import tensorflow as tf

    try:
        return {
            path.replace(os.sep, "/") for path in tf.io.gfile.glob(f"{logdir}/plugins/profile/*/*.xplane.pb")
        }
    except tf.errors.OpError:
        return set()
