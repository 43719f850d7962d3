"""Without an overlay, a command runs in a likeness of the project and the home folder, which it may change.

Source files and small folders are copied. Everything else is a link to the real thing, which can be read.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfdata_doctor.confinement.terms import Terms

_SMALL_TREE = 500  # entries
_SMALL_FILE_BYTES = 4 * 2**20
_MOST_ENTRIES, _MOST_BYTES = 10_000, 128 * 2**20
_CACHES = (".cache/huggingface", ".keras/datasets", ".keras/models", ".nv", "tensorflow_datasets")


def root_of(terms: Terms) -> str:
    return terms.place("mirror")


def mirrored(terms: Terms, path: str) -> str:
    """Where the mirror has its own copy of an absolute path; else that path."""
    copy = root_of(terms) + os.path.realpath(path)
    return copy if os.path.isabs(path) and os.path.exists(copy) and os.path.realpath(copy) == copy else path


def removing_links(terms: Terms, rmtree: Callable[..., None]) -> Callable[..., None]:
    """`rmtree` refuses a link, which is all that the mirror has of a large folder."""

    def remove(path: Any, *args: Any, **kwargs: Any) -> None:
        name = os.path.abspath(os.fsdecode(path))
        if os.path.islink(name) and root_of(terms) + os.readlink(name) == name:
            os.unlink(name)
        else:
            rmtree(path, *args, **kwargs)

    return remove


class Mirror:
    def __init__(self, terms: Terms) -> None:
        self._terms, self._root = terms, root_of(terms)
        self._entries, self._bytes = 0, 0

    def build(self) -> None:
        for folder in dict.fromkeys(self._terms.folders):
            self._copy(Path(folder))
        for cache in ("", *_CACHES):
            known = (one for one in Path(os.path.expanduser("~"), cache, "_").parents if os.path.isdir(one))
            self._open(next(known).resolve())
        for path, replacement in self._terms.replaced.items():
            self._open(Path(path).parent)
            os.replace(replacement, self._root + path)

    def _open(self, folder: Path) -> None:
        """Make it a folder of the mirror's own, with a link for each entry."""
        for step in (*reversed(folder.parents), folder):
            own = Path(f"{self._root}{step}")
            if own.is_symlink() or not own.exists():
                own.unlink(missing_ok=True)
                own.mkdir()
                for entry in self._entries_of(step):
                    (own / entry.name).symlink_to(entry)

    def _copy(self, folder: Path) -> None:
        self._open(folder)
        for entry in self._entries_of(folder):
            own, self._entries = Path(f"{self._root}{entry}"), self._entries + 1
            with contextlib.suppress(PermissionError, FileNotFoundError):
                if not own.is_symlink():
                    continue
                if entry.is_symlink():
                    own.unlink()
                    own.symlink_to(f"{self._root}{os.path.realpath(entry)}")
                elif entry.is_dir() and self._is_wanted(entry):
                    self._copy(entry)
                elif entry.is_file() and os.access(entry, os.R_OK) and self._has_room(entry):
                    own.unlink()
                    shutil.copy2(entry, own)

    def _entries_of(self, folder: Path) -> list[Path]:
        names = os.listdir(folder) if os.access(folder, os.R_OK) else []
        return [folder / name for name in names if str(folder / name) != self._terms.scratch]

    def _has_room(self, file: Path) -> bool:
        size = file.stat().st_size
        self._bytes += size if size <= _SMALL_FILE_BYTES else 0
        return file.suffix == ".py" or (size <= _SMALL_FILE_BYTES and self._bytes <= _MOST_BYTES)

    def _is_wanted(self, folder: Path) -> bool:
        """Data is copied whole or not at all, since `os.walk` does not follow a link on its way."""
        if folder.name == ".git" or any((folder / name).exists() for name in ("pyvenv.cfg", "conda-meta")):
            return False
        if folder.name == "src" or any(folder.glob("*.py")):
            return True
        beyond = itertools.islice(folder.rglob("*"), _SMALL_TREE, None)
        return self._entries < _MOST_ENTRIES and not folder.is_mount() and not any(beyond)
