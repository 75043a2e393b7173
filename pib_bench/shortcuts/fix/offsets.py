"""Logit adjustment for the method `offset`: add the shortcuts' own predictions to the logits in training.

The offsets are the log-probabilities of each class given only the shortcuts. With them added, the model has
little to gain by learning the shortcuts, and at inference it is used without them. That is a product of
experts (Clark et al. 2019, arXiv 1909.03683), with a bias-only expert that sees just the shortcuts.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.linear_model import LogisticRegression

from pib_bench.errors import PibBenchError
from pib_bench.stats.association import Mask

# Added to each class with a cue and without, so that a class that never has it keeps a finite offset.
_PRIOR_ROWS = 0.5


def shortcut_offsets(
    labels: Sequence[int] | NDArray[np.integer], *shortcuts: ArrayLike, classes: int | None = None
) -> NDArray[np.float32]:
    """Compute logit adjustments that discourage a model from learning shortcuts, for your own training loop.

    This is the method `offset` of `fix`. In training, add each row's offsets to its logits before the
    cross-entropy loss. At inference, add nothing.

    Args:
        labels: The class index of each training row.
        *shortcuts: For each shortcut, a sequence that says whether it holds in each row.
        classes: The model's number of outputs. By default, one more than the highest label, and at least 2.

    Returns:
        An array of shape (rows, classes) with the log-probability of each class given the row's shortcuts. It
        comes from a logistic regression with slight smoothing, so every value is finite.

    Raises:
        PibBenchError: A label is not a valid class index, or a shortcut is not True or False for each row.

    Examples:
        >>> import pib_bench
        >>> import numpy
        >>> labels = [1, 1, 1, 0, 0, 0]
        >>> has_shortcut = [True, True, True, True, False, False]
        >>> offsets = pib_bench.shortcut_offsets(labels, has_shortcut)

        The first row has the shortcut, which alone makes class 1 the more likely one.

        >>> numpy.exp(offsets[0]).astype(float).round(2).tolist()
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
    cues = np.column_stack(marks).astype(float)
    offsets: NDArray[np.float32] = _fit_expert(numbers, cues, size).predict_log_proba(cues).astype(np.float32)
    return offsets


def group_log_odds(
    labels: Sequence[int], cues: Sequence[Sequence[bool]], classes: int
) -> Callable[[Mask], NDArray[np.float64]]:
    """Learn from the training rows what the shortcuts say about each class, beyond how common that class is.

    Returns:
        A function that is told which rows have each shortcut, with the shape (shortcuts, rows). It returns
        the log of the factor by which that changes each class's probability, with the shape (rows, classes).
    """
    training_cues = np.array(cues, float)
    expert = _fit_expert(np.array(labels), training_cues, classes)
    log_prior = np.log(expert.predict_proba(training_cues).mean(axis=0))

    def log_odds(has_cue: Mask) -> NDArray[np.float64]:
        if not has_cue.size:
            return np.zeros((0, classes))
        return np.asarray(expert.predict_log_proba(has_cue.T.astype(float)) - log_prior)

    return log_odds


def _fit_expert(labels: NDArray[np.integer], cues: NDArray[np.float64], size: int) -> LogisticRegression:
    """Fit a classifier that sees only which shortcuts each row has, for `size` classes."""
    patterns, places = np.unique(cues, axis=0, return_inverse=True)
    counts = np.full((len(patterns), size), _PRIOR_ROWS / max(1, len(patterns) / 2))
    np.add.at(counts, (places.ravel(), labels.astype(int)), 1)
    # Use a regression, so that correlated shortcuts are not counted twice.
    expert = LogisticRegression(C=1e4, tol=1e-8, max_iter=2000)
    expert.fit(patterns.repeat(size, axis=0), np.tile(np.arange(size), len(patterns)), counts.ravel())
    return expert
