import math
from collections.abc import Iterator

from tfdata_doctor import units
from tfdata_doctor.fixes.sources import DecodeCrop
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

MOSTLY = 0.6
SLOWEST_PIXEL_NS = 10  # to decode. The image has at least as many pixels as its time says at this pace.
SMALL_PART = 0.25
LARGE_IMAGE_NS = 2_000_000  # Below this, opening the image is much of the time.


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.MAP):
        share, pixels = stage.op_share("DecodeJpeg"), _pixels_kept(stage)
        decode_ns = share * stage.function_call_ns
        kept = (pixels or math.inf) * SLOWEST_PIXEL_NS / max(decode_ns, 1.0)
        if share < MOSTLY or decode_ns < LARGE_IMAGE_NS or kept > SMALL_PART:
            continue
        fix = DecodeCrop(stage, kept)
        is_crop = case.patch_of(fix) is not None
        yield Advice(
            stage,
            f"Decoding takes {units.percent(share)} of this map, {units.nanoseconds(decode_ns)} for each "
            f"image, and only {pixels:,} of its pixels are kept.",
            "Decode only the crop."
            if is_crop
            else "Decode only the crop, or decode a thumbnail at a half, a quarter or an eighth of the size. "
            "Or take several crops from each decoded image.",
            fix,
            # Without the function's source, a crop cannot be told from a resize, which gains less.
            conditions=() if is_crop else ("slightly other pixels are acceptable", "the rest is not needed"),
            upper_bound=not is_crop,
        )


def _pixels_kept(stage: Stage) -> int | None:
    """Of the largest part of its result that has the shape of a colour image."""
    shapes = [shape.strip("[]").split(",")[-3:] for shape in str(stage.parameters.get("shapes", "")).split()]
    sizes = (int(s[0]) * int(s[1]) for s in shapes if len(s) == 3 and s[2] in "13" and "".join(s).isdigit())
    return max(sizes, default=None)


RULE = Rule(
    id="decode-less",
    summary="A whole image is decoded to keep a small part",
    when="Most of a map's time is in `decode_jpeg`, and its result has far fewer pixels than that time "
    "decodes.",
    why="The decoder can skip most of the work outside a crop, and can shrink an image while it decodes it.",
    example="image = tf.image.crop_to_bounding_box(tf.io.decode_jpeg(data), 8, 8, 32, 32)",
    instead="image = tf.io.decode_and_crop_jpeg(data, [8, 8, 32, 32])",
    catch="It works only for JPEG files, though `decode_jpeg` also opens PNG and GIF files.",
    check=check,
)
