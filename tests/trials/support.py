"""Helpers that the tuning tests share."""

import contextlib
import inspect
import itertools
import time

import numpy as np
import tensorflow as tf

from tests.trials import changes
from tfdata_doctor.calls.live import rebuild, stages
from tfdata_doctor.errors import Refused

Dataset = tf.data.Dataset


def elements(dataset, limit=None):
    return [
        [np.asarray(part).tolist() for part in tf.nest.flatten(element, expand_composites=True)]
        for element in itertools.islice(dataset, limit)
    ]


def values(dataset, limit=None):
    return [np.asarray(element).tolist() for element in itertools.islice(dataset, limit)]


def as_written(dataset):
    """Stop TensorFlow from mending the pipeline by itself."""
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    return dataset.with_options(options)


def waits(seconds):
    """An identity function that sleeps in Python."""

    def wait(x):
        time.sleep(seconds)
        return x

    return lambda x: tf.ensure_shape(tf.numpy_function(wait, [x], x.dtype), x.shape)


def find(root, kind, index=0):
    """A stage of that kind, counted from the source."""
    return [stage for stage in stages.walk(root) if stages.kind(stage) == kind][index]


def pasted(code, stage, names=None):
    """The dataset that `code` makes where `stage` was written, from the stage's input."""
    function = stages.python_function(stage)
    scope = {"tf": tf, "ds": stages.inputs(stage)[0], **(names or {})}
    function = getattr(function, "func", function)
    if inspect.isfunction(function):
        scope = function.__globals__ | inspect.getclosurevars(function).nonlocals | scope
        scope.setdefault(function.__name__, function)
    exec(code, scope)
    return scope["ds"]


def replaced(root, old, new):
    return rebuild.transform(root, lambda stage, _: new if stage is old else None)


def with_every_default_change(dataset, paste=False):
    """Make each change that needs no permission, whether or not it helps. Returns how many, too.

    With `paste`, a change is made by running its printed code, where that could be written.
    """
    makers = {
        "map": lambda root, stage: changes.parallel(root, stage, 3),
        "batch": lambda root, stage: changes.parallel(root, stage, 3),
        "interleave": changes.read_at_once,
    }
    root, made = stages.unwrap(dataset), 0
    for key in [stages.key(stage) for stage in stages.walk(root, stages.is_sealed)]:
        stage = next(stage for stage in stages.walk(root) if stages.key(stage) == key)
        with contextlib.suppress(Refused):
            rewrite = makers[stages.kind(stage)](root, stage) if stages.kind(stage) in makers else None
            if rewrite and not rewrite.needs:
                can_paste = paste and "(..." not in rewrite.code
                root = replaced(root, stage, pasted(rewrite.code, stage)) if can_paste else rewrite.apply()
                made += 1
    with contextlib.suppress(Refused):
        last = changes.final_prefetch(root)
        if not last.needs:
            root = pasted(last.code, root.take(1), {"ds": root}) if paste else last.apply()
    return rebuild.detach(root), made
