"""The words of a text, in any script."""

from collections.abc import Iterable

import regex

# Chinese and Japanese put no space between words, so each of their characters is taken for one.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# Nor do Thai, Lao, Burmese and Khmer, whose words have several letters. Runs of letters stand for them.
_RUN_ON = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
RUN = regex.compile(f"[{_RUN_ON}]{{4}}")
# Unlike `re`, this library counts a vowel sign or an accent as part of its word.
SPACED_WORD = regex.compile(rf"[^\W{UNSPACED}]+(?:'[^\W{UNSPACED}]+)*")
TOKEN = regex.compile(rf"{SPACED_WORD.pattern}|\S")
WORD = regex.compile(rf"[^\W{UNSPACED}]+|\w")
_MARK = regex.compile(r"[\p{M}\p{Join_Control}]")


def marks_in(texts: Iterable[str]) -> str:
    """List the signs in some texts that belong to words, but that `re` does not take for `\\w`."""
    return "".join(sorted(filter(_MARK.match, set[str]().union(*texts))))


def whole_words(words: Iterable[str], marks: str) -> str:
    """Write an expression for `re` that finds some words in a row, whole and in any case."""
    inner = r"\s+".join(words)
    return rf"(?i)(?<![\w{marks}]){inner}(?![\w{marks}])" if marks else rf"(?i)\b{inner}\b"
