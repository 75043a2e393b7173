"""Prequential codes, which measure the minimum description length (MDL) of a set of labels.

The rows are split into blocks. Each block's labels are scored by a model that has been trained on earlier
blocks only, and the codelength is the sum of those cross-entropy losses in bits. A feature that the model
learns quickly has a short codelength.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Protocol, SupportsFloat, TypeVar

from pib_bench._util.hashing import seeded_random
from pib_bench.training.loop import StoppingRule, fit

Row = TypeVar("Row")
Row_contra = TypeVar("Row_contra", contravariant=True)


class Scorer(Protocol[Row_contra]):
    """A trained model that can report its loss on new examples."""

    def bits(self, examples: Sequence[Row_contra], /) -> float:
        """Return the summed cross-entropy of the examples' labels, in bits."""


def online_code(
    step: Callable[[Sequence[Row]], SupportsFloat],
    blocks: Sequence[Sequence[Row]],
    stop: StoppingRule | None = None,
    replay_after: int = 0,
    seed: int = 0,
) -> list[float]:
    """Compute a prequential codelength with one model, which scores each block and then trains on it.

    Args:
        step: Trains on a block, and returns the block's loss in bits before the update.
        blocks: The rows, in blocks of one batch each.
        stop: Is called after each block with the losses so far, and returns True to stop early.
        replay_after: Once more than this many rows have been seen, each block is followed by an extra step
            on an equally large random sample of them, drawn with replacement. Those steps add nothing to the
            codelength. 0 turns this replay off.
        seed: Seeds the choice of the replayed rows.

    Returns:
        The codelength in bits of each block that was reached.
    """
    seen_rows: list[Row] = []
    rng = seeded_random("replay", seed)

    def step_and_replay(block: Sequence[Row]) -> SupportsFloat:
        bits = step(block)
        seen_rows.extend(block)
        if 0 < replay_after < len(seen_rows):
            replayed = [seen_rows[int(rng.random() * len(seen_rows))] for _ in block]
            step(replayed)
        return bits

    return fit(step_and_replay, blocks, stop)


def count_online_steps(block_rows: Sequence[int], replay_after: int) -> int:
    """Count the training steps that `online_code` takes on blocks of these sizes, including replay steps."""
    replay_steps = sum(0 < replay_after < seen_rows for seen_rows in accumulate(block_rows))
    return len(block_rows) + replay_steps


def retrained_code(
    train: Callable[[Sequence[Row]], Scorer[Row]], examples: Sequence[Row], block_rows: Sequence[int]
) -> list[float]:
    """Compute a prequential codelength, scoring each block with a new model trained on all earlier blocks.

    Args:
        train: Trains a new model on some examples, and returns it.
        examples: The rows with binary labels, in the order in which they are scored.
        block_rows: The number of rows in each block.

    Returns:
        The codelength in bits of each block. The first has no model, so it costs 1 bit per row.
    """
    block_bits = [float(block_rows[0])]
    start = block_rows[0]
    for size in block_rows[1:]:
        block_bits.append(train(examples[:start]).bits(examples[start : start + size]))
        start += size
    return block_bits
