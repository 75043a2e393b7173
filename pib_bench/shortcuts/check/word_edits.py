"""Add a shortcut's word to the texts that lack it, and remove it from those that have it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pib_bench.tables.columns import plain_name
from pib_bench.tables.observations import Observation
from pib_bench.tables.shortcut import matches
from pib_bench.tables.source import Source
from pib_bench.tables.values import plainly_typed
from pib_bench.tables.words import SPACED_WORD

_MOST_WORDS = 3
_MOST_FORMS = 20
Texts = tuple[str, ...]


class WordEdits(NamedTuple):
    """`edited` has the new texts by their row's number, under `added` and `removed`."""

    word: str
    edited: dict[str, dict[int, Texts]]


def edit_word(rows: Sequence[Observation], source: Source) -> WordEdits | None:
    """Edit every row where that turns the shortcut on or off. None if the shortcut is no word or sign."""
    places = [
        place
        for place, name in enumerate(source.columns[: source.text_columns])
        if source.options["spurious_in"] is None
        or plain_name(name) == plain_name(source.options["spurious_in"])
    ]
    if source.options["spurious_regex"] is None or not places:
        return None
    pattern = re.compile(source.options["spurious_regex"])
    if (commonest := _commonest_word(pattern, [row.texts for row in rows if row.shortcut], places)) is None:
        return None
    word, home = commonest
    edited: dict[str, dict[int, Texts]] = {"added": {}, "removed": {}}
    for number, row in enumerate(rows):
        texts = list(row.texts)
        if row.shortcut:
            for place in places:
                texts[place] = _without(pattern, texts[place])
        else:
            texts[home] = f"{word} {texts[home]}" if word[0].isalnum() else f"{texts[home]}{word}"
        if all(texts):
            edited["removed" if row.shortcut else "added"][number] = tuple(texts)
    for edit, found in edited.items():
        holds = matches(
            source.options["spurious_regex"], [[texts[p] for p in places] for texts in found.values()]
        )
        wanted = edit == "added"
        edited[edit] = {n: found[n] for n, has in zip(found, holds, strict=True) if has == wanted}
    return WordEdits(word, edited)


def _commonest_word(pattern: re.Pattern[str], rows: list[Texts], places: list[int]) -> tuple[str, int] | None:
    """Return the commonest match and its text's place, if most matches are one of a few whole words."""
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
    return min(forms, key=lambda form: (-forms[form], form)), min(homes, key=lambda p: (-homes[p], p))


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
        is_free_word = plain[start - 1 : start] == " " and not plain[end : end + 1].isalnum()
        gone.update(range(start - is_free_word, end))
    return "".join(sign for place, sign in enumerate(text) if place not in gone).strip()
