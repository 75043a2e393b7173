"""Confirm by intervention that a model relies on a word, by editing texts and comparing with a control word.

An association between a word and the errors may come from something else that such texts have in common. So
the word is removed from texts that the model gets wrong, and added to texts that it gets right. Any edit
changes some predictions, so the same texts are also edited with a control word, and the two are compared by
McNemar's exact test.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from random import Random

from scipy.stats import binom

from pib_bench._util.hashing import digest, seeded_random
from pib_bench.data.table import Table
from pib_bench.data.values import searchable
from pib_bench.data.words import SPACED_WORD
from pib_bench.shortcuts.check.answers import Answer
from pib_bench.shortcuts.check.result import EditEffect, Intervention
from pib_bench.shortcuts.word_edits import Texts, WordEditor, is_emptied

# Returns the name of the predicted label for each row.
Classify = Callable[[Sequence[Texts]], list[str]]
TESTED_FINDINGS = 5
_EDITED_ROWS = 150
# 5%, with Bonferroni correction for two edits of each tested finding.
_ALPHA = 0.05 / (2 * TESTED_FINDINGS)
# The least difference from the control, as a fraction of the edited rows, that counts as reliance.
_LEAST_EFFECT = 0.05
_CONTROL_WORDS = 5
_COUNTED_ROWS = 5000
# A word is neutral if its z-score for an association with the predictions is below this.
_NEUTRAL_SCORE = 1.0


class Interventions:
    """Edits the rows of one table, and has a model classify them again.

    Args:
        classify: The model.
        table: The table.
        rows: Its rows with the model's predictions.
    """

    def __init__(self, classify: Classify, table: Table, rows: Sequence[Answer]) -> None:
        self._classify = classify
        self._table = table
        self._rows = rows
        self._order = sorted(range(len(rows)), key=lambda index: digest(table.rows[index].texts))

    def test(self, editor: WordEditor, labels: Collection[str]) -> Intervention:
        """Test whether the editor's word itself moves the model's predictions toward some labels."""
        rng = seeded_random("intervention", editor.regex)
        has_word = editor.holds([row.texts for row in self._table.rows])
        control_words = self._neutral_words(editor, labels)
        removed = self._removal(editor, has_word, labels, rng)
        added = self._addition(editor, has_word, labels, control_words, rng) if control_words else None
        return Intervention(
            word=editor.word,
            control_words=control_words,
            removed=removed,
            added=added,
            confirmed=any(effect and _is_clear(effect) for effect in (removed, added)),
        )

    def _removal(
        self, editor: WordEditor, has_word: Sequence[bool], labels: Collection[str], rng: Random
    ) -> EditEffect | None:
        """Count the wrong rows that become right without the word, and without another of their words."""
        wrong = [index for index in self._order if has_word[index] and not self._is_right(index)]
        wrong = [index for index in wrong if self._rows[index].predicted in labels] or wrong
        edits = {}
        for index in self._sample(wrong):
            texts = self._table.rows[index].texts
            edited, control = editor.removed(texts), editor.removed_other_word(texts, rng)
            if control and edited != texts and not is_emptied(texts, edited):
                edits[index] = edited, control
        return self._compare(edits, lambda index, predicted: predicted == self._rows[index].label)

    def _addition(
        self,
        editor: WordEditor,
        has_word: Sequence[bool],
        labels: Collection[str],
        control_words: Sequence[str],
        rng: Random,
    ) -> EditEffect | None:
        """Count the right rows of other labels that get one of `labels` with the word, and with a control."""
        right = [index for index in self._order if not has_word[index] and self._is_right(index)]
        edits = {}
        for index in self._sample([index for index in right if self._rows[index].label not in labels]):
            texts = self._table.rows[index].texts
            (form,) = rng.choices(list(editor.forms), list(editor.forms.values()))
            edits[index] = editor.added(texts, form), editor.added(texts, rng.choice(control_words))
        return self._compare(edits, lambda _, predicted: predicted in labels)

    def _is_right(self, index: int) -> bool:
        return self._rows[index].predicted == self._rows[index].label

    def _sample(self, indices: Sequence[int]) -> list[int]:
        """Take the first of some rows, with at most one from each group of related rows."""
        first_of_group: dict[str, int] = {}
        for index in indices:
            first_of_group.setdefault(self._table.groups[index], index)
        return list(first_of_group.values())[:_EDITED_ROWS]

    def _compare(
        self, edits: dict[int, tuple[Texts, Texts]], has_changed: Callable[[int, str], bool]
    ) -> EditEffect | None:
        """Classify each row after its real edit and after its control edit, and compare the two."""
        if not edits:
            return None
        predictions = self._classify([texts for pair in edits.values() for texts in pair])
        changed = list(map(has_changed, edits, predictions[::2]))
        control_changed = list(map(has_changed, edits, predictions[1::2]))
        outcomes = Counter(zip(changed, control_changed, strict=True))
        only_word, only_control = outcomes[True, False], outcomes[False, True]
        return EditEffect(
            rows=len(edits),
            changed=sum(changed),
            control_changed=sum(control_changed),
            p=binom.sf(only_word - 1, only_word + only_control, 0.5),
        )

    def _neutral_words(self, editor: WordEditor, labels: Collection[str]) -> list[str]:
        """Choose control words: about as common as the editor's word, and unrelated to the predictions."""
        sample = self._order[:_COUNTED_ROWS]
        counts, flagged_counts = Counter[str](), Counter[str]()
        for index in sample:
            words = set(SPACED_WORD.findall(searchable(self._table.rows[index].texts[editor.home]).lower()))
            counts.update(words)
            if self._rows[index].predicted in labels:
                flagged_counts.update(words)
        rate = sum(self._rows[index].predicted in labels for index in sample) / len(sample)

        def unsuitability(word: str) -> tuple[float, float, str]:
            deviation = abs(flagged_counts[word] - rate * counts[word])
            score = deviation / math.sqrt(max(counts[word] * rate * (1 - rate), 1e-9))
            distance = abs(math.log(counts[word] / len(sample) / editor.share))
            return max(score, _NEUTRAL_SCORE), distance, word

        pattern = re.compile(editor.regex)
        candidates = (word for word in counts if not pattern.search(word))
        return sorted(candidates, key=unsuitability)[:_CONTROL_WORDS]


def _is_clear(effect: EditEffect) -> bool:
    """Return whether an edit with the word changes significantly and materially more than the control."""
    return effect.p < _ALPHA and effect.changed - effect.control_changed >= _LEAST_EFFECT * effect.rows
