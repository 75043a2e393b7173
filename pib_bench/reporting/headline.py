"""An entry's figures over all of its grammar tasks, under the same names on the board and in its report."""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, Field

from pib_bench.reporting.columns import Column, Columns
from pib_bench.reporting.tables import (
    interval_of,
    lowered_worst_text,
    needed_text,
    shown_rho,
)
from pib_bench.runs.failures import needed_with_failures, worst_with_failures
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder_figures import task_doublings
from pib_bench.runs.verdicts import median_needed
from pib_bench.schema.base import CounterexamplesNeeded, is_absent
from pib_bench.schema.entry import Entry
from pib_bench.schema.parts import Correlations, Overall, TaskResult
from pib_bench.stats.estimates import span


class Headline(BaseModel):
    """Mean F is over all grammar tasks, kept or not, and null where a run diverged."""

    tasks: int
    correlations: Correlations
    mean_f: float | None
    overall: Overall | None = None
    needed_with_failures: CounterexamplesNeeded | None = None
    worst_with_failures: float | None = None
    # Under a ladder, the count before it is rounded, on the log scale.
    doublings: float | None = Field(default=None, exclude_if=is_absent)


def headline_of(entry: Entry) -> Headline:
    tasks = entry.dataset.grammar_tasks(entry.tasks).values()
    return Headline(
        tasks=len(tasks),
        correlations=entry.correlations,
        mean_f=whole_mean([task.mean_f for task in tasks]),
        overall=entry.overall,
        needed_with_failures=median_with_failures(tasks),
        worst_with_failures=whole_mean([worst_with_failures(task) for task in tasks]),
        doublings=whole_mean(list(map(task_doublings, tasks))) if entry.climbs else None,
    )


def median_with_failures(tasks: Collection[TaskResult]) -> CounterexamplesNeeded | None:
    """Take the median of the tasks' `needed_with_failures`. None unless it is above that of their own."""
    median = median_needed(map(needed_with_failures, tasks))
    stated = median_needed(task.counterexamples_needed for task in tasks)
    return median if median and stated and median.fewest() > stated.fewest() else None


def _needed(row: Headline) -> CounterexamplesNeeded | None:
    return row.overall.counterexamples_needed if row.overall else None


def _worst(row: Headline) -> float | None:
    return row.overall.worst_accuracy if row.overall else None


def _under_worst(row: Headline) -> str | None:
    low, high = (row.overall and row.overall.worst_accuracy_ci) or (0, 0)
    interval = span((low, high), ".0%") if low < high else None
    if not lowered_worst_text(_worst(row), row.worst_with_failures):
        return interval
    measured = "" if _worst(row) is None else f"; as measured {_worst(row):.0%}"
    return f"with failures{measured}" + (f" ({interval})" if interval else "")


def correlation_column(heading: str, measure: str) -> Column[Any]:
    return Column(
        heading,
        lambda row: shown_rho(getattr(row.correlations, measure)),
        ".2f",
        detail=lambda row: interval_of(getattr(row.correlations, measure)),
    )


_SWEEP_LEADING = (
    Column[Any](
        "Worst partition",
        lambda row: _worst(row) if row.worst_with_failures is None else row.worst_with_failures,
        ".0%",
        detail=_under_worst,
    ),
    Column[Any](
        "Counterexamples needed",
        lambda row: needed.fewest() if (needed := row.needed_with_failures or _needed(row)) else None,
        "d",
        text=lambda row: needed_text(row.needed_with_failures or _needed(row)),
        detail=lambda row: "with failures" if row.needed_with_failures else None,
    ),
    correlation_column("Predictability", "ratio"),
)
_SWEEP_FURTHER = (
    Column[Any](
        "Tasks where it follows the right feature",
        lambda row: row.overall and row.overall.verdicts["target"],
        "d",
    ),
    Column[Any]("Unlearned runs", lambda row: row.overall and row.overall.unlearned_runs, "d"),
    Column[Any]("Mean F", "mean_f", ".3f"),
    Column[Any](
        "Kept", "correlations.ratio.n", "d", text=lambda row: f"{row.correlations.ratio.n} of {row.tasks}"
    ),
)


def leading_columns(climbs: bool) -> Columns:
    """List the columns of the headline, beginning with the one that ranks."""
    needed = Column[Any](
        "Counterexamples needed", "doublings", ".1f", text=lambda row: needed_text(_needed(row))
    )
    return (needed, _SWEEP_LEADING[-1]) if climbs else _SWEEP_LEADING


def further_columns(climbs: bool) -> Columns:
    both = Column[Any](
        "Tasks where it needs both features", lambda row: row.overall.verdicts["conjunction"], "d"
    )
    return (both, *_SWEEP_FURTHER[2:]) if climbs else _SWEEP_FURTHER
