"""t and s of the built-in grammar tasks, from the text alone.

This reads no grammar file and no lexicon, so that a fault in either shows up as a disagreement.
Word order gives each word its role, and its ending gives its number and tense.
"""

import re
from typing import NamedTuple

from pib_bench.errors import PibBenchError
from pib_bench.schema.partitions import Truth

_WORD = r"(?!(?:the|of|who|that|and|no|not|some|ever|at|in|is|are|was|were)\b)[a-z]+"
_IRREGULAR_PASTS = {"slept", "swam", "forgot", "knew", "said", "thought", "was", "were"}
_PRONOUN_IS_PLURAL = {"I": False, "he": False, "she": False, "we": True, "they": True}
_ASKING = re.compile(r"(discover|forg[eo]t|kn[oe]w|learn|notic|realiz|recall|remember|reveal)(e|e?s|ed)?")
_BRIDGE = re.compile(r"(assum|believ|claim|imagin|say|said|suppos|suspect|think|thought)(e|e?s|ed)?")
_LONG_POLARITY_WORDS = 17


class Facts(NamedTuple):
    """t, and each s by its name in a declaration's `checker`. An s that is neither on nor off is None."""

    t: bool
    s: dict[str, bool | None]


def check(target: str, spurious: str, text: str) -> Truth | None:
    """Return t and one s of a text, or None if the text does not settle them."""
    facts = read(target, text)
    if facts and spurious not in facts.s:
        raise PibBenchError(f"checker.spurious is one of {', '.join(facts.s)}, not '{spurious}'.")
    return None if facts is None or (s := facts.s[spurious]) is None else Truth(facts.t, s)


def read(target: str, text: str) -> Facts | None:
    """Return the facts of a text, or None if it has some fault other than the one that t is about."""
    readers = {"agreement": _agreement, "polarity": _polarity, "filler-gap": _filler_gap}
    if target not in readers:
        raise PibBenchError(f"checker.target is one of {', '.join(readers)}, not '{target}'.")
    if not re.fullmatch(r"[A-Z][A-Za-z ]*\.", text):
        return None
    sentence = text[:-1] if text.startswith("I ") else text[0].lower() + text[1:-1]
    return readers[target](sentence)


def _has_s_ending(word: str) -> bool:
    return word.endswith("s") and not word.endswith("ss")


def _is_plural(noun: str) -> bool:
    return _has_s_ending(noun) or noun.endswith("men")


def _is_past(verb: str) -> bool:
    return verb.endswith("ed") or verb in _IRREGULAR_PASTS


def _agrees(plural_subject: bool, verb: str) -> bool:
    if _is_past(verb) and verb not in ("was", "were"):
        return True
    return plural_subject != _has_s_ending(verb)


def _all_or_none(values: list[bool]) -> bool | None:
    return values[0] if len(set(values)) == 1 else None


def _agreement(sentence: str) -> Facts | None:
    found = re.fullmatch(
        rf"(often |sometimes |usually |occasionally )?"
        rf"the ({_WORD})((?: of the {_WORD})+) ({_WORD}) the {_WORD}",
        sentence,
    )
    if not found or _is_past(found[4]):
        return None
    adverb, subject, phrases, verb = found.groups()
    nearest_is_plural = _is_plural(phrases.split()[-1])
    s: dict[str, bool | None] = {
        "agreement": _agrees(nearest_is_plural, verb),
        "lexical": adverb is not None,
        "plural": not nearest_is_plural,
        "length": phrases.count(" of ") >= 2,
    }
    return Facts(_agrees(_is_plural(subject), verb), s)


_CLAUSE = re.compile(
    rf"(?P<head>some|no|at most one)(?: {_WORD})* (?P<subject>{_WORD}) who "
    rf"(?:(?P<inner>the|no|at most one)(?: {_WORD})* (?P<agent>{_WORD})"
    rf"(?P<inner_ever> ever)? (?P<inner_verb>{_WORD})"
    rf"|(?P<be>is|are|was|were)(?P<not> not)?(?P<be_ever> ever)? {_WORD})"
    rf"(?P<ever> ever)? (?P<verb>{_WORD})"
)


def _polarity(sentence: str) -> Facts | None:
    licensed: list[bool] = []
    nouns: list[str] = []
    verbs: list[str] = []
    for part in sentence.split(" and "):
        if not (clause := _CLAUSE.fullmatch(part)):
            return None
        pairs = [(clause["head"], clause["subject"], clause["verb"])]
        if clause["be"]:
            pairs.append((clause["head"], clause["subject"], clause["be"]))
        else:
            pairs.append((clause["inner"], clause["agent"], clause["inner_verb"]))
        for determiner, noun, verb in pairs:
            if not _agrees(_is_plural(noun), verb) or (determiner == "at most one" and _is_plural(noun)):
                return None
            nouns.append(noun)
            verbs.append(verb)
        # A negative determiner has scope over its own relative clause as well as over its verb.
        negative_head = clause["head"] != "some"
        if clause["ever"]:
            licensed.append(negative_head)
        if clause["inner_ever"] or clause["be_ever"]:
            licensed.append(negative_head or bool(clause["not"]) or clause["inner"] in ("no", "at most one"))
    words = sentence.split()
    s = {
        "lexical": "no" in words or "not" in words,
        "plural": _all_or_none([not _is_plural(noun) for noun in nouns]),
        "tense": _all_or_none([not _is_past(verb) for verb in verbs]),
        "length": len(words) >= _LONG_POLARITY_WORDS,
    }
    return Facts(all(licensed), s) if licensed else None


_PERSON = rf"the {_WORD}"
_EMBEDDING = re.compile(rf"(I|he|she|we|they|{_PERSON}) ({_WORD}) (that|who) (?=the )")
_LAST_CLAUSE = re.compile(
    rf"{_PERSON}(?: that (?P<first>{_WORD}) {_PERSON})? (?P<verb>{_WORD})"
    rf"(?P<object> {_PERSON}(?: that (?P<last>{_WORD})(?P<last_object> {_PERSON})?)?)?"
    rf"(?: (?:in|at) the {_WORD})?"
)


def _filler_gap(sentence: str) -> Facts | None:
    links: list[tuple[str, ...]] = []
    while link := _EMBEDDING.match(sentence):
        links.append(link.groups())
        sentence = sentence[link.end() :]
    clause = _LAST_CLAUSE.fullmatch(sentence)
    if not links or not clause:
        return None
    subject, main_verb, _ = links[0]
    plural = _PRONOUN_IS_PLURAL.get(subject, _is_plural(subject))
    transitive = [verb for verb in clause.group("first", "verb", "last") if verb]
    fillers = [index for index, (_, _, opener) in enumerate(links) if opener == "who"]
    well_formed = (
        _agrees(plural or subject == "I", main_verb)
        and all(map(_is_past, [verb for _, verb, _ in links[1:]] + transitive))
        and not any(_ASKING.fullmatch(verb) or _BRIDGE.fullmatch(verb) for verb in transitive)
        and all(
            _ASKING.fullmatch(verb) or (opener == "that" and _BRIDGE.fullmatch(verb))
            for _, verb, opener in links
        )
        and all(_BRIDGE.fullmatch(verb) for filler in fillers for _, verb, _ in links[filler + 1 :])
    )
    if not well_formed:
        return None
    island = bool(clause["last"]) and not clause["last_object"]
    gap = island or not clause["object"]
    s = {
        "lexical": subject == "I",
        "plural": plural,
        "tense": _is_past(main_verb),
        "length": {1: False, 3: True}.get(len(links)),
        "none": gap and bool(fillers),
    }
    return Facts(gap == bool(fillers) and not island, s)
