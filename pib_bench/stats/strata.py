"""Test whether an outcome is commoner in some rows than in the rest of their strata, such as classes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import hypergeom, norm

from pib_bench.stats.shares import design_effect

Mask = NDArray[np.bool_]
Numbers = NDArray[np.intp]
# From this variance on, the normal tail is close to the exact one and far quicker.
_LARGE_VARIANCE = 100
_ROUNDING = 1e-9
_SMALLEST_P = 1e-300


class Excess(NamedTuple):
    """`rows` is how many more have the outcome than at the other rows' rate. `log_p` is one-sided."""

    rows: float
    log_p: float


def excess_of(chosen: Mask, outcome: Mask, strata: Numbers, groups: Numbers | None = None) -> Excess:
    """Do Birch's exact form of the Cochran-Mantel-Haenszel test. Related rows count as fewer."""
    sizes, hits, drawn = (np.bincount(strata, weights) for weights in (None, outcome, chosen))
    observed, rates = np.count_nonzero(chosen & outcome), hits / sizes.clip(1)
    gap = observed - drawn @ rates
    variance = (drawn * (sizes - drawn) / (sizes - 1).clip(1)) @ (rates * (1 - rates))
    if gap <= _ROUNDING or variance <= 0:
        return Excess(0, 0)
    if variance >= _LARGE_VARIANCE:
        log_p = float(norm.logsf((gap - 0.5) / math.sqrt(variance)))
    else:
        chances, least = np.ones(1), 0
        for size, hit, draw in np.column_stack([sizes, hits, drawn])[drawn * hits > 0].astype(int):
            counts = np.arange(max(0, hit + draw - size), min(hit, draw) + 1)
            chances = np.convolve(chances, np.exp(hypergeom.logpmf(counts, size, hit, draw)))
            least += counts[0]
        log_p = math.log(min(1, max(_SMALLEST_P, chances[observed - least :].sum())))
    within = np.bincount(strata, chosen & outcome)
    extra = (within - drawn * (hits - within) / (sizes - drawn).clip(1))[drawn < sizes].sum()
    return Excess(max(0, float(extra)), log_p / design_effect(chosen, outcome, groups, strata))


def z_scores(chosen: sparse.csr_array, outcomes: sparse.csr_array, strata: Numbers) -> NDArray[np.float64]:
    """Approximate that test for each set of rows against each outcome. Both have a column for each row."""
    members = sparse.csr_array((np.ones(len(strata)), (np.arange(len(strata)), strata)))
    sizes, drawn = members.sum(axis=0), (chosen @ members).toarray()
    rates = (outcomes @ members).toarray().T / sizes.clip(1)[:, None]
    variances = (drawn * (sizes - drawn) / (sizes - 1).clip(1)) @ (rates * (1 - rates))
    scores: NDArray[np.float64] = ((chosen @ outcomes.T).toarray() - drawn @ rates) / np.sqrt(variances).clip(
        1e-3
    )
    return scores
