"""Which feature won: a verdict on each fine-tuning run, and the counterexamples that a task needs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_high

from pib_bench.runs.kind import whole_mean
from pib_bench.schema.base import CounterexamplesNeeded
from pib_bench.schema.partitions import Partition
from pib_bench.schema.parts import RateResult, Verdict

# t and s agree on `both` and `neither`, so a model that errs more than this on either has learned neither.
LEARNED_ERROR = 0.15
# The shortcut counts as dropped once the s_only error is no more than this.
DROPPED_ERROR = 0.1
# The F of a model that says yes exactly where s holds.
SHORTCUT_F = 2 / 3
# The number of counterexamples trained on, and the s_only error, in rising order.
Curve = Sequence[tuple[int, float]]


def verdict_of(errors: Mapping[Partition, float], fitted: bool | None = None) -> Verdict:
    """Name the rule that most test rows of `s_only` and `t_only` follow. `fitted` is None if unchecked."""
    if fitted is False or not errors or max(errors["both"], errors["neither"]) > LEARNED_ERROR:
        return "unlearned"
    if errors.get("s_only", 0) >= 0.5:
        return "spurious"
    return "conjunction" if errors.get("t_only", 0) >= 0.5 else "target"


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
