"""The search's decision, on seeded timings with a known gain."""

import random
from types import SimpleNamespace

import pytest

from tfdata_doctor.trials import timing
from tfdata_doctor.trials.search import Budget, Proposal, Rewrite, Search


def share_kept(gain, noise):
    """How often a change is kept, when each timing is off by about `noise`."""
    rng, change = random.Random(0), Proposal("rule", None, Rewrite("change it", "", frozenset(), object))
    subject = SimpleNamespace(
        proposals=lambda _: [change],
        rounds=lambda *_: timing.ratios(
            lambda: gain * rng.lognormvariate(0, noise), lambda: rng.lognormvariate(0, noise)
        ),
        has_time=lambda to_try: True,
    )
    searches = [Search(subject, None, frozenset(), Budget(1e9, lambda *_: None)) for _ in range(1000)]
    for search in searches:
        search.run()
    return sum(bool(search.kept) for search in searches) / len(searches)


@pytest.mark.parametrize(("noise", "most"), [(0.02, 0.002), (0.05, 0.04), (0.15, 0.08)])
def test_noise_is_seldom_taken_for_a_gain(noise, most):
    assert share_kept(1.0, noise) <= most
    assert share_kept(0.8, noise) < 0.005


@pytest.mark.parametrize(
    ("gain", "noise", "least"), [(1.1, 0.03, 0.95), (1.1, 0.05, 0.8), (1.2, 0.05, 0.99), (2.0, 0.15, 0.99)]
)
def test_a_real_gain_is_kept(gain, noise, least):
    assert share_kept(gain, noise) >= least


def test_a_gain_too_small_to_matter_is_not_kept():
    assert share_kept(1.02, 0.001) == 0
