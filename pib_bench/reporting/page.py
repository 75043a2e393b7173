"""An entry's report as one HTML page."""

from base64 import b64encode
from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import Figure

from pib_bench.reporting import entry_text
from pib_bench.reporting.curves import codelength_figure, error_figure
from pib_bench.reporting.entry_text import meaning_of
from pib_bench.reporting.extractability import extractability_figure
from pib_bench.reporting.pages import render
from pib_bench.reporting.plotting import rendered, styled
from pib_bench.reporting.table_text import TableText
from pib_bench.reporting.tables import (
    CORRELATION_COLUMNS,
    TASK,
    TASK_COLUMNS,
    WINNER_COLUMNS,
    correlation_rows,
    task_rows,
)
from pib_bench.schema.entry import DatasetInfo, Entry


class Plot(NamedTuple):
    name: str
    draw: Callable[[Entry], Figure]
    title: str
    caption: str


PLOTS = (
    Plot(
        "extractability",
        extractability_figure,
        "Relative extractability against mean F",
        "Further right, the right feature (t) is easier to extract than the shortcut (s). "
        "Further up, the model takes it more readily. A hollow marker is a task that is not kept.",
    ),
    Plot(
        "errors",
        error_figure,
        "Error by rate",
        "A model that follows the shortcut errs on s_only and t_only. The rates are not to scale. "
        "A grey band marks a run that did not learn, and so shows no preference.",
    ),
    Plot(
        "codelengths",
        codelength_figure,
        "Codelength curves",
        "What the labels cost while the model learns them. A curve goes flat once its feature is learned.",
    ),
)


def report_page(entry: Entry) -> str:
    with styled():
        images = [(plot, b64encode(rendered(plot.draw(entry), "svg")).decode()) for plot in PLOTS]
    grammar = entry.dataset.grammar_tasks(entry.tasks).values()
    return render(
        "report.html",
        entry=entry,
        data=_data_of(entry.dataset),
        verdict=meaning_of(entry.correlations.ratio, grammar) if grammar else None,
        images=images,
        as_it_is=TableText.of(entry),
        words=entry_text,
        winners=([TASK, *WINNER_COLUMNS], task_rows(entry)),
        correlations=(CORRELATION_COLUMNS, correlation_rows(entry.correlations)),
        tasks=(TASK_COLUMNS, task_rows(entry)),
    )


def _data_of(dataset: DatasetInfo) -> str:
    if any(info.own_data for info in dataset.tasks.values()):
        return "your own data"
    released = all(info.built_in for info in dataset.tasks.values())
    return (
        f"dataset {dataset.version}" if released else f"tasks that are not all of dataset {dataset.version}"
    )
