import re

import pytest
from click.testing import CliRunner

from tfdata_doctor import TfdataDoctorError
from tfdata_doctor.cli import demo
from tfdata_doctor.demo import experiments, page, timed_runs

pytestmark = pytest.mark.tensorflow

BY_NAME = {experiment.name: experiment for experiment in experiments.EXPERIMENTS}


def test_the_command_lists_every_experiment():
    assert tuple(BY_NAME) == demo.NAMES


def test_the_command_writes_one_page_that_needs_nothing_else(tmp_path):
    output = tmp_path / "tour.html"
    done = CliRunner().invoke(demo.command, ["map", "prefetch", "-o", str(output)], catch_exceptions=False)
    html = output.read_text("utf-8")
    prefetch, map_ = html.split("<section ")[1:]
    assert re.search(r"^Prefetch +[\d.]+ s +[\d.]+ s +[\d.]+ s +[\d.]+×$", done.output, re.MULTILINE)
    assert not re.search(r"(src|href)=\"(?!#|data:)", html)
    for section, rule in ((prefetch, "add-prefetch"), (map_, "parallelize-map")):
        assert section.count('class="plot timeline"') == 2
        assert re.search(f'<li class="followed">.*<b>{rule}</b>', section)
    assert "ds = source().map(prepare, num_parallel_calls=AUTOTUNE)" in map_
    assert "applies this fix by itself. It adds a final prefetch" in prefetch
    assert "does not make this change by itself" in map_


def test_what_tensorflow_does_by_itself_is_read_from_the_trace():
    outcome = timed_runs.run_experiment(BY_NAME["vectorize"]._replace(profiler_distorts=False))
    assert "It only makes the map parallel and fuses the map with the batch" in page.by_default(outcome)
    assert outcome.before.pipeline.bottleneck.label == "map"


@pytest.mark.parametrize("name", BY_NAME)
def test_the_fixed_pipeline_gives_the_same_records(name):
    before, after = (
        list(build().as_numpy_iterator()) for build in (BY_NAME[name].before, BY_NAME[name].after)
    )
    flat_before, flat_after = ([x for element in run for x in element.ravel()] for run in (before, after))
    assert len(before) == len(after) > 0
    assert sorted(flat_before) == sorted(flat_after)


def test_the_code_on_the_page_builds_the_same_pipeline():
    for build in (BY_NAME["map"].after, BY_NAME["whole"].after):
        exec(page._code(build), found := dict(vars(experiments)))
        assert type(found["ds"]) is type(build())


def test_training_is_cut_out_of_the_waits():
    assert list(page._outside([(0, 10), (12, 1)], [(2, 3), (8, 6)])) == [(0, 2), (5, 3)]


def test_an_output_that_cannot_be_written_is_refused_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(timed_runs, "run_experiment", pytest.fail)
    with pytest.raises(TfdataDoctorError, match="folder that exists"):
        CliRunner().invoke(demo.command, ["-o", str(tmp_path / "no" / "tour.html")], catch_exceptions=False)
