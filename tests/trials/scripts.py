"""Helpers for the tests of `fix`, which need no TensorFlow."""

import difflib

from tfdata_doctor.result import Finding


def patch_for(path, old, new):
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}")
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def finding(patch, rule="parallelize-map", **more):
    return Finding(
        rule, 0, "", "Do it.", "", "", None, 2.0, None, None, source="train.py:1", patch=patch, **more
    )
