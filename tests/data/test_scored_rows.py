"""Tables that tempt a reader to tidy them: `check` scores the user's rows, or names an option to pass."""

import csv
import json
import random
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from own_tables import OFTEN, load, nonsense
from pib_bench import PibBenchError, check

OTHER = {"other": "refund", "refund": "other"}


def tickets(count, is_wrong=lambda n: False, seed=0):
    """Unrelated texts, in which "often" goes with the label refund. `guess` errs where `is_wrong` says."""
    rng, rows = random.Random(seed), []
    for n in range(count):
        label = ("other", "refund")[n % 2]
        text = nonsense(rng, 8) + " often" * (n % 2 == (n % 10 > 1))
        rows.append({"text": text, "label": label, "guess": OTHER[label] if is_wrong(n) else label})
    return pd.DataFrame(rows)


def saved(frame, name="a.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def checked(data, **options):
    return check(data=data, prediction_column="guess", quiet=True, **options)


def score(data, **options):
    overall = checked(data, **options).overall
    return overall.rows, round(overall.accuracy, 3)


def test_a_training_split_is_scored_only_on_request():
    splits = {"train": tickets(80), "validation_matched": tickets(40, lambda n: n % 10 < 3, seed=1)}
    data = datasets.DatasetDict({name: datasets.Dataset.from_pandas(rows) for name, rows in splits.items()})
    data.save_to_disk("matched")
    with pytest.raises(PibBenchError, match="data_split"):
        score(datasets.DatasetDict(train_sft=data["train"]))
    for given in ("matched", data, datasets.DatasetDict(train=data["train"])):
        with pytest.raises(PibBenchError, match="data_split"):
            score(given)
        assert score(given, data_split="train") == (80, 1)
    assert score("matched", data_split="validation_matched") == (40, 0.7)


@pytest.mark.parametrize("codes", [("0117", "117"), ("250.00", "250.0")])
def test_codes_that_are_equal_as_numbers_are_not_merged(codes):
    labels = [*codes, "2500", "4019"] * 20
    guesses = [codes[1] if label in codes else label for label in labels]
    path = saved(tickets(80).assign(label=labels, guess=guesses))
    with pytest.raises(PibBenchError, match="exact_labels"):
        score(path)
    assert score(path, exact_labels=True, label_map={"2500": "2500"}) == (80, 0.75)
    assert len(checked(path, exact_labels=True).classes) == 4


def test_ids_match_when_an_empty_cell_has_made_one_files_ids_floats():
    train = tickets(80).assign(user=[None, *(n // 4 for n in range(1, 80))])
    test = tickets(40, lambda n: n >= 30, seed=1).assign(user=[10 + n // 2 for n in range(40)])
    result = checked(saved(train), test_data=saved(test, "b.csv"), group_column="user")
    assert (result.overall.rows, result.overall.accuracy) == (20, 0.5)
    assert list(result.left_out.values()) == [20]


@pytest.mark.parametrize("first", [9.1e15, 1.2e18])
def test_long_ids_that_a_float_has_rounded_are_refused(first):
    with pytest.raises(PibBenchError, match="line 2"):
        score(saved(tickets(40).assign(user=[first + n for n in range(40)])), group_column="user")


def test_a_pair_is_scored_if_it_has_either_text():
    claims = tickets(80, lambda n: n % 4 == 1)
    claims["evidence"] = tickets(80, seed=1).text.mask(claims.index % 4 == 1)
    claims.loc[0, "text"] = ""
    assert score(saved(claims), pair_column="evidence") == (80, 0.75)


def test_disputed_texts_are_scored_as_related_rows():
    texts = tickets(90, lambda n: n % 3 == 0)
    dissenter = texts.assign(label=texts.guess)
    path = saved(pd.concat([texts, texts, dissenter]))
    assert score(path) == (270, 0.778)
    unrelated = checked(tickets(270, lambda n: n < 60)).overall.interval
    low, high = checked(path).overall.interval
    assert high - low > unrelated[1] - unrelated[0]


def test_repeats_with_other_predictions_all_count_in_any_order(cli):
    twice = pd.concat([tickets(80), tickets(80, lambda n: True)])
    for frame in (twice, twice[::-1]):
        assert score(saved(frame)) == (160, 0.5)
    assert cli("check", "--data", "a.csv", "--prediction-column", "guess", "--fail-under", 0.9)[0] == 3


def test_a_class_named_like_a_placeholder_is_scored_on_request():
    frame = pd.concat([tickets(80), tickets(40, seed=1).assign(label="N/A", guess="other")])
    with pytest.raises(PibBenchError, match=r"exact_labels.*unlabelled"):
        score(saved(frame))
    assert score("a.csv", exact_labels=True) == (120, 0.667)
    assert score("a.csv", unlabelled="N/A") == (80, 1)


def test_a_declared_class_can_be_named_as_unlabelled():
    numbers = [n % 3 for n in range(60)]
    data = datasets.Dataset.from_pandas(tickets(60).assign(label=numbers, guess=[n % 2 for n in numbers]))
    data = data.cast_column("label", datasets.ClassLabel(names=["other", "refund", "N/A"]))
    assert score(data) == (60, 0.667)
    assert score(data, unlabelled="N/A") == score(data, unlabelled=2) == (40, 1)


def test_a_line_of_spaces_is_no_row():
    with Path(saved(tickets(40).assign(part="test"))).open("a") as file:
        file.write("   \n")
    result = checked("a.csv", split_column="part")
    assert (result.overall.rows, result.left_out) == (40, {})


def with_stray_quotes(name, column, short_line=None):
    """Write 80 rows without quoting. One cell of a column opens a quote, and a later one closes it."""
    frame = tickets(80, lambda n: 20 <= n < 40).assign(note="ok")
    frame.loc[10, column] = '"' + frame.loc[10, column]
    frame.loc[50, column] += ' 12"'
    rows = [cells[: 1 if n == short_line else None] for n, cells in enumerate(frame.to_numpy().tolist())]
    delimiter = "\t" if name.endswith("tsv") else ","
    Path(name).write_text("".join(delimiter.join(cells) + "\n" for cells in [frame.columns, *rows]))
    return name


@pytest.mark.parametrize("column", ["text", "note"])
def test_stray_quotes_never_swallow_rows(column):
    assert score(with_stray_quotes("a.tsv", column)) == (80, 0.75)
    for path, right in [
        (with_stray_quotes("a.csv", column), (80, 0.75)),
        (with_stray_quotes("ragged.tsv", column, short_line=60), (79, 0.747)),
    ]:
        with pytest.raises(PibBenchError, match="quoting='none'"):
            score(path)
        assert score(path, quoting="none") == right


def test_a_column_that_no_option_names_may_have_any_type():
    table = pa.Table.from_pandas(tickets(40))
    columns = {
        "tags": pa.array([[("shop", "north")]] * 40, pa.map_(pa.string(), pa.string())),
        "when": pa.array([2**62] * 40, pa.timestamp("ms")),
        "image": pa.array([b"\xff"] * 40),
    }
    for name, column in columns.items():
        table = table.append_column(name, column)
    pq.write_table(table, "a.parquet")
    assert score("a.parquet") == score("a.parquet", **OFTEN) == (40, 1)


def test_backslash_escapes_are_read_on_request():
    frame = tickets(40, lambda n: n == 0)
    frame.loc[0, "text"] = 'she said "no", twice'
    saved(frame, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\")
    with pytest.raises(PibBenchError, match="quoting='backslash'"):
        score("a.csv")
    assert [row.text for row in checked("a.csv", quoting="backslash").wrong] == [frame.text[0]]


def test_a_file_without_a_header_is_told_to_get_one():
    with pytest.raises(PibBenchError, match="header"):
        score(saved(tickets(40), "a.tsv", sep="\t", header=False))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", [None, "index", "split", "table"])
def test_a_frame_in_one_json_object_is_told_how_to_be_written(orient, indent):
    tickets(40).to_json("a.json", orient=orient, indent=indent)
    with pytest.raises(PibBenchError, match="orient='records'"):
        score("a.json")


def test_a_lone_surrogate_is_refused_in_a_text_and_harmless_elsewhere():
    records = tickets(40).to_dict("records")
    records[4]["note"] = "cut \ud83d"
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert score("a.jsonl") == (40, 1)
    with pytest.raises(PibBenchError, match=r"line 5.*encode\("):
        score("a.jsonl", pair_column="note")


def test_the_separator_of_pairs_is_refused_only_where_it_would_cut_a_text():
    frame = tickets(40)
    frame.loc[3, "text"] += "\x1fmore"
    assert score(frame) == (40, 1)
    with pytest.raises(PibBenchError, match=r"row 4.*U\+001F"):
        load(frame, **OFTEN)


@pytest.mark.parametrize("as_id", [lambda n: pd.Timestamp(2020, 1, 1 + n), lambda n: f"u{n}".encode()])
def test_dates_and_bytes_match_the_ids_of_a_text_file(as_id):
    tickets(80).assign(user=[as_id(n // 4) for n in range(80)]).to_parquet("a.parquet")
    ids = [as_id(10 + n // 2) for n in range(40)]
    test = tickets(40, seed=1).assign(user=[one.decode() if isinstance(one, bytes) else one for one in ids])
    assert checked("a.parquet", test_data=saved(test, "b.csv"), group_column="user").overall.rows == 20


def test_a_folders_training_file_is_not_scored_whatever_its_case():
    Path("data").mkdir()
    saved(tickets(100), "data/Train.csv")
    saved(tickets(60, seed=1), "data/Test.csv")
    with pytest.raises(PibBenchError, match="test_data"):
        checked("data")


def test_predictions_may_be_written_as_lists_like_the_labels():
    table = tickets(40, lambda n: n < 10).replace({"other": "[1]", "refund": "[2]"})
    assert check(data=saved(table), prediction_column="guess", quiet=True).overall.accuracy == 0.75


def test_a_challenge_sets_unlabelled_rows_are_counted_as_left_out():
    challenge = tickets(40, seed=1)
    challenge.loc[:4, "label"] = None
    result = checked(saved(tickets(40)), challenge_data=saved(challenge, "b.csv"))
    assert result.left_out == {"of b.csv with no label": 5}
