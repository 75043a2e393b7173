"""Score an explanation by the words that carry s and t."""

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import not_
from statistics import fmean
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from pib_bench.explain.words import joined
from pib_bench.results.base import is_absent
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.texts import PAIR_SEPARATOR

FEATURE_NAMES = {"s": "the shortcut (s)", "t": "the right feature (t)"}


class Shares(BaseModel):
    """A figure on the words of s, and on those of t. Null for a feature that no word carries."""

    s: float | None
    t: float | None


class Sentence(BaseModel):
    """A test row, with the places of the words that carry s and t, and what the model says of it.

    A row of your table also has its `place` there, the `spaces` before its words, of which U+001F begins a
    pair's second text, and the number of `words_cut` because the model reads no more.
    """

    partition: Partition
    words: list[str]
    s_positions: list[int]
    t_positions: list[int]
    prediction: int
    place: str | None = Field(default=None, exclude_if=is_absent)
    spaces: list[str] = Field(default=[], exclude_if=not_)
    words_cut: int = Field(default=0, exclude_if=not_)

    @property
    def text(self) -> str:
        return joined(self.words, self.spaces)


Row = TypeVar("Row", bound=Sentence)


def task_sentence(row: Mapping[str, Any], prediction: int = 0) -> Sentence:
    """Make a sentence of a task's row. A pair stays a pair."""
    first, *second = (text.split() for text in row["text"].split(PAIR_SEPARATOR))
    words = [*first, *chain(*second)]
    spaces = [PAIR_SEPARATOR if place == len(first) else " " * (place > 0) for place in range(len(words))]
    return Sentence(
        partition=row["partition"],
        words=words,
        spaces=spaces if second else [],
        s_positions=row.get("s_positions", []),
        t_positions=row.get("t_positions", []),
        prediction=prediction,
    )


def even_shares(sentences: Sequence[Sentence]) -> Shares:
    """Return the share of all words that carry each feature, which a score that is blind to them gets."""
    return shares_on(sentences, [[1 / len(row.words)] * len(row.words) for row in sentences])


def first_of_each(sentences: Sequence[Row], count: int = 2) -> list[Row]:
    return [row for part in PARTITIONS for row in [row for row in sentences if row.partition == part][:count]]


def shares_on(sentences: Sequence[Sentence], weights: Sequence[Sequence[float]]) -> Shares:
    """Average the weight on each feature's words, over the sentences that have such words."""

    def mean_on(positions: list[list[int]]) -> float | None:
        sums = [sum(row[n] for n in places) for row, places in zip(weights, positions, strict=True) if places]
        return fmean(sums) if sums else None

    return Shares(
        s=mean_on([sentence.s_positions for sentence in sentences]),
        t=mean_on([sentence.t_positions for sentence in sentences]),
    )


def as_shares(scores: Sequence[float]) -> list[float]:
    total = sum(map(abs, scores))
    return [abs(score) / total if total else 1 / len(scores) for score in scores]


def carrier_notes(sentences: Sequence[Sentence]) -> list[str]:
    carried = {"s": any(row.s_positions for row in sentences), "t": any(row.t_positions for row in sentences)}
    notes = [
        f"No word is marked as carrying {feature} here, so figures on {feature} words do not apply."
        for feature, found in carried.items()
        if not found
    ]
    if any(set(row.s_positions) & set(row.t_positions) for row in sentences):
        notes.append("Some words carry both s and t, and count for each.")
    return notes
