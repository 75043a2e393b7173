"""Describe a line or scatter chart independently of the output format, and draw it with matplotlib.

`templates/chart.html` draws the same `Chart` as inline SVG, so a page and a paper show the same points.
"""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from pib_bench.reporting.plotting import GREY, STYLES

Point = tuple[float, float]

# The margins of an SVG chart, which leave room for axis titles, tick labels and a marker on the edge.
_LEFT_MARGIN = 54
_RIGHT_MARGIN = 14
_TOP_MARGIN = 10
_BOTTOM_MARGIN = 38
# A point's number tries to stay this far from markers and other numbers, at one of these distances from its
# own marker. Both are in SVG units.
_NUMBER_CLEARANCE = 11
_NUMBER_DISTANCES = (12, 20, 30, 42, 56)

_MAX_SUBPLOT_COLUMNS = 4
_MAX_LEGEND_ROWS = 24
_MAX_SHORT_LABEL_LENGTH = 20
_NOTE_WIDTH = 80


class Axis(NamedTuple):
    """An axis from `low` to `high`, with a position and a label for each tick, and the title `name`."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    name: str


class Series(NamedTuple):
    """One line or set of markers in a chart.

    Attributes:
        label: Its name in the legend.
        style: A key of `plotting.STYLES`, optionally followed by a space and `hollow` or `dashed`.
        points: The points that the line goes through. Empty for markers without a line.
        marked: The points that get a marker.
        filled_in: The points that get a faint marker, because they are partly imputed and not measured.
        guide: The x position of a dotted vertical line in the series' colour.
    """

    label: str
    style: str
    points: Sequence[Point]
    marked: Sequence[Point]
    filled_in: Sequence[Point] = ()
    guide: float | None = None


@dataclass
class Chart:
    """A chart, with all positions in the units of its data.

    Attributes:
        title: The text above the chart.
        x_axis: The horizontal axis.
        y_axis: The vertical axis.
        description: Its content in words, for screen readers.
        width: The width of its SVG drawing.
        height: The height of its SVG drawing.
        series: The lines and markers.
        bands: The x positions of grey vertical bands, which mark runs that did not learn.
        numbers: Points that are numbered from 1, each with its number's offset in SVG units.
        note: How to read the chart.
        solid_markers: Whether matplotlib fills the markers on lines. By default they are hollow, so that
            they do not hide each other.
    """

    title: str
    x_axis: Axis
    y_axis: Axis
    description: str
    width: int = 204
    height: int = 151
    series: list[Series] = field(default_factory=list)
    bands: list[float] = field(default_factory=list)
    numbers: list[tuple[Point, Point]] = field(default_factory=list)
    note: str = ""
    solid_markers: bool = False

    def svg_point(self, point: Point) -> Point:
        """Convert a point from the units of the data to SVG coordinates, in which y runs downwards."""
        x_fraction = (point[0] - self.x_axis.low) / (self.x_axis.high - self.x_axis.low)
        y_fraction = (point[1] - self.y_axis.low) / (self.y_axis.high - self.y_axis.low)
        return (
            round(_LEFT_MARGIN + x_fraction * (self.width - _RIGHT_MARGIN - _LEFT_MARGIN), 1),
            round(_TOP_MARGIN + (1 - y_fraction) * (self.height - _BOTTOM_MARGIN - _TOP_MARGIN), 1),
        )

    def number_points(self, points: Sequence[Point]) -> None:
        """Number the points from 1, and put each number as near its point as markers and numbers allow."""
        markers = [self.svg_point(point) for point in points]
        occupied = list(markers)
        for point, (x, y) in zip(points, markers, strict=True):
            x_offset, y_offset = _free_offset((x, y), occupied)
            occupied.append((x + x_offset, y + y_offset))
            self.numbers.append((point, (x_offset, y_offset)))


def _free_offset(marker: Point, occupied: Sequence[Point]) -> Point:
    """Return the smallest offset from a marker that is clear of occupied points, or the least crowded."""
    offsets = []
    for distance in _NUMBER_DISTANCES:
        for step in range(12):
            angle = step * math.pi / 6
            offsets.append((round(distance * math.cos(angle), 1), round(distance * math.sin(angle), 1)))

    def clearance(offset: Point) -> float:
        position = (marker[0] + offset[0], marker[1] + offset[1])
        return min(_NUMBER_CLEARANCE, *(math.dist(position, other) for other in occupied))

    return max(offsets, key=clearance)


def percent_axis(name: str) -> Axis:
    """Make an axis from 0% to 100%, with room for a marker at either end."""
    return Axis(-0.04, 1.04, [(0, "0%"), (0.5, "50%"), (1, "100%")], name)


def rounded_axis(low: float, high: float, name: str, max_steps: int = 3) -> Axis:
    """Make an axis that covers `low` to `high` in about `max_steps` steps between round numbers."""
    if high <= low:
        high = low + 1
    ticks = []
    for tick in MaxNLocator(max_steps, steps=[1, 2, 5, 10]).tick_values(low, high):
        value = round(float(tick), 9)
        ticks.append((value, EngFormatter(sep="")(value) if value >= 1000 else f"{value:g}"))
    return Axis(ticks[0][0], ticks[-1][0], ticks, name)


def draw_charts(charts: Sequence[Chart]) -> Figure:
    """Draw charts as one matplotlib figure for a paper: a grid of subplots that share a legend."""
    columns = max(1, min(_MAX_SUBPLOT_COLUMNS, len(charts)))
    rows = math.ceil(len(charts) / columns)
    figure = Figure((max(5, 0.4 + 2.2 * columns), max(3, 0.8 + 1.65 * rows)))
    for position, chart in enumerate(charts, start=1):
        draw_chart(figure.add_subplot(rows, columns, position), chart)
    lines_by_label = _labelled_lines(figure)
    if not lines_by_label:
        return figure

    x_label = charts[0].x_axis.name
    if any(chart.bands for chart in charts):
        x_label += "   (grey: did not learn)"
    note = textwrap.fill(next((chart.note for chart in charts if chart.note), ""), _NOTE_WIDTH)
    if len(charts) == 1:
        figure.axes[0].set(xlabel=x_label, ylabel=charts[0].y_axis.name)
        _lay_out_single_chart(figure, charts[0], lines_by_label, note)
    else:
        labels = list(lines_by_label)
        figure.legend(list(lines_by_label.values()), labels, loc="outside upper center", ncols=len(labels))
        figure.supxlabel(f"{x_label}\n{note}".strip())
        figure.supylabel(charts[0].y_axis.name)
    return figure


def _labelled_lines(figure: Figure) -> dict[str, Line2D]:
    """Return one line for each label in a figure, for its legend."""
    lines_by_label = {}
    for axes in figure.axes:
        for line in axes.get_lines():
            label = str(line.get_label())
            # Matplotlib names a line without a label "_child" and a number.
            if not label.startswith("_child"):
                lines_by_label[label] = line
    return lines_by_label


def _lay_out_single_chart(figure: Figure, chart: Chart, lines_by_label: dict[str, Line2D], note: str) -> None:
    """Add the note and the legend to a figure of one chart, and resize the figure to hold them."""
    lines = list(lines_by_label.values())
    labels = list(lines_by_label)
    note_height = figure.supxlabel(note, fontsize=8).get_window_extent().height if note else 0
    if chart.numbers:
        legend_columns = math.ceil(len(labels) / _MAX_LEGEND_ROWS)
        figure.legend(lines, labels, loc="outside right center", ncols=legend_columns, fontsize=9)
        figure.set_size_inches(6.4 + 2.2 * legend_columns, 5.2)
        return
    # The labels may be models' names, which can be long and many.
    legend_columns = 2 if max(map(len, labels)) <= _MAX_SHORT_LABEL_LENGTH else 1
    legend = figure.legend(lines, labels, loc="outside upper center", ncols=legend_columns)
    legend_box = legend.get_window_extent()
    width = max(5, legend_box.width / figure.dpi + 0.3)
    height = 3.2 + (legend_box.height + note_height) / figure.dpi
    figure.set_size_inches(width, height)


def draw_chart(axes: Axes, chart: Chart) -> None:
    """Draw a chart into one subplot, without its axes' titles or a legend."""
    axes.set(
        title=chart.title,
        xlim=(chart.x_axis.low, chart.x_axis.high),
        ylim=(chart.y_axis.low, chart.y_axis.high),
    )
    for drawn_axis, axis in ((axes.xaxis, chart.x_axis), (axes.yaxis, chart.y_axis)):
        drawn_axis.set_ticks([value for value, _ in axis.ticks], [label for _, label in axis.ticks])
    for x in chart.bands:
        axes.axvspan(x - 0.25, x + 0.25, color=GREY, alpha=0.2, linewidth=0)
    for number, series in enumerate(chart.series, start=1):
        label = f"{number}  {series.label}" if chart.numbers else series.label
        _draw_series(axes, series, label, chart.solid_markers)
    leader_line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
    for number, (point, (x_offset, y_offset)) in enumerate(chart.numbers, start=1):
        annotation = axes.annotate(
            str(number),
            point,
            # SVG's y runs downwards, and matplotlib's upwards.
            (x_offset, -y_offset),
            arrowprops=leader_line,
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
        )
        annotation.set_in_layout(False)


def _draw_series(axes: Axes, series: Series, label: str, solid_markers: bool) -> None:
    colour, *modifiers = series.style.split()
    has_line = bool(series.points)
    points = series.points if has_line else series.marked
    style: dict[str, Any] = {"markersize": 4} if has_line else {"markersize": 6, "linestyle": ""}
    if "dashed" in modifiers:
        style["linestyle"] = "--"
    is_hollow = "hollow" in modifiers or (has_line and not solid_markers)
    axes.plot(
        [x for x, _ in points],
        [y for _, y in points],
        label=label,
        markevery=[points.index(point) for point in series.marked],
        fillstyle="none" if is_hollow else "full",
        **(style | STYLES[colour]),
    )
    if series.filled_in:
        faint: dict[str, Any] = {"linestyle": "", "markersize": 4, "fillstyle": "none", "alpha": 0.4}
        axes.plot(*zip(*series.filled_in, strict=True), **(faint | STYLES[colour]))
    if series.guide is not None:
        axes.axvline(series.guide, color=STYLES[colour]["color"], linestyle=":", linewidth=1)
