"""Estimate how many counterexamples a model needs, from its error at the numbers that were tried.

The *count* is the number of counterexamples in the training set at which the test error on `s_only` rows (if
two-sided, also on `t_only` rows) falls to 10%. A number with at most that error is *enough*, and any other is
*too few*. Counts vary by orders of magnitude, so they are interpolated on a log scale, and ladders average
them on that scale too.
"""

import math
from collections.abc import Sequence

from pib_bench.results.metrics import CounterexamplesNeeded, TaskResult

# The error at or below which a number of counterexamples is enough.
MAX_SOLVED_ERROR = 0.1
# Pairs of a number of counterexamples and the test error with it, in increasing order of the number.
ErrorsByCount = Sequence[tuple[int, float]]


def count_to_log2(count: float) -> float:
    """Return log2(1 + count). Adding 1 gives a count of 0 a finite value."""
    return math.log2(1 + count)


def log2_to_count(log2_count: float) -> float:
    """Convert a value on the log scale back to a count. This is the inverse of `count_to_log2`."""
    return float(2**log2_count - 1)


def log2_of_task_count(task: TaskResult) -> float | None:
    """Return a task's count (or its lower bound, or its imputed count) on the log scale, if it has any."""
    count = task.fewest_needed()
    return None if count is None else count_to_log2(count)


def count_from_curve(curve: ErrorsByCount) -> CounterexamplesNeeded:
    """Find the number of counterexamples from which the error stays at or below 10%.

    The count is interpolated on a log scale, between the last point that is too few and the next point. It is
    None if there is no next point, and the lowest number on the curve if no point is too few.
    """
    too_few_indices = [index for index, (_, error) in enumerate(curve) if not _is_enough(error)]
    if not too_few_indices:
        lowest_count, _ = curve[0]
        return CounterexamplesNeeded(count=lowest_count, least=0, most=lowest_count)

    last_index = too_few_indices[-1]
    too_few, high_error = curve[last_index]
    # In a small training set, two rates can round up to the same number of counterexamples.
    later_points = [(count, error) for count, error in curve[last_index + 1 :] if count > too_few]
    if not later_points:
        return CounterexamplesNeeded(count=None, least=too_few + 1, most=None)

    enough, low_error = later_points[0]
    fraction = (high_error - MAX_SOLVED_ERROR) / (high_error - low_error)
    count = round(math.expm1((1 - fraction) * math.log1p(too_few) + fraction * math.log1p(enough)))
    return CounterexamplesNeeded(count=max(count, too_few + 1), least=too_few + 1, most=enough)


def count_from_curves(
    mean_curve: ErrorsByCount, seed_curves: Sequence[ErrorsByCount]
) -> CounterexamplesNeeded | None:
    """Estimate the count from the mean error over seeds, with a range that also covers each seed's own range.

    If the mean error gives no count, `least` comes from it alone. Returns None if `mean_curve` is empty.
    """
    if not mean_curve:
        return None
    mean_needed = count_from_curve(mean_curve)
    all_needed = [mean_needed, *(count_from_curve(curve) for curve in seed_curves if curve)]
    # Without a count, `least` is shown in its place, so one lucky seed must not lower it.
    least = mean_needed.least if mean_needed.count is None else min(needed.least for needed in all_needed)
    return CounterexamplesNeeded(count=mean_needed.count, least=least, most=highest_upper_end(all_needed))


def highest_upper_end(counts: Sequence[CounterexamplesNeeded]) -> int | None:
    """Return the largest `most` among several counts, or None if any of them has no upper end."""
    upper_ends = [needed.most for needed in counts if needed.most is not None]
    return max(upper_ends) if len(upper_ends) == len(counts) else None


def mark_if_unstable(needed: CounterexamplesNeeded, curve: ErrorsByCount) -> CounterexamplesNeeded:
    """Mark a count as unstable if the measured error fell to 10% and then rose above it again.

    The range of an unstable count is widened to span from the curve's first crossing of 10% to its last, or
    to the end of the curve if its last error is too high. A stable count is returned unchanged.
    """
    counts = [count for count, _ in curve]
    enough_indices = [index for index, (_, error) in enumerate(curve) if _is_enough(error)]
    too_few_indices = [index for index, (_, error) in enumerate(curve) if not _is_enough(error)]
    if not enough_indices or not too_few_indices or too_few_indices[-1] < enough_indices[0]:
        return needed

    changes: dict[str, int] = {"unstable": True}
    if needed.count is not None:
        first_enough = enough_indices[0]
        start_of_first_crossing = counts[first_enough - 1] + 1 if first_enough > 0 else 0
        changes["least"] = min(needed.least, start_of_first_crossing)
    if needed.most is not None:
        end_of_last_crossing = counts[min(too_few_indices[-1] + 1, len(counts) - 1)]
        changes["most"] = max(needed.most, end_of_last_crossing)
    return needed.model_copy(update=changes)


def _is_enough(error: float) -> bool:
    # Rounded, so that a floating-point error cannot push an error of exactly 10% over the threshold.
    return round(error, 12) <= MAX_SOLVED_ERROR
