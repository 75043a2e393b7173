"""Figures with their 95% intervals."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from pydantic import BaseModel
from scipy.stats import norm
from scipy.stats import t as student

from pib_bench._util.proportions import share_interval


class Estimate(BaseModel):
    """A figure and its 95% interval, which covers the choice of rows and not that of the seed."""

    value: float
    low: float
    high: float

    def brief(self, style: str) -> str:
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"

    def written(self, style: str) -> str:
        return self.brief(style).replace("(", "(95% interval ")


def share_of(hits: Sequence[bool]) -> Estimate:
    """Estimate a share, with Wilson's interval."""
    low, high = share_interval(sum(hits), len(hits))
    return Estimate(value=fmean(hits), low=low, high=high)


def difference(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Estimate the mean of one figure less another on the same two or more rows."""
    return mean_of([float(one - other) for one, other in zip(first, second, strict=True)])


def difference_of_shares(first: Sequence[bool], second: Sequence[bool]) -> Estimate:
    """Estimate one share less another on the same rows, with Bonett and Price's interval (2012).

    Unlike Student's, it stays wide where a few rows all agree.
    """
    gaps = [one - other for one, other in zip(first, second, strict=True)]
    up, down = ((gaps.count(side) + 1) / (len(gaps) + 2) for side in (1, -1))
    reach = float(norm.ppf(0.975)) * math.sqrt((up + down - (up - down) ** 2) / (len(gaps) + 2))
    return Estimate(value=fmean(gaps), low=max(-1, up - down - reach), high=min(1, up - down + reach))


def mean_of(values: Sequence[float]) -> Estimate:
    """Estimate the mean of two or more values, with Student's interval."""
    reach = float(student.ppf(0.975, len(values) - 1)) * stdev(values) / math.sqrt(len(values))
    return Estimate(value=(mean := fmean(values)), low=mean - reach, high=mean + reach)
