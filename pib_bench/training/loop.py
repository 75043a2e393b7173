"""Train a fresh learner on a set of examples."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from pib_bench.stable import seeded, shuffled
from pib_bench.training.learner import Example, Learner, Setup

T = TypeVar("T")


def batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def fit(
    setup: Setup, examples: Sequence[Example], after_pass: Callable[[Learner], None] | None = None
) -> Learner:
    """The first pass takes the examples as they come. Each later one reshuffles them."""
    recipe = setup.recipe
    learner = Learner(setup, recipe.passes * math.ceil(len(examples) / recipe.batch_size))
    for number in range(recipe.passes):
        order = shuffled(examples, seeded("pass", setup.seed, number)) if number else examples
        for batch in batches(order, recipe.batch_size):
            learner.step(batch, recipe.dropout)
        if after_pass:
            after_pass(learner)
    return learner
