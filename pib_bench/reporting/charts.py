"""An entry's charts, each laid out once. A template draws them for pages, and `paper_figures` for papers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from matplotlib.ticker import EngFormatter, MaxNLocator

from pib_bench.reporting.plotting import SERIES_STYLES
from pib_bench.reporting.tables import interval_of, shown_rho
from pib_bench.results.entry import Entry
from pib_bench.results.partitions import PARTITIONS
from pib_bench.results.parts import LadderResult, TaskResult
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.summary import NOT_PROBED, ratio_of
from pib_bench.tasks.release.manifest import release_of

Point = tuple[float, float]
_FAMILY_STYLES = ("blue", "vermilion", "green")
_CODED = {probe.name: probe.feature for probe in (S_PROBE, T_PROBE)}
_MOST_TICKS = 6
# Room for the axes' titles and the ticks' labels, and for a marker on the edge.
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 14, 10, 38
# How far a number keeps from other numbers and from markers, and the places that it may take.
_CLEARANCE = 11
_OFFSETS = [
    (round(radius * math.cos(turn * math.pi / 6), 1), round(radius * math.sin(turn * math.pi / 6), 1))
    for radius in (12, 20, 30, 42, 56)
    for turn in range(12)
]


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    name: str


class Series(NamedTuple):
    """A line through `points`, with markers at those that are `marked`.

    Points that are partly `filled_in`, and not measured, get faint markers. `guide` is the place of a
    vertical line in the series' colour.
    """

    label: str
    style: str
    points: Sequence[Point]
    marked: Sequence[Point]
    filled_in: Sequence[Point] = ()
    guide: float | None = None


@dataclass
class Chart:
    """A chart in the units of its data.

    `numbers` has points, each with its number's offset on a page. `note` says how to read the chart.
    """

    title: str
    across: Axis
    up: Axis
    description: str
    width: int = 204
    height: int = 151
    series: list[Series] = field(default_factory=list)
    bands: list[float] = field(default_factory=list)
    numbers: list[tuple[Point, Point]] = field(default_factory=list)
    note: str = ""
    solid_markers: bool = False

    def place(self, point: Point) -> Point:
        """Return a point in the units of a page's drawing, with y running down."""
        x, y = (
            (at - axis.low) / (axis.high - axis.low)
            for at, axis in zip(point, (self.across, self.up), strict=True)
        )
        return (
            round(_LEFT + x * (self.width - _RIGHT - _LEFT), 1),
            round(_TOP + (1 - y) * (self.height - _BOTTOM - _TOP), 1),
        )


def _round_axis(low: float, high: float, name: str, most_steps: int = 3) -> Axis:
    ticks = MaxNLocator(most_steps, steps=[1, 2, 5, 10]).tick_values(low, high if high > low else low + 1)
    values = [round(float(tick), 9) for tick in ticks]
    labels = [EngFormatter(sep="")(value) if value >= 1000 else f"{value:g}" for value in values]
    return Axis(values[0], values[-1], list(zip(values, labels, strict=True)), name)


def error_chart(title: str, task: TaskResult) -> Chart:
    """Draw each partition's error by rung or by rate, as in the paper's Figures 2 and 4."""
    if isinstance(task, LadderResult):
        name, unit = "Counterexamples", ""
        labels = [f"{one.counterexamples}" for one in task.rates]
        step = 2 if len(labels) > _MOST_TICKS else 1
    else:
        name, unit, step = "Counterexamples, %", "%", 1
        labels = [f"{100 * one.rate:.3g}" for one in task.rates]
    # Counted from the end, so that the highest has a tick.
    across = Axis(-0.3, len(labels) - 0.7, list(enumerate(labels))[::-step][::-1], name)
    seeds = len(task.rates[0].runs)
    partly_run = {place for place, one in enumerate(task.rates) if len(one.runs) < seeds}
    chart = Chart(
        title, across, Axis(-0.04, 1.04, [(0, "0%"), (0.5, "50%"), (1, "100%")], "Test error"), title
    )
    chart.bands = [
        n for n, one in enumerate(task.rates) if any(run.verdict == "unlearned" for run in one.runs)
    ]
    if partly_run:
        chart.note = (
            "A faint marker is partly filled in: a seed that did not run that rung counts with the one below."
        )
    for part in PARTITIONS:
        if points := [
            (place, one.errors[part]) for place, one in enumerate(task.rates) if part in one.errors
        ]:
            measured = [point for point in points if point[0] not in partly_run]
            filled_in = [point for point in points if point[0] in partly_run]
            chart.series.append(Series(part, SERIES_STYLES[part], points, measured, filled_in))
            errors = ", ".join(f"{error:.0%} at {labels[place]}{unit}" for place, error in points)
            chart.description += f". Error on {part}: {errors}"
    return chart


def error_charts(entry: Entry) -> list[Chart]:
    return [error_chart(name, task) for name, task in entry.tasks.items()]


def codelength_charts(entry: Entry) -> list[Chart]:
    """Draw each probe's bits so far by the rows sent."""
    return [_codelength_chart(entry, name) for name, task in entry.tasks.items() if task.reason != NOT_PROBED]


def _codelength_chart(entry: Entry, name: str) -> Chart:
    curves = [
        (
            _CODED[run.kind],
            list(
                zip(
                    accumulate(run.block_rows, initial=0),
                    accumulate(run.block_bits, initial=0.0),
                    strict=True,
                )
            ),
        )
        for run in entry.runs
        if run.task == name and run.kind in _CODED and run.block_bits
    ]
    rows, bits = (max((curve[-1][side] for _, curve in curves), default=0) for side in (0, 1))
    title = name if entry.tasks[name].kept else f"{name}, not kept"
    chart = Chart(title, _round_axis(0, rows, "Rows sent"), _round_axis(0, bits, "Bits so far"), name)
    end = min(chart.across.high, chart.up.high)
    chart.series.append(Series("guessing", "dotted", [(0, 0), (end, end)], []))
    for feature, curve in curves:
        chart.series.append(Series(feature, SERIES_STYLES[feature], curve, curve[-1:]))
        chart.description += f". {feature} costs {curve[-1][1]:.0f} bits over {curve[-1][0]:.0f} rows"
    return chart


def family_styles(entry: Entry) -> Mapping[str, str]:
    """Return the style of each family of tasks, by its title."""
    return dict(zip(release_of(entry.dataset.version).families.values(), _FAMILY_STYLES, strict=False))


def extractability_charts(entry: Entry) -> list[Chart]:
    """Draw each task as a numbered point, with the ratio on a log scale, as in the paper's Figure 3."""
    # Beside grammar tasks, synthetic ones would seem to count in the correlation.
    points = {
        name: (math.log10(ratio), task.mean_f)
        for name, task in (entry.dataset.grammar_tasks(entry.tasks) or entry.tasks).items()
        if (ratio := ratio_of(task)) and task.mean_f is not None
    }
    if not points:
        return []
    ratios, scores = zip(*points.values(), strict=True)
    low, high = min(ratios) - 0.15, max(ratios) + 0.15
    steps = (1, 2, 5) if high - low < 2 else (1,)
    values = [step * 10.0**power for power in range(math.floor(low), math.ceil(high)) for step in steps]
    ticks = [(math.log10(value), f"{value:g}") for value in values if low <= math.log10(value) <= high]
    across = Axis(low, high, ticks, "Relative extractability of t: MDL(s) / MDL(t)")
    up = _round_axis(min(*scores, 0.9), 1, "Mean F", 5)
    margin, found = (up.high - up.low) / 12, entry.correlations.ratio
    interval = f" ({ends})" if (ends := interval_of(found)) else ""
    rho = "" if shown_rho(found) is None else f"\nSpearman's rho {found.rho:.2f}{interval}, n = {found.n}"
    up = up._replace(low=up.low - margin, high=up.high + margin)
    chart = Chart(entry.label + rho, across, up, "Mean F against the ratio", 394, 316)
    release, styles = release_of(entry.dataset.version), family_styles(entry)
    taken = list(map(chart.place, points.values()))
    for name, point in points.items():
        style = styles.get(release.families.get(release.family_of(name) or "", ""), "pink")
        chart.series.append(Series(name, style if entry.tasks[name].kept else f"{style} hollow", [], [point]))
        chart.numbers.append((point, _free_offset(chart.place(point), taken)))
    return [chart]


def _free_offset(marker: Point, taken: list[Point]) -> Point:
    """Find the nearest free place for a marker's number, and take it."""
    places = {offset: (marker[0] + offset[0], marker[1] + offset[1]) for offset in _OFFSETS}
    best = max(
        places, key=lambda offset: min(_CLEARANCE, *(math.dist(places[offset], other) for other in taken))
    )
    taken.append(places[best])
    return best
