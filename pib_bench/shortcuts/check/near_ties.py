"""Predict from fast, approximate logits, and recompute exactly the rows whose top two logits are close."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# Returns the logits of the rows with these indices.
Scorer = Callable[[Sequence[int]], Tensor]
_SAMPLE_ROWS = 16
_SAFETY_FACTOR = 4


def settle_near_ties(rough: Tensor, exact: Scorer) -> Tensor:
    """Return the logits, from the slow `exact` mainly where rounding could change the predicted class.

    The rows with the smallest margin between their top two logits, and an even sample of the others, are
    recomputed first, to estimate the error of `rough`. Then every row whose margin is within four times that
    error is recomputed, until no such row is left. The error is an estimate, so agreement with `exact` on the
    other rows is likely but not guaranteed.

    Args:
        rough: Approximate logits, such as from bfloat16, with shape (rows, classes).
        exact: Returns the exact logits of the rows with the given indices.
    """
    logits = rough.clone()
    best, second = rough.topk(2, dim=1).values.T
    margins = (best - second).nan_to_num(nan=0, posinf=0)
    by_margin = margins.argsort()
    is_pending = torch.zeros(len(rough), dtype=torch.bool)
    is_pending[by_margin[:_SAMPLE_ROWS]] = True
    is_pending[by_margin[:: max(1, len(rough) // _SAMPLE_ROWS)]] = True
    is_exact = torch.zeros_like(is_pending)
    while is_pending.any():
        rows = is_pending.nonzero().flatten().tolist()
        logits[rows] = exact(rows)
        is_exact[rows] = True
        errors = logits[rows] - rough[rows]
        margin_error = (errors.amax(dim=1) - errors.amin(dim=1)).nan_to_num(nan=torch.inf).max()
        is_pending = (margins <= _SAFETY_FACTOR * margin_error) & ~is_exact
    return logits
