"""The training loop that all fine-tuning shares, and fine-tuning for a fixed number of epochs.

A `Recipe` holds the hyperparameters. Its field `passes` is the number of epochs.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import SupportsFloat, TypeVar

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.training.estimator import EstimatorLearner
from pib_bench.training.learner import Example, Learner, Setup

T = TypeVar("T")
# Called after each step with the loss in bits of every batch so far. It returns True to stop training.
StoppingRule = Callable[[Sequence[SupportsFloat]], bool]


def fit(
    step: Callable[[Sequence[T]], SupportsFloat],
    batches: Iterable[Sequence[T]],
    stop: StoppingRule | None = None,
) -> list[float]:
    """Take a training step on each batch, until the batches run out or `stop` returns True.

    Args:
        step: Trains on one batch, and returns the batch's summed loss in bits before the update.
        batches: The batches, in training order.
        stop: Is called after each step with the losses so far.

    Returns:
        The loss of each batch that was used. If no row is repeated, their sum is the online codelength.
    """
    # The losses stay on the device, so that no step waits for a GPU unless `stop` reads them.
    batch_bits: list[SupportsFloat] = []
    for batch in batches:
        batch_bits.append(step(batch))
        if stop and stop(batch_bits):
            break
    return [float(bits) for bits in batch_bits]


def fine_tune(
    setup: Setup, examples: Sequence[Example], after_epoch: Callable[[Learner], None] | None = None
) -> Learner:
    """Train a new classifier on the examples for all of the recipe's epochs, and return its learner.

    A model in prompt mode is not trained: the examples are appended to its prompt instead. An estimator gets
    one call of its own `fit`.

    Args:
        setup: The model and the hyperparameters.
        examples: The training set, in the order of the first epoch. Later epochs shuffle it.
        after_epoch: Is called with the learner at the end of each epoch.
    """
    if setup.backbone.info.is_estimator:
        return EstimatorLearner(setup, examples)
    recipe = setup.recipe
    steps_per_epoch = math.ceil(len(examples) / recipe.batch_size)
    learner = new_learner(setup, recipe.passes * steps_per_epoch)
    for epoch_batches in _epochs(setup, examples):
        fit(partial(learner.step, dropout=recipe.dropout), epoch_batches)
        if after_epoch:
            after_epoch(learner)
    return learner


def new_learner(setup: Setup, total_steps: int) -> Learner:
    """Create a learner that is fine-tuned or, if the model is in prompt mode, one that learns in context."""
    if not setup.backbone.info.prompted:
        return Learner(setup, total_steps)
    # Imported here, because Transformers takes seconds to load and the LSTM does not need it.
    from pib_bench.training.in_context import InContextLearner

    return InContextLearner(setup)


def batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    """Split a sequence into consecutive batches of `size` items. The last batch may be smaller."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def _epochs(setup: Setup, examples: Sequence[T]) -> Iterator[list[Sequence[T]]]:
    """Yield the batches of each epoch. The first keeps the examples' order, and later ones shuffle them."""
    for epoch in range(setup.recipe.passes):
        ordered = examples
        if epoch > 0:
            # The label "pass" is part of the seed, so changing it would change results.
            ordered = shuffled(examples, seeded_random("pass", setup.seed, epoch))
        yield batches(ordered, setup.recipe.batch_size)
