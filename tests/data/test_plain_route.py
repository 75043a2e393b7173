"""On messy tables in every format, `check` agrees with plain pandas and scikit-learn."""

import random
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import datasets
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score

from own_tables import has_often, load, nonsense
from pib_bench import check, scan

FORMATS = ["csv", "tsv", "csv.gz", "jsonl", "json", "parquet", "xlsx", "DataFrame", "Dataset", "folder"]
PIECES = [" ", "  ", "\t", "\n", "\r\n", '"', '""', "'", ",", ",\n", ";", "|", "\\", '\\"', "=", "'=", "#"]
PIECES += ["e\u0301", "\u00e9", "\U0001f600", "\u00a0", "\u2028", "\ufeff", "\u2019", "word"]
WHOLE_TEXTS = ["NA", "None", "null", "nan", "N/A", "007", "1.0", "TRUE", " ", "\n", '"', "'", "text", "=1+1"]
# For each class, the ways in which it is written. The first class is the positive one.
LABEL_SETS = [
    [["refund", "Refund", " refund "], ["other", "OTHER", "other "]],
    [["None"], ["mild", "Mild"], ["Sci/Tech"]],
    [["caf\u00e9", "CAF\u00c9"], ['a "b", c'], ["\U0001f600"]],
    [[1], [0]],
    [[1.0], [0], [2]],
    [[True], [False]],
]
JUNK = [None, "", '"', "a,b\nc", "\t", "=A1", "NA", "x" * 300, "{", "\\"]
ID_TYPES = [int, float, str, lambda number: f"{number}.0"]
affixes = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)


@st.composite
def tables(draw, size=24):
    """A DataFrame with messy texts and labels, repeats, disputed rows, empty cells and junk."""
    rng, classes = random.Random(draw(st.integers(0, 10**6))), draw(st.sampled_from(LABEL_SETS))
    edges = [*draw(st.lists(affixes, min_size=3, max_size=6)), *rng.sample(PIECES, 6)]
    rows = []
    for number in range(draw(st.integers(size, size + 20))):
        truth = number % len(classes)
        cue = " often" * ((truth == 0) == (number % 7 > 0))
        before, between, after = rng.choices(edges, k=3)
        rows.append((f"{before}{nonsense(rng, 3)}{cue}{between}{nonsense(rng, 3)}{after}", truth))
    disputed = [(text, (truth + 1) % len(classes)) for text, truth in rng.sample(rows, 3)]
    rows += rng.sample(rows, 4) + disputed + [(text, 1) for text in rng.sample(WHOLE_TEXTS, 4)]
    rows += [(rng.choice(["", None]), 0)] * draw(st.integers(0, 2))

    records = []
    for text, truth in rows:
        guess = truth if rng.random() < 0.85 else rng.randrange(len(classes))
        records.append(
            {"text": text, "label": rng.choice(classes[truth]), "guess": rng.choice(classes[guess])}
        )
    unlabelled = {"text": nonsense(rng), "label": None, "guess": classes[0][0]}
    records += [unlabelled] * draw(st.integers(0, 2))
    rng.shuffle(records)
    frame = pd.DataFrame(records).assign(junk=rng.choices(JUNK, k=len(records)))
    return frame[draw(st.permutations(list(frame.columns)))], classes[0][0]


def written(frame, form):
    """Write a DataFrame as pandas does, and return the value for the option `data`."""
    if form == "DataFrame":
        return frame
    if form == "Dataset":
        return datasets.Dataset.from_pandas(frame)
    folder = Path(tempfile.mkdtemp(dir="."))
    if form == "folder":
        frame[:9].to_csv(folder / "part-0.csv", index=False)
        frame[9:].to_csv(folder / "part-1.csv", index=False)
        return folder
    path = folder / f"rows.{form}"
    if form in ("json", "jsonl"):
        frame.to_json(path, orient="records", lines=form == "jsonl", force_ascii=len(frame) % 2 == 0)
    elif form == "parquet":
        frame.to_parquet(path)
    elif form == "xlsx":
        frame.to_excel(path)
    else:
        frame.to_csv(path, sep="\t" if form == "tsv" else ",", index=len(frame) % 2 == 0)
    return path


def plainly_read(frame, data, form):
    """Return the rows that have a text and a label, as pandas reads them if only empty cells are missing."""
    cells = {"keep_default_na": False, "na_values": [""], "dtype": {"text": str}}
    if form == "xlsx":
        # A workbook does not hold all that was written: a text such as =1+1 becomes a formula.
        frame = pd.read_excel(data, **cells)
    elif form in ("csv", "tsv", "csv.gz"):
        frame = pd.read_csv(data, sep="\t" if form == "tsv" else ",", **cells)
    return frame[frame.text.notna() & (frame.text != "") & frame.label.notna()]


def plain_score(frame):
    def classes(column):
        return [cell.strip().lower() if isinstance(cell, str) else str(int(cell)) for cell in column]

    return len(frame), pytest.approx(accuracy_score(classes(frame.label), classes(frame.guess)))


def checked(data, **options):
    return check(data=data, prediction_column="guess", quiet=True, **options)


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=8)
@given(tables(), st.booleans())
def test_rows_and_accuracy_are_those_of_pandas_and_scikit_learn(form, table, names_shortcut):
    frame, positive = table
    data = written(frame, form)
    expected = plainly_read(frame, data, form)
    result = checked(
        data, **({"spurious_function": has_often, "positive": positive} if names_shortcut else {})
    )
    assert (result.overall.rows, result.overall.accuracy) == plain_score(expected)
    assert sum(result.left_out.values()) == len(frame) - len(expected)


class Recorder:
    """Stands in for a classifier that always gives its first label, and keeps the texts that it gets."""

    name, revision = "recorder", None

    def __init__(self, labels):
        self.labels, self.texts = labels, []

    def count_too_long(self, rows):
        return 0

    def predict(self, rows, noun=""):
        self.texts += [text for (text,) in rows]
        return SimpleNamespace(outputs=[0] * len(rows), probabilities=[])


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=4)
@given(tables())
def test_a_model_gets_the_texts_as_they_were_written_in_training_and_in_scoring(form, table):
    frame, positive = table
    data = written(frame, form)
    expected = Counter(plainly_read(frame, data, form).text)
    own = load(data, spurious_function=has_often, positive=positive)
    assert Counter(own.rows.table["text"].to_pylist()) == expected

    model = Recorder(list(own.table.labels.names.values()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pib_bench.shortcuts.check.classifier.TrainedClassifier", lambda *_: model)
        check("recorder", data=data, label_map={model.labels[0]: model.labels[0]}, quiet=True)
    assert Counter(model.texts[: expected.total()]) == expected


@settings(max_examples=25)
@given(
    tables(), st.lists(st.tuples(st.sampled_from(FORMATS), st.sampled_from(ID_TYPES)), min_size=2, max_size=2)
)
def test_ids_match_across_files_of_any_formats_and_types(table, files):
    frame, _ = table
    # No text is in both files, so only the ids relate them. Users 5 to 9 are in both.
    rng = random.Random(0)
    train = frame.assign(text=[nonsense(rng) for _ in range(len(frame))])
    train["user"] = [None if n == 0 else files[0][1](n % 10) for n in range(len(train))]
    frame = frame[frame.text.str.len() > 20].drop_duplicates("text").reset_index(drop=True)
    users = 5 + frame.index % 20
    test = frame.assign(user=list(map(files[1][1], users)))
    test_data = written(test, files[1][0])
    expected = plainly_read(test, test_data, files[1][0])
    expected = expected[expected.user.astype(float) >= 10]
    result = checked(
        written(train, files[0][0]), test_data=test_data, group_column="user", label_map=identity(expected)
    )
    assert (result.overall.rows, result.overall.accuracy) == plain_score(expected)


def identity(frame):
    """A `label_map` that confirms the order of the labels, which chance may put in doubt on a few rows."""
    label = frame.guess.tolist()[0]
    return {label: label}


def without_locations(value):
    """Drop what says where a row is in the file, and sort the rows that are listed in the file's order."""
    if isinstance(value, list):
        return list(map(without_locations, value))
    if not isinstance(value, dict):
        return value
    kept = {
        key: without_locations(item)
        for key, item in value.items()
        if key not in ("place", "notes", "warnings")
    }
    return kept | {"wrong": sorted(kept["wrong"], key=str)} if "wrong" in kept else kept


@settings(max_examples=8)
@given(tables(size=100), st.integers(0, 99))
def test_the_order_of_rows_changes_no_result(table, seed):
    frame, positive = table
    shortcut = {"spurious_function": has_often, "positive": positive}

    def results(data):
        outputs = [checked(data), checked(data, **shortcut), scan(data, quiet=True)]
        rows = [load(data, **shortcut, mix=mix).rows for mix in ("data", "paper")]
        return [without_locations(output.model_dump()) for output in outputs], [
            one.content_hash for one in rows
        ]

    assert results(frame.sample(frac=1, random_state=seed)) == results(frame)
