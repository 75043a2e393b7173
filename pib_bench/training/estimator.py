"""Fit a fresh copy of the user's estimator, and check what it returns."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Tokens
from pib_bench.models.estimator import EstimatorModel, reporting_errors, seeded_globally
from pib_bench.training.learner import Example, Learner, Setup

# As in scikit-learn's `log_loss`. A label that was given no probability costs 52 bits, instead of infinity.
_MIN_PROBABILITY = float(np.finfo(np.float64).eps)
# Probabilities that were computed in bfloat16 may miss a sum of 1 by this much.
_SUM_TOLERANCE = 0.01


class EstimatorLearner(Learner):
    """An estimator that has been fitted on some examples. Only `predict` and `bits` apply to it."""

    def __init__(self, setup: Setup, examples: Sequence[Example]) -> None:
        assert isinstance(setup.backbone, EstimatorModel)
        self._estimator_model: EstimatorModel = setup.backbone
        self._setup = setup
        self._name: str = setup.backbone.info.name
        setup.check_deadline()
        texts = setup.backbone.to_texts([example.tokens for example in examples])
        with reporting_errors(f"Copying {self._name}"), seeded_globally(setup.seed):
            self._estimator: Any = setup.backbone.new_estimator(setup.seed)
        with self._calling("fit"):
            self._estimator.fit(texts, [example.label for example in examples])
        setup.usage.trained_rows += len(examples)

    def predict(self, rows: Sequence[Tokens]) -> list[int]:
        """Return the predicted label of each row."""
        labels = self._apply("predict", rows, shape=(len(rows),))
        for label in labels.tolist():
            if label not in (0, 1):
                raise PibBenchError(f"`predict` of {self._name} returned {label!r:.60}. A label is 0 or 1.")
        return [int(label) for label in labels]

    def bits(self, examples: Sequence[Example]) -> float:
        """Return the summed cross-entropy of the examples' labels under `predict_proba`, in bits."""
        table = self._apply("predict_proba", [example.tokens for example in examples], (len(examples), 2))
        is_valid = (
            table.dtype.kind in "biuf"
            and (table >= 0).all()
            and np.allclose(table.sum(axis=1), 1, atol=_SUM_TOLERANCE)
        )
        if not is_valid:
            raise PibBenchError(
                f"`predict_proba` of {self._name} must return two probabilities a text, which add up to 1."
            )
        with self._calling("classes_"):
            classes = list(getattr(self._estimator, "classes_", (0, 1)))
            columns = [classes.index(example.label) for example in examples]
        probabilities = table[np.arange(len(examples)), columns].astype(np.float64)
        return math.fsum(-np.log2(probabilities.clip(_MIN_PROBABILITY, 1)))

    def _apply(self, method: str, rows: Sequence[Tokens], shape: tuple[int, ...]) -> NDArray[Any]:
        """Call one of the estimator's methods on the rows, and return its results in the order of `rows`."""
        # The rows come sorted by partition, which would give their labels away.
        order = shuffled(range(len(rows)), seeded_random("predict", self._setup.seed))
        texts = self._estimator_model.to_texts([rows[index] for index in order])
        with self._calling(method):
            returned = getattr(self._estimator, method)(texts)
            # `tolist` also serves for a tensor on a GPU.
            results = np.asarray(returned.tolist() if hasattr(returned, "tolist") else returned)
        if results.shape != shape:
            actual = f"the shape {results.shape}" if results.ndim else f"a {type(returned).__name__}"
            raise PibBenchError(
                f"`{method}` of {self._name} returned {actual} for {len(rows):,} texts. "
                f"It must return a list or an array of the shape {shape}."
            )
        self._setup.usage.scored_rows += len(rows)
        return results[np.argsort(order)]

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        with (
            reporting_errors(f"`{method}` of {self._name}", self._estimator),
            seeded_globally(self._setup.seed),
        ):
            yield
