"""Time the decoding of only the crop of a JPEG, whose cost depends on the image and on the place."""

import functools
import timeit
from typing import Any

import tensorflow as tf

from tfdata_doctor.calls.live import stages
from tfdata_doctor.calls.recording import subgraphs


def decoding_share(stage: Any) -> float | None:
    """Of the time of decoding the whole image. None unless the map decodes one JPEG, and slices it."""
    (wrapper,), (source,) = stage._functions(), stages.inputs(stage)
    graph = subgraphs.looked_into(wrapper.function.graph)
    decodes = [op for op in graph.get_operations() if op.type == "DecodeJpeg"]
    if len(decodes) != 1:
        return None
    images = subgraphs.depending_on(decodes[0].outputs, subgraphs.working_on_data(graph))
    crop = next(
        (op for op in graph.get_operations() if op.type == "Slice" and op.inputs[0].name in images), None
    )
    name = decodes[0].inputs[0].name
    if crop is None or not (sample := subgraphs.sampled(graph, source, {name}, most=1).get(name)):
        return None
    data, channels = sample[0], decodes[0].get_attr("channels")
    whole, size = tf.image.extract_jpeg_shape(data).numpy()[:2], crop.outputs[0].shape.as_list()[-3:-1]
    corner = tf.get_static_value(crop.inputs[1])
    corner = (whole - size) // 2 if corner is None else corner[-3:-1]  # A random one is there on average.
    part = functools.partial(tf.io.decode_and_crop_jpeg, data, [*corner, *size], channels)
    everything = functools.partial(tf.io.decode_jpeg, data, channels)
    part_s, whole_s = (min(timeit.repeat(decode, number=1, repeat=2)) for decode in (part, everything))
    return min(part_s / whole_s, 1.0)
