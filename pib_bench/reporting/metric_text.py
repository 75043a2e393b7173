"""Format the benchmark's metrics as the short texts that tables and sentences share.

A *count* is the number of counterexamples that a model needs until it stops accepting the shortcut alone or,
under a two-sided protocol, until it also accepts the right feature alone.
"""

import math

from pib_bench.leaderboard.entry_stats import reportable_rho
from pib_bench.results.metrics import (
    Correlation,
    CounterexamplesNeeded,
    OverallCountEstimate,
    TaskResult,
    Verdict,
)
from pib_bench.runs.calibration import LearningRate
from pib_bench.runs.differences import Difference
from pib_bench.stats.estimates import format_interval, format_with_interval

# The measures of how easy the features are to learn, by their field names in `Correlations`.
MDL_FORMULAS = {
    "ratio": "MDL(s) / MDL(t)",
    "difference": "MDL(s) - MDL(t)",
    "target": "MDL(t)",
    "spurious": "MDL(s)",
}
# Shown in place of a count if no run learned.
DID_NOT_LEARN = "did not learn"
VERDICT_TEXTS: dict[Verdict, str] = {
    "target": "follows t",
    "conjunction": "needs both",
    "spurious": "follows s",
    "unlearned": DID_NOT_LEARN,
}
_LEARNING_RATE_ORIGINS = {"user": "set by the user", "fixed": "fixed by the protocol"}


def format_verdict(verdict: Verdict | None) -> str:
    """Name the feature that a model relies on, as in `follows t`. No verdict reads `did not learn`."""
    return VERDICT_TEXTS[verdict or "unlearned"]


def format_needed(needed: CounterexamplesNeeded | None) -> str:
    """Format the counterexamples needed with their range, as in `12 (9 to 16)` or `257 or more`.

    For a geometric mean over tasks, the range is a 95% confidence interval. Otherwise it holds the counts
    that the runs leave open. None gives a dash.
    """
    if needed is None:
        return "-"
    text = _count_with_range(needed)
    return f"{text}, unstable" if needed.unstable else text


def _count_with_range(needed: CounterexamplesNeeded) -> str:
    is_lower_bound = needed.most is None
    if needed.interval:
        ends = format_interval(needed.interval, ",.0f")
        if not is_lower_bound:
            return f"{needed.fewest():,} ({ends})"
        if needed.interval[0] == needed.interval[1]:
            return f"{needed.fewest():,} or more"
        return f"{needed.fewest():,} or more ({ends} or more)"
    if needed.count is None or (is_lower_bound and 0 < needed.least == needed.count):
        return f"{needed.least:,} or more" if needed.least else "unsure"
    has_no_range = needed.least == needed.most or (is_lower_bound and needed.least == 0)
    if has_no_range:
        return f"{needed.count:,}"
    upper_end = "or more" if is_lower_bound else f"to {needed.most:,}"
    return f"{needed.count:,} ({needed.least:,} {upper_end})"


def format_mean_needed(needed: CounterexamplesNeeded | None) -> str:
    """Format the counterexamples needed over several tasks, where None means that the model did not learn."""
    return format_needed(needed) if needed else DID_NOT_LEARN


def format_task_needed(task: TaskResult) -> str:
    """Format the counterexamples needed in one task, or return `did not learn` if no run learned it."""
    if task.imputed_count is not None:
        return DID_NOT_LEARN
    return format_needed(task.counterexamples_needed)


def format_estimate(estimate: OverallCountEstimate) -> str:
    """Format an unfinished entry's estimated counterexamples needed, with the interval if it has a width."""
    if estimate.imputed:
        return DID_NOT_LEARN
    or_more = " or more" if estimate.lower_bound else ""
    text = f"{estimate.count:,}{or_more}"
    low, high = estimate.interval
    if low < high:
        text += f" ({format_interval(estimate.interval, ',.0f')}{or_more})"
    return text


def format_percent_interval(interval: tuple[float, float] | None) -> str | None:
    """Format a confidence interval as in `60% to 75%`. Return None if it is missing or a single point."""
    if interval is None or interval[0] >= interval[1]:
        return None
    return format_interval(interval, ".0%")


def format_rho_interval(correlation: Correlation) -> str | None:
    """Format the confidence interval of a rank correlation.

    Returns:
        None if the correlation covers too few tasks to report, or its interval is missing or a single point.
    """
    if reportable_rho(correlation) is None or correlation.ci is None or math.isclose(*correlation.ci):
        return None
    return format_interval(correlation.ci, ".2f")


def format_difference(difference: Difference, style: str) -> str:
    """Format the difference between two results, with its confidence interval.

    A difference on the log2 scale is shown as a factor, and one between percentages in percentage points.
    It is a dash if one of the two models never learned.

    Args:
        difference: The difference.
        style: The format specification of the two results themselves, such as `.0%`.
    """
    if difference.unlearned:
        return "-"
    if difference.in_doublings:
        text = f"{2**difference.difference:.2f} times"
        if difference.interval:
            low, high = difference.interval
            text += f" ({format_interval((2**low, 2**high), '.2f')})"
        return text
    if style.endswith("%"):
        return format_with_interval(difference.difference, difference.interval, f"+{style[:-1]}f", 100)
    return format_with_interval(difference.difference, difference.interval, f"+{style}")


def learning_rate_remark(learning_rate: LearningRate) -> str | None:
    """Return a remark if a learning rate is at an edge of the calibration grid, or was not calibrated."""
    if learning_rate.grid_edge:
        return f"{learning_rate.grid_edge} in the grid"
    return _LEARNING_RATE_ORIGINS.get(learning_rate.origin)


def format_learning_rate(learning_rate: LearningRate) -> str:
    """Format a learning rate with any remark on how it was chosen, as in `0.001 (highest in the grid)`."""
    remark = learning_rate_remark(learning_rate)
    return f"{learning_rate.value:g} ({remark})" if remark else f"{learning_rate.value:g}"
