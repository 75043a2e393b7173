"""Hashes and random draws that are the same on every machine and in every Python version.

Python guarantees a stable sequence only for `Random.random`, and not for `shuffle` or `choices`. So every
draw here is built on `Random.random`.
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
    """Return the hexadecimal SHA-256 hash of a JSON-serializable value. The order of dict keys is ignored."""
    canonical_json = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical_json.encode()).hexdigest()


def seeded_random(*labels: object) -> Random:
    """Return a random generator that is seeded by the hash of the labels, such as `("replay", seed)`.

    Different labels give independent sequences, so changing a label changes every result that uses it.
    """
    return Random(int(digest(labels), 16))


def shuffled(items: Iterable[T], rng: Random) -> list[T]:
    """Return a new list of the items in random order."""
    return sorted(items, key=lambda _: rng.random())


class WeightedChoice(Generic[T]):
    """Draws items at random, with probabilities in proportion to their weights.

    Args:
        weighted: Each item with its weight.

    Attributes:
        items: The items without their weights.
    """

    def __init__(self, weighted: Sequence[tuple[T, Fraction]]) -> None:
        self.items = [item for item, _ in weighted]
        cumulative = list(accumulate(weight for _, weight in weighted))
        self._thresholds = [float(weight / cumulative[-1]) for weight in cumulative[:-1]]

    def draw(self, rng: Random) -> T:
        """Draw one item. If there is only one, no random number is consumed."""
        if not self._thresholds:
            return self.items[0]
        return self.items[bisect(self._thresholds, rng.random())]
