"""What the collector's file changes in the advice."""

from dataclasses import replace

import pytest

from tests.built import diagnose_bytes
from tests.support import SAMPLES, sample
from tfdata_doctor import context
from tfdata_doctor.result import CpuSample

RECORDED = context.loads((SAMPLES / "parallel_map" / "host.tfdata-context.json").read_bytes())


def findings(**changes):
    (pipeline,) = diagnose_bytes(
        sample("parallel_map").read_bytes(), "host.xplane.pb", replace(RECORDED, **changes)
    )
    return {finding.rule: finding for finding in pipeline.findings}


@pytest.mark.parametrize(
    ("elements", "call", "size"), [(1000, "cache()", "28 MB"), (10**6, 'cache("/local', "28 GB")]
)
def test_a_cache_that_does_not_fit_goes_to_disk(elements, call, size):
    sites = tuple(replace(site, cardinality=elements, random=False) for site in RECORDED.sites)
    cache = findings(sites=sites, memory_available_bytes=8 * 10**9)["cache"]
    assert call in cache.code
    assert f"take {size}, with 8.0 GB free" in cache.evidence


def test_a_dataset_that_never_ends_is_not_cached():
    assert "cache" not in findings(sites=tuple(replace(site, cardinality=-1) for site in RECORDED.sites))


@pytest.mark.parametrize(("busy", "saturated"), [(1.9, True), (0.8, False)])
def test_recorded_cpu_use_overrules_the_inference(busy, saturated):
    assert ("cpu-saturated" in findings(cpu=(CpuSample(1.0, busy, busy),))) == saturated
