import ast

import pytest

from tfdata_doctor.context import CallSite
from tfdata_doctor.fixes import snippets
from tfdata_doctor.ops import AUTOTUNE


def site(marked, api="map"):
    """The call is between « and »."""
    span = marked.index("«"), marked.index("»") - 1
    return CallSite("label", api, "train.py", 1, marked.replace("«", "").replace("»", ""), span)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("ds = ds.«map(parse)»", "ds = ds.map(parse, num_parallel_calls=8)"),
        ("ds = ds.map(a).«map(b)».batch(2)", "ds = ds.map(a).map(b, num_parallel_calls=8).batch(2)"),
        ("ds.«map(f, 2)»", "ds.map(f, 8)"),
        ("ds.«map(f, num_parallel_calls=n * 2, name='é')»", "ds.map(f, num_parallel_calls=8, name='é')"),
        ("ds.«map(lambda é: (é, 'ß'))»", "ds.map(lambda é: (é, 'ß'), num_parallel_calls=8)"),
        ("ds.«map((lambda x: x))»", "ds.map((lambda x: x), num_parallel_calls=8)"),
        ("ds.«map(\n    f,  # slow\n)»", "ds.map(\n    f, num_parallel_calls=8,  # slow\n)"),
        ("ds.«map(\n    f  # slow (very)\n)»", "ds.map(\n    f, num_parallel_calls=8  # slow (very)\n)"),
    ],
)
def test_the_users_own_call_is_edited(before, after):
    edited = snippets.with_arguments(site(before), "ds.map(fn)", num_parallel_calls=8)
    assert edited == after
    ast.parse(edited)


def test_flat_map_becomes_interleave():
    flat_map = site("ds = files.«flat_map(read)»", "flat_map")
    edited = snippets.with_arguments(flat_map, "", rename="interleave", cycle_length=4, num_parallel_calls=4)
    assert edited == "ds = files.interleave(read, cycle_length=4, num_parallel_calls=4)"


@pytest.mark.parametrize("unusable", [None, site("ds.«map(»")])
def test_a_pattern_stands_in_for_a_call_that_is_not_known(unusable):
    assert (
        snippets.with_arguments(unusable, "ds.map(fn)", num_parallel_calls=AUTOTUNE)
        == "ds.map(fn, num_parallel_calls=tf.data.AUTOTUNE)"
    )


def test_a_call_is_chained_on_in_mid_statement():
    assert snippets.followed_by(site("ds.«map(f)».batch(2)"), "", "cache()") == "ds.map(f).cache().batch(2)"
