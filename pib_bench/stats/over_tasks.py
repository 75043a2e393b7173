"""Tests over tasks, in which a cluster of related tasks counts once."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

import numpy as np

from pib_bench._util.hashing import seeded_random
from pib_bench.stats.bootstrap import Array
from pib_bench.stats.estimates import Groups

_EXACT_UP_TO = 20
_RANDOM_SIGNS = 20_000


def _by_cluster(values: Sequence[float] | Array, clusters: Sequence[Hashable]) -> list[list[float]]:
    members = defaultdict(list)
    for value, cluster in zip(values, clusters, strict=True):
        members[cluster].append(value)
    return list(members.values())


def cluster_means(values: Sequence[float] | Array, clusters: Sequence[Hashable]) -> list[float]:
    return [fmean(members) for members in _by_cluster(values, clusters)]


def sign_flip_p(differences: Sequence[float] | Array, clusters: Groups = None) -> float:
    """Return the share of all choices of signs whose sum is as far from 0.

    A cluster's differences change their signs together. The result is exact for up to 20 clusters.
    """
    if clusters is not None:
        differences = [sum(members) for members in _by_cluster(differences, clusters)]
    values = np.array([value for value in differences if value])
    least = abs(values.sum()) - 1e-9 * np.abs(values).sum()
    if len(values) <= _EXACT_UP_TO:
        # Each half's sums alone, which is 2 x 1,024 and not a million.
        first, second = (np.sort(_signed_sums(half)) for half in np.array_split(values, 2))
        above = len(second) - np.searchsorted(second, least - first)
        return min(1.0, float(2 * above.sum() / (len(first) * len(second))))
    rng = seeded_random("signs", len(values))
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
