"""`context`, on hand-made classifiers whose dependence on the words is known."""

import pytest
import torch

from pib_bench._util.hashing import seeded_random
from pib_bench.explain.context_ablation import edit_context, measure_windows, window_sizes
from pib_bench.explain.sentences import Sentence, find_words, task_sentence


def sentence(text, partition="both", **positions):
    return task_sentence({"text": text, "partition": partition, **positions})


def scorer(is_positive):
    return lambda texts: torch.tensor([1.0 if is_positive(text) else -1.0 for text in texts])


def test_a_scorer_of_one_word_reaches_just_that_far():
    rows = [
        sentence("a b often c d.", s_positions=[2], t_positions=[0, 4]),
        sentence("a b c d e.", "neither", t_positions=[0, 4]),
    ]
    result = measure_windows(scorer(lambda text: "often" in text), rows, ".")
    assert [window.dropped.changed.value for window in result["windows"]] == [0.5, 0.5, 0, 0, 0]
    assert result["windows"][0].dropped.errors == {"both": 1, "neither": 0}
    assert (result["reach"], result["order_reach"], result["settled_rows"]) == (3, 1, {"s": 1, "t": 1})
    assert dict(result["distances"]) == {"s": 3, "t": 5}
    assert dict(result["settled_by"]) == {"s": 1, "t": 0}
    assert dict(result["by_chance"]) == pytest.approx({"s": 0.2, "t": 8 / 15})


def test_a_random_scorer_settles_on_the_first_word_as_often_as_chance_says():
    rows = [sentence(f"Often a b c d {number}.", s_positions=[0]) for number in range(600)]
    result = measure_windows(scorer(lambda text: seeded_random(text).random() < 0.5), rows, ".")
    assert result["settled_by"].s == pytest.approx(result["by_chance"].s, abs=0.06)


def test_a_scorer_of_two_words_in_a_row_needs_their_order():
    rows = [sentence(f"a b c d e f not good g{n}.") for n in range(20)]
    result = measure_windows(scorer(lambda text: "not good" in text), rows, ".")
    assert (result["reach"], result["order_reach"]) == (3, 3)
    assert result["windows"][2].dropped_at_random.changed.value > 0.5


def test_only_the_distant_words_are_edited_and_the_full_stop_stays():
    edited = edit_context(sentence("A b c d e f g h."), 2, ".")
    assert edited.dropped == "g h."
    assert edited.shuffled.endswith(" g h.")
    assert edited.shuffled != "A b c d e f g h."
    assert len(edited.dropped_at_random.split()) == 2
    assert edited.dropped_at_random.endswith(".")
    for text in (edited.shuffled, edited.shuffled_at_random):
        assert sorted(text.removesuffix(".").split()) == list("Abcdefgh")
    assert window_sizes(3) == [1, 2, 3]
    assert window_sizes(64) == [1, 2, 4, 8, 16, 32, 64]


def test_a_pair_stays_a_pair_and_no_word_changes_sides():
    pair = sentence("A b c d.\x1fE f g.")
    assert pair.text == "A b c d.\x1fE f g."
    assert (edit_context(pair, 4, ".").dropped, edit_context(pair, 2, ".").dropped) == (
        "d.\x1fE f g.",
        "\x1ff g.",
    )
    for text in edit_context(pair, 1, ".")[1::2]:
        assert [sorted(side[:-1].split()) for side in text.split("\x1f")] == [list("Abcd"), list("Efg")]


def test_shuffling_a_users_text_joins_no_two_words():
    words = ["one", "two", "three", "four", "five"]
    text = Sentence(
        partition="both", words=words, spaces=["", *" " * 4], s_positions=[], t_positions=[], prediction=0
    )
    for shuffled in (version for kept in (1, 2, 3) for version in edit_context(text, kept, "")[1::2]):
        assert sorted(shuffled[start:end] for start, end in find_words(shuffled)) == sorted(words)
