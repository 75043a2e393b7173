"""The one training loop, and the passes that it makes over a training set."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import SupportsFloat, TypeVar

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.training.learner import Example, Learner, Setup

T = TypeVar("T")
# Is asked after each step, with the bits that each batch so far has cost. True ends the training.
StoppingRule = Callable[[Sequence[SupportsFloat]], bool]


def fit(
    step: Callable[[Sequence[T]], SupportsFloat],
    batches: Iterable[Sequence[T]],
    stop: StoppingRule | None = None,
) -> list[float]:
    """Take a step on each batch, until they run out or `stop` says so.

    Returns what each batch's labels cost before its step. Over new rows, that is the online code.
    """
    # Left on the device, so that no step waits for a GPU unless the rule reads them.
    bits: list[SupportsFloat] = []
    for batch in batches:
        bits.append(step(batch))
        if stop and stop(bits):
            break
    return list(map(float, bits))


def new_learner(setup: Setup, total_steps: int) -> Learner:
    """Start a learner that trains weights or, for a prompted model, one that fills its context."""
    if not setup.backbone.info.prompted:
        return Learner(setup, total_steps)
    # Imported here, since Transformers takes seconds to load and the LSTM does without it.
    from pib_bench.training.in_context import InContextLearner

    return InContextLearner(setup)


def batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def passes(setup: Setup, examples: Sequence[T]) -> Iterator[list[Sequence[T]]]:
    """Yield each pass's batches. The first takes the examples as they come, and later ones reshuffle them."""
    for number in range(setup.recipe.passes):
        order = shuffled(examples, seeded_random("pass", setup.seed, number)) if number else examples
        yield batches(order, setup.recipe.batch_size)


def fine_tune(
    setup: Setup, examples: Sequence[Example], after_pass: Callable[[Learner], None] | None = None
) -> Learner:
    """Train a fresh learner for all of the recipe's passes."""
    recipe = setup.recipe
    learner = new_learner(setup, recipe.passes * math.ceil(len(examples) / recipe.batch_size))
    for one_pass in passes(setup, examples):
        fit(partial(learner.step, dropout=recipe.dropout), one_pass)
        if after_pass:
            after_pass(learner)
    return learner
