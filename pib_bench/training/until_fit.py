"""Fine-tune until the training set is fit, by a rule that sees training rows alone."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.training.learner import Example, Learner, Setup
from pib_bench.training.loop import batches, fit

# A label that costs this many bits got no more than half of the probability.
_WRONG_BITS = 1


class UntilFit:
    """Passes over the examples in one order, with a learning rate that falls from pass to pass.

    `groups` gives each example's partition. Each must be fit, so a few counterexamples cannot be passed over.
    """

    def __init__(self, setup: Setup, examples: Sequence[Example], groups: Sequence[Hashable]) -> None:
        self._recipe, self._seed, self._examples, self._groups = setup.recipe, setup.seed, examples, groups
        self.learner = Learner(setup, 0)
        # What each row cost when it was last seen, in a pass or in a review.
        self._bits = [math.inf] * len(examples)
        # A review does not count here: it would pass a row that it has just taught.
        self._wrong_in_pass = {group: set[int]() for group in groups}
        for row, group in enumerate(groups):
            self._wrong_in_pass[group].add(row)
        self._allowed = {
            group: round(size * setup.recipe.fit_error, 9) for group, size in Counter(groups).items()
        }
        self._skipped_in_a_row = 0

    @property
    def fitted(self) -> bool:
        """Were the rows of every partition right, within `fit_error`, when a pass last came to them?"""
        return all(len(rows) <= self._allowed[group] for group, rows in self._wrong_in_pass.items())

    def train(self) -> None:
        """Go on until the rows are fit and the last batches needed no step, or the passes run out."""
        recipe = self._recipe
        one_pass = batches(range(len(self._examples)), recipe.batch_size)
        for number in range(recipe.passes):
            share = 1 - number / recipe.passes
            fit(partial(self._step_of_pass, share=share), one_pass, stop=lambda _: self._is_done())
            if self._is_done():
                return
            if recipe.review and number + 1 < recipe.passes:
                fit(partial(self._step, share=share), self._review(number))

    def _is_done(self) -> bool:
        return self.fitted and self._skipped_in_a_row >= self._recipe.quiet_batches

    def _step(self, rows: Sequence[int], share: float) -> float:
        bits = self.learner.step_unless_fit([self._examples[row] for row in rows], share)
        for row, cost in zip(rows, bits, strict=True):
            self._bits[row] = cost
        self._skipped_in_a_row = 0 if max(bits) > self._recipe.fit_bits else self._skipped_in_a_row + 1
        return sum(bits)

    def _step_of_pass(self, rows: Sequence[int], share: float) -> float:
        total = self._step(rows, share)
        for row in rows:
            wrong = self._wrong_in_pass[self._groups[row]]
            (wrong.add if self._bits[row] >= _WRONG_BITS else wrong.discard)(row)
        return total

    def _review(self, number: int) -> Iterator[Sequence[int]]:
        """Yield rounds of the rows that are not fit, among as many others, for one pass's worth at most."""
        size, rng = self._recipe.batch_size, seeded_random("review", self._seed, number)
        left = len(self._bits) // size
        while left and (
            unfit := {row for row, cost in enumerate(self._bits) if cost > self._recipe.fit_bits}
        ):
            others = shuffled((row for row in range(len(self._bits)) if row not in unfit), rng)
            wanted = size * math.ceil(2 * len(unfit) / size)
            for batch in batches(shuffled([*sorted(unfit), *others][:wanted], rng), size)[:left]:
                left -= 1
                yield batch
