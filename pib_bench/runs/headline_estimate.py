"""Estimate an unfinished entry's headline count from its first few ladders.

This is the difference estimator of survey sampling. On the log scale, the tasks still to run are taken to lie
as far from other models' counts as the finished tasks do. `benchmarks/headline_estimate.py` measures its
error and coverage, and writes those models' counts to `reference_counts.json`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from statistics import variance

import numpy as np
from pydantic import BaseModel, TypeAdapter
from scipy.stats import t as student

from pib_bench._util.files import read_text
from pib_bench.results.entry import EntryHeader
from pib_bench.results.parts import HeadlineEstimate, TaskResult
from pib_bench.runs.ladder_figures import doublings, from_doublings
from pib_bench.runs.task_order import ladder_order
from pib_bench.stats.bootstrap import Array

MIN_ESTIMATE_TASKS = 4
REFERENCE_FILE = Path(__file__).with_name("reference_counts.json")


class ReferenceModel(BaseModel):
    """A model on the board, with the counterexamples that it needed in each task."""

    name: str
    weights_hash: str
    counts: dict[str, int]


REFERENCE_MODELS = TypeAdapter(list[ReferenceModel])


@cache
def reference_models() -> list[ReferenceModel]:
    return REFERENCE_MODELS.validate_json(read_text(REFERENCE_FILE))


def headline_tasks(header: EntryHeader) -> list[str]:
    """Name the tasks that the headline covers, in the order in which their ladders run."""
    return ladder_order(header.dataset.grammar_tasks(header.dataset.tasks))


def estimate_headline(header: EntryHeader, results: Mapping[str, TaskResult]) -> HeadlineEstimate | None:
    """Estimate the count over all of an entry's grammar tasks. None without enough ladders.

    A ladder counts only once all before it in the order have ended, since easy tasks end sooner.
    """
    if not header.climbs:
        return None
    order = headline_tasks(header)
    sample = [results[name] for name in takewhile(results.__contains__, order)]
    if len(sample) < MIN_ESTIMATE_TASKS:
        return None
    reference = _reference_for(header, order)
    most = header.protocol.settings_for(header.model.kind).rungs[-1] + 1
    # On other tasks, the board still says how widely a model's counts spread.
    spreads = [variance(map(doublings, other.counts.values())) for other in reference_models()]
    counts = [task.fewest_needed() or 0 for task in sample]
    low, count, high = extrapolate(counts, len(order), reference, most, spreads)
    return HeadlineEstimate(
        count=round(count),
        interval=(round(low, 1), round(high, 1)),
        tasks=len(sample),
        lower_bound=any(task.is_unsolved() for task in sample),
        imputed=not any(task.counterexamples_needed for task in sample),
        adjusted=bool(reference),
    )


def _reference_for(header: EntryHeader, order: Sequence[str]) -> list[list[int]]:
    """Return the counts of the other models that ran these very tasks. A model never adjusts itself."""
    # Their counts are one-sided, and a task that is easy so may be hard under a two-sided protocol.
    if header.protocol.two_sided or not all(header.dataset.tasks[name].built_in for name in order):
        return []
    return [
        [other.counts[name] for name in order]
        for other in reference_models()
        if other.weights_hash != header.model.weights_hash and other.counts.keys() >= set(order)
    ]


def extrapolate(
    counts: Sequence[int],
    tasks: int,
    reference: Sequence[Sequence[int]],
    most: int,
    spreads: Sequence[float] = (),
) -> tuple[float, float, float]:
    """Estimate the geometric mean over all tasks from the counts of the first ones.

    Args:
        counts: The counts of the first two or more tasks.
        tasks: The number of all tasks.
        reference: For each of any other models, its counts in all tasks, in the same order.
        most: The highest count that a task can get.
        spreads: Variances of other models' log counts, for want of two models in `reference`.

    Returns:
        The lower end of the 95% interval, the estimate, and the upper end.
    """
    done, left = len(counts), tasks - len(counts)
    own = np.array([doublings(count) for count in counts])
    if not left:
        return (from_doublings(own.mean()),) * 3
    others = np.array([[doublings(count) for count in row] for row in reference])
    difficulty = others.mean(axis=0) if reference else np.zeros(tasks)
    residuals = own - difficulty[:done]
    # A few residuals can agree by chance, so their variance is pooled with that of each other model.
    priors = _held_out_variances(others) or spreads
    freedom = done - 1 + len(priors)
    pooled = ((done - 1) * residuals.var(ddof=1) + sum(priors)) / freedom
    margin = student.ppf(0.975, freedom) * math.sqrt(pooled * (1 / done + 1 / left))
    remaining = difficulty[done:].mean() + residuals.mean() + np.array([-margin, 0, margin])
    low, middle, high = (own.sum() + left * remaining.clip(0, doublings(most))) / tasks
    return from_doublings(low), from_doublings(middle), from_doublings(high)


def _held_out_variances(models: Array) -> list[float]:
    """Return, for each model, the variance over tasks of its distance from the mean of the others."""
    if len(models) < 2:
        return []
    return [
        float((row - np.delete(models, place, axis=0).mean(axis=0)).var(ddof=1))
        for place, row in enumerate(models)
    ]
