"""Python runs this when it starts, in every process of a confined command."""

import contextlib
import importlib.machinery
import os
import sys

_HERE = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != _HERE]
sys.path.insert(0, os.path.normpath(os.path.join(_HERE, "..", "..", "..")))
with contextlib.suppress(ImportError, SyntaxError):  # It may be another Python, without our dependencies.
    from tfdata_doctor.confinement import guards

    guards.install()
del sys.path[0]

if _users := importlib.machinery.PathFinder.find_spec("sitecustomize"):
    _users.loader.exec_module(sys.modules[__name__])  # type: ignore[union-attr]
