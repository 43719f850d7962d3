"""Read a file with the right reader, and refuse one that holds nothing to diagnose."""

from collections.abc import Callable
from typing import BinaryIO

from tfdata_doctor import context
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.trace import limits, problems, storage, unpacking
from tfdata_doctor.trace.chrome import ChromeReader
from tfdata_doctor.trace.problems import UnusableTraceError
from tfdata_doctor.trace.table import Trace
from tfdata_doctor.trace.xplane.reader import XplaneReader

Progress = Callable[[float], None]  # told each further share of the file that has been read

REPLACEMENT_CHARACTER = "\ufffd".encode()
LFS_POINTER = b"version https://git-lfs"
OTHER_ARCHIVES = (".7z", ".rar", ".bz2", ".xz", ".zst")


def read_trace(path: str, progress: Progress = lambda share: None) -> Trace:
    with storage.open_binary(path) as file:
        return read_file(file, storage.split(path)[1], progress)


def read_file(file: BinaryIO, name: str, progress: Progress = lambda share: None) -> Trace:
    name, size, head = name.lower().removesuffix(".gz"), file.seek(0, 2), unpacking.head(file)
    _refuse_by_outside(name, size, head)
    try:
        if _is_json(name, head):
            return ChromeReader(unpacking.pieces(file, progress)).read()
        if not unpacking.is_gzip(file):
            return XplaneReader(file, lambda count: progress(count / size)).read()
        with unpacking.on_disk(unpacking.pieces(file, progress)) as unzipped:
            return XplaneReader(unzipped).read()
    except UnusableTraceError as error:
        if head.count(REPLACEMENT_CHARACTER) > 1:
            raise problems.damaged("it was saved or sent as text, which destroys binary data") from error
        raise


def read_context(path: str | None, warnings: list[str]) -> context.Context:
    if path is not None:
        try:
            with storage.open_binary(path) as file:
                return context.loads(file.read(limits.CONTEXT_BYTES))
        except TfdataDoctorError as error:
            warnings.append(f"Source lines and CPU use are left out, because {path} is unusable: {error}")
    return context.Context()


def _is_json(name: str, head: bytes) -> bool:
    opening = head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
    # An xplane begins with a line feed and a length, which can be a bracket, but it has control characters.
    return name.endswith(".json") or (
        opening in (b"{", b"[") and not (name.endswith(".pb") and b"\x12" in head)
    )


def _refuse_by_outside(name: str, size: int, head: bytes) -> None:
    if name.endswith("local.trace"):
        raise UnusableTraceError(
            "this is the profile format of TensorFlow 2.0 and 2.1, which lacks what a diagnosis needs. "
            "Capture again with TensorFlow 2.2 or later."
        )
    if name.endswith(".riegeli"):
        raise UnusableTraceError(
            "this is the Riegeli format of continuous profiling, which tfdata-doctor cannot read. "
            "Capture an ordinary profile, for example with `tfdata-doctor run train.py`."
        )
    if name.endswith(OTHER_ARCHIVES):
        raise UnusableTraceError("only .zip, .tar, .tar.gz and .gz are opened directly. Unpack it first.")
    if not size:
        raise UnusableTraceError(
            "the file is empty. TensorFlow leaves an empty file when a trace passes 2 GB, and so does a job "
            "that is killed while it writes. Capture fewer steps."
        )
    if size > limits.FILE_BYTES:
        raise problems.over_limit(f"more than {limits.FILE_BYTES >> 30} GiB")
    if head.startswith(LFS_POINTER):
        raise UnusableTraceError("this is a Git LFS pointer, not the trace. Run `git lfs pull`.")


def explain_no_pipeline(trace: Trace) -> UnusableTraceError:
    """Why a readable trace has no iterator events."""
    names = trace.names
    level_one = any(
        name.endswith(("Produce", "Consume")) or name.startswith("GetNextFromShard") for name in names
    )
    # Without the options in the file, level 1 shows as eager calls that lack their level-2 insides.
    level_one |= any(name.endswith("Execute: IteratorGetNext") for name in names)
    if trace.host_tracer_level in (0, 1) or (level_one and trace.host_tracer_level is None):
        return UnusableTraceError(
            "it was captured with "
            f"host_tracer_level={trace.host_tracer_level if trace.host_tracer_level is not None else 1}, "
            "which records no tf.data iterators. Capture again with host_tracer_level=2, the default."
        )
    if any(name.startswith(("aten::", "ProfilerStep#")) for name in names):
        return problems.from_pytorch()
    if any(
        name.startswith(("PjitFunction", "JaxCompiled", "jit_", "PjRt")) or "jax" in name for name in names
    ):
        return UnusableTraceError(
            "this is a JAX trace with no tf.data events. If the job uses tf.data, capture it with "
            "`tfdata-doctor run`; otherwise open the trace in XProf."
        )
    if not len(trace.thread):
        return UnusableTraceError(
            "the capture is empty: nothing ran while the profiler was on. Start it before the training steps "
            "and stop it after them, or use `tfdata-doctor run train.py`."
        )
    return UnusableTraceError(
        "it has no tf.data events: no iterator call began and ended while the profiler was on. Capture "
        "several steps of a loop that reads a tf.data.Dataset, with host_tracer_level=2 (the default)."
    )
