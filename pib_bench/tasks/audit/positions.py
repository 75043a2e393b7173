"""Cues of position: t that shows in which word stands where."""

from collections import Counter
from dataclasses import dataclass

from pib_bench.tasks.audit.shortcuts import Labelled, accuracy_on

LIMIT = 0.6


@dataclass(frozen=True)
class PositionCue:
    """How well a classifier on each word's place tells `both` from `s_only`.

    Attributes:
        accuracy: On the validation and test rows.
        strongest: The word and place whose count differs most between the two.
        known: The task's declaration states this as a known limit.
    """

    accuracy: float
    strongest: str
    known: bool

    @property
    def found(self) -> bool:
        return self.accuracy > LIMIT

    def describe(self) -> str:
        return (
            f"a classifier on the words' places finds t in {self.accuracy:.1%} of rows, "
            f"as by {self.strongest}; the limit is {LIMIT:.0%}"
        )


def position_cue(train: Labelled, test: Labelled, known: bool) -> PositionCue:
    lead: Counter[str] = Counter()
    for words, label in zip(*train, strict=True):
        (lead.update if label else lead.subtract)(_placed(words))
    strongest = max(sorted(lead), key=lambda feature: abs(lead[feature]))
    return PositionCue(accuracy_on(_placed, train, test), strongest, known)


def _placed(words: list[str]) -> list[str]:
    """Count from both ends, since a phrase of varying length blurs every place on its far side."""
    return [
        f'"{word}" as word {place}{end}'
        for end, ordered in (("", words), (" from the end", words[::-1]))
        for place, word in enumerate(ordered, start=1)
    ]
