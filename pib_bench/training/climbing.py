"""Fit more and more counterexamples with one model, for as long as that stands for fresh runs."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice
from statistics import fmean

from pib_bench.schema.partitions import Partition
from pib_bench.training.learner import DivergedError, Example, Learner, Setup
from pib_bench.training.until_fit import UntilFit

# For a number of counterexamples, the rows of a fresh run in their order, and the partition of each.
TrainingSet = Callable[[int], tuple[list[Example], list[Partition]]]


class Climb:
    """A model on its way up a ladder.

    A rung goes on from the one below. If it takes more steps than one pass over `train_rows` has, the model
    is learning its counterexamples by heart, where a fresh run may find the rule. So that rung and all above
    it are fresh runs.

    Attributes:
        learner: The model of the last rung.
        fresh: Whether that was a fresh run.
    """

    def __init__(
        self, setup: Setup, pools: Mapping[Partition, Sequence[Example]], train_rows: int, sets: TrainingSet
    ) -> None:
        self._setup, self._recipe, self._train_rows, self._sets = setup, setup.recipe, train_rows, sets
        self._both, self._neither = cycle(pools["both"]), cycle(pools["neither"])
        self._s_only = pools["s_only"]
        self._reached = 0
        self.learner, self.fresh = Learner(setup, 0), False

    def fit(self, count: int) -> bool:
        """Train with so many counterexamples, and say whether they were fit. Only a fresh run can diverge."""
        if self.goes_on_to(count):
            return True
        training = UntilFit(self._setup, *self._sets(count))
        self.learner = training.learner
        training.train()
        return training.fitted

    def goes_on_to(self, count: int) -> bool:
        """Try to fit a rung without starting afresh."""
        if not self.fresh:
            with suppress(DivergedError):
                if self._go_on(count):
                    return True
        # The first rung starts from the pretrained weights either way, so its cost shows no learning by
        # heart.
        self.fresh = count > 0
        return False

    def _go_on(self, count: int) -> bool:
        recipe, usage = self._recipe, self._setup.usage
        limit = usage.trained_rows + self._train_rows
        # The new ones come first.
        turns = cycle([*range(self._reached, count), *range(self._reached)])
        self._reached = count
        urgent: deque[int] = deque()
        quiet = 0
        while usage.trained_rows < limit:
            bits = self.learner.step_unless_fit(self._batch(urgent, turns, count))
            quiet = quiet + 1 if fmean(bits) < recipe.quiet_bits or max(bits) <= recipe.fit_bits else 0
            if quiet >= recipe.quiet_batches:
                urgent, quiet = deque(self._wrong(count)), 0
                if len(urgent) <= round(count * recipe.fit_error, 9):
                    return True
                # A wrong row always takes a step, so the loop ends.
        return False

    def _batch(self, urgent: deque[int], turns: Iterator[int], count: int) -> list[Example]:
        """Take half a batch of `both`, and share the other half between `neither` and the counterexamples."""
        size = self._recipe.batch_size
        places = [urgent.popleft() if urgent else next(turns) for _ in range(size // 4 if count else 0)]
        negative = [*islice(self._neither, size // 2 - len(places)), *(self._s_only[row] for row in places)]
        return [*islice(self._both, size - len(negative)), *negative]

    def _wrong(self, count: int) -> list[int]:
        rows = self._s_only[:count]
        labels = self.learner.predict([row.tokens for row in rows]) if rows else []
        return [place for place, label in enumerate(labels) if label != rows[place].label]
