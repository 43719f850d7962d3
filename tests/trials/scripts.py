"""Helpers for the tests of `fix`, which need no TensorFlow."""

from tfdata_doctor.edits.unified import Diff, Rewritten
from tfdata_doctor.result import Finding


def patch_for(path, old, new, encoding="utf-8"):
    return Diff({path: Rewritten(old.encode(encoding), new.encode(encoding))})


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def finding(patch, rule="parallelize-map", **more):
    return Finding(
        rule, 0, "", "Do it.", "", "", None, 2.0, None, None, source="train.py:1", patch=patch, **more
    )
