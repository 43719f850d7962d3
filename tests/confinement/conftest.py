import os
from pathlib import Path

import pytest


@pytest.fixture
def world(tmp_path, monkeypatch):
    """A project, a home folder, and a place that is neither."""
    for name in ("project, 1: a", "home", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project, 1: a")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ELSEWHERE", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    return tmp_path
