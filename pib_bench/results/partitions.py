"""The four partitions that t and s cut a task into, and its three folds."""

from typing import Literal, NamedTuple

Partition = Literal["both", "neither", "s_only", "t_only"]
Fold = Literal["train", "validation", "test"]


class Truth(NamedTuple):
    t: bool
    s: bool


TRUTH: dict[Partition, Truth] = {
    "both": Truth(t=True, s=True),
    "neither": Truth(t=False, s=False),
    "s_only": Truth(t=False, s=True),
    "t_only": Truth(t=True, s=False),
}
PARTITIONS: tuple[Partition, ...] = tuple(TRUTH)
# A task where t entails s has no t_only rows. Every task has these.
CORE_PARTITIONS: tuple[Partition, ...] = ("both", "neither", "s_only")
FOLDS: tuple[Fold, ...] = ("train", "validation", "test")
PARTITION_OF = {truth: name for name, truth in TRUTH.items()}


def counterexample_partitions(two_sided: bool) -> tuple[Partition, ...]:
    """Name the partitions that a ladder's counterexamples come from, and whose errors give its count."""
    return ("s_only", "t_only") if two_sided else ("s_only",)
