"""Figures with a panel for each task: error by rate, and the codelength as rows are sent."""

import math
from collections.abc import Callable
from itertools import accumulate

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from pib_bench.reporting.plotting import FEATURE_STYLES, GREY, PARTITION_STYLES
from pib_bench.runs.entry_file import mix_of
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.summary import unlearned_runs
from pib_bench.schema.entry import Entry, TaskResult
from pib_bench.schema.partitions import Partition

Point = tuple[float, float]
_COLUMNS = 4
_MARKERS = 5
_MOST_TICKS = 6
_CODED = {probe.name: probe.feature for probe in (S_PROBE, T_PROBE)}


def error_curves(task: TaskResult) -> dict[Partition, list[Point]]:
    """Return each partition's error by the place of its rate: NaN where every run diverged."""
    return {
        partition: [
            (place, result.errors.get(partition, math.nan)) for place, result in enumerate(task.rates)
        ]
        for partition in PARTITION_STYLES
        if any(partition in result.errors for result in task.rates)
    }


def rate_labels(task: TaskResult) -> list[str]:
    if task.climbed:
        return [f"{result.counterexamples}" for result in task.rates]
    return [f"{100 * result.rate:.3g}" for result in task.rates]


def rate_ticks(task: TaskResult) -> list[tuple[int, str]]:
    """Label each rate or, on a long ladder, every other rung down from the last."""
    ticks = list(enumerate(rate_labels(task)))
    return ticks[::-2][::-1] if task.climbed and len(ticks) > _MOST_TICKS else ticks


def unlearned_places(task: TaskResult) -> list[int]:
    return [
        n for n, result in enumerate(task.rates) if any(run.verdict == "unlearned" for run in result.runs)
    ]


def codelength_curves(entry: Entry, name: str) -> list[tuple[str, list[Point]]]:
    """Return each probe's feature, and its bits so far by the rows sent."""
    curves = []
    for run in entry.runs:
        if run.task == name and (feature := _CODED.get(run.kind)) and run.block_bits:
            sums = (accumulate(blocks, initial=0.0) for blocks in (run.block_rows, run.block_bits))
            curves.append((feature, list(zip(*sums, strict=False))))
    return curves


def error_figure(entry: Entry) -> Figure:
    def draw(axes: Axes, name: str) -> None:
        task = entry.tasks[name]
        for partition, curve in error_curves(task).items():
            style = PARTITION_STYLES[partition]
            axes.plot(*zip(*curve, strict=True), label=partition, markersize=4, fillstyle="none", **style)
        for place in unlearned_places(task):
            axes.axvspan(place - 0.25, place + 0.25, color=GREY, alpha=0.2, linewidth=0)
        axes.set_xticks(*zip(*rate_ticks(task), strict=True))
        axes.set(ylim=(-0.05, 1.05), yticks=[0, 0.5, 1])
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    marked = "   (grey: did not learn)" if any(map(unlearned_runs, entry.tasks.values())) else ""
    counted = "counterexamples" if mix_of(entry) == "data" else "s_only rows"
    across = "Counterexamples in training" if entry.climbs else f"Rate of {counted} in training, %"
    return _panels(entry, draw, across + marked, "Test error")


def codelength_figure(entry: Entry) -> Figure:
    def draw(axes: Axes, name: str) -> None:
        curves = codelength_curves(entry, name)
        for feature, curve in curves:
            every, style = max(1, len(curve) // _MARKERS), FEATURE_STYLES[feature]
            axes.plot(*zip(*curve, strict=True), label=feature, markersize=4, markevery=every, **style)
        most = max((curve[-1][0] for _, curve in curves), default=0)
        axes.plot([0, most], [0, most], color=GREY, linestyle=":", label="guessing")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(EngFormatter(sep=""))

    return _panels(entry, draw, "Rows sent", "Bits so far")


def _panels(entry: Entry, draw: Callable[[Axes, str], None], across: str, up: str) -> Figure:
    columns = min(_COLUMNS, len(entry.tasks))
    lines = math.ceil(len(entry.tasks) / columns)
    figure = Figure((max(5, 0.4 + 2.2 * columns), max(3, 0.8 + 1.65 * lines)))
    series: dict[str, Artist] = {}
    for place, (name, task) in enumerate(entry.tasks.items(), start=1):
        axes = figure.add_subplot(lines, columns, place)
        draw(axes, name)
        axes.set_title(name + ("" if task.kept else " †"))
        series |= {str(line.get_label()): line for line in axes.get_lines()}
    figure.legend(list(series.values()), list(series), loc="outside upper center", ncols=len(series))
    figure.supxlabel(across + ("" if all(task.kept for task in entry.tasks.values()) else "   († not kept)"))
    figure.supylabel(up)
    return figure
