from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.pipeline.stage import Role
from tfdata_doctor.rules.fixes import Manual
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule
from tfdata_doctor.thresholds import SMALLEST_GAIN

_AHEAD = 'ds = ds.apply(tf.data.experimental.prefetch_to_device("/gpu:0"))'
_SMALLER = "ds = ds.map(lambda x, y: (tf.cast(x, tf.float16), y))  # and cast it back in the model"
_WIDE_TYPES = {"double": "float64", "float": "float32", "int64": "int64"}


def check(case: Case) -> Iterator[Answer]:
    pipeline = case.pipeline
    share = pipeline.device_copy_share or 0.0
    # While the accelerator mostly waits for input, quicker copies would only make it wait longer.
    if share < max(1 - 1 / SMALLEST_GAIN, pipeline.loop.wait_fraction) or pipeline.in_background:
        return
    last = next((stage for stage in pipeline.stages if not stage.added), pipeline.entry)
    types = str(last.parameters.get("types", "")).split()
    wide = next((name for traced, name in _WIDE_TYPES.items() if traced in types), None)
    smaller = (
        f"Send a smaller type{f' than {wide}' if wide else ''}, such as uint8 images, and convert it inside "
        "the model."
    )
    prefetches = bool(pipeline.with_role(Role.DEVICE_LINK))
    yield Advice(
        last,
        f"For {units.percent(share)} of the time, the accelerator did nothing but receive data from the "
        f"host: {units.nanoseconds(share * pipeline.loop.step_ns)} a step. The verdict does not count this. "
        f"With no copies, training would be at most {units.times(1 / max(1 - share, 0.01))} as fast.",
        smaller if prefetches else f"{smaller} Or copy the next batch while this one trains.",
        Manual(_SMALLER if prefetches else _AHEAD, ()),
    )


RULE = Rule(
    id="device-copies",
    summary="The accelerator stands still while batches are copied to it",
    when="Copies from the host run alone on the accelerator for 6% of the loop or more, and for longer than "
    "it waits for input. It needs a trace with the GPU's events.",
    why="A copy starts only when the step asks for its batch, unless something has sent it ahead. Its time "
    "grows with the batch's bytes, and float32 images have four times those of uint8.",
    example="ds = ds.map(lambda x: tf.cast(x, tf.float32) / 255).batch(512)",
    instead='ds = ds.batch(512).apply(tf.data.experimental.prefetch_to_device("/gpu:0"))',
    catch="`prefetch_to_device` must be the last stage, and holds batches in the accelerator's memory. "
    "tf.distribute does it by itself. In JAX, call `jax.device_put` on the next batch before this step ends.",
    check=check,
    about_speed=False,
)
