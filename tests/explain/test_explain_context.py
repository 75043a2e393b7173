"""`context`, on scorers whose reach is known."""

import pytest
import torch

from pib_bench._util.hashing import seeded_random
from pib_bench.explain.carriers import Sentence, task_sentence
from pib_bench.explain.methods.context import look_back
from pib_bench.explain.methods.context_windows import versions, window_sizes
from pib_bench.explain.words import find_words


def row(text, partition="both", **positions):
    return task_sentence({"text": text, "partition": partition, **positions})


def scorer(says_yes):
    return lambda texts: torch.tensor([1.0 if says_yes(text) else -1.0 for text in texts])


def test_a_scorer_of_one_word_reaches_just_that_far():
    rows = [
        row("a b often c d.", s_positions=[2], t_positions=[0, 4]),
        row("a b c d e.", "neither", t_positions=[0, 4]),
    ]
    found = look_back(scorer(lambda text: "often" in text), rows, ".")
    assert [window.dropped.changed.value for window in found["windows"]] == [0.5, 0.5, 0, 0, 0]
    assert found["windows"][0].dropped.errors == {"both": 1, "neither": 0}
    assert (found["reach"], found["order_reach"], found["settled_rows"]) == (3, 1, {"s": 1, "t": 1})
    assert dict(found["distances"]) == {"s": 3, "t": 5} and dict(found["settled_by"]) == {"s": 1, "t": 0}
    assert dict(found["by_chance"]) == pytest.approx({"s": 0.2, "t": 8 / 15})


def test_a_scorer_that_tosses_coins_settles_on_the_first_word_as_often_as_chance_says():
    rows = [row(f"Often a b c d {number}.", s_positions=[0]) for number in range(600)]
    found = look_back(scorer(lambda text: seeded_random(text).random() < 0.5), rows, ".")
    assert found["settled_by"].s == pytest.approx(found["by_chance"].s, abs=0.06)


def test_a_scorer_of_two_words_in_a_row_needs_their_order():
    rows = [row(f"a b c d e f not good g{n}.") for n in range(20)]
    found = look_back(scorer(lambda text: "not good" in text), rows, ".")
    assert (found["reach"], found["order_reach"]) == (3, 3)
    assert found["windows"][2].dropped_at_random.changed.value > 0.5


def test_only_the_distant_words_are_edited_and_the_full_stop_stays():
    found = versions(row("A b c d e f g h."), 2, ".")
    assert (
        found.dropped == "g h." and found.shuffled.endswith(" g h.") and found.shuffled != "A b c d e f g h."
    )
    assert len(found.dropped_at_random.split()) == 2 and found.dropped_at_random.endswith(".")
    for text in (found.shuffled, found.shuffled_at_random):
        assert sorted(text.removesuffix(".").split()) == list("Abcdefgh")
    assert window_sizes(3) == [1, 2, 3] and window_sizes(64) == [1, 2, 4, 8, 16, 32, 64]


def test_a_pair_stays_a_pair_and_no_word_changes_sides():
    pair = row("A b c d.\x1fE f g.")
    assert pair.text == "A b c d.\x1fE f g."
    assert (versions(pair, 4, ".").dropped, versions(pair, 2, ".").dropped) == ("d.\x1fE f g.", "\x1ff g.")
    for text in versions(pair, 1, ".")[1::2]:
        assert [sorted(side[:-1].split()) for side in text.split("\x1f")] == [list("Abcd"), list("Efg")]


def test_shuffling_a_users_text_joins_no_two_words():
    words = ["one", "two", "three", "four", "five"]
    text = Sentence(
        partition="both", words=words, spaces=["", *" " * 4], s_positions=[], t_positions=[], prediction=0
    )
    for shuffled in (version for kept in (1, 2, 3) for version in versions(text, kept, "")[1::2]):
        assert sorted(shuffled[start:end] for start, end in find_words(shuffled)) == sorted(words)
