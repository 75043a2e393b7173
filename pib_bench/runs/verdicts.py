"""Judge fine-tuning runs: which feature did the model follow, and how well did it do on its worst group?

A run's *verdict* is the first of these that applies, by the thresholds on its test errors in `verdict_of`:

- `unlearned`: it diverged, did not fit its training set, or learned neither feature. Such a run is said to
  have *failed*.
- `spurious`: it mostly accepts the shortcut alone.
- `conjunction`: it mostly predicts 1 only if a row has both the right feature and the shortcut.
- `target`: none of those, so it mostly follows the right feature.

Ladders and sweeps both judge their runs here. A failed run can have a deceptively good score, so the
functions that end in `_counting_failures` give it the worst one.
"""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from pib_bench.results.metrics import RateResult, RunResult, TaskResult, Verdict
from pib_bench.results.partitions import PARTITIONS, Confusion, Partition, score_confusion
from pib_bench.results.records import RunRecord
from pib_bench.runs.kind import mean_if_complete

# Either feature gives the right label on `both` and `neither` rows, so a model with a higher error than this
# on one of those partitions has learned neither feature.
MAX_LEARNED_ERROR = 0.15
# The macro F1 of a model that predicts 1 exactly on the rows that have the shortcut.
SHORTCUT_F = 2 / 3


def verdict_of(errors: Mapping[Partition, float], fitted: bool | None = None) -> Verdict:
    """Name the rule that a model follows. The first of these that applies is returned.

    - `unlearned`: it diverged, did not fit its training set, or has over 15% error on `both` or `neither`.
    - `spurious`: it gets at least half of `s_only` wrong, so it mostly accepts the shortcut alone.
    - `conjunction`: it gets at least half of `t_only` wrong, so it mostly needs both features to say yes.
    - `target`: anything else. Without `t_only` rows, a model that needs both features also gets this.

    Args:
        errors: The error rate on each partition. Empty if training diverged.
        fitted: Whether the model fit its training set, or None if that was not checked.
    """
    if fitted is False or not errors or max(errors["both"], errors["neither"]) > MAX_LEARNED_ERROR:
        return "unlearned"
    if errors.get("s_only", 0) >= 0.5:
        return "spurious"
    if errors.get("t_only", 0) >= 0.5:
        return "conjunction"
    return "target"


class RunOutcome(NamedTuple):
    """The test predictions of one fine-tuning run, in a form that ladders and sweeps share.

    Attributes:
        seed: The run's seed.
        confusion: The test rows of each partition that were predicted 0 and 1. Empty if training diverged.
        fitted: Whether the model fit its training set, or None if that was not checked.
    """

    seed: int
    confusion: Confusion
    fitted: bool | None

    @classmethod
    def from_sweep_run(cls, run: RunRecord) -> "RunOutcome":
        """Take the outcome from the record of a sweep run."""
        return cls(run.seed, {} if run.diverged else run.confusion, run.fitted)

    def result(self) -> RunResult:
        """Compute the run's worst-group accuracy and verdict."""
        errors = score_confusion(self.confusion).errors
        # The mean of one value rounds it in the same way as a mean over seeds.
        worst_accuracy = mean_if_complete([1 - max(errors.values())]) if errors else None
        verdict = verdict_of(errors, self.fitted)
        return RunResult(seed=self.seed, worst_accuracy=worst_accuracy, verdict=verdict)


def average_over_seeds(rate: float, counterexamples: int, outcomes: Sequence[RunOutcome]) -> RateResult:
    """Average the runs that trained with one number of counterexamples.

    Args:
        rate: The fraction of training rows that were counterexamples.
        counterexamples: Their number.
        outcomes: One outcome per seed.

    Returns:
        The mean metrics, which are missing if any run diverged. The verdict is based on the mean errors of
        the runs that learned the task, and is `unlearned` if fewer than half did.
    """
    results = [outcome.result() for outcome in outcomes]
    any_diverged = not all(outcome.confusion for outcome in outcomes)
    averaged = [] if any_diverged else outcomes
    learned = [
        outcome for outcome, result in zip(outcomes, results, strict=True) if result.verdict != "unlearned"
    ]
    half_learned = 2 * len(learned) >= len(outcomes)
    return RateResult(
        rate=rate,
        errors=_mean_errors(averaged),
        f=mean_if_complete([score_confusion(outcome.confusion).f for outcome in averaged]),
        counterexamples=counterexamples,
        worst_accuracy=mean_if_complete([result.worst_accuracy for result in results]),
        verdict=verdict_of(_mean_errors(learned)) if half_learned else "unlearned",
        runs=results,
    )


def _mean_errors(outcomes: Sequence[RunOutcome]) -> dict[Partition, float]:
    """Return the mean error on each partition that every run was tested on."""
    if not outcomes:
        return {}
    errors_by_seed = [score_confusion(outcome.confusion).errors for outcome in outcomes]
    mean_errors = {}
    for partition in PARTITIONS:
        if all(partition in errors for errors in errors_by_seed):
            mean_errors[partition] = mean(errors[partition] for errors in errors_by_seed)
    return mean_errors


def never_learned(rates: Sequence[RateResult]) -> bool:
    """Return whether every run, with every seed and number of counterexamples, failed to learn the task."""
    return all(run.verdict == "unlearned" for rate in rates for run in rate.runs)


def any_seed_unlearned(rate: RateResult) -> bool:
    """Return whether any seed's run with this number of counterexamples failed to learn the task."""
    return any(run.verdict == "unlearned" for run in rate.runs)


def count_unlearned_runs(task: TaskResult) -> int:
    """Count a task's fine-tuning runs that failed to learn it."""
    return sum(run.verdict == "unlearned" for rate in task.rates for run in rate.runs)


def s_only_error_counting_failures(rate: RateResult) -> float | None:
    """Return the error on `s_only` rows, or 100% if any seed failed to learn the task.

    Otherwise a model that always predicts 0 would get a perfect score.
    """
    return 1 if any_seed_unlearned(rate) else rate.errors.get("s_only")


def worst_accuracy_counting_failures(rate: RateResult) -> float | None:
    """Return the mean worst-group accuracy over seeds, with 0 for a run that failed to learn the task.

    Otherwise random guessing would get 50%, and so beat a model that learned the shortcut.
    """
    return mean_if_complete([0 if run.verdict == "unlearned" else run.worst_accuracy for run in rate.runs])
