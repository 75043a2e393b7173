"""Regular expressions that split a text into words, including in scripts that put no spaces between them."""

from collections.abc import Iterable
from itertools import filterfalse

import regex

# Chinese and Japanese put no space between words, so each of their characters is taken for one.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# Thai, Lao, Burmese and Khmer have no spaces either, so sequences of four letters stand in for their words.
_RUN_ON = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
RUN = regex.compile(f"[{_RUN_ON}]{{4}}")
# Unlike `re`, this library counts a vowel sign or an accent as part of its word.
SPACED_WORD = regex.compile(rf"[^\W{UNSPACED}]+(?:'[^\W{UNSPACED}]+)*")
TOKEN = regex.compile(rf"{SPACED_WORD.pattern}|\S")
WORD = regex.compile(rf"[^\W{UNSPACED}]+|\w")
_MARK = regex.compile(r"[\p{M}\p{Join_Control}]")


def non_ascii_characters(texts: Iterable[str]) -> list[str]:
    """Return the different characters of some texts that are not ASCII, sorted."""
    characters = set[str]().union(*filterfalse(str.isascii, texts))
    return sorted(filterfalse(str.isascii, characters))


def marks_in(texts: Iterable[str]) -> str:
    """Return the combining marks and joiners in some texts. `re` does not count them as parts of words."""
    return "".join(filter(_MARK.match, non_ascii_characters(texts)))


def whole_words(words: Iterable[str], marks: str) -> str:
    """Build a case-insensitive pattern for `re` that matches a sequence of whole words.

    Args:
        words: The words, in order. They are inserted without escaping.
        marks: Further characters that count as part of a word, such as combining accents.
    """
    inner = r"\s+".join(words)
    return rf"(?i)(?<![\w{marks}]){inner}(?![\w{marks}])" if marks else rf"(?i)\b{inner}\b"
