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
from pib_bench.schema.entry import Entry

_COLUMNS = 4
_MARKERS = 5
_CODED = {probe.name: probe.feature for probe in (S_PROBE, T_PROBE)}


def error_figure(entry: Entry) -> Figure:
    rates = sorted(entry.protocol.rates)

    def draw(axes: Axes, name: str) -> None:
        results = entry.tasks[name].rates
        for partition, style in PARTITION_STYLES.items():
            if any(partition in result.errors for result in results):
                errors = [result.errors.get(partition, math.nan) for result in results]
                axes.plot(errors, label=partition, markersize=4, fillstyle="none", **style)
        for place, result in enumerate(results):
            if any(run.verdict == "unlearned" for run in result.runs):
                axes.axvspan(place - 0.25, place + 0.25, color=GREY, alpha=0.2, linewidth=0)
        axes.set_xticks(range(len(rates)), [f"{100 * rate:.3g}" for rate in rates])
        axes.set(ylim=(-0.05, 1.05), yticks=[0, 0.5, 1])
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    marked = "   (grey: did not learn)" if any(map(unlearned_runs, entry.tasks.values())) else ""
    counted = "counterexamples" if mix_of(entry) == "data" else "s_only rows"
    return _panels(entry, draw, f"Rate of {counted} in training, %{marked}", "Test error")


def codelength_figure(entry: Entry) -> Figure:
    def draw(axes: Axes, name: str) -> None:
        most = 0.0
        for run in entry.runs:
            if run.task == name and (feature := _CODED.get(run.kind)) and run.block_bits:
                blocks = list(zip(run.block_rows, run.block_bits, strict=False))
                rows, bits = (list(accumulate([block[n] for block in blocks], initial=0)) for n in (0, 1))
                every = max(1, len(rows) // _MARKERS)
                axes.plot(rows, bits, label=feature, markersize=4, markevery=every, **FEATURE_STYLES[feature])
                most = max(most, rows[-1])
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
