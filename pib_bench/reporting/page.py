"""An entry's report as one HTML page."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from pib_bench._util.formatting import percent, pluralize
from pib_bench.reporting import charts, entry_text, seed_agreement
from pib_bench.reporting.headline import further_columns, headline_of, leading_columns
from pib_bench.reporting.html import Navigation, render
from pib_bench.reporting.ladder_text import ladder_answer
from pib_bench.reporting.table_text import TableText
from pib_bench.reporting.tables import (
    CORRELATION_COLUMNS,
    TASK,
    TaskRow,
    correlation_rows,
    learning_rate_text,
    measure_columns,
    needed_text,
    shown_rho,
    task_rows,
    winner_columns,
)
from pib_bench.reporting.terms import count_goal
from pib_bench.results.entry import Entry
from pib_bench.results.parts import DatasetInfo, LadderResult, TaskResult
from pib_bench.results.protocol import is_superseded
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.summary import whole_tasks
from pib_bench.runs.verdicts import DROPPED_ERROR
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.task import Task


class Links(NamedTuple):
    """Where a report on the leaderboard's site leads. One that stands alone has no links."""

    navigation: Navigation
    entry: str
    task: Callable[[str], str | None]
    comparisons: Mapping[str, str]


class Shortcut(NamedTuple):
    """A shortcut that a model takes, and its count in each task."""

    description: str
    tasks: dict[str, str]


def report_page(entry: Entry, links: Links | None = None) -> str:
    known = {task.name: task for task in list_tasks(EVERY_TASK)}
    tasks = {
        name: known[name] for name in entry.tasks if entry.dataset.tasks[name].built_in and name in known
    }
    rows, seeds = task_rows(entry), seed_agreement.by_seed(entry)
    grammar = entry.dataset.grammar_tasks(entry.tasks).values()

    two_sided, learning_rate = entry.protocol.two_sided, learning_rate_of(entry)

    def shortcut(row: TaskRow) -> str | None:
        return f"s: {tasks[row.task].spurious}" if row.task in tasks else None

    return render(
        "report.html",
        entry=entry,
        links=links,
        whole_tasks=whole_tasks(entry.tasks.values()),
        superseded=is_superseded(entry.protocol.name, entry.protocol.version),
        navigation=links and links.navigation,
        task_link=links and (lambda row: links.task(row[0])),
        data=_data_of(entry.dataset),
        as_it_is=TableText.of(entry),
        words=entry_text,
        answer=ladder_answer(entry),
        headline=(
            [*leading_columns(entry.climbs, two_sided), *further_columns(entry.climbs)],
            headline_of(entry),
        ),
        goal=count_goal(two_sided),
        learning_rate=learning_rate_text(learning_rate) if learning_rate else "none: it was prompted",
        taken=(_taken_summary(entry), _shortcuts_taken(entry, tasks)),
        winners=([replace(TASK, detail=shortcut), *winner_columns(entry.climbs)], rows),
        trend=entry_text.meaning_of(entry.correlations.ratio, grammar) if grammar else None,
        correlations=shown_rho(entry.correlations.ratio) is not None
        and (CORRELATION_COLUMNS, correlation_rows(entry.correlations)),
        seeds=seeds
        and (seed_agreement.agreement_of(seeds), seed_agreement.seed_columns(entry), seeds.items()),
        scatter=next(iter(charts.extractability_charts(entry)), None),
        families=charts.family_styles(entry),
        errors=charts.error_charts(entry),
        codelengths=charts.codelength_charts(entry),
        tasks=(measure_columns(entry.climbs), rows),
    )


def _takes_shortcut(task: TaskResult) -> bool:
    """Whether it needs counterexamples or both features or, in a sweep, leans on s at any rate."""
    if isinstance(task, LadderResult):
        needed = task.counterexamples_needed
        return bool(needed and (needed.fewest() or needed.unstable)) or task.verdict == "conjunction"
    return any(rate.verdict in ("spurious", "conjunction") for rate in task.rates)


def _taken_summary(entry: Entry) -> str:
    results, rate = entry.tasks.values(), 0 if entry.climbs else min(entry.protocol.rates)
    unlearned = sum(task.rates[0].verdict == "unlearned" for task in results)
    leans = sum(task.rates[0].verdict in ("spurious", "conjunction") for task in results)
    partly = sum(task.rates[0].verdict == "target" and _takes_shortcut(task) for task in results)
    return (
        f"With {percent(rate) if rate else 'no'} counterexamples, the model relies on the shortcut in "
        f"{leans} of {pluralize(len(results), 'task')}."
        + f" In {partly} more it relies on it in part, or only on a higher rung."
        * bool(partly and entry.climbs)
        + f" In {unlearned} it did not learn, which shows no preference." * bool(unlearned)
    )


def _hardest_first(item: tuple[str, TaskResult]) -> int:
    return -(item[1].fewest_needed() or 0)


def _count_text(task: TaskResult) -> str:
    needed = needed_text(task.counterexamples_needed)
    if task.t_only_error is None or task.t_only_error <= DROPPED_ERROR:
        return needed
    return f"{needed}, with a t_only error of {task.t_only_error:.0%}"


def _shortcuts_taken(entry: Entry, tasks: Mapping[str, Task]) -> list[Shortcut]:
    found: dict[str, dict[str, str]] = {}
    for name, result in sorted(entry.tasks.items(), key=_hardest_first):
        if _takes_shortcut(result):
            description = tasks[name].spurious if name in tasks else f"that of {name}"
            found.setdefault(description, {})[name] = _count_text(result)
    return [Shortcut(*item) for item in found.items()]


def _data_of(dataset: DatasetInfo) -> str:
    if any(info.own_data for info in dataset.tasks.values()):
        return "your own data"
    released = all(info.built_in for info in dataset.tasks.values())
    return (
        f"dataset {dataset.version}" if released else f"tasks that are not all of dataset {dataset.version}"
    )
