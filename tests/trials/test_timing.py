import random

import pytest

from tfdata_doctor.trials import timing

pytestmark = pytest.mark.tensorflow


def share_kept(gain, noise):
    """How often the rounds end in a win, when each timing is off by about `noise`."""
    rng, kept = random.Random(0), 0
    for _ in range(2000):
        found = []
        for ratio in timing.ratios(
            lambda: gain * rng.lognormvariate(0, noise), lambda: rng.lognormvariate(0, noise)
        ):
            found.append(ratio)
            if timing.wins(found) or timing.loses(found):
                break
        kept += timing.wins(found)
    return kept / 2000


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
def test_noise_is_seldom_taken_for_a_gain(noise):
    assert share_kept(1.0, noise) < 0.08
    assert share_kept(0.8, noise) < 0.005


def test_a_real_gain_is_kept():
    assert share_kept(1.15, 0.03) > 0.95
    assert share_kept(2.0, 0.15) > 0.95


def test_a_gain_too_small_to_matter_is_not():
    assert share_kept(1.02, 0.001) == 0
