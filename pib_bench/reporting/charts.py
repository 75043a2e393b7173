"""Charts for the pages, laid out here and drawn by a template, so that they follow the screen and theme."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.ticker import EngFormatter, MaxNLocator

from pib_bench.data.release.manifest import release_of
from pib_bench.reporting.curves import (
    Point,
    codelength_curves,
    error_curves,
    rate_labels,
    rate_ticks,
    unlearned_places,
)
from pib_bench.reporting.extractability import extractability_points, number_offsets
from pib_bench.schema.entry import Entry, TaskResult

# The names are CSS classes, with the colours and markers of the figures for papers.
SERIES_STYLES = {
    "t": "blue",
    "t_only": "blue",
    "s": "vermilion",
    "s_only": "vermilion",
    "both": "green",
    "neither": "grey",
    "guessing": "dotted",
}
_FAMILY_STYLES = ("blue", "vermilion", "green")
_SMALL, _LARGE = (190, 135), (380, 300)
# Room for the ticks' labels, and for a marker on the edge.
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 14, 10, 22


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]


class Series(NamedTuple):
    """A line through `points`, or where `marked` has some of them, markers too."""

    label: str
    style: str
    points: list[Point]
    marked: list[Point]


class Chart:
    """A chart in the SVG's own units, with y running down."""

    def __init__(self, title: str, across: Axis, up: Axis, size: tuple[int, int] = _SMALL) -> None:
        self.title, (self.width, self.height) = title, size
        self.left, self.right = _LEFT, self.width - _RIGHT
        self.top, self.bottom = _TOP, self.height - _BOTTOM
        self._across, self._up = across, up
        self.x_ticks = [(self.place((value, 0))[0], label) for value, label in across.ticks]
        self.y_ticks = [(self.place((0, value))[1], label) for value, label in up.ticks]
        self.series: list[Series] = []
        self.bands: list[float] = []
        self.numbers: list[tuple[Point, Point]] = []
        self.description = title

    def place(self, point: Point) -> Point:
        x, y = (
            (at - axis.low) / (axis.high - axis.low)
            for at, axis in zip(point, (self._across, self._up), strict=True)
        )
        return round(self.left + x * (self.right - self.left), 1), round(
            self.bottom - y * (self.bottom - self.top), 1
        )

    def add(self, label: str, style: str, points: Sequence[Point], marked: Sequence[Point]) -> None:
        self.series.append(Series(label, style, list(map(self.place, points)), list(map(self.place, marked))))


def _round_axis(low: float, high: float, most_steps: int = 3) -> Axis:
    ticks = MaxNLocator(most_steps, steps=[1, 2, 5, 10]).tick_values(low, high if high > low else low + 1)
    values = [round(float(tick), 9) for tick in ticks]
    labels = [EngFormatter(sep="")(value) if value >= 1000 else f"{value:g}" for value in values]
    return Axis(values[0], values[-1], list(zip(values, labels, strict=True)))


def error_chart(title: str, task: TaskResult) -> Chart:
    labels, unit = rate_labels(task), "" if task.climbed else "%"
    across = Axis(-0.3, len(labels) - 0.7, rate_ticks(task))
    chart = Chart(title, across, Axis(-0.04, 1.04, [(0, "0%"), (0.5, "50%"), (1, "100%")]))
    chart.bands = [chart.place((place, 0))[0] for place in unlearned_places(task)]
    for partition, curve in error_curves(task).items():
        points = [point for point in curve if not math.isnan(point[1])]
        chart.add(partition, SERIES_STYLES[partition], points, points)
        errors = ", ".join(f"{error:.0%} at {labels[int(place)]}{unit}" for place, error in points)
        chart.description += f". Error on {partition}: {errors}"
    return chart


def codelength_chart(entry: Entry, name: str) -> Chart:
    curves = codelength_curves(entry, name)
    rows, bits = (max((curve[-1][side] for _, curve in curves), default=0) for side in (0, 1))
    across, up = _round_axis(0, rows), _round_axis(0, bits)
    chart, end = Chart(name, across, up), min(across.high, up.high)
    chart.add("guessing", SERIES_STYLES["guessing"], [(0, 0), (end, end)], [])
    for feature, curve in curves:
        chart.add(feature, SERIES_STYLES[feature], curve, curve[-1:])
        chart.description += f". {feature} costs {curve[-1][1]:.0f} bits over {curve[-1][0]:.0f} rows"
    return chart


def family_styles(entry: Entry) -> Mapping[str, str]:
    """Return the style of each family of tasks, by its title."""
    return dict(zip(release_of(entry.dataset.version).families.values(), _FAMILY_STYLES, strict=False))


def extractability_chart(entry: Entry) -> Chart | None:
    """Draw each task as a numbered point, with the ratio on a log scale."""
    points = {name: (math.log10(x), y) for name, (x, y) in extractability_points(entry).items()}
    if not points:
        return None
    ratios, scores = zip(*points.values(), strict=True)
    low, high = min(ratios) - 0.15, max(ratios) + 0.15
    steps = (1, 2, 5) if high - low < 2 else (1,)
    values = [step * 10.0**power for power in range(math.floor(low), math.ceil(high)) for step in steps]
    ticks = [(math.log10(value), f"{value:g}") for value in values if low <= math.log10(value) <= high]
    up = _round_axis(min(*scores, 0.9), 1, 5)
    margin = (up.high - up.low) / 12
    up = Axis(up.low - margin, up.high + margin, up.ticks)
    chart = Chart("Mean F against the ratio", Axis(low, high, ticks), up, _LARGE)
    release, styles = release_of(entry.dataset.version), family_styles(entry)
    for name, point in points.items():
        style = styles.get(release.families.get(release.family_of(name) or "", ""), "pink")
        chart.add(name, style + " hollow" * (not entry.tasks[name].kept), [], [point])
    places = list(map(chart.place, points.values()))
    chart.numbers = [
        ((x, y), (round(x + across, 1), round(y + down, 1)))
        for (x, y), (across, down) in zip(places, number_offsets(places), strict=True)
    ]
    return chart
