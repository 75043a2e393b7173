"""An estimate with its 95% confidence interval, its formatting, and Student's t intervals for means."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean, stdev

from pydantic import BaseModel
from scipy.stats import t as student_t

# The lower and the upper bound.
Interval = tuple[float, float]
# A cluster id for each observation. Related observations share an id. None means that all are independent.
Groups = Sequence[Hashable] | None


def format_interval(interval: Interval, style: str, scale: float = 1) -> str:
    """Format an interval as in `12% to 34%`.

    Args:
        interval: The lower and the upper bound.
        style: A format specification, such as `.0%`.
        scale: A factor to apply to both bounds first.
    """
    return " to ".join(format(scale * bound, style) for bound in interval)


def format_with_interval(value: float, interval: Interval | None, style: str, scale: float = 1) -> str:
    """Format a number and its interval as in `20% (12% to 34%)`, or the number alone if it has none.

    `style` is a format specification, and `scale` is a factor to apply to all three numbers first.
    """
    text = format(scale * value, style)
    if not interval:
        return text
    return f"{text} ({format_interval(interval, style, scale)})"


class Estimate(BaseModel):
    """A point estimate with its 95% confidence interval.

    The interval covers only the sampling of the observations that it was computed from. Where those are the
    rows scored by one model, it does not cover the variance between training seeds.

    Attributes:
        value: The point estimate.
        low: The interval's lower bound.
        high: The interval's upper bound.
    """

    value: float
    low: float
    high: float

    @property
    def interval(self) -> Interval:
        """The lower and the upper bound."""
        return self.low, self.high

    def brief(self, style: str) -> str:
        """Format for a table cell, as in `20% (12% to 34%)` with the format specification `.0%`."""
        return format_with_interval(self.value, self.interval, style)

    def written(self, style: str) -> str:
        """Format for a sentence, as in `20% (95% interval 12% to 34%)` with the specification `.0%`."""
        return f"{self.value:{style}} (95% interval {format_interval(self.interval, style)})"


def estimate_mean(values: Sequence[float], groups: Groups = None) -> Estimate:
    """Estimate a mean, with a 95% Student's t interval from the cluster-robust standard error.

    Args:
        values: The observations.
        groups: A cluster id for each observation. By default, each is its own cluster. There must be at
            least two clusters.
    """
    if groups is None:
        groups = range(len(values))
    mean = fmean(values)
    residual_sums: defaultdict[Hashable, float] = defaultdict(float)
    for value, group in zip(values, groups, strict=True):
        residual_sums[group] += value - mean
    cluster_count = len(residual_sums)
    standard_error = stdev(residual_sums.values()) * math.sqrt(cluster_count) / len(values)
    margin = float(student_t.ppf(0.975, cluster_count - 1)) * standard_error
    return Estimate(value=mean, low=mean - margin, high=mean + margin)


def estimate_paired_difference(
    first: Sequence[float], second: Sequence[float], groups: Groups = None
) -> Estimate:
    """Estimate the mean of `first - second` over the same rows, with a cluster-robust paired t interval."""
    differences = [float(a - b) for a, b in zip(first, second, strict=True)]
    return estimate_mean(differences, groups)
