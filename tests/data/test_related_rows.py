"""Near copies and groups: in folds, in tests, and in what is scored."""

import random
from collections import defaultdict

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from helpers import reviews, write_csv
from own_tables import has_often, load, near_copies, nonsense
from pib_bench import PibBenchError, check, scan
from pib_bench.stats.group_accuracy import accuracy_from_counts, find_gaps, is_significant_gap, judge_gaps
from pib_bench.stats.proportions import effective_sample_size

CHECK = {"prediction_column": "guess", "spurious_function": has_often, "positive": 1, "quiet": True}


def members(own, key):
    found = defaultdict(set)
    for placed in own.placed:
        found[key(placed)].add(placed.row.place.number)
    return sorted(map(sorted, found.values()))


def test_near_copies_are_found_unasked_and_stay_in_one_fold():
    table = near_copies()
    own = load(table[["text", "label"]])
    review = lambda placed: table["review"][placed.row.place.number - 1]  # noqa: E731
    assert members(own, lambda placed: placed.group) == members(own, review)
    assert len({(review(placed), placed.fold) for placed in own.placed}) == 160


def test_the_order_of_rows_changes_no_group():
    table = near_copies()[["text", "label"]]
    found = [{row.text: row.group for row in load(rows).placed} for rows in (table, table[::-1])]
    assert found[0] == found[1]


def test_rows_from_a_template_stay_apart():
    own = load(write_csv("a.csv", reviews()))
    assert len({placed.group for placed in own.placed}) == len(own.placed) == 270


def test_scan_lists_the_one_cue_that_is_there():
    found = scan(near_copies()[["text", "label"]], quiet=True).candidates
    assert len(found) == 1
    assert "often" in found[0].feature


@pytest.mark.parametrize("told", [{}, {"group_column": "review"}])
def test_five_copies_of_each_row_tell_no_more_than_one(told):
    table = near_copies()
    whole, once = check(data=table, **CHECK, **told), check(data=table[::5], **CHECK)
    for name, found in whole.partitions.items():
        assert found.interval == pytest.approx(once.partitions[name].interval, abs=0.01)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9)), min_size=1))
def test_effective_rows_lie_between_one_and_all(rows):
    marks, groups = zip(*rows, strict=True)
    assert 1 - 1e-9 <= effective_sample_size(marks, groups) <= len(rows)


def test_check_never_scores_training_rows():
    table = near_copies()
    with pytest.raises(PibBenchError, match="test"):
        check(data=table.assign(split="train"), split_column="split", **CHECK)
    # Each test row has four near copies in training.
    split = ["train" if n % 5 else "test" for n in range(len(table))]
    with pytest.raises(PibBenchError, match="train"):
        check(data=table.assign(split=split), split_column="split", **CHECK)


def test_no_training_row_shares_a_group_with_a_test_row():
    table = near_copies()
    split = ["test" if n % 15 == 0 else "train" for n in range(len(table))]
    own = load(table.assign(split=split), split_column="split", group_column="review")
    folds = defaultdict(set)
    for placed in own.placed:
        folds[table["review"][placed.row.place.number - 1]].add(placed.fold)
    assert len(folds) == 160
    assert all(len(found) == 1 for found in folds.values())


@pytest.mark.parametrize("positive", [0, 1])
def test_rows_that_are_harder_under_both_labels_are_no_shortcut(positive):
    rng, rows = random.Random(0), []
    for n in range(2000):
        label, cue = n % 2, n % 10 < 4
        right = rng.random() < (0.75 if cue else 0.95)
        rows.append((nonsense(rng) + " often" * cue, label, label if right else 1 - label))
    table = pandas.DataFrame(rows, columns=["text", "label", "guess"])
    assert check(data=table, **CHECK | {"positive": positive}).verdict == "hard_rows"


def test_a_doubled_error_is_never_called_even():
    sizes = dict.fromkeys(["both", "neither", "s_only", "t_only"], 200)
    wrong = [n % 200 < (8 if n >= 400 else 4) for n in range(800)]
    rows = [(text, label, label ^ miss) for (text, label), miss in zip(reviews(**sizes), wrong, strict=True)]
    assert check(data=write_csv("a.csv", rows, ("text", "label", "guess")), **CHECK).verdict == "unclear"


def test_a_challenge_set_with_one_label_is_scored():
    rows = [(text, 0, 0) for text, _ in reviews(0, 0, 40, 0)]
    found = check(data=write_csv("a.csv", rows, ("text", "label", "guess")), **CHECK)
    assert (found.partitions["s_only"].rows, found.overall.accuracy) == (40, 1)


def test_a_template_with_names_and_products_does_not_become_one_group():
    rng = random.Random(0)
    names, products = (nonsense(rng, 150).split() for _ in range(2))
    rows = [
        (
            f"Hello, this is {rng.choice(names)}. I ordered the {rng.choice(products)} from your shop last "
            f"week, and it {'often ' * (rng.random() < (0.8 if n % 2 else 0.2))}fails. Thanks and kind "
            "regards",
            n % 2,
        )
        for n in range(2000)
    ]
    own = load(write_csv("a.csv", rows))
    assert len(members(own, lambda placed: placed.group)) > len(own.placed) / 2


def test_large_clusters_of_copies_are_groups():
    rng = random.Random(0)
    texts = [(nonsense(rng) + " often" * (n % 2 == (n % 5 > 0)), n % 2) for n in range(30)]
    own = load(write_csv("a.csv", [(f"{text} {n}", label) for text, label in texts for n in range(60)]))
    assert list(map(len, members(own, lambda placed: placed.group))) == [60] * 30


def test_a_direction_that_shows_in_odds_alone_is_no_lean():
    errors = {"both": (89, 385), "neither": (15, 561), "s_only": (115, 439), "t_only": (31, 615)}
    found = {name: accuracy_from_counts(rows - wrong, rows, rows) for name, (wrong, rows) in errors.items()}
    assert judge_gaps(found) == "hard_rows"
    assert judge_gaps(found | {"s_only": accuracy_from_counts(200, 439, 439)}) == "worse"


def test_a_gap_that_is_clear_alone_may_not_be_among_many_tests():
    errors = {"both": 5, "neither": 5, "s_only": 16, "t_only": 5}
    gap = find_gaps({name: accuracy_from_counts(100 - wrong, 100, 100) for name, wrong in errors.items()})[
        "s_only"
    ]
    assert gap.p == pytest.approx(fisher_exact([[95, 5], [84, 16]], alternative="greater").pvalue)
    assert is_significant_gap(gap)
    assert not is_significant_gap(gap, tests=10)


def test_many_copies_of_one_long_text_are_a_group_in_a_small_table():
    rng = random.Random(0)
    long = nonsense(rng, 40)
    rows = [(nonsense(rng) + " often" * (n % 2 == (n % 5 > 0)), n % 2) for n in range(200)]
    own = load(write_csv("a.csv", rows + [(f"{long} {n}", 0) for n in range(25)]))
    assert sorted(map(len, members(own, lambda placed: placed.group))) == [1] * 200 + [25]
