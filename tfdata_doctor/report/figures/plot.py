"""A matplotlib plot as an SVG that fills any width while its text keeps its size.

The marks stretch. Labels are laid over them as plain SVG text, so matplotlib never reads a name
from a trace as math. Each mark has a CSS class instead of a colour, and so follows the page's theme.
"""

import io
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from tfdata_doctor.terminal import one_line

WIDTH = 1000
POINTS_PER_INCH = 72
TICK_PX = 4
MOST_NARROW_LABELS = 4  # Of more, a narrow screen shows every other one.
_MARK = "mark-"

Pair = tuple[float, float]


def ticks(top: float, most: int, integer: bool = False) -> list[float]:
    """Round values from 0 to `top`."""
    values = MaxNLocator(most, steps=[1, 2, 5, 10], integer=integer).tick_values(0, top)
    return [float(value) for value in values if 0 <= value <= top * 1.0001]


def time_label(ms: float, longest_ms: float) -> str:
    """All of an axis's labels are in the unit that suits its longest time."""
    scale, unit = (1e-3, "s") if longest_ms >= 2000 else (1, "ms") if longest_ms >= 1 else (1e3, "µs")
    return f"{ms * scale:,g} {unit}" if ms else "0"


class Plot:
    """`height` is in pixels. `x` runs from left to right, and `y` from the bottom to the top."""

    def __init__(self, height: int, x: Pair, y: Pair) -> None:
        self._height, self._x, self._y = height, x, y
        self._figure = Figure((WIDTH / POINTS_PER_INCH, height / POINTS_PER_INCH))
        self._figure.set_layout_engine("none")
        self._axes = self._figure.add_axes((0, 0, 1, 1), xlim=x, ylim=y)
        self._axes.set_axis_off()
        self._kinds: list[str] = []
        self._labels: list[ElementTree.Element] = []

    def lines(self, kind: str, lines: Sequence[Sequence[Pair]]) -> None:
        if lines:
            path = Path.make_compound_path(*map(Path, lines))
            path.should_simplify = False
            self._mark(kind, self._axes.add_artist(PathPatch(path)))

    def boxes(self, kind: str, boxes: Sequence[tuple[float, float, float, float]]) -> None:
        """Each is (left, right, bottom, top)."""
        self.lines(kind, [[(a, c), (a, d), (b, d), (b, c)] for a, b, c, d in boxes])

    def stairs(self, kind: str, values: Sequence[float], edges: Sequence[float], fill: bool) -> None:
        self._mark(kind, self._axes.stairs(values, edges, fill=fill, baseline=0 if fill else None))

    def _mark(self, kind: str, artist: Artist) -> None:
        # A user's matplotlib style must not reach the report.
        plain: dict[str, Any] = {"clip_on": False, "snap": False, "path_effects": []}
        artist.set(gid=f"{_MARK}{len(self._kinds)}", zorder=len(self._kinds), **plain)
        artist.set_sketch_params(None)
        self._kinds.append(kind)

    def label(self, kind: str, x: float, y: float, text: str) -> None:
        (left, right), (bottom, top) = self._x, self._y
        place = {
            "x": f"{(x - left) / (right - left):.2%}",
            "y": f"{(top - y) / (top - bottom) * self._height:.1f}",
        }
        self._labels.append(ElementTree.Element("text", {"class": kind, **place}))
        self._labels[-1].text = one_line(text)

    def x_axis(self, labels: dict[float, str]) -> None:
        (left, right), (bottom, top) = self._x, self._y
        below = bottom - (top - bottom) * TICK_PX / self._height
        self.lines("axis", [[(left, bottom), (right, bottom)], *([(x, bottom), (x, below)] for x in labels)])
        for number, (x, text) in enumerate(labels.items()):
            share = (x - left) / (right - left)
            kind = "x first" if share == 0 else "x last" if share > 0.94 else "x"
            crowds = len(labels) > MOST_NARROW_LABELS and number % 2
            self.label(f"{kind} wide-only" if crowds else kind, x, bottom, text)

    def y_axis(self, labels: dict[float, str]) -> None:
        self.lines("grid", [[(self._x[0], y), (self._x[1], y)] for y in labels if y])
        for y, text in labels.items():
            self.label("y", self._x[0], y, text)

    def svg(self, kind: str, description: str) -> Markup:
        size = {"width": "100%", "height": str(self._height)}
        root = ElementTree.Element(
            "svg", {"class": f"plot {kind}", "role": "img", "aria-label": one_line(description), **size}
        )
        stretch = {"viewBox": f"0 0 {WIDTH} {self._height}", "preserveAspectRatio": "none"}
        ElementTree.SubElement(root, "svg", size | stretch).extend(self._marks())
        root.extend(self._labels)
        return Markup(ElementTree.tostring(root, encoding="unicode"))

    def _marks(self) -> list[ElementTree.Element]:
        FigureCanvasSVG(self._figure).print_svg(drawn := io.BytesIO())
        marks = []
        for group in ElementTree.fromstring(drawn.getvalue()).iterfind(".//{*}g[@id]"):
            if (name := group.attrib["id"]).startswith(_MARK):
                kind = self._kinds[int(name.removeprefix(_MARK))]
                for path in group.iterfind("{*}path[@d]"):
                    outline = " ".join(re.sub(r"(\.\d)\d+", r"\1", path.attrib["d"]).split())
                    marks.append(ElementTree.Element("path", {"class": kind, "d": outline}))
        return marks
