"""Put a take where TensorBoard and `analyze` look for it."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from tfdata_doctor import context
from tfdata_doctor.errors import TfdataDoctorError
from tfdata_doctor.files import is_url, write_atomically

_XPLANE = ".xplane.pb"


class Logdir:
    """A local folder or an fsspec URL."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import fsspec

        path = os.fspath(path)
        # Absolute, because the script may change directory.
        self.path = path.rstrip("/") if is_url(path) else os.path.abspath(os.path.expanduser(path))
        try:
            self._files = fsspec.core.url_to_fs(self.path)[0] if is_url(path) else fsspec.filesystem("file")
            if not is_url(path):
                os.makedirs(self.path, exist_ok=True)
                tempfile.TemporaryFile(dir=self.path).close()
        except (OSError, ImportError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise TfdataDoctorError(
                f"Cannot write to {path}: {cause}. Choose a logdir that you may write to."
            ) from error

    def add(self, xplane: Path, facts: context.Context) -> str:
        """Copy a profile in, with its context, and return its new path."""
        host = xplane.name.removesuffix(_XPLANE)
        folder = self._new_run_folder(xplane.name)
        self._files.makedirs(folder, exist_ok=True)
        write_atomically(f"{folder}/{host}{context.SUFFIX}", context.dumps(facts))
        self._copy(xplane, f"{folder}/{xplane.name}")
        return f"{folder}/{xplane.name}"

    def remove(self, xplane: str) -> None:
        """Take back a profile that `add` returned."""
        with contextlib.suppress(OSError):
            self._files.rm_file(xplane)
            self._files.rm_file(xplane.removesuffix(_XPLANE) + context.SUFFIX)
            if not is_url(xplane):
                os.rmdir(run_folder(xplane))

    def _new_run_folder(self, file_name: str) -> str:
        moment = time.time()
        while True:
            folder = (
                f"{self.path}/plugins/profile/{time.strftime('%Y_%m_%d_%H_%M_%S', time.localtime(moment))}"
            )
            if not self._files.exists(f"{folder}/{file_name}"):
                return folder
            moment += 1

    def _copy(self, source: Path, target: str) -> None:
        if is_url(target):
            self._files.put_file(str(source), target)
            return
        draft = os.path.join(os.path.dirname(target), f".{os.getpid()}.tmp")
        try:
            self._files.put_file(str(source), draft)
            os.replace(draft, target)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)


def run_folder(xplane: str) -> str:
    return xplane.rpartition("/")[0]
