"""Numbers as people read them."""

import math


def number(value: float) -> str:
    """Two significant digits, or the whole number if it is longer."""
    if abs(value) >= 9.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.{min(1 - math.floor(math.log10(abs(value)) + 0.002), 4)}f}"


def milliseconds(ms: float) -> str:
    if ms >= 1000:
        return f"{number(ms / 1000)} s"
    return f"{number(ms)} ms" if ms >= 0.0995 else f"{ms * 1000:.0f} µs"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 2:
        return milliseconds(1000 * seconds)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def nanoseconds(ns: float) -> str:
    return milliseconds(ns / 1e6)


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.0f} B" if unit == "B" else f"{number(count)} {unit}"
        count /= 1000
    return f"{number(count)} TB"


def times(factor: float) -> str:
    return f"{factor:.2f}×" if 0.95 < factor < 1.095 else f"{number(factor)}×"


def plural(count: float, noun: str) -> str:
    amount = f"{count:,.0f}" if float(count).is_integer() else number(count)
    return f"{amount} {noun}{'' if count == 1 else 's'}"


def listed(phrases: list[str], joint: str = "and") -> str:
    return f" {joint} ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))
