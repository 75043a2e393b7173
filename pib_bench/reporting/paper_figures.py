"""The charts of the pages as figures for papers. It knows nothing of what a chart shows."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pib_bench.reporting.charts import Chart
from pib_bench.reporting.plotting import GREY, STYLES

_COLUMNS = 4
_KEY_ROWS = 24


def paper_figure(charts: Sequence[Chart]) -> Figure:
    """Draw charts side by side under one key, or one with numbered points beside a key to those."""
    columns = max(1, min(_COLUMNS, len(charts)))
    lines = math.ceil(len(charts) / columns)
    numbered = bool(charts and charts[0].numbers)
    key_columns = math.ceil(len(charts[0].series) / _KEY_ROWS) if numbered else 0
    figure = Figure(
        (6.4 + 2.2 * key_columns, 5.2)
        if numbered
        else (max(5, 0.4 + 2.2 * columns), max(3, 0.8 + 1.65 * lines))
    )
    for place, chart in enumerate(charts, start=1):
        _draw(figure.add_subplot(lines, columns, place), chart)
    if key := {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}:
        side: dict[str, Any] = {"loc": "outside right center", "ncols": key_columns, "fontsize": 9}
        figure.legend(
            list(key.values()),
            list(key),
            **side if numbered else {"loc": "outside upper center", "ncols": len(key) if charts[1:] else 2},
        )
        figure.supxlabel(
            charts[0].across.name + ("   (grey: did not learn)" if any(c.bands for c in charts) else "")
        )
        figure.supylabel(charts[0].up.name)
    return figure


def _draw(axes: Axes, chart: Chart) -> None:
    axes.set(title=chart.title, xlim=chart.across[:2], ylim=chart.up[:2])
    for axis, ours in ((axes.xaxis, chart.across), (axes.yaxis, chart.up)):
        axis.set_ticks([value for value, _ in ours.ticks], [label for _, label in ours.ticks])
    for place in chart.bands:
        axes.axvspan(place - 0.25, place + 0.25, color=GREY, alpha=0.2, linewidth=0)
    for number, series in enumerate(chart.series, start=1):
        colour, *hollow = series.style.split()
        points = series.points or series.marked
        style: dict[str, Any] = {"markersize": 4} if series.points else {"markersize": 6, "linestyle": ""}
        style |= {"linestyle": "--"} if "dashed" in hollow else {}
        axes.plot(
            [x for x, _ in points],
            [y for _, y in points],
            label=f"{number}  {series.label}" if chart.numbers else series.label,
            markevery=[points.index(point) for point in series.marked],
            fillstyle="none" if hollow or series.points else "full",
            **style | STYLES[colour],
        )
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
    for number, (point, (across, down)) in enumerate(chart.numbers, start=1):
        placing: dict[str, Any] = {
            "textcoords": "offset points",
            "ha": "center",
            "va": "center",
            "fontsize": 8,
        }
        axes.annotate(str(number), point, (across, -down), arrowprops=line, **placing).set_in_layout(False)
