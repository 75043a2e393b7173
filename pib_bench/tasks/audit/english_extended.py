"""t and s of the extended suite, from the text alone. Like `english`, it reads no grammar and no lexicon."""

import re

from pib_bench.results.texts import PAIR_SEPARATOR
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

_OPENING = r"(?P<opening>often |sometimes |usually |occasionally )?"
_VERB = r"[a-z]+ed"
_PLACE = rf"(?P<place> (?:in|at) the {WORD})?"
_SELF = r"(?P<self>herself|himself|themselves)"
_FREQUENCY = r"(?:often|[a-z]+ly)"
# No ending shows a verb's class or a noun's gender, so these go by stems.
_SPEECH = re.compile(
    r"accus|belittl|berat|blam|chastis|commend|compliment|congratulat|contradict|criticiz|denounc|describ"
    r"|disparag|insult|interrogat|mention|mock|prais|rebuk|reprimand|ridicul|scold"
)
_FEMALE = re.compile(
    r"(aunt|bride|daughter|girl|\w*mother|niece|nun|queen|sister|widow|wom[ae]n|\w+ess)(e?s)?"
)
_MALE = re.compile(r"(boy|brother|duke|\w*father|husband|king|m[ae]n|monk|nephew|prince|son|uncle|widower)s?")


def _is_speech(verb: str) -> bool:
    return bool(_SPEECH.match(verb))


def determiner(sentence: str) -> Facts | None:
    found = re.fullmatch(
        rf"{_OPENING}the ({WORD}) ({_VERB}) (this|that|these|those) {WORD} ({WORD})", sentence
    )
    if not found:
        return None
    opening, subject, verb, demonstrative, noun = found.groups()
    s: dict[str, bool | None] = {
        "lexical": bool(opening),
        "plural": is_plural(subject),
        "match": is_plural(subject) == is_plural(noun),
        "verb": _is_speech(verb),
    }
    return Facts((demonstrative in ("these", "those")) == is_plural(noun), s)


def _binds(noun: str, pronoun: str) -> bool | None:
    """Has the reflexive the noun's number? None if their genders clash, or the noun has none."""
    genders = {"herself": [_FEMALE], "himself": [_MALE], "themselves": [_FEMALE, _MALE]}[pronoun]
    if not any(gender.fullmatch(noun) for gender in genders):
        return None
    return is_plural(noun) == (pronoun == "themselves")


def reflexive(sentence: str) -> Facts | None:
    found = re.fullmatch(
        rf"{_OPENING}the {WORD} (?P<noun>{WORD})(?P<early> {_FREQUENCY})? (?P<verb>{_VERB}) "
        rf"{_SELF}(?P<late> {_FREQUENCY})?{_PLACE}",
        sentence,
    )
    if not found or (t := _binds(found["noun"], found["self"])) is None:
        return None
    return _reflexive_facts(t, found)


def binding(sentence: str) -> Facts | None:
    found = re.fullmatch(
        rf"{_OPENING}the(?P<early> {WORD})? (?P<first>{WORD}) (?:who {_VERB}|(?P<report>{WORD}) that) "
        rf"the(?P<late> {WORD})? (?P<second>{WORD}) (?P<verb>{_VERB}) {_SELF}{_PLACE}",
        sentence,
    )
    if not found or ((report := found["report"]) and not (BRIDGE.fullmatch(report) and is_past(report))):
        return None
    # A noun inside a relative clause binds nothing outside it, and one above "that" is too far away.
    if (t := _binds(found["second" if report else "first"], found["self"])) is None:
        return None
    return _reflexive_facts(t, found)


def _reflexive_facts(t: bool, found: re.Match[str]) -> Facts:
    s = {
        "lexical": bool(found["opening"]),
        "adjunct": bool(found["place"]),
        "verb": _is_speech(found["verb"]),
        "order": all_or_none([bool(found["early"]), not found["late"]]),
    }
    return Facts(t, s)


def entailment(pair: str) -> Facts | None:
    premise, _, hypothesis = pair.partition(PAIR_SEPARATOR)
    given = re.fullmatch(
        rf"{_OPENING}the(?: {WORD})? (?P<first>{WORD})(?: (?P<be>was|were))? (?P<verb>{_VERB})(?P<by> by)? "
        rf"the (?P<second>{WORD})",
        premise,
    )
    claim = re.fullmatch(rf"(?:someone|the ({WORD})) ({_VERB}) (?:someone|the ({WORD}))", hypothesis)
    if not given or not claim or bool(given["be"]) != bool(given["by"]):
        return None
    if given["be"] and not agrees(is_plural(given["first"]), given["be"]):
        return None
    agent, patient = given.group("second", "first") if given["by"] else given.group("first", "second")
    subject, verb, other = claim.groups()
    s = {
        "lexical": bool(given["opening"]),
        "plural": all_or_none([is_plural(agent), is_plural(patient)]),
        "match": is_plural(agent) == is_plural(patient),
        "overlap": set(hypothesis.split()) <= set(premise.split()),
    }
    # "Someone" is None here, and is true of anyone.
    return Facts(verb == given["verb"] and subject in (agent, None) and other in (patient, None), s)


_NEAR = r"(?:near|beside|alongside)"
_PERSON = rf"the(?: {WORD})? (?!{_NEAR}|had\b){WORD}"


def _predicate(name: str) -> str:
    return rf"{_VERB}(?P<{name}> {_PERSON})?(?: {_NEAR} {_PERSON})?"


def island(sentence: str) -> Facts | None:
    found = re.fullmatch(
        rf"(?:I|he|she|we|they) (?P<asking>{WORD}) (?P<opener>who|that) {_PERSON}"
        rf"(?P<early> that {_predicate('early_object')})? had {_predicate('object')}"
        rf"(?P<late> that {_predicate('late_object')})?",
        sentence,
    )
    if not found or not (ASKING.fullmatch(found["asking"]) and is_past(found["asking"])):
        return None
    filler, open_gap = found["opener"] == "who", not found["object"]
    enclosed_gap = any(found[clause] and not found[f"{clause}_object"] for clause in ("early", "late"))
    if open_gap and enclosed_gap:
        return None
    return Facts(filler == open_gap and not enclosed_gap, {"none": filler and (open_gap or enclosed_gap)})
