import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tfdata_doctor import units
from tfdata_doctor.calls.edit import Edit, Replace
from tfdata_doctor.calls.graph import Graph
from tfdata_doctor.edits.bindings import binding
from tfdata_doctor.edits.source import Function, Source, name_of
from tfdata_doctor.edits.written_call import WrittenCall
from tfdata_doctor.errors import Refused
from tfdata_doctor.pipeline.stage import Role, Stage
from tfdata_doctor.rules.fixes import Lighten
from tfdata_doctor.rules.rule import Advice, Answer, Case, Rule

MOSTLY = 0.6
SLOWEST_PIXEL_NS = 10  # to decode. The image has at least as many pixels as its time says at this pace.
SMALL_PART = 0.25
LARGE_IMAGE_NS = 2_000_000  # Below this, opening the image is much of the time.
_CROPS = {"random_crop": 2, "crop_to_bounding_box": 5}  # with the number of their arguments
_RANDOM_CROP = '''
def $name(data, size, **options):
    """A random crop of a JPEG, without decoding the rest of it."""
    room = $tf.image.extract_jpeg_shape(data)[:2] - size[:2] + 1
    corner = $tf.random.uniform([2], maxval=$tf.int32.max, dtype=$tf.int32) % room
    crop = $tf.io.decode_and_crop_jpeg(data, $tf.concat([corner, size[:2]], 0), **options)
    return $tf.reshape(crop, size)
'''


@dataclass(frozen=True)
class DecodeCrop(Lighten):
    """The map decodes only the part of each image that it keeps."""

    @property
    def example(self) -> str:
        return (
            "crop = tf.io.decode_and_crop_jpeg(data, [top, left, height, width], channels=3)\n"
            "thumbnail = tf.io.decode_jpeg(data, channels=3, ratio=4)  # a quarter of each side"
        )

    def edits(self, graph: Graph) -> list[Edit]:
        differs = "every image is a JPEG, and pixels at the crop's edge may differ slightly"
        return [
            Replace(graph.own_call(self.stage, "map"), rewrite=_decode_crop, needs={"vectorize": differs})
        ]


def _decode_crop(call: WrittenCall) -> None:
    source, function = call.source, call.source.function(call.argument("map_func"))
    if function is None or "crop" not in source.of(function):
        source, function = binding(call.writer.project, source, call.argument("map_func")).definition
    draft = call.writer.draft(source.recorded_path)
    crops = [n for n in ast.walk(function) if isinstance(n, ast.Call) and name_of(n) in _CROPS and n.args]
    if len(crops) != 1:
        raise Refused("its function does not take one crop")
    (crop,) = crops
    decode, statement = _decoding(source, function, crop)
    given = [*crop.args[1:], *(word.value for word in crop.keywords if word.arg == "size")]
    if len(given) + 1 != _CROPS[name_of(crop)] or len(crop.args) + len(crop.keywords) != len(given) + 1:
        raise Refused("its crop has a seed, or arguments that are passed by name")
    if len(decode.args) > 2 or not decode.args or {word.arg for word in decode.keywords} & {"ratio", None}:
        raise Refused("its decoding has other settings")
    options = [*(f"channels={source.of(one)}" for one in decode.args[1:]), *map(source.of, decode.keywords)]
    if name_of(crop) == "random_crop":
        name = draft.new_name("decode_random_crop")
        tf = draft.module("tensorflow", "tf", function)
        draft.define(function, _RANDOM_CROP.strip().replace("$tf", tf).replace("$name", name))
        part = source.of(given[0])
    else:
        name, part = (
            f"{draft.module('tensorflow', 'tf', function)}.io.decode_and_crop_jpeg",
            f"[{', '.join(map(source.of, given))}]",
        )
    data = source.of(decode.args[0])
    if statement:  # The variable now holds the bytes until the crop.
        draft.replace(decode, data)
        data = source.of(crop.args[0])
    draft.replace(crop, f"{name}({', '.join([data, part, *options])})")


def _decoding(source: Source, function: Function, crop: ast.Call) -> tuple[ast.Call, ast.stmt | None]:
    """The decode whose result only the crop reads, and its statement if it has one of its own."""
    image: ast.expr = crop.args[0]
    statement, block = None, source.block(crop)
    if isinstance(image, ast.Name) and isinstance(function, ast.FunctionDef):
        mentions = source.mentions(image.id, function)
        place = mentions.index(image)
        is_last_use = all(isinstance(name.ctx, ast.Store) for name in mentions[place + 1 : place + 2])
        statement = source.statement(mentions[place - 1])
        is_assigned = (
            place > 0 and isinstance(statement, ast.Assign) and statement.targets == [mentions[place - 1]]
        )
        if is_last_use and is_assigned and block[block.index(source.statement(crop)) - 1] is statement:
            image = statement.value  # type: ignore[attr-defined]
    if not isinstance(image, ast.Call) or name_of(image) != "decode_jpeg":
        raise Refused("its crop does not follow the decoding directly")
    return image, statement


def check(case: Case) -> Iterator[Answer]:
    for stage in case.suspects(Role.MAP):
        share, pixels = stage.op_share("DecodeJpeg"), _pixels_kept(stage)
        decode_ns = share * stage.function_call_ns
        kept = (pixels or math.inf) * SLOWEST_PIXEL_NS / max(decode_ns, 1.0)
        timed = (site := stage.site("map")) and site.crop_share
        if share < MOSTLY or not (timed or (decode_ns >= LARGE_IMAGE_NS and kept <= SMALL_PART)):
            continue
        fix = DecodeCrop(stage, 1 - share * (1 - (timed or kept)))
        is_crop = case.patcher.can_patch(fix)
        if timed and not is_crop and kept > SMALL_PART:  # Other work needs the whole image.
            continue
        yield Advice(
            stage,
            f"Decoding takes {units.percent(share)} of this map, {units.nanoseconds(decode_ns)} for each "
            f"image, and only {f'{pixels:,}' if pixels else 'some'} of its pixels are kept.",
            "Decode only the crop."
            if is_crop
            else "Decode only the crop, or decode a thumbnail at a half, a quarter or an eighth of the size. "
            "Or take several crops from each decoded image.",
            fix,
            # Without the function's source, a crop cannot be told from a resize, which gains less.
            conditions=() if is_crop else ("slightly other pixels are acceptable", "the rest is not needed"),
            upper_bound=not (is_crop and timed),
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
