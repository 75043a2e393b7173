"""Offsets: what the shortcuts alone say of each class, to be added to a model's scores while it trains.

The model then gains nothing by learning the shortcuts, and is used without them. That is a product of experts
(Clark et al. 2019, arXiv 1909.03683), here with an expert that sees only the cues.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.linear_model import LogisticRegression

from pib_bench.errors import PibBenchError

# Added to each class with a cue and without, so that a class that never has it keeps a finite offset.
_PRIOR_ROWS = 0.5


def shortcut_offsets(
    labels: Sequence[int] | NDArray[np.integer], *shortcuts: ArrayLike, classes: int | None = None
) -> NDArray[np.float32]:
    """Compute the offsets that `fix` trains with, for a training loop of your own.

    Add a row's offsets to its logits before the loss, and add nothing when the model is used.

    Args:
        labels: Each training row's class, as the number of the model's output.
        *shortcuts: For each shortcut, whether it holds in each row.
        classes: The model's number of outputs. By default, one more than the highest label.

    Returns:
        For each row and class, the log of the class's probability given the row's shortcuts.

    Raises:
        PibBenchError: A label is no class's number, or a shortcut is not true or false for each row.

    Examples:
        >>> offsets = shortcut_offsets([1, 1, 1, 0, 0, 0], [True, True, True, True, False, False])
        >>> np.exp(offsets[0]).astype(float).round(2).tolist()
        [0.3, 0.7]
    """
    numbers = np.asarray(labels)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iub" or not numbers.size or numbers.min() < 0:
        raise PibBenchError("Give each row's label as the number of its class, counted from 0.")
    size = max(2, int(numbers.max()) + 1) if classes is None else classes
    if size <= max(1, numbers.max()):
        raise PibBenchError(f"The labels need at least {max(2, numbers.max() + 1)} classes, not {size}.")
    marks = list(map(np.asarray, shortcuts))
    if not marks or any(one.shape != numbers.shape or not np.isin(one, (0, 1)).all() for one in marks):
        raise PibBenchError(f"Give each shortcut as True or False for each of the {len(numbers):,} rows.")
    patterns, places = np.unique(np.column_stack(marks).astype(float), axis=0, return_inverse=True)
    counts = np.full((len(patterns), size), _PRIOR_ROWS / max(1, len(patterns) / 2))
    np.add.at(counts, (places.ravel(), numbers.astype(int)), 1)
    # A regression, so that shortcuts which go together are not counted twice.
    expert = LogisticRegression(C=1e4, tol=1e-8, max_iter=2000)
    expert.fit(patterns.repeat(size, axis=0), np.tile(np.arange(size), len(patterns)), counts.ravel())
    offsets: NDArray[np.float32] = expert.predict_log_proba(patterns)[places.ravel()].astype(np.float32)
    return offsets
