"""Fine-tuning that stops early once the training set is fit. The stopping rule uses no validation data.

These fields of the `Recipe` control it:

- `passes` is the maximum number of epochs.
- `fit_bits` is the loss at or below which a row counts as fit. A batch whose rows are all fit is skipped.
- `fit_error` is the training error that each group of rows may keep.
- `quiet_batches` is how many consecutive batches must have been skipped before training stops early. Every
  group must also be within `fit_error`.
- `review` adds a review between epochs: extra steps that oversample the rows that are not fit yet.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.training.learner import Example, Learner, Setup
from pib_bench.training.loop import batches, fit

# With a loss of 1 bit or more, the true label got at most half of the probability.
_MISCLASSIFIED_BITS = 1


class EarlyStoppingTrainer:
    """Fine-tunes a new classifier until its training error is low in every group, or the epochs run out.

    Check `fitted` afterwards to see whether the error became low. Every epoch has the same order of rows.
    After the warm-up, the learning rate falls linearly from epoch to epoch.

    Args:
        setup: The model and the hyperparameters.
        examples: The training set.
        groups: The group of each example, such as its partition. The error is checked in each group
            separately, so that a large group's accuracy cannot hide errors on a few rare counterexamples.

    Attributes:
        learner: The classifier that is being trained.
    """

    def __init__(self, setup: Setup, examples: Sequence[Example], groups: Sequence[Hashable]) -> None:
        self._recipe = setup.recipe
        self._seed = setup.seed
        self._examples = examples
        self._groups = groups
        self.learner = Learner(setup, 0)
        # Each row's loss when it was last seen, in an epoch or in a review.
        self._latest_bits = [math.inf] * len(examples)
        # Only epochs update this. A review would count a row as correct just after training on it.
        self._misclassified: dict[Hashable, set[int]] = {}
        for row, group in enumerate(groups):
            self._misclassified.setdefault(group, set()).add(row)
        self._allowed_errors = {
            group: round(size * setup.recipe.fit_error, 9) for group, size in Counter(groups).items()
        }
        self._consecutive_skips = 0

    @property
    def fitted(self) -> bool:
        """Whether every group's training error is at most `recipe.fit_error`.

        A row counts as right or wrong by its prediction just before its batch's step, in the latest epoch
        that reached it. The final model is not run over the training set again.
        """
        return all(len(rows) <= self._allowed_errors[group] for group, rows in self._misclassified.items())

    def train(self) -> None:
        """Train until every group is fit and the latest batches needed no update, or the epochs run out."""
        max_epochs = self._recipe.passes
        epoch_batches = batches(range(len(self._examples)), self._recipe.batch_size)
        for epoch in range(max_epochs):
            scale = 1 - epoch / max_epochs
            epoch_step = partial(self._step_and_track_errors, learning_rate_scale=scale)
            fit(epoch_step, epoch_batches, stop=lambda _: self._has_converged())
            if self._has_converged():
                return
            if self._recipe.review and epoch + 1 < max_epochs:
                fit(partial(self._step, learning_rate_scale=scale), self._review_batches(epoch))

    def _has_converged(self) -> bool:
        return self.fitted and self._consecutive_skips >= self._recipe.quiet_batches

    def _step(self, rows: Sequence[int], learning_rate_scale: float) -> float:
        """Train on the rows with these indices unless all are fit, and return their summed loss in bits."""
        batch = [self._examples[row] for row in rows]
        row_bits = self.learner.step_unless_fit(batch, learning_rate_scale)
        for row, bits in zip(rows, row_bits, strict=True):
            self._latest_bits[row] = bits
        if max(row_bits) > self._recipe.fit_bits:
            self._consecutive_skips = 0
        else:
            self._consecutive_skips += 1
        return sum(row_bits)

    def _step_and_track_errors(self, rows: Sequence[int], learning_rate_scale: float) -> float:
        """Take a training step, and record which of the rows were misclassified before it."""
        total_bits = self._step(rows, learning_rate_scale)
        for row in rows:
            misclassified = self._misclassified[self._groups[row]]
            if self._latest_bits[row] >= _MISCLASSIFIED_BITS:
                misclassified.add(row)
            else:
                misclassified.discard(row)
        return total_bits

    def _review_batches(self, epoch: int) -> Iterator[Sequence[int]]:
        """Yield batches of row indices that oversample the rows whose loss is still above `fit_bits`.

        Each round mixes those rows with about as many random other rows, rounded up to whole batches.
        Rounds continue until every row is fit, or until they add up to the length of one epoch.
        """
        batch_size = self._recipe.batch_size
        rng = seeded_random("review", self._seed, epoch)
        all_rows = range(len(self._examples))
        batches_left = len(all_rows) // batch_size
        while batches_left:
            unfit_rows = {row for row in all_rows if self._latest_bits[row] > self._recipe.fit_bits}
            if not unfit_rows:
                return
            other_rows = shuffled((row for row in all_rows if row not in unfit_rows), rng)
            round_size = batch_size * math.ceil(2 * len(unfit_rows) / batch_size)
            round_rows = [*sorted(unfit_rows), *other_rows][:round_size]
            for batch in batches(shuffled(round_rows, rng), batch_size)[:batches_left]:
                batches_left -= 1
                yield batch
