"""Count the predictions that flip when a shortcut's word is added to a text, or removed from it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from pib_bench.data.folds import PlacedRow
from pib_bench.shortcuts.word_edits import Texts, WordEditor

_EDITED_ROWS = 400


class EditedCopies(NamedTuple):
    """Copies of some rows of a split, each with one shortcut's word added or removed.

    Attributes:
        indices: The index of each copy's original in the split.
        texts: Each copy's texts.
    """

    indices: list[int]
    texts: list[Texts]

    @classmethod
    def of(cls, rows: Sequence[PlacedRow], editors: Sequence[WordEditor]) -> Self:
        """Edit an even sample of some rows. Each editor gets its share of them."""
        stride = max(1, math.ceil(len(rows) * len(editors) / _EDITED_ROWS))
        copies = cls([], [])
        for editor in editors if rows else ():
            for index, texts in editor.toggled([placed.row.texts for placed in rows[::stride]]).items():
                copies.indices.append(index * stride)
                copies.texts.append(texts)
        return copies

    def flips(self, answers: Sequence[int], edited_answers: Sequence[int]) -> list[bool]:
        """Return whether each copy's prediction differs from that of its original."""
        return [answers[index] != answer for index, answer in zip(self.indices, edited_answers, strict=True)]
