"""Accuracy on the partitions of a user's table, and the gaps between them."""

from typing import Literal

from pydantic import BaseModel, Field

from pib_bench.results.base import is_absent
from pib_bench.results.partitions import Partition

GapVerdict = Literal["worse", "hard_rows", "even", "unclear"]
# For each kind of counterexample, the rows of the same label that fit the shortcut.
COUNTERPARTS: dict[Partition, Partition] = {"s_only": "neither", "t_only": "both"}


class PartitionAccuracy(BaseModel):
    """How many rows were given their own class, with Wilson's 95% interval.

    Both are None without rows. Related rows tell less, and the interval is then that of `effective_rows`.
    """

    rows: int
    correct: int
    accuracy: float | None
    interval: tuple[float, float] | None
    effective_rows: float | None = Field(default=None, exclude_if=is_absent)


class AccuracyGap(BaseModel):
    """How much lower accuracy is on counterexamples than on the rows that fit the shortcut.

    Attributes:
        against: The partition that fits it: `neither` for `s_only`, and `both` for `t_only`.
        difference: Its accuracy less that on the counterexamples.
        interval: Newcombe's 95% interval.
        p: Fisher's exact one-sided p-value.
    """

    against: Partition
    difference: float
    interval: tuple[float, float]
    p: float
