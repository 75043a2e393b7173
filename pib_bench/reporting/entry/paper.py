"""Draw the paper's Figures 3 and 4, and tabulate its correlations and its Table 3, for one or more entries.

Every function takes the entries by their labels.
"""

import base64
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pib_bench.leaderboard.entry_stats import compute_headline
from pib_bench.reporting.charts import draw_chart
from pib_bench.reporting.document import Column, Columns, Table
from pib_bench.reporting.entry.charts import extractability_charts, grammar_styles
from pib_bench.reporting.entry.tables import correlation_column
from pib_bench.reporting.export import to_csv, to_latex
from pib_bench.reporting.html import render
from pib_bench.reporting.metric_text import MDL_FORMULAS, format_rho_interval
from pib_bench.reporting.plotting import GREY, STYLES, figure_to_bytes
from pib_bench.reporting.terms import group_title
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import TaskResult
from pib_bench.runs.aggregate import task_mdl_ratio
from pib_bench.runs.counts import count_to_log2
from pib_bench.runs.verdicts import any_seed_unlearned, s_only_error_counting_failures

Entries = Mapping[str, Entry]

_MAX_PANEL_COLUMNS = 3
_RATIO_NAME = "MDL(s) / MDL(t)"
_CURVES_NOTE = (
    "Each line is a task, and is grey if the task is not kept. It is dotted across rungs that were not run.\n"
    "A cross is a run that did not learn, which counts as 100%. The bars are the kept tasks' ratios."
)
_CORRELATIONS_NOTE = "Spearman's rho of mean F with each measure, over the kept tasks, with its 95% interval."
_CODELENGTHS_NOTE = "MDL in bits of the right feature (t) and of the shortcut (s). Fewer bits mean easier."


def _short_label(label: str, entries: Entries) -> str:
    """Drop the organisation from a Hub id, unless two models would then have the same name."""
    short_labels = {other.rpartition("/")[2] for other in entries}
    return label.rpartition("/")[2] if len(short_labels) == len(entries) else label


def _shown_tasks(entry: Entry) -> Mapping[str, TaskResult]:
    return entry.dataset.grammar_tasks(entry.tasks) or entry.tasks


def _grid_figure(panels: int, panel_width: float) -> tuple[Figure, int, int]:
    """Return an empty figure with room for so many panels, and its numbers of rows and columns."""
    columns = min(_MAX_PANEL_COLUMNS, panels)
    rows = math.ceil(panels / columns)
    return Figure((max(7, 1.2 + panel_width * columns), 1.2 + 2.6 * rows)), rows, columns


def draw_extractability(entries: Entries) -> Figure | None:
    """Draw the paper's Figure 3: a panel for each model, of each task's mean F against its MDL ratio.

    Returns:
        The figure, or None if no entry has codelengths.
    """
    charts = []
    for label, entry in entries.items():
        for chart in extractability_charts(entry):
            title = chart.title.replace(entry.label, _short_label(label, entries), 1)
            charts.append(replace(chart, title=title, numbers=[]))
    if not charts:
        return None
    figure, rows, columns = _grid_figure(len(charts), panel_width=3.6)
    for position, chart in enumerate(charts, start=1):
        draw_chart(figure.add_subplot(rows, columns, position), chart)
    figure.supxlabel(charts[0].x_axis.name)
    figure.supylabel(charts[0].y_axis.name)
    styles = grammar_styles(next(iter(entries.values())))
    markers = [Line2D([], [], linestyle="", **STYLES[style]) for style in styles.values()]
    markers.append(Line2D([], [], linestyle="", marker="o", fillstyle="none", color=GREY))
    figure.legend(markers, [*map(group_title, styles), "Not kept"], loc="outside upper center", ncols=4)
    return figure


def draw_learning_curves(entries: Entries) -> Figure:
    """Draw the paper's Figure 4: for each model, every task's `s_only` error, coloured by its MDL ratio."""
    ratios = [ratio for entry in entries.values() for ratio in _kept_ratios(entry).values()]
    colours = ScalarMappable(LogNorm(min([0.5, *ratios]), max([2, *ratios])), "viridis")
    figure, rows, columns = _grid_figure(len(entries), panel_width=4.2)
    grid = figure.add_gridspec(rows, 2 * columns, width_ratios=[4, 1] * columns)
    for position, (label, entry) in enumerate(entries.items()):
        axes = figure.add_subplot(grid[2 * position], title=_short_label(label, entries))
        _draw_curves(axes, entry, colours)
        _draw_ratio_bars(figure.add_subplot(grid[2 * position + 1]), entry, colours)
    figure.supxlabel(_CURVES_NOTE, fontsize=8)
    figure.supylabel("Test error on s_only rows")
    figure.colorbar(colours, ax=figure.axes, label=_RATIO_NAME, format="%g", aspect=20 * rows)
    return figure


def _kept_ratios(entry: Entry) -> dict[str, float]:
    ratios = {name: task_mdl_ratio(task) for name, task in _shown_tasks(entry).items() if task.kept}
    return {name: ratio for name, ratio in ratios.items() if ratio}


def _draw_curves(axes: Axes, entry: Entry, colours: ScalarMappable) -> None:
    ratios = _kept_ratios(entry)
    colour_by_task = dict(zip(ratios, colours.to_rgba(np.array(list(ratios.values()))), strict=True))
    rungs = entry.protocol.settings_for(entry.model.kind).rungs if entry.uses_ladder else []
    counts = set(rungs)
    for name, task in _shown_tasks(entry).items():
        colour = colour_by_task.get(name, GREY)
        points = []
        for rate in task.rates:
            count, error = rate.counterexamples or 0, s_only_error_counting_failures(rate)
            if error is not None:
                points.append((count, error))
                counts.add(count)
                marker = "x" if any_seed_unlearned(rate) else "."
                axes.plot(count_to_log2(count), error, marker=marker, markersize=5, color=colour, gid=name)
        for (low, low_error), (high, high_error) in pairwise(points):
            style = ":" if any(low < rung < high for rung in rungs) else "-"
            x = [count_to_log2(low), count_to_log2(high)]
            axes.plot(x, [low_error, high_error], linestyle=style, linewidth=1, color=colour)

    # Ticks that are close together on the log scale would overlap.
    min_distance = count_to_log2(max(counts, default=0)) / 7
    ticks: list[int] = []
    for count in sorted(counts, reverse=True):
        if not ticks or count_to_log2(ticks[-1]) - count_to_log2(count) >= min_distance:
            ticks.append(count)
    axes.set_xticks([count_to_log2(count) for count in ticks], [f"{count:,}" for count in ticks])
    axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
    axes.set(ylim=(-0.04, 1.04), xlabel="Counterexamples in training")


def _draw_ratio_bars(axes: Axes, entry: Entry, colours: ScalarMappable) -> None:
    """Draw a bar from 1 to each kept task's ratio, the highest at the top."""
    ratios = sorted(_kept_ratios(entry).values())
    bar_colours = colours.to_rgba(np.array(ratios))
    axes.barh(range(len(ratios)), [ratio - 1 for ratio in ratios], left=1, color=bar_colours)
    axes.set(xscale="log", xlim=(colours.norm.vmin, colours.norm.vmax), yticks=[], xlabel="Ratio")
    axes.set_xticks([1], ["1"])
    axes.minorticks_off()
    axes.spines.left.set_visible(False)


def correlations_table(entries: Entries) -> Table:
    """Tabulate the paper's Figure 3a: how well each measure of extractability predicts mean F."""

    def rho_column(measure: str) -> Column[str]:
        def text(label: str) -> str:
            headline = compute_headline(entries[label])
            rho = correlation_column("", measure).cell(headline)
            interval = format_rho_interval(getattr(headline.correlations, measure))
            return f"{rho} ({interval})" if interval else rho

        return Column(MDL_FORMULAS[measure], text, "s")

    kept = Column[str]("Kept tasks", lambda label: entries[label].correlations.ratio.n, "d")
    model = Column[str]("Model", lambda label: _short_label(label, entries))
    return Table([model, *map(rho_column, MDL_FORMULAS), kept], entries)


def codelengths_table(entries: Entries) -> Table:
    """Tabulate the paper's Table 3: each model's MDL(t) and MDL(s) in each task."""

    def bits_column(label: str, feature: str) -> Column[tuple[str]]:
        def bits(row: tuple[str]) -> float | None:
            return getattr(entries[label].tasks.get(row[0]), f"mdl_{feature}_bits", None)

        heading = f"{_short_label(label, entries)} {feature}"
        return Column(heading, bits, ".0f", key=f"{label} mdl_{feature}_bits")

    columns: Columns = [
        Column("Task", itemgetter(0), key="task"),
        *(bits_column(label, feature) for label in entries for feature in ("t", "s")),
    ]
    return Table(columns, sorted({(name,) for entry in entries.values() for name in entry.tasks}))


def export_paper_tables(entries: Entries) -> dict[str, str]:
    """Render the tables of several entries, and return each text by a suffix such as `mdl.tex`."""
    codelengths = codelengths_table(entries)
    return {
        "mdl.csv": to_csv(codelengths),
        "mdl.tex": to_latex(codelengths, f"{_CODELENGTHS_NOTE} {_conditions(entries)}"),
        "correlations.tex": to_latex(
            correlations_table(entries), f"{_CORRELATIONS_NOTE} {_conditions(entries)}"
        ),
    }


def _conditions(entries: Entries) -> str:
    """Name the entries' protocol, and those entries whose numbers do not compare like the others'."""
    protocol = next(iter(entries.values())).protocol
    sentences = [f"The protocol is {protocol.name}, version {protocol.version}."]
    for label, entry in entries.items():
        if entry.partial:
            sentences.append(f"The entry of {label} is unfinished.")
        if entry.model.kind == "estimator":
            sentences.append(f"The codelengths of {label} are from the retrained code.")
    return " ".join(sentences)


# The plots that `report` writes for several entries, by the last part of their file names.
PAPER_FIGURES: dict[str, Callable[[Entries], Figure | None]] = {
    "extractability": draw_extractability,
    "curves": draw_learning_curves,
}


def render_paper_page(entries: Entries, figures: Mapping[str, Figure]) -> str:
    """Render one HTML page with the figures from `PAPER_FIGURES`, and both tables."""
    images = {
        name: base64.b64encode(figure_to_bytes(figure, "png")).decode() for name, figure in figures.items()
    }
    return render(
        "paper.html",
        labels=list(entries),
        conditions=_conditions(entries),
        images=images,
        correlations=correlations_table(entries),
        correlations_note=_CORRELATIONS_NOTE,
        codelengths=codelengths_table(entries),
        codelengths_note=_CODELENGTHS_NOTE,
    )
