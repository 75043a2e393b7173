"""An entry's figures over all of its grammar tasks, under the same names on the board and in its report."""

from typing import Any

from pydantic import BaseModel, Field

from pib_bench._util.formatting import pluralize
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.tables import (
    NO_COUNT,
    interval_of,
    learning_rate_remark,
    needed_text,
    shown_rho,
)
from pib_bench.results.base import CounterexamplesNeeded, is_absent
from pib_bench.results.entry import Entry
from pib_bench.results.parts import Correlations, Overall
from pib_bench.runs.calibration import LearningRate, learning_rate_of
from pib_bench.runs.kind import whole_mean
from pib_bench.runs.ladder_figures import task_doublings
from pib_bench.runs.verdicts import DROPPED_ERROR
from pib_bench.stats.estimates import span

ONE_SIDED_HEADING = "Counterexamples until it stops accepting the shortcut alone"
TWO_SIDED_HEADING = f"Two-sided count, until both errors fall to {DROPPED_ERROR:.0%}"


class Headline(BaseModel):
    """Mean F is over all grammar tasks, kept or not, and null where a run diverged.

    `unlearned_tasks` have no count, or only a lower bound, because the model did not learn with the most
    counterexamples that it got. In `unsolved_tasks` it learned, but none were enough.
    """

    tasks: int
    correlations: Correlations
    mean_f: float | None
    overall: Overall | None = None
    # Under a ladder, the count before it is rounded, on the log scale.
    doublings: float | None = Field(default=None, exclude_if=is_absent)
    learning_rate: LearningRate | None = None
    unlearned_tasks: list[str] = []
    unsolved_tasks: list[str] = []
    unstable_tasks: list[str] = []

    @property
    def needed(self) -> CounterexamplesNeeded | None:
        return self.overall.counterexamples_needed if self.overall else None


def headline_of(entry: Entry) -> Headline:
    tasks = entry.dataset.grammar_tasks(entry.tasks)
    unlearned = [name for name, task in tasks.items() if task.ends_unlearned()]
    counts = {name: task.counterexamples_needed for name, task in tasks.items()}
    return Headline(
        tasks=len(tasks),
        correlations=entry.correlations,
        mean_f=whole_mean([task.mean_f for task in tasks.values()]),
        overall=entry.overall,
        doublings=whole_mean(list(map(task_doublings, tasks.values()))) if entry.climbs else None,
        learning_rate=learning_rate_of(entry),
        unlearned_tasks=unlearned,
        unsolved_tasks=[name for name, task in tasks.items() if task.is_unsolved() and name not in unlearned],
        unstable_tasks=[name for name, needed in counts.items() if needed and needed.unstable],
    )


def _failures(row: Headline) -> str | None:
    if not row.unlearned_tasks:
        return None
    where = f"in {len(row.unlearned_tasks)} of {pluralize(row.tasks, 'task')}"
    return f"did not learn {where}" if row.needed else where


def _t_only_error(row: Headline) -> float | None:
    return row.overall.t_only_error if row.overall else None


def _under_t_only_error(row: Headline) -> str | None:
    if row.overall is None or row.overall.t_only_error is None:
        return None
    low, high = row.overall.t_only_error_ci or (0, 0)
    remarks = [span((low, high), ".0%")] if low < high else []
    # The tasks without a count are left out, and are likely to be the hardest.
    if row.unlearned_tasks or row.unsolved_tasks:
        remarks.append(f"from {pluralize(row.overall.t_only_tasks, 'task')}")
    return ", ".join(remarks) or None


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


_WORST = Column[Any]("Worst partition", _worst, ".0%", detail=_under_worst)
PREDICTABILITY = correlation_column("Predictability", "ratio")
T_ONLY_AT_COUNT = Column[Any]("t_only error at that count", _t_only_error, ".0%", detail=_under_t_only_error)
LEARNING_RATE = Column[Any](
    "Learning rate",
    lambda row: row.learning_rate and row.learning_rate.value,
    "g",
    detail=lambda row: row.learning_rate and learning_rate_remark(row.learning_rate),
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


def count_column(two_sided: bool) -> Column[Any]:
    def sort_value(row: Headline) -> float | None:
        if row.doublings is not None:
            return row.doublings
        return row.needed.fewest() if row.needed else None

    return Column(
        TWO_SIDED_HEADING if two_sided else ONE_SIDED_HEADING,
        sort_value,
        "g",
        text=lambda row: needed_text(row.needed) if row.needed else NO_COUNT,
        detail=_failures,
    )


def leading_columns(climbs: bool, two_sided: bool = False) -> Columns:
    """List the columns of the headline, beginning with the one that ranks."""
    columns = (count_column(two_sided), T_ONLY_AT_COUNT, PREDICTABILITY, LEARNING_RATE)
    return columns if climbs else (_WORST, *columns)


def further_columns(climbs: bool) -> Columns:
    both = Column[Any](
        "Tasks where it needs both features", lambda row: row.overall.verdicts["conjunction"], "d"
    )
    return (both, *_SWEEP_FURTHER[2:]) if climbs else _SWEEP_FURTHER
