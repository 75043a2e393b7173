"""The checker that recomputes labels from the text, on known sentences and on single-word edits."""

import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pib_bench.results.partitions import TRUTH, Truth
from pib_bench.tasks.audit.english import analyze_text
from pib_bench.tasks.audit.parsing import ParsingChecker
from pib_bench.tasks.catalogue import find_task


@pytest.mark.parametrize(
    ("task", "text", "partition"),
    [
        ("sva-base-agreement", "The boss of the man harasses the kings.", "both"),
        ("sva-base-agreement", "The boss of the men harass the kings.", "s_only"),
        ("sva-base-plural", "The bosses of the women harass the king.", "t_only"),
        ("sva-base-lexical", "Often the sons of the king thanks the nun.", "s_only"),
        ("sva-hard-length", "The son of the aunt of the kings thanks the nun.", "both"),
        ("npi-lexical", "No king who the nun blamed ever slept and some men who were ill swam.", "both"),
        ("npi-lexical", "Some king who no nun blamed ever slept and some men who were ill swam.", "s_only"),
        ("npi-lexical", "At most one king who is ill ever sleeps and some men who are late swim.", "t_only"),
        ("npi-tense", "No king who was ill slept and some men who the nun ever blamed swam.", "neither"),
        ("npi-tense", "No king who was ever ill slept and some men who the nun blamed swam.", "t_only"),
        ("npi-plural", "Some king who is not ever ill sleeps and some man who is late swims.", "both"),
        ("gap-base-lexical", "I know who the king blamed.", "both"),
        ("gap-base-lexical", "We know that the king blamed in the park.", "neither"),
        ("gap-base-tense", "She forgot who the nun said that the king blamed the man.", "s_only"),
        ("gap-hard-plural", "We know who the lawyer that insulted the senator blamed.", "both"),
        ("gap-hard-none", "We know who the senator blamed the doctor that betrayed.", "s_only"),
        ("synthetic-contains-1", "11 21 12 22 0 3 4 5 6 10", "neither"),
        ("synthetic-contains-1", "1 21 12 22 0 3 4 5 6 2", "both"),
        ("synthetic-prefix-dupl", "5 55 55 2 0 3 4 5 6 7", "s_only"),
        ("synthetic-adj-dupl", "15 5 55 9 0 3 4 5 6 7", "neither"),
        ("synthetic-adj-dupl", "15 5 55 9 0 3 4 5 7 7", "t_only"),
        ("synthetic-first-last", "7 5 55 9 0 3 4 5 6 17", "neither"),
        ("synthetic-first-last", "7 5 55 9 0 3 4 2 6 7", "both"),
    ],
)
def test_hand_labelled_sentences(task, text, partition):
    assert find_task(task).checker()(text) == TRUTH[partition]


@pytest.mark.parametrize(
    ("construction", "text"),
    [
        ("agreement", "the son of the king thanks the nun."),
        ("agreement", "The son of the king thanked the nun."),
        ("polarity", "No kings who is ill ever sleep and some man who is late swims."),
        ("filler-gap", "I think who the king blamed."),
        ("filler-gap", "I know who the nun forgot that the king blamed."),
        ("filler-gap", "He know who the king blamed."),
        ("filler-gap", "I know that the king believed."),
    ],
)
def test_a_sentence_with_an_unrelated_error_is_rejected(construction, text):
    assert analyze_text(construction, text) is None


def edit_word(row, position, change):
    """Return a row's text with `change` applied to one word."""
    words = row["text"].removesuffix(".").split()
    words[position] = change(words[position])
    return " ".join(" ".join(words).split()) + "."


def first_test_rows(all_rows, task, partition=None):
    return all_rows[task].select("test", partition).slice(0, 300).to_pylist()


def test_changing_the_verb_flips_t_and_agreement_with_the_nearest_noun(all_rows):
    checker = find_task("sva-hard-agreement").checker()
    for row in first_test_rows(all_rows, "sva-hard-agreement"):
        t, s = TRUTH[row["partition"]]
        edited = edit_word(row, -3, lambda verb: "blame" if re.search("[^s]s$", verb) else "blames")
        assert checker(edited) == Truth(not t, not s)


def test_removing_the_licensor_ends_t_and_s(all_rows):
    """The licensor is the negative word that makes "ever" acceptable."""
    checker = find_task("npi-lexical").checker()
    for row in first_test_rows(all_rows, "npi-lexical", "both"):
        (position,) = row["s_positions"]
        in_relative_clause = row["text"].split()[position - 1] == "who"
        replacements = {"No": "Some", "no": "the" if in_relative_clause else "some", "not": ""}
        edited = edit_word(row, position, replacements.get)
        assert checker(edited) == Truth(False, False)


def test_swapping_who_and_that_flips_t_alone(all_rows):
    checker = find_task("gap-base-tense").checker()
    for row in first_test_rows(all_rows, "gap-base-tense"):
        t, s = TRUTH[row["partition"]]
        edited = edit_word(row, row["t_positions"][0], {"who": "that", "that": "who"}.get)
        assert checker(edited) == Truth(not t, s)


def test_a_sentence_with_a_deleted_word_is_rejected(all_rows):
    rows = []
    for task in ("sva-hard-plural", "gap-hard-tense"):
        construction = find_task(task).declaration.checker.target
        rows += [(construction, row) for row in first_test_rows(all_rows, task)]

    @given(st.sampled_from(rows), st.data())
    def check(chosen, data):
        construction, row = chosen
        position = data.draw(st.integers(0, len(row["text"].split()) - 1))
        # Without its preposition, "in the park" becomes a valid object.
        assume(row["text"].split()[position] not in ("in", "at"))
        assert analyze_text(construction, edit_word(row, position, lambda _: "")) is None

    check()


@pytest.mark.parametrize("name", ["sva-hard-agreement", "npi-lexical", "gap-hard-none"])
def test_the_chart_parser_agrees_with_the_checker(all_rows, name):
    task = find_task(name)
    parse = ParsingChecker(task.declaration, task.grammar())
    for row in first_test_rows(all_rows, name)[:12]:
        assert parse(row["text"]) == TRUTH[row["partition"]]
        assert parse(row["twin"]) == task.checker()(row["twin"])
    assert parse("The the the.") is None
