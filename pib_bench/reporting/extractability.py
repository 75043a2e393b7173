"""The paper's Figure 3: relative extractability against mean F."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pib_bench.data.release.manifest import release_of
from pib_bench.errors import escape_controls
from pib_bench.reporting.curves import Point
from pib_bench.reporting.plotting import BLUE, GREEN, GREY, PINK, VERMILION
from pib_bench.reporting.tables import interval_of, shown_rho
from pib_bench.runs.summary import ratio_of
from pib_bench.schema.entry import Entry

# For the dataset's families, in their order.
_STYLES: list[dict[str, Any]] = [
    {"color": BLUE, "marker": "o"},
    {"color": VERMILION, "marker": "s"},
    {"color": GREEN, "marker": "^"},
]
_OTHER_STYLE: dict[str, Any] = {"color": PINK, "marker": "D"}
_KEY_ROWS = 24
# In points: how far a number keeps from other numbers and from markers.
_CLEARANCE = 11
_OFFSETS = [
    (radius * math.cos(turn * math.pi / 6), radius * math.sin(turn * math.pi / 6))
    for radius in (12, 20, 30, 42, 56)
    for turn in range(12)
]


def extractability_points(entry: Entry) -> dict[str, Point]:
    # Beside grammar tasks, synthetic ones would seem to count in the correlation.
    tasks = entry.dataset.grammar_tasks(entry.tasks) or entry.tasks
    return {
        name: (ratio, task.mean_f)
        for name, task in tasks.items()
        if (ratio := ratio_of(task)) and task.mean_f is not None
    }


def extractability_figure(entry: Entry) -> Figure:
    points = extractability_points(entry)
    key_columns = max(1, math.ceil(len(points) / _KEY_ROWS))
    figure = Figure((6.4 + 2.2 * key_columns, 5.2))
    axes = figure.subplots()
    release = release_of(entry.dataset.version)
    styles = dict(zip(release.families, _STYLES, strict=False))
    for number, (name, point) in enumerate(points.items(), start=1):
        style = styles.get(release.family_of(name) or "", _OTHER_STYLE)
        fill: Any = "full" if entry.tasks[name].kept else "none"
        axes.plot(*point, linestyle="", fillstyle=fill, label=escape_controls(f"{number}  {name}"), **style)
    found = entry.correlations.ratio
    interval = f" ({span})" if (span := interval_of(found)) else ""
    rho = "" if shown_rho(found) is None else f"\nSpearman's rho {found.rho:.2f}{interval}, n = {found.n}"
    axes.set(xscale="log", xlabel="Relative extractability of t: MDL(s) / MDL(t)", ylabel="Mean F")
    axes.set_title(escape_controls(entry.model.label) + rho)
    axes.margins(0.1)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    if points:
        figure.legend(loc="outside right center", ncols=key_columns, fontsize=9, labelspacing=0.4)
        figure.draw_without_rendering()
        _number(axes, list(points.values()), figure.dpi)
    return figure


def number_offsets(places: Sequence[Point]) -> list[Point]:
    """Find for each marker the nearest free place for its number."""
    taken, offsets = np.array(places), []
    for place in np.array(places):
        room = [
            min(_CLEARANCE, np.linalg.norm(taken - (place + offset), axis=1).min()) for offset in _OFFSETS
        ]
        offsets.append(_OFFSETS[int(np.argmax(room))])
        taken = np.vstack([taken, place + offsets[-1]])
    return offsets


def _number(axes: Axes, points: list[Point], dpi: float) -> None:
    """Number the points, with a line from each number to its marker."""
    offsets = number_offsets((axes.transData.transform(points) * 72 / dpi).tolist())
    for number, (point, offset) in enumerate(zip(points, offsets, strict=True), start=1):
        line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            str(number),
            point,
            offset,
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
            arrowprops=line,
        ).set_in_layout(False)
