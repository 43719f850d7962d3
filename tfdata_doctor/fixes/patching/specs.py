"""Read the text in which the collector describes an element: `({image: uint8[?,?,3]}, int64[])`."""

import re


def is_single(spec: str) -> bool:
    return bool(re.fullmatch(r"\w+\[[^\]]*\]", spec))


def is_flat(spec: str) -> bool:
    """One tensor, or a tuple or dict of tensors."""
    return bool(spec) and not re.search(r"[({]", spec[1:])


def parts(spec: str) -> list[str]:
    """The items of a tuple."""
    found, depth = [""], 0
    for character in spec[1:-1] if spec.startswith("(") else "":
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            found.append("")
        else:
            found[-1] += character
    return [part.strip() for part in found]


def shapes(spec: str) -> list[list[str]]:
    """Of each tensor, with "?" for a length that varies."""
    return [shape.split(",") if shape else [] for shape in re.findall(r"\[([\d?,]*)\]", spec)]
