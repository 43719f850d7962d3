"""Advice on 64 cores. The stats are those that TensorFlow 2.21 writes when it sees so many."""

from dataclasses import replace

import numpy as np
import pytest

from tests.described import MS, STEPS, every_step, mapped, pipeline, source
from tfdata_doctor.context import Context
from tfdata_doctor.model.forecast import Forecast
from tfdata_doctor.pipeline.stage import Function, Role, Stage
from tfdata_doctor.rules import engine
from tfdata_doctor.rules.rule import Case

ROOT = {"cpu_budget": 64, "threadpool_size": 64, "ram_budget_megabytes": 8}


def described(width, op="PyFunc", root=ROOT, context=None, **parameters):
    """A map whose calls take 640 ms a step in all, before a model of 5 ms."""
    function = Function(every_step(640), np.full(STEPS, 640.0 * MS), ops={op: 640.0 * MS * STEPS})
    stage = mapped(
        source(), 640, parallelism=width, asynchronous=True, function=function, parameters=parameters
    )
    top = Stage(Role.WRAPPER, inputs=[stage], parameters=root)
    measured = pipeline(top, step_ms=640 / width, wait_ms=640 / width - 5)
    return replace(measured, context=context or Context())


def advice(measured):
    case = Case(measured, Forecast(measured))
    found = (one for one in engine.ranked(case)[0] if one.rule.id == "parallelize-map")
    return engine.finding(case, next(found))


def test_a_map_that_waits_may_be_wider_than_32():
    found = advice(described(32))
    assert (found.settings, found.predicted_speedup) == (
        {"num_parallel_calls": 64},
        pytest.approx(2, rel=0.02),
    )


def test_a_full_pool_is_left_for_threads_of_the_maps_own():
    found = advice(described(64, use_unbounded_threadpool=False))
    assert found.settings["num_parallel_calls"] > 120
    assert "use_unbounded_threadpool=True" in found.code
    assert "private_threadpool_size" not in found.code
    assert "private_threadpool_size" in advice(described(64)).code  # before TensorFlow 2.18


def test_the_pool_does_not_cap_a_map_with_its_own_threads():
    found = advice(described(80, use_unbounded_threadpool=True))
    assert "runs 80 elements at a time" in found.evidence
    assert list(found.settings) == ["num_parallel_calls"]


@pytest.mark.parametrize(
    ("width", "cause"), [(8, "memory budget, here 8 MB"), (16, "not have raised it yet")]
)
@pytest.mark.parametrize("op", ["PyFunc", "DecodeJpeg"])
def test_an_autotune_that_stays_low_is_explained_and_replaced(width, cause, op):
    found = advice(described(width, op, autotune=True))
    assert cause in found.evidence
    assert found.settings["num_parallel_calls"] == 64


def test_a_users_cpu_budget_is_not_taken_for_the_cores():
    budget = ROOT | {"cpu_budget": 4}
    assert described(4, root=budget).cores is None
    assert described(4, root=budget, context=Context(cores=64)).cores == 64


def test_op_determinism_undoes_parallel_advice():
    python, random = (
        advice(described(1, op, context=Context(op_determinism=True))) for op in ("PyFunc", "Cast")
    )
    assert "`enable_op_determinism()`, `num_parallel_calls` has no effect" in python.evidence
    assert "stay sequential" in random.advice
    assert python.predicted_speedup is random.predicted_speedup is None


def test_a_prefetch_that_op_determinism_has_switched_off_is_not_advised_again():
    top = Stage(Role.PREFETCH, inputs=[mapped(source(), 20)])
    measured = replace(pipeline(top, step_ms=40, wait_ms=20), context=Context(op_determinism=True, cores=2))
    case = Case(measured, Forecast(measured))
    (found,) = (engine.finding(case, one) for one in engine.ranked(case)[0] if one.rule.id == "add-prefetch")
    assert "has switched this prefetch off" in found.evidence
    assert ("prefetch" in found.code, found.predicted_speedup) == (False, pytest.approx(2, rel=0.05))
