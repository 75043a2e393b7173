"""Hashes and random draws that are the same on every machine and Python version.

Python promises a stable stream from `Random.random` alone, not from `shuffle` or `choices`.
"""

import hashlib
import json
from bisect import bisect
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import accumulate
from random import Random
from typing import Generic, TypeVar

T = TypeVar("T")


def digest(value: object) -> str:
    """Return the SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def seeded_random(*labels: object) -> Random:
    """Return a generator of its own for each combination of labels."""
    return Random(int(digest(labels), 16))


def shuffled(items: Iterable[T], rng: Random) -> list[T]:
    return sorted(items, key=lambda _: rng.random())


class WeightedChoice(Generic[T]):
    """Draws items in proportion to their weights."""

    def __init__(self, weighted: Sequence[tuple[T, Fraction]]) -> None:
        self.items = [item for item, _ in weighted]
        running = list(accumulate(weight for _, weight in weighted))
        self._bounds = [float(bound / running[-1]) for bound in running[:-1]]

    def draw(self, rng: Random) -> T:
        return self.items[bisect(self._bounds, rng.random())] if self._bounds else self.items[0]
