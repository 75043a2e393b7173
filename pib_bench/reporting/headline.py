"""An entry's figures over all of its grammar tasks, under the same names on the board and in its report."""

from typing import Any

from pydantic import BaseModel, Field

from pib_bench.reporting.columns import Column, Columns
from pib_bench.reporting.tables import (
    interval_of,
    needed_text,
    shown_rho,
)
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder_figures import task_doublings
from pib_bench.schema.base import CounterexamplesNeeded, is_absent
from pib_bench.schema.entry import Entry
from pib_bench.schema.parts import Correlations, Overall
from pib_bench.stats.estimates import span


class Headline(BaseModel):
    """Mean F is over all grammar tasks, kept or not, and null where a run diverged."""

    tasks: int
    correlations: Correlations
    mean_f: float | None
    overall: Overall | None = None
    # Under a ladder, the count before it is rounded, on the log scale.
    doublings: float | None = Field(default=None, exclude_if=is_absent)


def headline_of(entry: Entry) -> Headline:
    tasks = entry.dataset.grammar_tasks(entry.tasks).values()
    return Headline(
        tasks=len(tasks),
        correlations=entry.correlations,
        mean_f=whole_mean([task.mean_f for task in tasks]),
        overall=entry.overall,
        doublings=whole_mean(list(map(task_doublings, tasks))) if entry.climbs else None,
    )


def _needed(row: Headline) -> CounterexamplesNeeded | None:
    return row.overall.counterexamples_needed if row.overall else None


def _worst(row: Headline) -> float | None:
    return row.overall.worst_accuracy if row.overall else None


def _under_worst(row: Headline) -> str | None:
    low, high = (row.overall and row.overall.worst_accuracy_ci) or (0, 0)
    return span((low, high), ".0%") if low < high else None


def correlation_column(heading: str, measure: str) -> Column[Any]:
    return Column(
        heading,
        lambda row: shown_rho(getattr(row.correlations, measure)),
        ".2f",
        detail=lambda row: interval_of(getattr(row.correlations, measure)),
    )


_SWEEP_LEADING = (
    Column[Any]("Worst partition", _worst, ".0%", detail=_under_worst),
    Column[Any](
        "Counterexamples needed",
        lambda row: needed.fewest() if (needed := _needed(row)) else None,
        "d",
        text=lambda row: needed_text(_needed(row)),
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
