"""Which feature won: a verdict on each fine-tuning run, and the counterexamples that a task needs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import mean, median_high
from typing import NamedTuple

from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.parts import RateResult, RunRecord, RunResult, Verdict
from pib_bench.results.scoring import Confusion, score
from pib_bench.runs.kind import whole_mean

# t and s agree on `both` and `neither`, so a model that errs more than this on either has learned neither.
LEARNED_ERROR = 0.15
# The counterexamples are enough once the error on their kind of row is no more than this.
DROPPED_ERROR = 0.1
# The F of a model that says yes exactly where s holds.
SHORTCUT_F = 2 / 3
# The number of counterexamples trained on, and the error on their kind of row, in rising order.
Curve = Sequence[tuple[int, float]]


def verdict_of(errors: Mapping[Partition, float], fitted: bool | None = None) -> Verdict:
    """Name the rule that most test rows of `s_only` and `t_only` follow. `fitted` is None if unchecked."""
    if fitted is False or not errors or max(errors["both"], errors["neither"]) > LEARNED_ERROR:
        return "unlearned"
    if errors.get("s_only", 0) >= 0.5:
        return "spurious"
    return "conjunction" if errors.get("t_only", 0) >= 0.5 else "target"


class Outcome(NamedTuple):
    """What one fine-tuning run gave, on a ladder or in a sweep. `confusion` is empty if it diverged."""

    seed: int
    confusion: Confusion
    fitted: bool | None

    @classmethod
    def of_sweep(cls, run: RunRecord) -> "Outcome":
        return cls(run.seed, {} if run.diverged else run.confusion, run.fitted)

    def result(self) -> RunResult:
        errors = score(self.confusion).errors
        worst = whole_mean([1 - max(errors.values())]) if errors else None
        return RunResult(seed=self.seed, worst_accuracy=worst, verdict=verdict_of(errors, self.fitted))


def rate_result(rate: float, counterexamples: int, outcomes: Sequence[Outcome]) -> RateResult:
    """Average the seeds' runs at one number of counterexamples."""
    finished = outcomes if all(outcome.confusion for outcome in outcomes) else []
    results = [outcome.result() for outcome in outcomes]
    learned = [outcome for outcome in outcomes if outcome.result().verdict != "unlearned"]
    return RateResult(
        rate=rate,
        errors=_mean_errors(finished),
        f=whole_mean([score(outcome.confusion).f for outcome in finished]),
        counterexamples=counterexamples,
        worst_accuracy=whole_mean([result.worst_accuracy for result in results]),
        verdict=verdict_of(_mean_errors(learned if 2 * len(learned) >= len(outcomes) else [])),
        runs=results,
    )


def _mean_errors(outcomes: Sequence[Outcome]) -> dict[Partition, float]:
    errors = [score(outcome.confusion).errors for outcome in outcomes]
    tested = [partition for partition in PARTITIONS if errors and all(partition in seed for seed in errors)]
    return {partition: mean(seed[partition] for seed in errors) for partition in tested}


def never_learned(rates: Sequence[RateResult]) -> bool:
    return all(run.verdict == "unlearned" for rate in rates for run in rate.runs)


def failed_at(rate: RateResult) -> bool:
    """Did any seed's run fail to learn?"""
    return any(run.verdict == "unlearned" for run in rate.runs)


def s_only_error_at(rate: RateResult) -> float | None:
    """Return the `s_only` error, which is 100% where a run did not learn: saying no to all would get 0."""
    return 1 if failed_at(rate) else rate.errors.get("s_only")


def worst_partition(rate: RateResult) -> float | None:
    """Average the seeds' worst accuracy, with 0 for a run that did not learn: guessing would get 50%."""
    return whole_mean([0 if run.verdict == "unlearned" else run.worst_accuracy for run in rate.runs])


def counterexamples_needed(mean: Curve, seeds: Sequence[Curve]) -> CounterexamplesNeeded | None:
    """Estimate the count from the mean curve, within a range that holds for every seed's."""
    if not mean:
        return None
    brackets = [read_count(curve) for curve in (mean, *seeds) if curve]
    mosts = [bracket.most for bracket in brackets if bracket.most is not None]
    # Without a count, `least` is shown in its place, so one lucky seed must not set it.
    bounding = brackets[:1] if brackets[0].count is None else brackets
    return CounterexamplesNeeded(
        count=brackets[0].count,
        least=min(bracket.least for bracket in bounding),
        most=max(mosts) if len(mosts) == len(brackets) else None,
    )


def read_count(curve: Curve) -> CounterexamplesNeeded:
    """Find where a curve falls to `DROPPED_ERROR` for good, reading between its points on a log scale."""
    failing = [place for place, (_, error) in enumerate(curve) if round(error, 12) > DROPPED_ERROR]
    if not failing:
        return CounterexamplesNeeded(count=curve[0][0], least=0, most=curve[0][0])
    (few, high), *rest = curve[failing[-1] :]
    # In a small training set, two rates can round up to one count.
    if not (above := [point for point in rest if point[0] > few]):
        return CounterexamplesNeeded(count=None, least=few + 1, most=None)
    enough, low = above[0]
    way = (high - DROPPED_ERROR) / (high - low)
    count = round(math.expm1((1 - way) * math.log1p(few) + way * math.log1p(enough)))
    return CounterexamplesNeeded(count=max(count, few + 1), least=few + 1, most=enough)


def with_instability(needed: CounterexamplesNeeded, curve: Curve) -> CounterexamplesNeeded:
    """Mark a count whose measured curve rose again after it was low enough, and widen its range to match.

    The range then runs from the curve's first crossing to its last or, if it ends too high, to its end.
    """
    counts = [count for count, _ in curve]
    enough = [place for place, (_, error) in enumerate(curve) if round(error, 12) <= DROPPED_ERROR]
    last_too_few = max(set(range(len(curve))) - set(enough), default=-1)
    if not enough or last_too_few < enough[0]:
        return needed
    changes: dict[str, int] = {"unstable": True}
    if needed.count is not None:
        changes["least"] = min(needed.least, counts[enough[0] - 1] + 1 if enough[0] else 0)
    if needed.most is not None:
        changes["most"] = max(needed.most, counts[min(last_too_few + 1, len(counts) - 1)])
    return needed.model_copy(update=changes)


def median_needed(tasks: Iterable[CounterexamplesNeeded | None]) -> CounterexamplesNeeded | None:
    """Take the median of each figure, over the tasks that have any. One with no count enough ranks last."""

    def median(counts: Sequence[int | None]) -> int | None:
        found = median_high(math.inf if count is None else count for count in counts)
        return None if found == math.inf else int(found)

    if not (known := [task for task in tasks if task]):
        return None
    return CounterexamplesNeeded(
        count=median([task.count for task in known]),
        least=median_high(task.least for task in known),
        most=median([task.most for task in known]),
    )
