"""What the readers of English share: a word's number and tense go by its ending."""

import re
from typing import NamedTuple

WORD = r"(?!(?:the|of|who|that|and|no|not|some|ever|at|in|is|are|was|were)\b)[a-z]+"
ASKING = re.compile(r"(discover|forg[eo]t|kn[oe]w|learn|notic|realiz|recall|remember|reveal)(e|e?s|ed)?")
BRIDGE = re.compile(r"(assum|believ|claim|imagin|say|said|suppos|suspect|think|thought)(e|e?s|ed)?")
_IRREGULAR_PASTS = {"slept", "swam", "forgot", "knew", "said", "thought", "was", "were"}


class Facts(NamedTuple):
    """t, and each s by its name in a declaration's `checker`. An s that is neither on nor off is None."""

    t: bool
    s: dict[str, bool | None]


def _has_s_ending(word: str) -> bool:
    return word.endswith("s") and not word.endswith("ss")


def is_plural(noun: str) -> bool:
    return _has_s_ending(noun) or noun.endswith("men")


def is_past(verb: str) -> bool:
    return verb.endswith("ed") or verb in _IRREGULAR_PASTS


def agrees(plural_subject: bool, verb: str) -> bool:
    if is_past(verb) and verb not in ("was", "were"):
        return True
    return plural_subject != _has_s_ending(verb)


def all_or_none(values: list[bool]) -> bool | None:
    return values[0] if len(set(values)) == 1 else None
