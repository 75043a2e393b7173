"""The independent checker, on sentences judged one by one and on single-word mutations."""

import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pib_bench.results.partitions import TRUTH, Truth
from pib_bench.tasks.audit.english import read
from pib_bench.tasks.audit.parsing import ParsingReader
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
def test_known_sentences(task, text, partition):
    assert find_task(task).checker()(text) == TRUTH[partition]


@pytest.mark.parametrize(
    ("grammar", "text"),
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
def test_a_sentence_with_another_fault_has_no_reading(grammar, text):
    assert read(grammar, text) is None


def mutate(row, place, change):
    words = row["text"].removesuffix(".").split()
    words[place] = change(words[place])
    return " ".join(" ".join(words).split()) + "."


def sample(all_rows, task, partition=None):
    return all_rows[task].select("test", partition).slice(0, 300).to_pylist()


def test_changing_the_verb_flips_t_and_agreement_with_the_nearest_noun(all_rows):
    read_row = find_task("sva-hard-agreement").checker()
    for row in sample(all_rows, "sva-hard-agreement"):
        t, s = TRUTH[row["partition"]]
        mutant = mutate(row, -3, lambda verb: "blame" if re.search("[^s]s$", verb) else "blames")
        assert read_row(mutant) == Truth(not t, not s)


def test_removing_the_licensor_ends_t_and_s(all_rows):
    read_row = find_task("npi-lexical").checker()
    for row in sample(all_rows, "npi-lexical", "both"):
        (place,) = row["s_positions"]
        inside = row["text"].split()[place - 1] == "who"
        mutant = mutate(row, place, {"No": "Some", "no": "the" if inside else "some", "not": ""}.get)
        assert read_row(mutant) == Truth(False, False)


def test_swapping_who_and_that_flips_t_alone(all_rows):
    read_row = find_task("gap-base-tense").checker()
    for row in sample(all_rows, "gap-base-tense"):
        t, s = TRUTH[row["partition"]]
        assert read_row(mutate(row, row["t_positions"][0], {"who": "that", "that": "who"}.get)) == Truth(
            not t, s
        )


def test_deleting_a_word_leaves_no_reading(all_rows):
    rows = [
        (find_task(task).declaration.checker.target, row)
        for task in ("sva-hard-plural", "gap-hard-tense")
        for row in sample(all_rows, task)
    ]

    @given(st.sampled_from(rows), st.data())
    def check(chosen, data):
        grammar, row = chosen
        place = data.draw(st.integers(0, len(row["text"].split()) - 1))
        # Without its preposition, a place is an object.
        assume(row["text"].split()[place] not in ("in", "at"))
        assert read(grammar, mutate(row, place, lambda _: "")) is None

    check()


@pytest.mark.parametrize("name", ["sva-hard-agreement", "npi-lexical", "gap-hard-none"])
def test_the_chart_parser_agrees_with_the_checker(all_rows, name):
    task = find_task(name)
    parse = ParsingReader(task.declaration, task.grammar())
    for row in sample(all_rows, name)[:12]:
        assert parse(row["text"]) == TRUTH[row["partition"]]
        assert parse(row["twin"]) == task.checker()(row["twin"])
    assert parse("The the the.") is None
