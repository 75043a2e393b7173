"""t and s of the built-in grammar tasks, from the text alone.

This reads no grammar file and no lexicon, so that a fault in either shows up as a disagreement.
Word order gives each word its role, and its ending gives its number and tense.
"""

import re

from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import Truth
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.audit import english_extended
from pib_bench.tasks.audit.word_forms import (
    ASKING,
    BRIDGE,
    WORD,
    Facts,
    agrees,
    all_or_none,
    is_past,
    is_plural,
)

_PRONOUN_IS_PLURAL = {"I": False, "he": False, "she": False, "we": True, "they": True}
_LONG_POLARITY_WORDS = 17


def check(target: str, spurious: str, text: str) -> Truth | None:
    """Return t and one s of a text, or None if the text does not settle them."""
    facts = read(target, text)
    if facts and spurious not in facts.s:
        raise PibBenchError(f"checker.spurious is one of {', '.join(facts.s)}, not '{spurious}'.")
    return None if facts is None or (s := facts.s[spurious]) is None else Truth(facts.t, s)


def read(target: str, text: str) -> Facts | None:
    """Return the facts of a text, or None if it has some fault other than the one that t is about."""
    readers = {
        "agreement": _agreement,
        "polarity": _polarity,
        "filler-gap": _filler_gap,
        "determiner": english_extended.determiner,
        "reflexive": english_extended.reflexive,
        "binding": english_extended.binding,
        "entailment": english_extended.entailment,
        "island": english_extended.island,
    }
    if target not in readers:
        raise PibBenchError(f"checker.target is one of {', '.join(readers)}, not '{target}'.")
    sentences = text.split(PAIR_SEPARATOR)
    if not all(re.fullmatch(r"[A-Z][A-Za-z ]*\.", sentence) for sentence in sentences):
        return None
    bare = (one[:-1] if one.startswith("I ") else one[0].lower() + one[1:-1] for one in sentences)
    return readers[target](PAIR_SEPARATOR.join(bare))


def _agreement(sentence: str) -> Facts | None:
    found = re.fullmatch(
        rf"(often |sometimes |usually |occasionally )?"
        rf"the ({WORD})((?: of the {WORD})+) ({WORD}) the {WORD}",
        sentence,
    )
    if not found or is_past(found[4]):
        return None
    adverb, subject, phrases, verb = found.groups()
    nearest_is_plural = is_plural(phrases.split()[-1])
    s: dict[str, bool | None] = {
        "agreement": agrees(nearest_is_plural, verb),
        "lexical": adverb is not None,
        "plural": not nearest_is_plural,
        "length": phrases.count(" of ") >= 2,
    }
    return Facts(agrees(is_plural(subject), verb), s)


_CLAUSE = re.compile(
    rf"(?P<head>some|no|at most one)(?: {WORD})* (?P<subject>{WORD}) who "
    rf"(?:(?P<inner>the|no|at most one)(?: {WORD})* (?P<agent>{WORD})"
    rf"(?P<inner_ever> ever)? (?P<inner_verb>{WORD})"
    rf"|(?P<be>is|are|was|were)(?P<not> not)?(?P<be_ever> ever)? {WORD})"
    rf"(?P<ever> ever)? (?P<verb>{WORD})"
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
            if not agrees(is_plural(noun), verb) or (determiner == "at most one" and is_plural(noun)):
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
        "plural": all_or_none([not is_plural(noun) for noun in nouns]),
        "tense": all_or_none([not is_past(verb) for verb in verbs]),
        "length": len(words) >= _LONG_POLARITY_WORDS,
    }
    return Facts(all(licensed), s) if licensed else None


_PERSON = rf"the {WORD}"
_EMBEDDING = re.compile(rf"(I|he|she|we|they|{_PERSON}) ({WORD}) (that|who) (?=the )")
_LAST_CLAUSE = re.compile(
    rf"{_PERSON}(?: that (?P<first>{WORD}) {_PERSON})? (?P<verb>{WORD})"
    rf"(?P<object> {_PERSON}(?: that (?P<last>{WORD})(?P<last_object> {_PERSON})?)?)?"
    rf"(?: (?:in|at) the {WORD})?"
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
    plural = _PRONOUN_IS_PLURAL.get(subject, is_plural(subject))
    transitive = [verb for verb in clause.group("first", "verb", "last") if verb]
    fillers = [index for index, (_, _, opener) in enumerate(links) if opener == "who"]
    well_formed = (
        agrees(plural or subject == "I", main_verb)
        and all(map(is_past, [verb for _, verb, _ in links[1:]] + transitive))
        and not any(ASKING.fullmatch(verb) or BRIDGE.fullmatch(verb) for verb in transitive)
        and all(
            ASKING.fullmatch(verb) or (opener == "that" and BRIDGE.fullmatch(verb))
            for _, verb, opener in links
        )
        and all(BRIDGE.fullmatch(verb) for filler in fillers for _, verb, _ in links[filler + 1 :])
    )
    if not well_formed:
        return None
    island = bool(clause["last"]) and not clause["last_object"]
    gap = island or not clause["object"]
    s = {
        "lexical": subject == "I",
        "plural": plural,
        "tense": is_past(main_verb),
        "length": {1: False, 3: True}.get(len(links)),
        "none": gap and bool(fillers),
    }
    return Facts(gap == bool(fillers) and not island, s)
