"""The edit that decodes only the part of a JPEG that a crop keeps."""

import ast

from tfdata_doctor.fixes import sources
from tfdata_doctor.fixes.patching.patch import Patch
from tfdata_doctor.fixes.patching.source import Function, Source, Withheld, name_of

_RANDOM_CROP = '''
def NAME(data, size, **options):
    """A random crop of a JPEG, without decoding the rest of it."""
    room = {tf}.image.extract_jpeg_shape(data)[:2] - size[:2] + 1
    corner = {tf}.random.uniform([2], maxval={tf}.int32.max, dtype={tf}.int32) % room
    crop = {tf}.io.decode_and_crop_jpeg(data, {tf}.concat([corner, size[:2]], 0), **options)
    return {tf}.reshape(crop, size)
'''
_CROPS = {"random_crop": 2, "crop_to_bounding_box": 5}  # with the number of their arguments


def decode_crop(fix: sources.DecodeCrop, patch: Patch) -> None:
    call = patch.own_call(fix.stage.site("map"))
    function, source, draft = call.function("map_func"), call.source, call.draft
    crops = [n for n in ast.walk(function) if isinstance(n, ast.Call) and name_of(n) in _CROPS and n.args]
    if len(crops) != 1:
        raise Withheld("its function does not take one crop")
    (crop,) = crops
    decode, statement = _decoding(source, function, crop)
    given = [*crop.args[1:], *(word.value for word in crop.keywords if word.arg == "size")]
    if len(given) + 1 != _CROPS[name_of(crop)] or len(crop.args) + len(crop.keywords) != len(given) + 1:
        raise Withheld("its crop has a seed, or arguments that are passed by name")
    if len(decode.args) > 2 or not decode.args or {word.arg for word in decode.keywords} & {"ratio", None}:
        raise Withheld("its decoding has other settings")
    patch.differs("vectorize", "every image is a JPEG, and pixels at the crop's edge may differ slightly")
    options = [*(f"channels={source.of(one)}" for one in decode.args[1:]), *map(source.of, decode.keywords)]
    if name_of(crop) == "random_crop":
        name = draft.define(
            function, "decode_random_crop", _RANDOM_CROP.format(tf=draft.module("tensorflow", "tf", function))
        )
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
        raise Withheld("its crop does not follow the decoding directly")
    return image, statement
