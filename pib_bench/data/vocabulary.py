"""Summarise the words of some rows, to tell later whether other rows come from the same kind of table."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from pib_bench._util.hashing import digest
from pib_bench.data.table import Row
from pib_bench.data.values import duplicate_key
from pib_bench.data.words import WORD

_WORDS = 100
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 5_000, 2_000
# A word differs between two tables if it is this many times as common in one, by this many standard errors.
_RATIO, _STANDARD_ERRORS = 2, 3
# Tables differ if such words are more than this fraction of the occurrences of their common words.
_DIFFERENT_SHARE = 0.25


class Vocabulary(BaseModel):
    """The commonest words in a sample of rows.

    Attributes:
        rows: The size of the sample, which has one row from each of up to 5,000 groups of related rows.
        words: The number of those rows that have each of the 100 commonest words, by a hash of the word.
    """

    rows: int
    words: dict[str, int]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        """Count the words of some rows."""
        texts = {row.group: row.texts for row in rows}
        sample = sorted(texts, key=digest)[:_SAMPLED_ROWS]
        counts = Counter[str]()
        for group in sample:
            counts.update(set(WORD.findall(duplicate_key(" ".join(texts[group])[:_SAMPLED_CHARACTERS]))))
        commonest = sorted(counts, key=lambda word: (-counts[word], word))[:_WORDS]
        return cls(rows=len(sample), words={digest(word)[:8]: counts[word] for word in commonest})

    def differs_from(self, other: "Vocabulary") -> bool:
        """Return whether the two samples clearly use different words."""
        return self.different_share(other) > _DIFFERENT_SHARE

    def different_share(self, other: "Vocabulary") -> float:
        """Return the fraction of the common words' occurrences that are of words whose frequencies differ."""
        total = different = 0.0
        for word in sorted(self.words.keys() | other.words.keys()):
            high, low = sorted((self, other), key=lambda sample: -sample._frequency(word))
            frequency = high._frequency(word)
            pooled = (frequency * high.rows + low._frequency(word) * low.rows) / (high.rows + low.rows)
            error = math.sqrt(pooled * (1 - pooled) * (1 / high.rows + 1 / low.rows))
            total += frequency
            is_clear = frequency - low._frequency(word) > _STANDARD_ERRORS * error
            if word in high.words and is_clear and frequency > _RATIO * low._frequency(word):
                different += frequency
        return different / total if total else 0

    def _frequency(self, word: str) -> float:
        """Return the fraction of rows that have a word or, if it is not listed, the most that this can be."""
        unlisted = min(self.words.values()) if len(self.words) == _WORDS else 0
        return self.words.get(word, unlisted) / self.rows
