"""Render an entry's report: one HTML page, and its tables as CSV and LaTeX for a paper."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pib_bench._util.formatting import percent, pluralize
from pib_bench.leaderboard.entry_stats import (
    compute_headline,
    count_shortcut_reliance,
    measure_seed_agreement,
    reportable_rho,
    results_by_seed,
)
from pib_bench.reporting.document import Table
from pib_bench.reporting.entry.charts import (
    codelength_charts,
    error_charts,
    extractability_charts,
    grammar_styles,
)
from pib_bench.reporting.entry.ladders import NO_CODELENGTHS, summarize_ladders
from pib_bench.reporting.entry.mistakes import describe_mistakes
from pib_bench.reporting.entry.summary import (
    entry_caveats,
    ratio_advantage_sentences,
    seeds_note,
    summarize_predictability,
    summarize_seed_agreement,
    summarize_verdicts,
    verdict_table_title,
)
from pib_bench.reporting.entry.tables import (
    TASK_COLUMN,
    TaskColumn,
    TaskRow,
    correlation_table,
    csv_table,
    headline_columns,
    mdl_table,
    paper_metric_columns,
    seed_table,
    task_rows,
    verdict_columns,
    verdict_table,
)
from pib_bench.reporting.entry.user_table import UserTableReport
from pib_bench.reporting.export import to_csv, to_latex
from pib_bench.reporting.html import Navigation, render
from pib_bench.reporting.metric_text import format_learning_rate
from pib_bench.reporting.terms import count_note, group_title
from pib_bench.results.entry import DatasetInfo, Entry
from pib_bench.results.protocol import is_superseded
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.summary import count_complete_tasks
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.rows import TaskRows


class SiteLinks(NamedTuple):
    """The links from an entry's report to the rest of the leaderboard's site.

    Attributes:
        navigation: The links at the top of the page.
        entry_url: The URL of the entry's JSON file.
        task_url: Returns the URL of a task's page, or None if the task has none.
        comparison_urls: The URL of the comparison with each other model, by that model's label.
    """

    navigation: Navigation
    entry_url: str
    task_url: Callable[[str], str | None]
    comparison_urls: Mapping[str, str]


def export_tables(entry: Entry) -> dict[str, str]:
    """Render an entry's tables as CSV and LaTeX, and return each text by a suffix such as `mdl.csv`."""
    note = seeds_note(entry)
    learning_rate = learning_rate_of(entry)
    if learning_rate:
        note += f" The learning rate is {format_learning_rate(learning_rate)}."
    return {
        "mdl.csv": to_csv(csv_table(entry)),
        "mdl.tex": to_latex(mdl_table(entry), note),
        "verdicts.tex": to_latex(verdict_table(entry), f"{count_note(entry.protocol.two_sided)} {note}"),
    }


def render_entry_page(entry: Entry, rows: Sequence[TaskRows], links: SiteLinks | None = None) -> str:
    """Render an entry's report as one HTML page. Without `links`, the page stands alone.

    It quotes wrong sentences from those of the tasks' `rows` that the entry was evaluated on.
    """
    learning_rate = learning_rate_of(entry)

    def task_url(row: TaskRow) -> str | None:
        return links.task_url(row.task) if links else None

    return render(
        "report.html",
        entry=entry,
        has_ladders=entry.uses_ladder,
        links=links,
        navigation=links.navigation if links else None,
        task_url=task_url,
        superseded=is_superseded(entry.protocol.name, entry.protocol.version),
        finished_tasks=count_complete_tasks(entry.tasks.values()),
        data_name=_data_name(entry.dataset),
        caveats=entry_caveats(entry),
        seeds_note=seeds_note(entry),
        user_table=UserTableReport.from_entry(entry),
        main_result=summarize_ladders(entry),
        reliance_summary=_summarize_reliance(entry),
        verdict_summary=summarize_verdicts(entry) or "",
        headline_table=_headline_table(entry),
        verdict_title=verdict_table_title(entry),
        verdict_table=_shortcut_table(entry),
        error_charts=error_charts(entry),
        mistakes=describe_mistakes(entry, rows),
        seed_section=_seed_section(entry),
        predictability_section=_predictability_section(entry),
        scatter_chart=next(iter(extractability_charts(entry)), None),
        grammar_styles={group_title(title): style for title, style in grammar_styles(entry).items()},
        codelength_charts=codelength_charts(entry),
        mdl_table=mdl_table(entry),
        learning_rate=format_learning_rate(learning_rate) if learning_rate else None,
    )


class _PageSection(NamedTuple):
    """An optional part of the page: a paragraph, and any table under it."""

    summary: str
    table: Table | None


def _seed_section(entry: Entry) -> _PageSection | None:
    seed_results = results_by_seed(entry)
    if not seed_results:
        return None
    summary = summarize_seed_agreement(measure_seed_agreement(seed_results))
    return _PageSection(summary, seed_table(entry.protocol.seeds, seed_results))


def _predictability_section(entry: Entry) -> _PageSection | None:
    tasks = entry.dataset.grammar_tasks(entry.tasks).values()
    if not tasks:
        return None
    if entry.model.kind == "hard-estimator":
        return _PageSection(NO_CODELENGTHS, None)
    ratio = entry.correlations.ratio
    summary = " ".join([summarize_predictability(ratio, tasks), *ratio_advantage_sentences(entry)])
    table = None if reportable_rho(ratio) is None else correlation_table(entry.correlations)
    return _PageSection(summary, table)


def _headline_table(entry: Entry) -> Table:
    """Make a table of one row, with the entry's metrics over all of its grammar tasks."""
    columns = headline_columns(entry.uses_ladder, entry.protocol.two_sided) + paper_metric_columns(
        entry.uses_ladder
    )
    return Table(columns, [compute_headline(entry)])


def _built_in_shortcuts(entry: Entry) -> dict[str, str]:
    """Return the description of the shortcut in each of an entry's built-in tasks, by task name."""
    shortcut_by_task = {}
    for task in list_tasks(EVERY_TASK):
        if task.name in entry.tasks and entry.dataset.tasks[task.name].built_in:
            shortcut_by_task[task.name] = task.spurious
    return shortcut_by_task


def _summarize_reliance(entry: Entry) -> str:
    """Say in how many tasks the model relies on the shortcut when it has the fewest counterexamples."""
    reliance = count_shortcut_reliance(entry.tasks.values())
    lowest_rate = 0 if entry.uses_ladder else min(entry.protocol.rates)
    amount = percent(lowest_rate) if lowest_rate else "no"
    text = (
        f"With {amount} counterexamples, the model relies on the shortcut in "
        f"{reliance.relies} of {pluralize(len(entry.tasks), 'task')}."
    )
    if reliance.relies_partly and entry.uses_ladder:
        text += f" In {reliance.relies_partly} more it relies on it in part, or only on a higher rung."
    if reliance.unlearned:
        text += f" In {reliance.unlearned} it did not learn, which shows no preference."
    return text


def _shortcut_table(entry: Entry) -> Table:
    """Tabulate each task's shortcut and result, the task that needs the most counterexamples first."""
    shortcut_by_task = _built_in_shortcuts(entry)
    columns = [
        TASK_COLUMN,
        TaskColumn("The shortcut holds where", lambda row: shortcut_by_task.get(row.task)),
        *verdict_columns(entry.uses_ladder),
    ]
    return Table(columns, sorted(task_rows(entry), key=lambda row: -(row.result.fewest_needed() or 0)))


def _data_name(dataset: DatasetInfo) -> str:
    """Name the data that an entry was evaluated on, as words that follow "on"."""
    if any(info.own_data for info in dataset.tasks.values()):
        return "your own data"
    if all(info.built_in for info in dataset.tasks.values()):
        return f"dataset {dataset.version}"
    return f"tasks that are not all of dataset {dataset.version}"
