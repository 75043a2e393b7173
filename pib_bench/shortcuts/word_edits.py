"""Edit texts to add or remove a shortcut that is a word, a short phrase or a punctuation mark.

`check` uses the edits to count how many predictions flip, and `fix` uses them for data augmentation.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from random import Random
from typing import Self

from pib_bench.data.raw_table import plain_name
from pib_bench.data.shortcut import matches
from pib_bench.data.source import Shortcut, Source
from pib_bench.data.values import plainly_typed, searchable
from pib_bench.data.words import SPACED_WORD

_MOST_WORDS = 3
_MOST_FORMS = 40
_COMMA_BEFORE, _COMMA_AFTER, _WORD_AFTER = re.compile(r",\s+$"), re.compile(r"[,:!.]+"), re.compile(r"\s*\w")
Texts = tuple[str, ...]


@dataclass(frozen=True)
class WordEditor:
    """Adds or removes the word that a shortcut's regular expression matches.

    A row is a tuple of one text, or of the two texts of a pair.

    Attributes:
        regex: The shortcut's regular expression.
        places: The indices of the texts in a row that are searched and edited.
        forms: Up to 40 strings that the expression matches in the table, with their counts, most common
            first.
        home: The index of the text in which the word is most often found, and to which it is added.
        share: The fraction of the table's rows that have the word.
    """

    regex: str
    places: Sequence[int]
    forms: dict[str, int]
    home: int
    share: float

    @classmethod
    def of(cls, regex: str, rows: Sequence[Texts], places: Sequence[int]) -> Self | None:
        """Build an editor from the expression's matches in the texts at the indices `places` of each row.

        Return None unless most matches are one of a few whole words, short phrases or punctuation marks.
        """
        holds = matches(regex, [[texts[place] for place in places] for texts in rows])
        found = _common_words(re.compile(regex), list(compress(rows, holds)), places)
        return None if found is None else cls(regex, places, *found, sum(holds) / len(rows))

    @classmethod
    def for_table(cls, source: Source, shortcut: Shortcut, rows: Sequence[Texts]) -> Self | None:
        """Build an editor for a table's shortcut, or return None if that is not a word in a text column."""
        regex, column = shortcut.keywords.get("spurious_regex"), shortcut.column
        places = [
            place
            for place, name in enumerate(source.text_columns)
            if column is None or plain_name(name) == plain_name(column)
        ]
        return None if regex is None or not places else cls.of(regex, rows, places)

    @property
    def word(self) -> str:
        """The most common string that the expression matches."""
        return next(iter(self.forms))

    def holds(self, rows: Sequence[Texts]) -> list[bool]:
        """Return whether the expression matches each row."""
        return matches(self.regex, [[texts[place] for place in self.places] for texts in rows])

    def removed(self, texts: Texts) -> Texts:
        """Return a row's texts with every match of the expression removed from those at `places`."""
        remove = partial(_without, re.compile(self.regex))
        return tuple(_edit(text, remove) if n in self.places else text for n, text in enumerate(texts))

    def removed_other_word(self, texts: Texts, rng: Random) -> Texts | None:
        """Return a row's texts without a random word that is not the shortcut's, or None if there is none."""
        words = SPACED_WORD.findall(searchable(self.removed(texts)[self.home]))
        if not words:
            return None
        other = replace(self, regex=rf"(?i)(?<!\w){re.escape(rng.choice(words))}(?!\w)")
        return other.removed(texts)

    def added(self, texts: Texts, form: str) -> Texts:
        """Return a row's texts with `form` added: a word at the start, or a punctuation mark at the end."""
        edited = _edit(texts[self.home], lambda text: f"{form} {text}" if form[0].isalnum() else text + form)
        return (*texts[: self.home], edited, *texts[self.home + 1 :])

    def toggled(self, rows: Sequence[Texts]) -> dict[int, Texts]:
        """Remove the word from each row that has it, and add it to each row that lacks it.

        Returns:
            The edited rows by their indices. A row is left out if the edit does not change whether the
            expression matches, or leaves a text empty.
        """
        before = self.holds(rows)
        edited = [
            self.removed(texts) if had else self.added(texts, self.word)
            for texts, had in zip(rows, before, strict=True)
        ]
        return {
            n: edited[n]
            for n, has in enumerate(self.holds(edited))
            if has != before[n] and not is_emptied(rows[n], edited[n])
        }


def is_emptied(before: Texts, after: Texts) -> bool:
    """Return whether an edit left nothing of one of a row's texts."""
    return any(old.strip() and not new.strip() for old, new in zip(before, after, strict=True))


def _edit(text: str, change: Callable[[str], str]) -> str:
    """Change the words of a text, and keep the whitespace at its ends and its Unicode form as they are."""
    words = text.strip()
    start = text.index(words)
    if unicodedata.is_normalized("NFD", words) and not unicodedata.is_normalized("NFC", words):
        changed = unicodedata.normalize("NFD", change(unicodedata.normalize("NFC", words)))
    else:
        changed = change(words)
    return text[:start] + changed + text[start + len(words) :]


def _common_words(
    pattern: re.Pattern[str], rows: list[Texts], places: Sequence[int]
) -> tuple[dict[str, int], int] | None:
    """Count the words that a pattern matches, and find the text of a row in which it usually matches.

    Returns:
        The most common words with their counts, and that text's index. None if those words account for no
        more than half of the matches.
    """
    forms, homes, total = Counter[str](), Counter[int](), 0
    for texts in rows:
        for place in places:
            text = searchable(texts[place])
            if found := pattern.search(text):
                total += 1
                start, end = _whole_words(text, *found.span())
                word = text[start:end].strip()
                is_whole = word == found[0].strip() or "'" in word
                if is_whole and word != text and 0 < len(word.split()) <= _MOST_WORDS:
                    forms[word] += 1
                    homes[place] += 1
    if 2 * sum(times for _, times in forms.most_common(_MOST_FORMS)) <= total:
        return None
    common = sorted(forms, key=lambda form: (-forms[form], form))[:_MOST_FORMS]
    return {form: forms[form] for form in common}, min(homes, key=lambda p: (-homes[p], p))


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span to whole words, so that removing a match of `n't` removes all of `don't`."""
    for word in SPACED_WORD.finditer(text):
        if word.start() < end and start < word.end() and SPACED_WORD.search(text[start:end]):
            start, end = min(start, word.start()), max(end, word.end())
    return start, end


def _without(pattern: re.Pattern[str], text: str) -> str:
    """Remove every match of a pattern from a text, and repair the spaces, commas and capital around it."""
    # `plainly_typed` keeps every character's index, so matches in `plain` can be cut from the original text.
    plain, gone = plainly_typed(text), set[int]()
    for found in pattern.finditer(plain):
        start, end = _whole_words(plain, *found.span())
        # A leftover comma or lower-case start would reveal that the word was there, and be a new shortcut.
        if (before := _COMMA_BEFORE.search(plain, 0, start)) and not _WORD_AFTER.match(plain, end):
            start = before.start()
        elif not plain[:start].strip() and (after := _COMMA_AFTER.match(plain, end)):
            end = after.end()
        is_free_word = plain[start - 1 : start] == " " and not plain[end : end + 1].isalnum()
        gone.update(range(start - is_free_word, end))
    rest = "".join(sign for place, sign in enumerate(text) if place not in gone).strip()
    return rest[:1].upper() + rest[1:] if 0 in gone and text[:1].isupper() else rest
