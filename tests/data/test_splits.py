"""A user's own splits and groups, and the export of ours."""

import csv
import json
from collections import defaultdict
from pathlib import Path

import datasets
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import write_csv
from own_tables import OFTEN, load, notes, numbered
from pib_bench import PibBenchError, audit, load_protocol
from pib_bench.runs.table_protocol import protocol_for_table

ROWS = numbered(120, 120, 30, 30)
TRAIN, DEV, TEST = ROWS[::3], ROWS[1::3], ROWS[2::3]


def folds(data, **options):
    found = defaultdict(set)
    for row in load(data, **OFTEN | options).placed:
        found[row.fold].add(row.text)
    return dict(found)


def texts(rows):
    return {text for text, *_ in rows}


def dataset(rows, names=("other", "refund")):
    numbers = [names.index(label) if label in names else -1 for _, label in rows]
    data = datasets.Dataset.from_dict({"text": [text for text, _ in rows], "label": numbers})
    return data.cast_column("label", datasets.ClassLabel(names=list(names)))


def folder(name, **splits):
    Path(name).mkdir()
    for split, rows in splits.items():
        write_csv(f"{name}/{split}.csv", rows)
    return name


def test_three_splits_are_kept_however_they_are_given():
    named = {"Train": TRAIN, "dev": DEV, " test ": TEST}
    marked = [(*row, name) for name, rows in named.items() for row in rows]
    write_csv("a.csv", marked, ("text", "label", "part"))
    splits = {"train": TRAIN, "validation": DEV, "test": TEST}
    expected = {name: texts(rows) for name, rows in splits.items()}
    assert folds("a.csv", split_column="part") == expected
    assert folds("a.csv", split_column="part", mix="paper") == expected
    assert folds(datasets.DatasetDict({name: dataset(rows) for name, rows in splits.items()})) == expected
    assert folds(folder("set", **splits)) == expected
    assert set().union(*folds("set", mix="paper").values()) == texts(TRAIN)


def test_test_data_is_tested_on_and_has_no_say_in_the_proportions(cli):
    challenge = TEST + [(f"often blames again {n}", "other") for n in range(50)]
    frames = [pd.DataFrame(rows, columns=["text", "label"]) for rows in (TRAIN, challenge)]
    several = folder("set", train=DEV, test=challenge)
    for data, test in (
        frames,
        (write_csv("a.csv", TRAIN), write_csv("b.csv", challenge)),
        ("a.csv", several),
    ):
        found = folds(data, test_data=test)
        assert found["test"] == texts(challenge)
        assert found["train"] | found["validation"] == texts(TRAIN)
    table = load("a.csv", test_data="b.csv", **OFTEN).rows.task.table
    assert list(table.rows.values()) == [40, 40, 10, 10]
    assert table.test["s_only"] == 60
    _, printed = cli("audit", "--data", "a.csv", "--test-data", "b.csv", "--spurious-regex", "often")
    assert "20.0% of the rows outside your test split are counterexamples" in printed


def test_an_unlabelled_test_split_gives_way_to_the_validation_rows():
    hidden = [(text, None) for text, _ in TEST]
    glue = datasets.DatasetDict(train=dataset(TRAIN), validation=dataset(DEV), test=dataset(hidden))
    bare = folder("set", train=TRAIN, validation=DEV)
    write_csv("set/test.csv", [[text] for text, _ in TEST], ["text"])
    for data in (glue, bare):
        found = folds(data)
        assert found["test"] == texts(DEV)
        assert found["train"] | found["validation"] == texts(TRAIN)
        assert "your validation rows are tested on" in notes(data, **OFTEN)


def test_a_split_of_another_name_is_said_to_be_unused():
    own = load(datasets.DatasetDict(train=dataset(ROWS), validation_matched=dataset(DEV)), **OFTEN)
    assert not own.given_splits
    assert "The split 'validation_matched' is not used." in own.notes


def test_a_text_in_two_splits_is_never_trained_on():
    own = load(write_csv("a.csv", TRAIN + TEST[:5]), test_data=write_csv("b.csv", TEST), **OFTEN)
    assert {row.fold for row in own.placed if row.text in texts(TEST)} == {"test"}
    assert "Left out 5 rows with the text or group of a held-out row" in " ".join(map(str, own.notes))


@settings(max_examples=15)
@given(st.lists(st.integers(0, 40), min_size=7, max_size=37), st.sampled_from(["data", "paper"]))
def test_groups_never_cross_folds_whatever_the_order(owners, mix):
    # 0 stands for a row of no group.
    rows = [(*row, owners[n % len(owners)] or None) for n, row in enumerate(ROWS)]
    frame = pd.DataFrame(rows, columns=["text", "label", "author"])
    found = folds(frame, group_column="author", mix=mix)
    homes = {(author, fold) for text, _, author in rows for fold in found if author and text in found[fold]}
    assert len(homes) == len(set(owners) - {0})
    assert sum(map(len, found.values())) == len(ROWS)
    assert folds(frame[::-1], group_column="author", mix=mix) == found


def test_a_repeated_text_joins_its_two_groups():
    rows = [(*row, f"g{n // 2}") for n, row in enumerate(ROWS)]
    rows += [(*ROWS[n], f"g{n // 2 + 1}") for n in range(0, 40, 2)]
    found = folds(write_csv("a.csv", rows, ("text", "label", "author")), group_column="author")
    assert any(texts(ROWS[:42]) <= held for held in found.values())


def test_a_group_in_two_of_the_users_splits_is_never_trained_on():
    rows = [(*row, ("train", "test")[n % 2], "ann" if n < 6 else "") for n, row in enumerate(ROWS)]
    write_csv("a.csv", rows, ("text", "label", "part", "author"))
    (found,) = audit(data="a.csv", split_column="part", group_column="author", **OFTEN)
    assert [
        (row.row.place.number, row.fold) for row in sorted(found.own.placed, key=lambda row: row.row.place)
    ][:3] == [(3, "test"), (5, "test"), (7, "test")]
    assert not found.faults
    assert "Left out 3 rows with the text or group" in " ".join(map(str, found.own.notes))


def test_too_few_groups_are_refused():
    rows = [(*row, n % 2, "one") for n, row in enumerate(ROWS)]
    write_csv("a.csv", rows, ("text", "label", "site", "all"))
    with pytest.raises(PibBenchError, match="too few groups of related rows"):
        load("a.csv", group_column="all", **OFTEN).require_enough()
    with pytest.raises(PibBenchError, match="needs validation rows"):
        protocol_for_table(load_protocol("smoke"), "encoder", load("a.csv", group_column="site", **OFTEN))


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_an_export_read_back_gives_the_same_folds(name):
    awkward = ['often "a", b', "two\nlines", "a lone\rreturn"]
    rows = [(text, f"pair {n}", label) for n, (text, label) in enumerate(ROWS)]
    rows += [(text, "pair", "other") for text in awkward]
    frame = pd.DataFrame(rows, columns=["first", "second", "label"])
    options = {"text_column": "first", "pair_column": "second"}
    audit(data=frame, export=name, **OFTEN | options)
    again = load(
        name, pair_column="pair", split_column="split", spurious_column="shortcut", positive="refund"
    )
    first = load(frame, **OFTEN | options)

    def placed(own):
        return {(row.text.replace("\r", "\n"), row.partition, row.fold) for row in own.placed}

    assert placed(again) == placed(first)
    with Path(name).open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file) if name.endswith("csv") else map(json.loads, file))
    assert [(row["text"], row["pair"], row["label"]) for row in records] == rows
    with pytest.raises(PibBenchError, match="exists already"):
        audit(data=frame, export=name, **OFTEN | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"split_column": "label"}, "line 2: the split's column holds train, validation or test"),
        (lambda: {"split_column": "label", "test_data": "a.csv"}, "Give either"),
        (lambda: {"test_data": "a.csv"}, "no training rows that are not held out too"),
        (lambda: {"test_data": "missing.csv"}, "missing.csv"),
        (lambda: {"test_data": dataset(TEST)}, "declare different classes.*Label both alike"),
        (lambda: {"test_data": folder("set", train=DEV, validation=TEST)}, "none is named test"),
        (lambda: {"group_column": "author"}, "no column 'author'"),
    ],
)
def test_bad_splits_are_named(options, message):
    with pytest.raises(PibBenchError, match=message):
        load(write_csv("a.csv", TRAIN), **OFTEN | options())
