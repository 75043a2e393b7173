"""A figure with its 95% interval, the way to print one, and the estimates of means."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean, stdev

from pydantic import BaseModel
from scipy.stats import t as student

Interval = tuple[float, float]
# For each row, the group of related rows that it is in. None where all are independent.
Groups = Sequence[Hashable] | None


def span(interval: Interval, style: str, scale: float = 1) -> str:
    """Write an interval's two ends in a format, such as `.0%`."""
    return " to ".join(format(scale * end, style) for end in interval)


def with_span(value: float, interval: Interval | None, style: str, scale: float = 1) -> str:
    """Write a figure, and after it any interval."""
    return format(scale * value, style) + (f" ({span(interval, style, scale)})" if interval else "")


class Estimate(BaseModel):
    """A figure and its 95% interval, which covers the choice of rows and not that of the seed."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> Interval:
        return self.low, self.high

    def brief(self, style: str) -> str:
        return with_span(self.value, self.interval, style)

    def written(self, style: str) -> str:
        return f"{self.value:{style}} (95% interval {span(self.interval, style)})"


def mean_of(values: Sequence[float], groups: Groups = None) -> Estimate:
    """Estimate the mean of values from two or more groups, with Student's interval over the groups."""
    mean, sums = fmean(values), defaultdict[Hashable, float](float)
    for value, group in zip(values, range(len(values)) if groups is None else groups, strict=True):
        sums[group] += value - mean
    error = stdev(sums.values()) * math.sqrt(len(sums)) / len(values)
    reach = float(student.ppf(0.975, len(sums) - 1)) * error
    return Estimate(value=mean, low=mean - reach, high=mean + reach)


def difference(first: Sequence[float], second: Sequence[float], groups: Groups = None) -> Estimate:
    """Estimate the mean of one figure less another on the same rows."""
    return mean_of([float(one - other) for one, other in zip(first, second, strict=True)], groups)
