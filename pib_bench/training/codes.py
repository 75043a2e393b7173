"""The two prequential codes. Each pays for a row before any training has seen it."""

from collections.abc import Callable, Sequence
from typing import Protocol, SupportsFloat, TypeVar

from pib_bench._util.hashing import seeded_random
from pib_bench.training.loop import StoppingRule, fit

Row = TypeVar("Row")
Row_contra = TypeVar("Row_contra", contravariant=True)


class Scorer(Protocol[Row_contra]):
    def bits(self, examples: Sequence[Row_contra], /) -> float: ...


def online_code(
    step: Callable[[Sequence[Row]], SupportsFloat],
    blocks: Sequence[Sequence[Row]],
    stop: StoppingRule | None = None,
    replay_after: int = 0,
    seed: int = 0,
) -> list[float]:
    """Return the bits of each block, where `step` scores a block and then learns from it.

    Once over `replay_after` rows are sent, each block is followed by a step on as many rows sent before.
    """
    sent: list[Row] = []
    rng = seeded_random("replay", seed)

    def send(block: Sequence[Row]) -> SupportsFloat:
        bits = step(block)
        sent.extend(block)
        if 0 < replay_after < len(sent):
            step([sent[int(rng.random() * len(sent))] for _ in block])
        return bits

    return fit(send, blocks, stop)


def retrained_code(
    train: Callable[[Sequence[Row]], Scorer[Row]], examples: Sequence[Row], block_rows: Sequence[int]
) -> list[float]:
    """Return the bits of each block under a fresh model of all earlier ones. The first costs a bit a row."""
    bits = [float(block_rows[0])]
    sent = block_rows[0]
    for size in block_rows[1:]:
        bits.append(train(examples[:sent]).bits(examples[sent : sent + size]))
        sent += size
    return bits
