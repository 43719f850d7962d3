"""Replace attributes of TensorFlow and Keras for a while, and act when a module gets imported."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any


class Patches:
    """Replacements that are undone together."""

    def __init__(self) -> None:
        self._originals: list[tuple[Any, str, Any, Any]] = []
        self._watches: list[_ImportWatch] = []

    def replace(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        original = vars(owner)[name]
        replacement = wrap(original)
        setattr(owner, name, replacement)
        self._originals.append((owner, name, original, replacement))

    def when_imported(self, name: str, act: Callable[[ModuleType], None]) -> None:
        """Call `act` once the module `name` has run, without importing it."""
        if name in sys.modules:
            act(sys.modules[name])
        else:
            self._watches.append(_ImportWatch(name, act))
            sys.meta_path.insert(0, self._watches[-1])

    def undo(self) -> None:
        while self._watches:
            sys.meta_path.remove(self._watches.pop())
        while self._originals:
            owner, name, original, replacement = self._originals.pop()
            if vars(owner).get(name) is replacement:  # Otherwise someone else has wrapped it since.
                setattr(owner, name, original)


class _ImportWatch(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, act: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._act: Callable[[ModuleType], None] | None = act
        self._searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname != self._name or self._searching or self._act is None:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchedLoader(spec.loader, self._imported)  # type: ignore[assignment]
        return spec

    def _imported(self, module: ModuleType) -> None:
        act, self._act = self._act, None
        if act is not None:
            act(module)


class _WatchedLoader:
    def __init__(self, loader: Any, imported: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._imported = imported

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._imported(module)
