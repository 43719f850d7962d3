"""The real size of each stage's elements and buffer, which TensorFlow's autotuner counts all the time."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfdata_doctor.calls.live import distributed
from tfdata_doctor.calls.recording.recovery import RECOVERED
from tfdata_doctor.calls.recording.sites import SITE

_OUTLINE = "_tfdata_doctor_outline"
_ADDED_BY_TENSORFLOW = ("Root", "Prefetch", "Model", "MaxIntraOpParallelism", "PrivateThreadPool", "Options")


class Size(NamedTuple):
    element_bytes: int
    buffered_bytes: int


class Outline(NamedTuple):
    """A dataset's stages, without their data, which must be freed as it would be without us."""

    word: str  # what its iterator's name contains
    label: str | None
    inputs: tuple["Outline", ...]
    cache_files: frozenset[bytes]  # empty for a cache in memory
    caches: bool = False  # A pass that begins now has one to fill. An earlier run may have completed a file.


def outline_of(dataset: Any) -> Outline | None:
    import tensorflow as tf

    from tfdata_doctor.calls.live import effects, stages

    dataset = distributed.original(dataset)
    if not hasattr(dataset, "_inputs"):
        return None
    root = stages.unwrap(dataset)
    for stage in stages.walk(root, stop=lambda stage: _OUTLINE in vars(stage)):
        if _OUTLINE not in vars(stage):
            word = re.sub(r"^_|Parallel|Dataset|V\d$", "", type(stage).__name__)
            site = vars(stage).get(SITE) or vars(stage).get(RECOVERED)
            inputs = tuple(vars(source)[_OUTLINE] for source in stages.inputs(stage))
            own = [tf.get_static_value(stage._filename) or b""] if word == "Cache" else []
            own += [b""] if effects.has_table(stage) else []
            files = frozenset(own).union(*(source.cache_files for source in inputs))
            stage.__dict__[_OUTLINE] = Outline(word, site and site.call.label, inputs, files)
    outline: Outline = vars(root)[_OUTLINE]
    complete = (file and tf.io.gfile.exists(file + b".index") for file in outline.cache_files)
    return outline._replace(caches=not all(complete))


def sizes_in(iterator: Any, outline: Outline) -> dict[str, Size]:
    """By label. Empty before TensorFlow 2.19, for a distributed iterator, and with autotuning off."""
    import tensorflow as tf

    try:
        model = tf.data.experimental.get_model_proto(iterator)
    except (AttributeError, ValueError, tf.errors.OpError):
        return {}
    return {label: size for label, size in _matched(model.nodes, model.output, outline) if label}


def _matched(nodes: Any, number: int, stage: Outline) -> Iterator[tuple[str | None, Size]]:
    """Nodes have no labels, so the trees are walked side by side. TensorFlow adds, drops and fuses stages."""
    while number in nodes:
        node = nodes[number]
        if not stage.word or stage.word not in node.name:
            if node.name in _ADDED_BY_TENSORFLOW and len(node.inputs) == 1:
                number = node.inputs[0]
            elif len(stage.inputs) == 1:
                stage = stage.inputs[0]
            else:
                return
            continue
        if stage.word == "Cache" and node.inputs and nodes[node.inputs[0]].name.endswith("Impl"):
            node = nodes[node.inputs[0]]
        each = node.bytes_produced // max(node.num_elements, 1)
        fused = "And" in node.name and len(stage.inputs) == 1
        if fused:
            yield stage.label, Size(each, 0)
            stage, each = stage.inputs[0], int(each / max(node.ratio, 1)) if stage.word == "Batch" else each
        yield stage.label, Size(each, max(node.buffered_bytes, 0))
        if stage.word == "Zip" and len(node.inputs) == len(stage.inputs):
            for source, branch in zip(sorted(node.inputs), stage.inputs, strict=True):
                yield from _matched(nodes, source, branch)
        # Below a stage that reads datasets, its input cannot be told from theirs.
        if len(node.inputs) != 1 or len(stage.inputs) != 1 or stage.word in ("Interleave", "FlatMap"):
            return
        number, stage = node.inputs[0], stage.inputs[0]
