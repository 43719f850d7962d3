"""Which lines of a function only change an image's colours, and which only pick or mirror its pixels."""

from collections.abc import Sequence

from tfdata_doctor import ops
from tfdata_doctor.context import FunctionLine

OTHER_PIXELS = "images may be recoloured or flipped after they shrink, which gives slightly other pixels"
_PLUMBING = ("Assert", "Const", "Identity", "If", "StatelessIf", "NoOp")
_OF_COLOURS = ("Adjust", "RGBToHSV", "HSVToRGB")
_ARITHMETIC = ("AddV2", "Cast", "ClipByValue", "Maximum", "Minimum", "Mul", "Pow", "RealDiv", "Sub")
_RESIZING = ("Resize", "ExpandDims", "Squeeze")
_SLICING = ("Slice", "StridedSlice")
_MIRRORING = ("ReverseV2", "ConcatV2", *_SLICING)  # An image and its mask are joined, to share one flip.
_OF_PLACES = (*_RESIZING, *_MIRRORING, "Transpose")


def recolours(lines: Sequence[FunctionLine]) -> bool:
    """Noise does not count, since shrinking would have smoothed it."""
    found = _ops(lines)
    is_meant = any(line.varies for line in lines) or any(op.startswith(_OF_COLOURS) for op in found)
    has_noise = any(ops.NOISE in line.ops for line in lines)
    is_plain = all(op.startswith(_OF_COLOURS) or op in _ARITHMETIC for op in found)
    return bool(found) and is_meant and is_plain and not has_noise


def only_picks(lines: Sequence[FunctionLine]) -> bool:
    return bool(lines) and all(op.startswith(_OF_PLACES) for op in _ops(lines))


def mirrors(lines: Sequence[FunctionLine]) -> bool:
    return "ReverseV2" in (found := _ops(lines)) and found <= {*_MIRRORING}


def is_symmetric(lines: Sequence[FunctionLine]) -> bool:
    """Whether a flip may come after it as well as before. A fixed crop may favour one side."""
    allowed = (*_RESIZING, *_SLICING) if any(line.varies for line in lines) else _RESIZING
    return bool(lines) and all(op.startswith(allowed) for op in _ops(lines))


def _ops(lines: Sequence[FunctionLine]) -> set[str]:
    return {op for line in lines for op in line.ops if op not in _PLUMBING and not ops.is_random(op)}
