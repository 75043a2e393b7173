"""Take a fast scorer's answers, but only where its rounding cannot have decided them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# Returns the logits of the rows with these numbers.
Scorer = Callable[[Sequence[int]], Tensor]
_SAMPLE = 16
_SAFETY = 4


def settled_answers(rough: Tensor, exact: Scorer) -> list[int]:
    """Return each row's likeliest class by `exact`, which is asked about as few rows as is safe.

    The closest calls and a spread of the rest show how far off `rough` can be. Every row whose lead is within
    a few times that is scored again too, until no further row is.
    """
    logits = rough.clone()
    best, second = rough.topk(2, dim=1).values.T
    leads = (best - second).nan_to_num(nan=0, posinf=0)
    order = leads.argsort()
    doubtful = torch.zeros(len(rough), dtype=torch.bool)
    doubtful[order[:_SAMPLE]] = doubtful[order[:: max(1, len(order) // _SAMPLE)]] = True
    settled = torch.zeros_like(doubtful)
    while rows := (doubtful & ~settled).nonzero().flatten().tolist():
        logits[rows], settled[rows] = exact(rows), True
        errors = logits[rows] - rough[rows]
        shift = (errors.amax(dim=1) - errors.amin(dim=1)).nan_to_num(nan=torch.inf).max()
        doubtful |= leads <= _SAFETY * shift
    return logits.argmax(dim=1).tolist()
