"""Hand-written rules of English that recompute the labels of the built-in grammar tasks from the text alone.

For each construction, one function matches a sentence against regular expressions. It returns whether the
target feature t (the label) holds, and whether each of the construction's spurious features s (the shortcuts)
does. Word order gives each word its role, and a word's ending gives its number and tense, apart from a few
listed irregular forms.

This module deliberately reads neither the grammars nor the lexicon, so that a mistake in either can show up
as a disagreement. In the examples below, `*` marks an unacceptable sentence and `_` a missing noun phrase.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PAIR_SEPARATOR, Truth


class Analysis(NamedTuple):
    """The features that the rules found in one text.

    Attributes:
        t: Whether the target feature holds.
        s: Whether each shortcut holds, by the name that a task declaration gives as `checker.spurious`.
            It is None where the text is mixed, such as where some nouns are singular and others plural.
    """

    t: bool
    s: dict[str, bool | None]


def check_text(construction: str, shortcut: str, text: str) -> Truth | None:
    """Work out whether a text has a task's target feature t and its shortcut s.

    Args:
        construction: What the target feature is about, such as `agreement`.
        shortcut: The name of one of that construction's shortcuts, such as `lexical`.
        text: A row's text, with its capitalisation and full stop.

    Returns:
        The values of t and s, or None if the text is malformed or leaves s undecided.

    Raises:
        PibBenchError: The construction or the shortcut is unknown.
    """
    analysis = analyze_text(construction, text)
    if analysis is None:
        return None
    if shortcut not in analysis.s:
        raise PibBenchError(f"checker.spurious is one of {', '.join(analysis.s)}, not '{shortcut}'.")
    has_shortcut = analysis.s[shortcut]
    if has_shortcut is None:
        return None
    return Truth(analysis.t, has_shortcut)


def analyze_text(construction: str, text: str) -> Analysis | None:
    """Apply the rules of a construction, such as `agreement`, to a row's text.

    Returns:
        Whether the target feature and each shortcut hold. None if the text does not fit the construction's
        pattern, or if the rules find a grammatical error other than the one that the construction tests.
        They look for only a few such errors, and do not check that the words exist.
    """
    if construction not in _ANALYZERS:
        raise PibBenchError(f"checker.target is one of {', '.join(_ANALYZERS)}, not '{construction}'.")
    bare_sentences = []
    for sentence in text.split(PAIR_SEPARATOR):
        if not re.fullmatch(r"[A-Z][A-Za-z ]*\.", sentence):
            return None
        # The analyzers expect no full stop, and no capital at the start except in the pronoun "I".
        if not sentence.startswith("I "):
            sentence = sentence[0].lower() + sentence[1:]
        bare_sentences.append(sentence.removesuffix("."))
    return _ANALYZERS[construction](PAIR_SEPARATOR.join(bare_sentences))


# Word forms

# Any word except the function words that the patterns below rely on.
_WORD = r"(?!(?:the|of|who|that|and|no|not|some|ever|at|in|is|are|was|were)\b)[a-z]+"
_REGULAR_PAST_VERB = r"[a-z]+ed"
_OPENING_ADVERB = r"(?P<opening>often |sometimes |usually |occasionally )?"
# Verbs that take a clause with either "who" or "that": "I know who left", "I know that she left".
_WH_VERB = re.compile(r"(discover|forg[eo]t|kn[oe]w|learn|notic|realiz|recall|remember|reveal)(e|e?s|ed)?")
# Bridge verbs take a "that" clause, which an earlier "who" can refer into: "I know who she said that he met".
_BRIDGE_VERB = re.compile(r"(assum|believ|claim|imagin|say|said|suppos|suspect|think|thought)(e|e?s|ed)?")
_IRREGULAR_PAST_VERBS = {"slept", "swam", "forgot", "knew", "said", "thought", "was", "were"}
# No ending shows a verb's meaning or a noun's gender, so these are listed by their stems.
_SPEECH_VERB = re.compile(
    r"accus|belittl|berat|blam|chastis|commend|compliment|congratulat|contradict|criticiz|denounc|describ"
    r"|disparag|insult|interrogat|mention|mock|prais|rebuk|reprimand|ridicul|scold"
)
_FEMALE_NOUN = re.compile(
    r"(aunt|bride|daughter|girl|\w*mother|niece|nun|queen|sister|widow|wom[ae]n|\w+ess)(e?s)?"
)
_MALE_NOUN = re.compile(
    r"(boy|brother|duke|\w*father|husband|king|m[ae]n|monk|nephew|prince|son|uncle|widower)s?"
)


def _has_s_ending(word: str) -> bool:
    """Return whether a word has the suffix -s, as "kings" and "blames" do, but "boss" does not."""
    return word.endswith("s") and not word.endswith("ss")


def _is_plural(noun: str) -> bool:
    return _has_s_ending(noun) or noun.endswith("men")


def _is_past(verb: str) -> bool:
    return verb.endswith("ed") or verb in _IRREGULAR_PAST_VERBS


def _is_speech_verb(verb: str) -> bool:
    return bool(_SPEECH_VERB.match(verb))


def _verb_agrees(subject_is_plural: bool, verb: str) -> bool:
    """Return whether a verb fits its subject's number. Any past form does, except "was" and "were"."""
    if _is_past(verb) and verb not in ("was", "were"):
        return True
    return subject_is_plural != _has_s_ending(verb)


def _common_value(values: list[bool]) -> bool | None:
    """Return True if all values are true, False if all are false, and None if they are mixed."""
    return values[0] if len(set(values)) == 1 else None


# Subject-verb agreement

_AGREEMENT_SENTENCE = re.compile(
    rf"{_OPENING_ADVERB}the (?P<subject>{_WORD})(?P<of_phrases>(?: of the {_WORD})+) "
    rf"(?P<verb>{_WORD}) the {_WORD}"
)


def _analyze_agreement(sentence: str) -> Analysis | None:
    """Check that the verb agrees in number with its subject, whatever nouns stand between them.

    "The son of the kings thanks the nun" is acceptable, and "*The son of the kings thank the nun" is not.
    """
    match = _AGREEMENT_SENTENCE.fullmatch(sentence)
    if not match or _is_past(match["verb"]):
        return None
    nearest_noun_is_plural = _is_plural(match["of_phrases"].split()[-1])
    shortcuts: dict[str, bool | None] = {
        "agreement": _verb_agrees(nearest_noun_is_plural, match["verb"]),
        "lexical": bool(match["opening"]),
        "plural": not nearest_noun_is_plural,
        "length": match["of_phrases"].count(" of ") >= 2,
    }
    return Analysis(_verb_agrees(_is_plural(match["subject"]), match["verb"]), shortcuts)


# Negative polarity

# A subject, its relative clause and the main verb: "no king who the nun blamed ever slept". The relative
# clause either has a subject of its own (the `inner` groups), or is like "who is not ever ill".
_POLARITY_CLAUSE = re.compile(
    rf"(?P<determiner>some|no|at most one)(?: {_WORD})* (?P<subject>{_WORD}) who "
    rf"(?:(?P<inner_determiner>the|no|at most one)(?: {_WORD})* (?P<inner_subject>{_WORD})"
    rf"(?P<inner_ever> ever)? (?P<inner_verb>{_WORD})"
    rf"|(?P<be>is|are|was|were)(?P<not> not)?(?P<be_ever> ever)? {_WORD})"
    rf"(?P<ever> ever)? (?P<verb>{_WORD})"
)
_NEGATIVE_DETERMINERS = ("no", "at most one")
_LONG_POLARITY_SENTENCE_WORDS = 17


def _analyze_polarity(sentence: str) -> Analysis | None:
    """Check that every "ever" is in the scope of a licensor.

    "Ever" is a negative polarity item: a word that is acceptable only under a negative expression, which is
    called its licensor. Here that is "no", "not" or "at most one". "No king who the nun blamed ever slept" is
    acceptable. "*Some king who no nun blamed ever slept" is not, because that "no" has scope only over its
    own relative clause.
    """
    is_licensed: list[bool] = []
    nouns: list[str] = []
    verbs: list[str] = []
    for clause_text in sentence.split(" and "):
        clause = _POLARITY_CLAUSE.fullmatch(clause_text)
        if not clause:
            return None
        main_words = clause.group("determiner", "subject", "verb")
        if clause["be"]:
            relative_words = clause.group("determiner", "subject", "be")
        else:
            relative_words = clause.group("inner_determiner", "inner_subject", "inner_verb")
        for determiner, noun, verb in (main_words, relative_words):
            if not _verb_agrees(_is_plural(noun), verb) or (determiner == "at most one" and _is_plural(noun)):
                return None
            nouns.append(noun)
            verbs.append(verb)

        # A negative determiner has scope over its noun's relative clause as well as over the main verb.
        subject_is_negative = clause["determiner"] in _NEGATIVE_DETERMINERS
        relative_is_negative = bool(clause["not"]) or clause["inner_determiner"] in _NEGATIVE_DETERMINERS
        if clause["ever"]:
            is_licensed.append(subject_is_negative)
        if clause["inner_ever"] or clause["be_ever"]:
            is_licensed.append(subject_is_negative or relative_is_negative)
    if not is_licensed:
        return None

    words = sentence.split()
    shortcuts = {
        "lexical": "no" in words or "not" in words,
        "plural": _common_value([not _is_plural(noun) for noun in nouns]),
        "tense": _common_value([not _is_past(verb) for verb in verbs]),
        "length": len(words) >= _LONG_POLARITY_SENTENCE_WORDS,
    }
    return Analysis(all(is_licensed), shortcuts)


# Filler-gap dependencies

_PRONOUN_IS_PLURAL = {"I": False, "he": False, "she": False, "we": True, "they": True}
_NOUN_PHRASE = rf"the {_WORD}"
_EMBEDDING = re.compile(rf"(I|he|she|we|they|{_NOUN_PHRASE}) ({_WORD}) (that|who) (?=the )")
# The innermost clause. Its subject and its object may each have a relative clause ("that blamed the nun").
_LAST_CLAUSE = re.compile(
    rf"{_NOUN_PHRASE}(?: that (?P<subject_relative_verb>{_WORD}) {_NOUN_PHRASE})? (?P<verb>{_WORD})"
    rf"(?P<object> {_NOUN_PHRASE}"
    rf"(?: that (?P<object_relative_verb>{_WORD})(?P<object_relative_object> {_NOUN_PHRASE})?)?)?"
    rf"(?: (?:in|at) the {_WORD})?"
)


class _Embedding(NamedTuple):
    """The words that introduce a further clause, such as "I know who" or "the nun said that"."""

    subject: str
    verb: str
    connective: str


def _analyze_filler_gap(sentence: str) -> Analysis | None:
    """Check that the sentence has a filler exactly if it has a gap, and that the gap is not in an island.

    In "I know who the king blamed _", the *gap* is the missing object, and the *filler* is the "who" that
    stands for it. An *island* is a phrase that a filler cannot refer into, which here is a relative clause:
    "*I know who the king blamed the nun that thanked _".
    """
    embeddings: list[_Embedding] = []
    remainder = sentence
    while match := _EMBEDDING.match(remainder):
        embeddings.append(_Embedding(*match.groups()))
        remainder = remainder[match.end() :]
    last_clause = _LAST_CLAUSE.fullmatch(remainder)
    if not embeddings or not last_clause:
        return None

    main = embeddings[0]
    subject_is_plural = _PRONOUN_IS_PLURAL.get(main.subject, _is_plural(main.subject))
    # "I" is singular, but takes the same verb form as a plural.
    if not _verb_agrees(subject_is_plural or main.subject == "I", main.verb):
        return None
    if not _embedding_verbs_are_valid(embeddings):
        return None
    for verb in last_clause.group("subject_relative_verb", "verb", "object_relative_verb"):
        # These verbs must be in the past, and must be of a kind that takes an object instead of a clause.
        if verb and (not _is_past(verb) or _WH_VERB.fullmatch(verb) or _BRIDGE_VERB.fullmatch(verb)):
            return None

    has_filler = any(embedding.connective == "who" for embedding in embeddings)
    gap_is_in_island = bool(last_clause["object_relative_verb"]) and not last_clause["object_relative_object"]
    has_gap = gap_is_in_island or not last_clause["object"]
    shortcuts = {
        "lexical": main.subject == "I",
        "plural": subject_is_plural,
        "tense": _is_past(main.verb),
        # One embedded clause is short, three are long, and any other number is neither.
        "length": {1: False, 3: True}.get(len(embeddings)),
        "none": has_gap and has_filler,
    }
    return Analysis(has_gap == has_filler and not gap_is_in_island, shortcuts)


def _embedding_verbs_are_valid(embeddings: list[_Embedding]) -> bool:
    """Return whether each clause-embedding verb has the right tense, and can take the clause after it."""
    if not all(_is_past(embedding.verb) for embedding in embeddings[1:]):
        return False
    follows_who = False
    for embedding in embeddings:
        is_bridge_verb = bool(_BRIDGE_VERB.fullmatch(embedding.verb))
        takes_connective = _WH_VERB.fullmatch(embedding.verb) or (
            is_bridge_verb and embedding.connective == "that"
        )
        # Only bridge verbs, such as "say" and "think", may stand between a "who" and its missing object.
        if not takes_connective or (follows_who and not is_bridge_verb):
            return False
        if embedding.connective == "who":
            follows_who = True
    return True


# The remaining constructions belong to the extended suite.

# Determiner-noun agreement

_DETERMINER_SENTENCE = re.compile(
    rf"{_OPENING_ADVERB}the (?P<subject>{_WORD}) (?P<verb>{_REGULAR_PAST_VERB}) "
    rf"(?P<demonstrative>this|that|these|those) {_WORD} (?P<noun>{_WORD})"
)


def _analyze_determiner(sentence: str) -> Analysis | None:
    """Check that a demonstrative agrees in number with its noun: "those wise boys", not "*those wise boy"."""
    match = _DETERMINER_SENTENCE.fullmatch(sentence)
    if not match:
        return None
    subject_is_plural = _is_plural(match["subject"])
    noun_is_plural = _is_plural(match["noun"])
    demonstrative_is_plural = match["demonstrative"] in ("these", "those")
    shortcuts: dict[str, bool | None] = {
        "lexical": bool(match["opening"]),
        "plural": subject_is_plural,
        "match": subject_is_plural == noun_is_plural,
        "verb": _is_speech_verb(match["verb"]),
    }
    return Analysis(demonstrative_is_plural == noun_is_plural, shortcuts)


# Reflexives

_REFLEXIVE = r"(?P<reflexive>herself|himself|themselves)"
_PLACE_PHRASE = rf"(?P<place> (?:in|at) the {_WORD})?"
_FREQUENCY_ADVERB = r"(?:often|[a-z]+ly)"
_NOUNS_BY_REFLEXIVE = {
    "herself": [_FEMALE_NOUN],
    "himself": [_MALE_NOUN],
    "themselves": [_FEMALE_NOUN, _MALE_NOUN],
}
# In both patterns, `early` and `late` are a modifier's two positions, for the shortcut `order`.
_REFLEXIVE_SENTENCE = re.compile(
    rf"{_OPENING_ADVERB}the {_WORD} (?P<noun>{_WORD})(?P<early> {_FREQUENCY_ADVERB})? "
    rf"(?P<verb>{_REGULAR_PAST_VERB}) {_REFLEXIVE}(?P<late> {_FREQUENCY_ADVERB})?{_PLACE_PHRASE}"
)
_BINDING_SENTENCE = re.compile(
    rf"{_OPENING_ADVERB}the(?P<early> {_WORD})? (?P<first_noun>{_WORD}) "
    rf"(?:who {_REGULAR_PAST_VERB}|(?P<reporting_verb>{_WORD}) that) "
    rf"the(?P<late> {_WORD})? (?P<second_noun>{_WORD}) "
    rf"(?P<verb>{_REGULAR_PAST_VERB}) {_REFLEXIVE}{_PLACE_PHRASE}"
)


def _analyze_reflexive(sentence: str) -> Analysis | None:
    """Check that a reflexive agrees in number with the subject: "The shy nun blamed herself"."""
    match = _REFLEXIVE_SENTENCE.fullmatch(sentence)
    if not match:
        return None
    return _compare_with_antecedent(match, match["noun"])


def _analyze_binding(sentence: str) -> Analysis | None:
    """Check that a reflexive agrees with the one of two nouns that binds it: the subject of its own clause.

    That is the second noun in "The kings said that the monk blamed himself", and the first in "The kings who
    praised the monk blamed themselves".
    """
    match = _BINDING_SENTENCE.fullmatch(sentence)
    if not match:
        return None
    reporting_verb = match["reporting_verb"]
    if not reporting_verb:
        return _compare_with_antecedent(match, match["first_noun"])
    if not _BRIDGE_VERB.fullmatch(reporting_verb) or not _is_past(reporting_verb):
        return None
    return _compare_with_antecedent(match, match["second_noun"])


def _compare_with_antecedent(match: re.Match[str], antecedent: str) -> Analysis | None:
    """Check that a matched sentence's reflexive has the number of its antecedent, the noun that it refers to.

    The result is None if their genders clash, or if the noun has no known gender.
    """
    reflexive = match["reflexive"]
    if not any(nouns.fullmatch(antecedent) for nouns in _NOUNS_BY_REFLEXIVE[reflexive]):
        return None
    shortcuts = {
        "lexical": bool(match["opening"]),
        "adjunct": bool(match["place"]),
        "verb": _is_speech_verb(match["verb"]),
        "order": _common_value([bool(match["early"]), not match["late"]]),
    }
    return Analysis(_is_plural(antecedent) == (reflexive == "themselves"), shortcuts)


# Entailment

_PREMISE = re.compile(
    rf"{_OPENING_ADVERB}the(?: {_WORD})? (?P<first_noun>{_WORD})(?: (?P<be>was|were))? "
    rf"(?P<verb>{_REGULAR_PAST_VERB})(?P<by> by)? the (?P<second_noun>{_WORD})"
)
# The group `subject` or `object` is None where the hypothesis says "someone".
_HYPOTHESIS = re.compile(
    rf"(?:someone|the (?P<subject>{_WORD})) (?P<verb>{_REGULAR_PAST_VERB}) "
    rf"(?:someone|the (?P<object>{_WORD}))"
)


def _analyze_entailment(pair: str) -> Analysis | None:
    """Check that the first sentence of a pair (the premise) entails the second (the hypothesis).

    "The nun was blamed by the king" entails "The king blamed the nun" and "Someone blamed the nun". The verb,
    the agent (who acts) and the patient (who is acted on) must all match, and "someone" matches anyone.
    """
    premise_text, _, hypothesis_text = pair.partition(PAIR_SEPARATOR)
    premise = _PREMISE.fullmatch(premise_text)
    hypothesis = _HYPOTHESIS.fullmatch(hypothesis_text)
    if not premise or not hypothesis:
        return None
    is_passive = bool(premise["be"])
    if is_passive != bool(premise["by"]):
        return None
    if is_passive and not _verb_agrees(_is_plural(premise["first_noun"]), premise["be"]):
        return None

    if is_passive:
        patient, agent = premise.group("first_noun", "second_noun")
    else:
        agent, patient = premise.group("first_noun", "second_noun")
    is_entailed = (
        hypothesis["verb"] == premise["verb"]
        and hypothesis["subject"] in (agent, None)
        and hypothesis["object"] in (patient, None)
    )
    shortcuts = {
        "lexical": bool(premise["opening"]),
        "plural": _common_value([_is_plural(agent), _is_plural(patient)]),
        "match": _is_plural(agent) == _is_plural(patient),
        "overlap": set(hypothesis_text.split()) <= set(premise_text.split()),
    }
    return Analysis(is_entailed, shortcuts)


# Islands

_NEAR = r"(?:near|beside|alongside)"
_NOUN_PHRASE_WITH_ADJECTIVE = rf"the(?: {_WORD})? (?!{_NEAR}|had\b){_WORD}"


def _verb_phrase_pattern(object_group: str) -> str:
    """Return a pattern for a verb, an optional object in the named group, and an optional "near" phrase."""
    noun_phrase = _NOUN_PHRASE_WITH_ADJECTIVE
    return rf"{_REGULAR_PAST_VERB}(?P<{object_group}> {noun_phrase})?(?: {_NEAR} {noun_phrase})?"


# `early` is a relative clause before the embedded clause's verb, and `late` is one after it.
_ISLAND_SENTENCE = re.compile(
    rf"(?:I|he|she|we|they) (?P<main_verb>{_WORD}) (?P<connective>who|that) {_NOUN_PHRASE_WITH_ADJECTIVE}"
    rf"(?P<early> that {_verb_phrase_pattern('early_object')})? had {_verb_phrase_pattern('object')}"
    rf"(?P<late> that {_verb_phrase_pattern('late_object')})?"
)


def _analyze_island(sentence: str) -> Analysis | None:
    """Check that there is a "who" exactly if there is a gap (a missing object), outside any relative clause.

    A relative clause is an *island*, which means that a "who" outside it cannot refer to a gap inside it:
    "*I knew who the nun that blamed _ near the king had thanked the shy man".
    """
    match = _ISLAND_SENTENCE.fullmatch(sentence)
    if not match or not _WH_VERB.fullmatch(match["main_verb"]) or not _is_past(match["main_verb"]):
        return None
    has_filler = match["connective"] == "who"
    has_ordinary_gap = not match["object"]
    has_island_gap = any(match[clause] and not match[f"{clause}_object"] for clause in ("early", "late"))
    if has_ordinary_gap and has_island_gap:
        return None
    shortcuts: dict[str, bool | None] = {"none": has_filler and (has_ordinary_gap or has_island_gap)}
    return Analysis(has_filler == has_ordinary_gap and not has_island_gap, shortcuts)


# The rules of each construction, by the name that a task declaration gives as `checker.target`.
_ANALYZERS: dict[str, Callable[[str], Analysis | None]] = {
    "agreement": _analyze_agreement,
    "polarity": _analyze_polarity,
    "filler-gap": _analyze_filler_gap,
    "determiner": _analyze_determiner,
    "reflexive": _analyze_reflexive,
    "binding": _analyze_binding,
    "entailment": _analyze_entailment,
    "island": _analyze_island,
}
