"""The charts of the pages as figures for papers. It knows nothing of what a chart shows."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pib_bench.reporting.charts import Chart
from pib_bench.reporting.plotting import GREY, STYLES

_COLUMNS = 4
_KEY_ROWS = 24
_SHORT_LABEL = 20
_NOTE_WIDTH = 80


def paper_figure(charts: Sequence[Chart]) -> Figure:
    """Draw charts side by side under one key, or one with numbered points beside a key to those."""
    columns = max(1, min(_COLUMNS, len(charts)))
    lines = math.ceil(len(charts) / columns)
    figure = Figure((max(5, 0.4 + 2.2 * columns), max(3, 0.8 + 1.65 * lines)))
    for place, chart in enumerate(charts, start=1):
        _draw(figure.add_subplot(lines, columns, place), chart)
    # Matplotlib calls a line without a label "_child" and a number.
    lines_drawn = [line for axes in figure.axes for line in axes.get_lines()]
    if not (
        key := {
            str(line.get_label()): line
            for line in lines_drawn
            if not str(line.get_label()).startswith("_child")
        }
    ):
        return figure
    add_key = partial(figure.legend, list(key.values()), list(key))
    across = charts[0].across.name + ("   (grey: did not learn)" if any(c.bands for c in charts) else "")
    note = textwrap.fill(next((chart.note for chart in charts if chart.note), ""), _NOTE_WIDTH)
    if charts[1:]:
        add_key(loc="outside upper center", ncols=len(key))
        figure.supxlabel(f"{across}\n{note}".strip())
        figure.supylabel(charts[0].up.name)
        return figure
    figure.axes[0].set(xlabel=across, ylabel=charts[0].up.name)
    note_height = figure.supxlabel(note, fontsize=8).get_window_extent().height if note else 0
    if charts[0].numbers:
        key_columns = math.ceil(len(key) / _KEY_ROWS)
        add_key(loc="outside right center", ncols=key_columns, fontsize=9)
        figure.set_size_inches(6.4 + 2.2 * key_columns, 5.2)
    else:
        # Models' names may be long and many, so the figure grows to hold its key.
        is_short = max(map(len, key)) <= _SHORT_LABEL
        room = add_key(loc="outside upper center", ncols=2 if is_short else 1).get_window_extent()
        height = 3.2 + (room.height + note_height) / figure.dpi
        figure.set_size_inches(max(5, room.width / figure.dpi + 0.3), height)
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
        # Markers on lines are hollow where they may hide each other.
        is_solid = "hollow" not in hollow and (not series.points or chart.solid_markers)
        axes.plot(
            [x for x, _ in points],
            [y for _, y in points],
            label=f"{number}  {series.label}" if chart.numbers else series.label,
            markevery=[points.index(point) for point in series.marked],
            fillstyle="full" if is_solid else "none",
            **style | STYLES[colour],
        )
        if series.filled_in:
            faint: dict[str, Any] = {"linestyle": "", "markersize": 4, "fillstyle": "none", "alpha": 0.4}
            axes.plot(*zip(*series.filled_in, strict=True), **faint | STYLES[colour])
        if series.guide is not None:
            axes.axvline(series.guide, color=STYLES[colour]["color"], linestyle=":", linewidth=1)
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
    for number, (point, (across, down)) in enumerate(chart.numbers, start=1):
        placing: dict[str, Any] = {
            "textcoords": "offset points",
            "ha": "center",
            "va": "center",
            "fontsize": 8,
        }
        axes.annotate(str(number), point, (across, -down), arrowprops=line, **placing).set_in_layout(False)
