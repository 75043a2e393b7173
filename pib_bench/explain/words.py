"""Cut a user's text into words, put some of them together again, and show them safely."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, pairwise

from pib_bench.data.words import UNSPACED
from pib_bench.results.texts import PAIR_SEPARATOR

_CHUNK = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_SHOWN_LETTERS = 24


def find_words(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each word. Punctuation before or after one is a word of its own."""
    for chunk in _CHUNK.finditer(text):
        inner = [n for n in range(*chunk.span()) if not unicodedata.category(text[n]).startswith("P")]
        edges = [chunk.start(), *([inner[0], inner[-1] + 1] if inner else []), chunk.end()]
        yield from ((start, end) for start, end in pairwise(edges) if start < end)


def joined(words: Sequence[str], spaces: Sequence[str] = (), kept: Iterable[int] | None = None) -> str:
    """Put words together, each after its space. A pair stays a pair, even if one text has no word left."""
    places = range(len(words)) if kept is None else kept
    if not spaces:
        return " ".join(words[place] for place in places)
    texts, second, last = ["", ""], second_text(spaces), -1
    for place in places:
        side = second is not None and place >= second
        space = next(filter(None, spaces[last + 1 : place + 1]), "") if texts[side] else ""
        texts[side] += space + words[place]
        last = place
    return texts[0] if second is None else PAIR_SEPARATOR.join(texts)


def second_text(spaces: Sequence[str]) -> int | None:
    """Return the place of the word that begins a pair's second text."""
    return spaces.index(PAIR_SEPARATOR) if PAIR_SEPARATOR in spaces else None


def printable(text: str) -> str:
    """Escape what a terminal would obey, or an SVG file cannot hold."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def around(place: int, words: int, most: int) -> range:
    """Choose at most so many places to show, with one in their middle."""
    start = max(0, min(place - most // 2, words - most))
    return range(start, min(words, start + most))


def excerpt(
    words: Sequence[str], spaces: Sequence[str], shown: Collection[int]
) -> Iterator[tuple[int | None, str]]:
    """Yield the words to show with their places, `...` for those left out, and `|` between a pair's texts."""
    second = second_text(spaces) or len(words)
    for side in filter(None, (range(second), range(second, len(words)))):
        if side.start:
            yield None, "|"
        for is_shown, places in groupby(side, shown.__contains__):
            if not is_shown:
                yield None, "..."
            for place in places if is_shown else ():
                word = printable(words[place][: _SHOWN_LETTERS + 1])
                yield place, word if len(word) <= _SHOWN_LETTERS else f"{word[:_SHOWN_LETTERS]}..."
