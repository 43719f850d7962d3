import os

import pytest
from hypothesis import Phase, example, given, settings

from tests.trials.random_pipelines import STEPS, build, recipes, two_epochs
from tests.trials.support import elements, with_every_default_change
from tfdata_doctor.calls.live import rebuild
from tfdata_doctor.trials import stand_ins

pytestmark = pytest.mark.tensorflow

EXAMPLES = int(os.environ.get("TUNING_EXAMPLES", "25"))


@settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
)
@given(recipes)
@example(("range", ["counting", "map", "take"], False))
@example(("range", ["seeded", "map", "take", "repeat"], False))
@example(("range", ["take", "shuffle", "repeat", "map", "take", "repeat"], False))
@example(("range", ["map", "unordered options", "interleave", "batch"], False))
@example(("range", ["endless interleave", "map"], True))
@example(("range", ["counting twice", "map"], False))
@example(("range", ["automatic interleave", "parallel interleave"], True))
@example(("range", ["map", "reused buffer", "map"], False))
@example(("resuming generator", ["map", "batch"], False))
@example(("range", ["map", "training step", "map"], False))
@example(("range", ["partial", "table", "variable", "batch, dropping", "interleave"], True))
def test_every_default_change_at_once_keeps_elements_and_order(recipe):
    expected = build(recipe)
    changed, _ = with_every_default_change(build(recipe))
    assert changed.element_spec == expected.element_spec
    assert changed.cardinality() == expected.cardinality()
    epochs = two_epochs(expected)
    assert two_epochs(changed) == epochs
    assert two_epochs(with_every_default_change(build(recipe), paste=True)[0]) == epochs


def test_the_changes_under_test_are_really_made():
    _, made = with_every_default_change(build(("range", ["map", "interleave", "batch"], True)))
    assert made == 4


@pytest.mark.parametrize("step", STEPS)
def test_each_kind_of_stage_can_be_built_again(step):
    recipe = ("range", [step], False)
    dataset = build(recipe)
    elements(stand_ins.Trials().copy(dataset))  # must leave no mark
    rebuilt = rebuild.transform(dataset, lambda s, inputs: rebuild.rebuild(s, inputs) if inputs else None)
    expected = two_epochs(build(recipe))
    assert rebuilt is not dataset
    assert two_epochs(dataset) == expected
    if "counting" not in step:  # Those share their variable with `dataset`.
        assert two_epochs(rebuilt) == expected
