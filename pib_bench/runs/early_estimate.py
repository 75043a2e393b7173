"""Estimate an unfinished evaluation's overall count from its first few tasks, and order the tasks for that.

A task's *count* is the number of counterexamples that a model needs on it, which a *ladder* measures. The
*overall count* is the geometric mean of the counts over all grammar tasks. The ladders run in a stratified
order, so that the first few tasks are a representative sample.

The estimate is the difference estimator of survey sampling. On the log scale, it assumes that the model's
counts on the remaining tasks differ from those of *reference models* by as much as on the finished tasks.
Where no reference model applies, as under a two-sided protocol, it is the finished tasks' geometric mean.
`benchmarks/studies/early_estimate_accuracy.py` measures its error and coverage, and writes
`reference_counts.json`.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import variance

import numpy as np
from pydantic import BaseModel, TypeAdapter
from scipy.stats import t as student_t

from pib_bench._util.files import read_text
from pib_bench.results.entry import EntryHeader, TaskInfo
from pib_bench.results.metrics import OverallCountEstimate, TaskResult
from pib_bench.runs.counts import count_to_log2, log2_to_count
from pib_bench.stats.resampling import Array

MIN_ESTIMATE_TASKS = 4
REFERENCE_FILE = Path(__file__).with_name("reference_counts.json")

# A property that tasks are balanced on, and its value, such as ("grammar", "sva").
_Stratum = tuple[str, str]


def ladder_order(tasks: Mapping[str, TaskInfo]) -> list[str]:
    """Return the tasks' names in the order in which their ladders run, with the paper's grammar tasks first.

    The order depends neither on any result nor on the order of `tasks`.
    """
    ranked = {name for name, info in tasks.items() if info.built_in and not (info.synthetic or info.extended)}
    return [*stratified_order(sorted(ranked)), *stratified_order(sorted(tasks.keys() - ranked))]


def stratified_order(names: Sequence[str]) -> list[str]:
    """Order tasks so that every prefix has about its share of each grammar, variant and type of shortcut.

    The next task is always the one whose strata are most underrepresented so far. A tie goes to the task that
    comes first in `names`.
    """
    totals: Counter[_Stratum] = Counter()
    for name in names:
        totals.update(_strata(name))
    chosen: Counter[_Stratum] = Counter()
    order: list[str] = []

    def shortfall(name: str) -> int:
        # Expected minus actual number of tasks, times len(names) so that no rounding can break a tie.
        return sum(
            (len(order) + 1) * totals[stratum] - len(names) * chosen[stratum] for stratum in _strata(name)
        )

    remaining = list(names)
    while remaining:
        next_task = max(remaining, key=shortfall)
        order.append(next_task)
        chosen.update(_strata(next_task))
        remaining = [name for name in remaining if name != next_task]
    return order


def _strata(name: str) -> list[_Stratum]:
    """Parse the grammar, variant and shortcut from a name such as `sva-hard-length` or `npi-tense`."""
    parts = name.split("-")
    return [("grammar", parts[0]), ("variant", "-".join(parts[:-1])), ("shortcut", parts[-1])]


def overall_count_tasks(header: EntryHeader) -> list[str]:
    """Name the tasks that the overall count covers, in the order in which their ladders run."""
    return ladder_order(header.dataset.grammar_tasks(header.dataset.tasks))


class ReferenceModel(BaseModel):
    """A model from the leaderboard, whose results show how hard each task is.

    Attributes:
        name: The model's name.
        weights_hash: The hash of its weights, by which an evaluation of the same model is recognised.
        counts: The number of counterexamples that it needed, by task name.
    """

    name: str
    weights_hash: str
    counts: dict[str, int]


REFERENCE_MODELS = TypeAdapter(list[ReferenceModel])


@cache
def reference_models() -> list[ReferenceModel]:
    """Read the reference models that ship with the package."""
    return REFERENCE_MODELS.validate_json(read_text(REFERENCE_FILE))


def estimate_overall_count(
    header: EntryHeader, results: Mapping[str, TaskResult]
) -> OverallCountEstimate | None:
    """Estimate the overall count from the tasks that have finished so far, whose `results` are given by name.

    A task is used only if all tasks before it in the order have finished too. Easy tasks finish sooner, so
    using every finished task would bias the estimate.

    Returns:
        The estimate, or None if the protocol has no ladders or fewer than four tasks can be used.
    """
    if not header.uses_ladder:
        return None
    order = overall_count_tasks(header)
    sample = []
    for name in order:
        if name not in results:
            break
        sample.append(results[name])
    if len(sample) < MIN_ESTIMATE_TASKS:
        return None

    counts = [task.fewest_needed() or 0 for task in sample]
    reference = _reference_counts(header, order)
    max_count = header.protocol.settings_for(header.model.kind).rungs[-1] + 1
    # Even on tasks that the reference models did not run, they show how widely one model's counts vary.
    variances = [variance(map(count_to_log2, model.counts.values())) for model in reference_models()]
    low, count, high = extrapolate(counts, len(order), reference, max_count, variances)
    return OverallCountEstimate(
        count=round(count),
        interval=(round(low, 1), round(high, 1)),
        tasks=len(sample),
        lower_bound=any(task.is_unsolved() for task in sample),
        imputed=not any(task.counterexamples_needed for task in sample),
        adjusted=bool(reference),
    )


def _reference_counts(header: EntryHeader, tasks: Sequence[str]) -> list[list[int]]:
    """Return the counts on these tasks of each reference model that ran them all, except the entry's own.

    The list is empty under a two-sided protocol, for the LSTM or an estimator, or if any task's rows are not
    the released ones.
    """
    # What is hard for pretrained Transformers need not be hard for another kind of learner.
    if header.model.kind == "lstm" or header.model.is_estimator:
        return []
    # The reference counts are one-sided, and a task that is easy one-sided may be hard two-sided.
    if header.protocol.two_sided or not all(header.dataset.tasks[name].built_in for name in tasks):
        return []
    counts_by_model = []
    for model in reference_models():
        if model.weights_hash != header.model.weights_hash and model.counts.keys() >= set(tasks):
            counts_by_model.append([model.counts[name] for name in tasks])
    return counts_by_model


def extrapolate(
    counts: Sequence[int],
    total_tasks: int,
    reference: Sequence[Sequence[int]],
    max_count: int,
    fallback_variances: Sequence[float] = (),
) -> tuple[float, float, float]:
    """Estimate the geometric mean of a model's counts over all tasks, from its counts on the first ones.

    Args:
        counts: The model's counts on the first two or more tasks.
        total_tasks: The number of all tasks.
        reference: For each of zero or more other models, its counts on all tasks, in the same order.
        max_count: The highest count that a task can get.
        fallback_variances: The variances of other models' log counts over tasks. They stabilise the interval
            if `reference` has fewer than two models.

    Returns:
        The lower end of the 95% prediction interval, the estimate, and the upper end. The interval treats
        tasks as independent, even related ones.
    """
    done_tasks = len(counts)
    remaining_tasks = total_tasks - done_tasks
    log_counts = np.array([count_to_log2(count) for count in counts])
    if not remaining_tasks:
        mean = log2_to_count(log_counts.mean())
        return mean, mean, mean

    log_reference = np.array([[count_to_log2(count) for count in model_counts] for model_counts in reference])
    difficulty = log_reference.mean(axis=0) if reference else np.zeros(total_tasks)
    residuals = log_counts - difficulty[:done_tasks]

    # A few residuals can agree by chance, so their variance is pooled with one value from each other model.
    prior_variances = _leave_one_out_variances(log_reference) or fallback_variances
    degrees_of_freedom = done_tasks - 1 + len(prior_variances)
    pooled_variance = ((done_tasks - 1) * residuals.var(ddof=1) + sum(prior_variances)) / degrees_of_freedom
    standard_error = math.sqrt(pooled_variance * (1 / done_tasks + 1 / remaining_tasks))
    margin = student_t.ppf(0.975, degrees_of_freedom) * standard_error

    # The mean log count of the remaining tasks: at the lower end, as estimated, and at the upper end.
    remaining_means = difficulty[done_tasks:].mean() + residuals.mean() + np.array([-margin, 0, margin])
    remaining_means = remaining_means.clip(0, count_to_log2(max_count))
    low, estimate, high = (log_counts.sum() + remaining_tasks * remaining_means) / total_tasks
    return log2_to_count(low), log2_to_count(estimate), log2_to_count(high)


def _leave_one_out_variances(log_counts_by_model: Array) -> list[float]:
    """Return, for each model, the variance over tasks of its difference from the mean of the other models."""
    if len(log_counts_by_model) < 2:
        return []
    variances = []
    for index, log_counts in enumerate(log_counts_by_model):
        mean_of_others = np.delete(log_counts_by_model, index, axis=0).mean(axis=0)
        variances.append(float((log_counts - mean_of_others).var(ddof=1)))
    return variances
