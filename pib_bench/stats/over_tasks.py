"""Tests over tasks, each of which is a group of its own."""

from collections.abc import Sequence

import numpy as np

from pib_bench._util.stable import seeded
from pib_bench.stats.bootstrap import Array

_EXACT_UP_TO = 20
_RANDOM_SIGNS = 20_000


def sign_flip_p(differences: Sequence[float] | Array) -> float:
    """Return the share of all choices of signs whose sum is as far from 0. Exact for up to 20 values."""
    values = np.array([value for value in differences if value])
    least = abs(values.sum()) - 1e-9 * np.abs(values).sum()
    if len(values) <= _EXACT_UP_TO:
        # Each half's sums alone, which is 2 x 1,024 and not a million.
        first, second = (np.sort(_signed_sums(half)) for half in np.array_split(values, 2))
        above = len(second) - np.searchsorted(second, least - first)
        return min(1.0, float(2 * above.sum() / (len(first) * len(second))))
    rng = seeded("signs", len(values))
    signs = np.sign([[rng.random() - 0.5 for _ in values] for _ in range(_RANDOM_SIGNS)])
    return float((1 + np.sum(np.abs(signs @ values) >= least)) / (1 + _RANDOM_SIGNS))


def _signed_sums(values: Array) -> Array:
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums + value, sums - value])
    return sums


def holm_adjusted(ps: Sequence[float]) -> list[float]:
    """Raise p-values so that many tests find no more false differences than one does."""
    adjusted, highest = list(ps), 0.0
    for rank, place in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[place] = highest = max(highest, min(1, (len(ps) - rank) * ps[place]))
    return adjusted
