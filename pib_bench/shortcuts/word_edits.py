"""Add a shortcut's word to the texts that lack it, and remove it from those that have it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

from pib_bench.data.columns import plain_name
from pib_bench.data.shortcut import matches
from pib_bench.data.source import Source
from pib_bench.data.values import plainly_typed
from pib_bench.data.words import SPACED_WORD

_MOST_WORDS = 3
_MOST_FORMS = 40
_COMMA_BEFORE, _COMMA_AFTER, _WORD_AFTER = re.compile(r",\s+$"), re.compile(r"[,:!.]+"), re.compile(r"\s*\w")
Texts = tuple[str, ...]


@dataclass(frozen=True)
class WordEditor:
    """Edits the texts at some `places` of a row.

    Attributes:
        forms: What the expression matches, the commonest first.
        home: The place that the word is added to.
        share: The share of rows that had it.
    """

    regex: str
    places: Sequence[int]
    forms: dict[str, int]
    home: int
    share: float

    @classmethod
    def of(cls, regex: str, rows: Sequence[Texts], places: Sequence[int]) -> Self | None:
        """Return None if the expression matches no word or sign."""
        holds = matches(regex, [[texts[place] for place in places] for texts in rows])
        found = _common_words(re.compile(regex), list(compress(rows, holds)), places)
        return None if found is None else cls(regex, places, *found, sum(holds) / len(rows))

    @classmethod
    def for_table(cls, source: Source, rows: Sequence[Texts]) -> Self | None:
        regex, column = source.options["spurious_regex"], source.options["spurious_in"]
        places = [
            place
            for place, name in enumerate(source.columns[: source.text_columns])
            if column is None or plain_name(name) == plain_name(column)
        ]
        return None if regex is None or not places else cls.of(regex, rows, places)

    @property
    def word(self) -> str:
        return next(iter(self.forms))

    def holds(self, rows: Sequence[Texts]) -> list[bool]:
        return matches(self.regex, [[texts[place] for place in self.places] for texts in rows])

    def removed(self, texts: Texts) -> Texts:
        pattern = re.compile(self.regex)
        return tuple(_without(pattern, text) if n in self.places else text for n, text in enumerate(texts))

    def added(self, texts: Texts, form: str) -> Texts:
        """Put a word at the start, or a sign at the end."""
        text = texts[self.home]
        edited = f"{form} {text}" if form[0].isalnum() else f"{text}{form}"
        return (*texts[: self.home], edited, *texts[self.home + 1 :])

    def toggled(self, rows: Sequence[Texts]) -> dict[int, Texts]:
        """Edit every row where that turns the shortcut on or off, and return those by their numbers."""
        before = self.holds(rows)
        edited = [
            self.removed(texts) if had else self.added(texts, self.word)
            for texts, had in zip(rows, before, strict=True)
        ]
        return {
            n: edited[n] for n, has in enumerate(self.holds(edited)) if has != before[n] and all(edited[n])
        }


def _common_words(
    pattern: re.Pattern[str], rows: list[Texts], places: Sequence[int]
) -> tuple[dict[str, int], int] | None:
    """Count the commonest matches, with their usual place, if most matches are one of a few whole words."""
    forms, homes, total = Counter[str](), Counter[int](), 0
    for texts in rows:
        for place in places:
            text = plainly_typed(texts[place])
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
    """Widen a span to the words that it cuts, so that removing n't leaves no stump."""
    for word in SPACED_WORD.finditer(text):
        if word.start() < end and start < word.end() and SPACED_WORD.search(text[start:end]):
            start, end = min(start, word.start()), max(end, word.end())
    return start, end


def _without(pattern: re.Pattern[str], text: str) -> str:
    # Typing a text plainly keeps each character's place, so the rest of it stays as it was written.
    plain, gone = plainly_typed(text), set[int]()
    for found in pattern.finditer(plain):
        start, end = _whole_words(plain, *found.span())
        # A comma or a capital that stayed behind would mark the text as well as the word did.
        if (before := _COMMA_BEFORE.search(plain, 0, start)) and not _WORD_AFTER.match(plain, end):
            start = before.start()
        elif not plain[:start].strip() and (after := _COMMA_AFTER.match(plain, end)):
            end = after.end()
        is_free_word = plain[start - 1 : start] == " " and not plain[end : end + 1].isalnum()
        gone.update(range(start - is_free_word, end))
    rest = "".join(sign for place, sign in enumerate(text) if place not in gone).strip()
    return rest[:1].upper() + rest[1:] if 0 in gone and text[:1].isupper() else rest
