"""From a user's table to partitions and folds."""

import csv
import json
import random
from collections import Counter
from pathlib import Path

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import reviews, write_csv
from own_tables import EXTRA, ROWS, content, load, notes, write_json_lines
from pib_bench import PibBenchError, audit
from pib_bench.data import regex_search


@pytest.fixture
def clean():
    return content(write_csv("clean.csv", ROWS))


@pytest.mark.parametrize(("mix", "folds"), [(None, [20, 5, 25]), ("paper", [35, 5, 10])])
def test_partitions_folds_and_the_present_rate(mix, folds):
    own = load(write_csv("a.csv", reviews()), mix=mix)
    assert [own.size(name) for name in ("both", "neither", "s_only", "t_only")] == [100, 100, 50, 20]
    assert [own.sizes[fold, "s_only"] for fold in ("train", "validation", "test")] == folds
    assert own.s_only_rate == 0.2
    for row in own.rows.table.to_pylist():
        assert row["label"] == ("thanks" in row["text"]) == (row["partition"] in ("both", "t_only"))
        assert ("often" in row["text"]) == (row["partition"] in ("both", "s_only"))


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_file_reads_like_the_clean_one(clean, delimiter, quoting):
    rows = [(label, text, "") for text, label in reversed(ROWS)]
    rows.insert(5, ("", "", ""))
    path = Path(write_csv("b.csv", rows, (" Label", "TEXT", ""), delimiter=delimiter, quoting=quoting))
    path.write_bytes(b"\xef\xbb\xbfReviews, text and all\r\n\r\n" + path.read_bytes() + b"\r\n")
    assert content(path) == clean


def test_a_tsv_file_without_quoting_keeps_its_quotes(clean):
    Path("b.tsv").write_text("".join(f"{text}\t{label}\n" for text, label in [("text", "label"), *ROWS]))
    assert content("b.tsv") == clean


@pytest.mark.parametrize(
    "spelling",
    [
        ("FALSE", "TRUE"),
        ("0.0", "1.0"),
        ("0,0", "1,0"),
        ("0e+00", "1.00E+00"),
        ("No", "yes"),
        ("-1", "+1"),
        ("ham", "spam"),
    ],
)
def test_labels_in_any_spelling(clean, spelling):
    assert content(write_csv("b.csv", [(text, spelling[label]) for text, label in ROWS])) == clean


def test_other_formats_read_like_the_clean_file(clean):
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    frame.to_parquet("b.parquet")
    Path("b.jsonl").write_text("\n".join(json.dumps({"Text": t, "label": bool(n)}) for t, n in ROWS))
    named = datasets.Dataset.from_pandas(frame).cast_column(
        "label", datasets.ClassLabel(names=["cold", "warm"])
    )
    Path("repository").mkdir()
    named.to_parquet("repository/test.parquet")
    with_gap = pd.concat([frame, pd.DataFrame([{"text": "unlabelled"}])])
    for data in ("b.parquet", "b.jsonl", with_gap, named.shuffle(1)):
        assert content(data) == clean
    assert content("repository", data_split="test", positive="warm") == clean


def test_another_encoding_is_read_on_request(clean):
    Path("b.csv").write_bytes(Path("clean.csv").read_text(encoding="utf-8").encode("cp1252"))
    with pytest.raises(PibBenchError, match="`encoding`"):
        load("b.csv")
    assert content("b.csv", encoding="cp1252") == clean


@given(
    st.lists(st.text(' \t\n",;ab', min_size=1).map(lambda text: f"x{text}y"), max_size=4),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_writes_comes_back(tmp_path_factory, texts, delimiter):
    rows = reviews(3, 3, 1, 1) + [(f"{text}{number}", 0) for number, text in enumerate(texts)]
    path = write_csv(tmp_path_factory.mktemp("csv") / "a.csv", rows, delimiter=delimiter)
    assert sorted((row["text"], row["label"]) for row in content(path)) == sorted(rows)


def test_the_shortcut_as_a_column_or_a_function(clean):
    marked = [(text, label, "YES" if "often" in text else "no") for text, label in ROWS]
    assert content(write_csv("b.csv", marked, ("text", "label", "cue")), spurious_column="cue") == clean
    assert content("clean.csv", spurious_function=lambda text: "often" in text) == clean


# As it is, a partition of about 150 rows gives a third of them to testing, and a tenth to validation.
@pytest.mark.parametrize(("mix", "trained"), [("paper", 420), ("data", 340)])
def test_pairs_that_share_a_premise_share_a_fold(mix, trained):
    rng = random.Random(0)
    hypotheses = ["The dog ran.", "the DOG", "a cat ran", "dog barked"]
    rows = [(f"the dog {n} ran", second, rng.randrange(2)) for n in range(150) for second in hypotheses]
    path = write_csv("nli.csv", rows, ("premise", "hypothesis", "label"))
    columns = {"text_column": "premise", "pair_column": "hypothesis"}
    found = content(path, **columns, spurious_overlap=True, positive=1, mix=mix)
    pairs = [(*row["text"].split("\x1f"), row) for row in found]
    assert len({(first, row["fold"]) for first, _, row in pairs}) == 150
    assert {second for _, second, row in pairs if row["partition"] in ("both", "s_only")} == set(
        hypotheses[:2]
    )
    assert Counter(row["fold"] for row in found)["train"] == pytest.approx(trained, abs=40)


def test_repeats_and_conflicts_are_kept_together_and_a_conflict_fails_the_audit():
    rows = reviews()
    write_csv("a.csv", [*rows, (rows[0][0].replace(" ", "  "), 1), (rows[1][0], 0), ("", 1)])
    (result,) = audit(data="a.csv", spurious_regex="often")
    assert len(result.faults) == 1
    assert rows[1][0] in result.faults[0]
    assert (result.own.size("both"), result.own.size("s_only")) == (101, 51)
    assert [row.place.number for row in result.own.table.left_out] == [274]
    assert len({(" ".join(row.text.split()), row.fold) for row in result.own.placed}) == len(rows)


def test_a_shortcut_that_goes_with_the_other_label():
    path = write_csv("a.csv", [(text, 1 - label) for text, label in ROWS])
    with pytest.raises(PibBenchError, match=r"goes with the other label.*positive='0'"):
        load(path)
    assert content(path, positive="0") == content(write_csv("clean.csv", ROWS))
    assert notes(path, positive=1).startswith("Warning: The shortcut goes with the other label")


def test_a_third_class_counts_as_negative_only_on_request(clean):
    path = write_csv("a.csv", [(text, label or ("no", "maybe")[len(text) % 2]) for text, label in ROWS])
    with pytest.raises(PibBenchError, match="has 3 labels"):
        load(path)
    assert content(path, positive=1) == clean


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ("one, two,1\n", {}, "line 276: 3 cells under 2 columns"),
        ('"unclosed,1\n', {}, "line 276: unexpected end"),
        ("Total,170\n", {}, "has 3 labels.*'170', on 1 row, such as line 276"),
        pytest.param("x" * 100_001 + ",1\n", {}, "line 276: a text is over the limit", id="long"),
        ("".join(f"text {n},yes\n" for n in range(9)), {"positive": 1}, "Spell each label one way"),
        ("", {"text_column": "sentence"}, "no column 'sentence'. It has 'text', 'label'"),
        ("", {"spurious_regex": "("}, "not a regular expression"),
        ("", {"spurious_regex": "a{99999999999999999999}"}, "not a regular expression"),
        ("", {"spurious_regex": "(" * 2000 + ")" * 2000}, "not a regular expression"),
        (
            "",
            {"spurious_function": lambda text: 1 / 0},
            "line 2: `spurious_function` failed with ZeroDivision",
        ),
        ("", {"spurious_function": lambda first, second: True}, "failed with TypeError"),
        ("", {"spurious_function": "often"}, "not callable"),
        ("", {"spurious_function": lambda text: text.find("often")}, "returned -1, not True or False"),
        ("", {"spurious_regex": "zebra"}, "holds in no row"),
        ("", {"spurious_column": "text"}, "line 2: the shortcut's column holds 1 or 0"),
        ("", {"spurious_overlap": True}, "`pair_column`"),
        ("", {"spurious_regex": None}, "in one way"),
        ("", {"mix": "mine"}, "Unknown mix 'mine'. Use data or paper"),
        ("", {"positive": "good"}, "No row has the label 'good'"),
        ("", {"encoding": "nope"}, "Unknown encoding"),
        ("", {"tasks": "sva-*"}, "takes the place of `tasks`"),
    ],
)
def test_bad_input_is_named(extra, options, message):
    with Path(write_csv("a.csv", ROWS)).open("a") as file:
        file.write(extra)
    with pytest.raises(PibBenchError, match=message):
        load("a.csv", **options)


def test_missing_labels_are_left_out(clean):
    assert (
        content(
            write_csv("b.csv", ROWS + [(f"often {n}", ("NA", "#REF!")[n % 2]) for n in range(30)]), positive=1
        )
        == clean
    )


def test_a_typed_row_does_not_change_how_a_quoted_tsv_is_read():
    with Path(write_csv("b.tsv", ROWS, delimiter="\t")).open("a") as file:
        file.write('a 12" pizza\t0\n')
    assert content("b.tsv") == content(write_csv("a.csv", [*ROWS, ('a 12" pizza', 0)]))


def test_mirrored_pairs_share_a_fold():
    rows = [(*pair, label) for text, label in reviews() for pair in ((text, text[::-1]), (text[::-1], text))]
    found = content(write_csv("a.csv", rows, ("text", "other", "label")), pair_column="other")
    assert len({(min(row["text"].split("\x1f")), row["fold"]) for row in found}) == len(rows) / 2


def test_a_class_name_wins_over_an_index():
    data = datasets.Dataset.from_list([{"text": text, "label": 1 - label} for text, label in ROWS])
    named = data.cast_column("label", datasets.ClassLabel(names=["1", "2"]))
    assert content(named.sort("label", reverse=True), positive="1") == content(write_csv("a.csv", ROWS))


def test_copies_that_disagree_on_the_shortcut_are_a_fault():
    marked = [(text, label, int("often" in text)) for text, label in ROWS]
    path = write_csv("a.csv", [*marked, (*ROWS[0], 0)], ("text", "label", "cue"))
    assert "2 rows whose text also has" in audit(data=path, spurious_column="cue")[0].faults[0]


def test_a_straight_apostrophe_finds_a_curly_one():
    path = write_csv("a.csv", [(text.replace("often", "isn\u2019t"), label) for text, label in reviews()])
    assert load(path, spurious_regex="n't").size("both") == 100


def test_classes_are_read_by_name_and_not_by_their_order():
    rows = [{"text": text, "label": 1 - label, "cue": int("often" not in text)} for text, label in reviews()]
    data = datasets.Dataset.from_list(rows)
    for column in ("label", "cue"):
        data = data.cast_column(column, datasets.ClassLabel(names=["yes", "no"]))
    assert content(data, spurious_column="cue") == content(write_csv("a.csv", reviews()))


def test_other_class_names_go_by_their_numbers():
    rows = [{"text": text, "label": label, "cue": int("often" in text)} for text, label in reviews()]
    data = datasets.Dataset.from_list(rows).cast_column(
        "cue", datasets.ClassLabel(names=["absent", "present"])
    )
    assert content(data, spurious_column="cue") == content(write_csv("a.csv", reviews()))


def test_a_declared_class_may_be_rare():
    rows = [{"text": text, "label": label} for text, label in [*reviews(), ("the odd one", 2)]]
    data = datasets.Dataset.from_list(rows).cast_column("label", datasets.ClassLabel(names=["a", "b", "c"]))
    assert load(data, positive="b").size("neither") == 101


def test_a_trailing_comma_in_the_header_never_cuts_a_text():
    Path("a.csv").write_text("label,text,\n1,often, we agree\n")
    with pytest.raises(PibBenchError, match="line 2: 3 cells under 2 columns"):
        load("a.csv")


def test_rows_keep_the_hash_that_the_first_release_gave_them():
    assert (
        load(write_csv("a.csv", ROWS), mix="paper").rows.content_hash
        == "8fd0fd467b3eee30c70966fb2b283bb97987019e7c8b86f3e897992c87bd478c"
    )


@pytest.mark.parametrize("classes", [(0, 1), ("ham", "spam")])
@pytest.mark.parametrize("many", [1, 30])
def test_minus_one_can_mean_no_label(clean, classes, many):
    path = write_csv("a.csv", [(t, classes[y]) for t, y in ROWS] + [(text, -1) for text in EXTRA[:many]])
    said = {"minus_one": "unlabelled"}
    assert content(path, **said) == content(path, positive=classes[1], **said) == clean
    assert f"Warning: Left out {many} row" in notes(path, **said)


def test_a_quoted_text_whose_lines_look_like_rows_needs_a_word_from_the_user():
    path = write_csv("a.csv", [*ROWS, ("a,1\nb,0\nc", 1)])
    with pytest.raises(PibBenchError, match=r"line 276.*quoting='none'.*quoting='standard'"):
        load(path)
    assert "a,1\nb,0\nc" in [row["text"] for row in content(path, quoting="standard")]


@pytest.mark.parametrize(
    ("negatives", "positive"),
    [([-1], 1), ([-1] * 200 + [7], 1), ([-2, -1, 0], 1), ([0, 1], -1), (["a", "b"], "NA")],
)
def test_minus_one_and_na_can_be_classes(clean, negatives, positive):
    rows = [(text, positive if y else negatives[n % len(negatives)]) for n, (text, y) in enumerate(ROWS)]
    assert content(write_csv("a.csv", rows), positive=positive) == clean


def test_a_lack_of_labels_says_what_was_left_out():
    with pytest.raises(PibBenchError, match=r"two labels.*153 rows"):
        load(write_csv("a.csv", [(text, 1 if label else "NA") for text, label in ROWS]))


def test_a_list_is_positive_if_it_holds_the_label_and_unlabelled_if_empty(clean):
    lists = [[["other"], ["other", "late"]], [["refund"], ["late", "refund"]]]
    rows = [(text, lists[y][n % 2]) for n, (text, y) in enumerate(ROWS)] + [(text, []) for text in EXTRA]
    records = [{"text": text, "label": label} for text, label in rows]
    classes = datasets.List(datasets.ClassLabel(names=["other", "late", "refund"]))
    declared = datasets.Dataset.from_list(records).cast_column("label", classes)
    for data in (
        write_json_lines("a.jsonl", records),
        write_csv("a.csv", rows),
        declared,
        declared.to_pandas(),
    ):
        assert content(data, positive=2 if isinstance(data, pd.DataFrame) else "refund") == clean
    assert content("a.jsonl", positive="['refund']") == clean


def test_a_one_hot_label_is_named_whole(clean):
    assert content(write_csv("a.csv", [(t, [1 - y, y]) for t, y in ROWS]), positive="[0, 1]") == clean


@pytest.mark.parametrize(
    ("positives", "negatives"),
    [
        (["money back", "Money Back", " MONEY BACK "], ["other"]),
        (["caf\u00e9", "cafe\u0301"], ["bar"]),
        (["A"], ["A+", "A-"]),
        (["15"], ["1.5", "1-5", "-15"]),
        (["1"], ["0", "1,000"]),
    ],
)
def test_every_spelling_of_the_positive_label_counts_and_no_other_label(clean, positives, negatives):
    rows = [
        (text, (negatives, positives)[y][n % len((negatives, positives)[y])])
        for n, (text, y) in enumerate(ROWS)
    ]
    assert content(write_csv("a.csv", rows), positive=positives[0]) == clean


@pytest.mark.parametrize(
    "spellings",
    [
        *(
            ("money back", other)
            for other in ("Money_Back", "money-back.", "'money  back'", "money back\u200b")
        ),
        ("1000", "1,000"),
        ("1", "1.000"),
        ("1", "TRUE"),
    ],
)
def test_spellings_that_may_be_one_label_or_two_need_a_word_from_the_user(spellings):
    rows = [(text, spellings[n % 2] if y else "other") for n, (text, y) in enumerate(ROWS)]
    path = write_csv("a.csv", rows)
    with pytest.raises(PibBenchError, match="exact_labels"):
        load(path, positive=spellings[0])
    positives = {
        row["text"] for row in content(path, positive=spellings[0], exact_labels=True) if row["label"]
    }
    assert positives == {text for text, label in rows if label == spellings[0]}


def test_rare_labels_and_near_misses_are_noted(clean):
    path = write_csv(
        "a.csv", [(text, "refund" if y else f"class {n % 60}") for n, (text, y) in enumerate(ROWS)]
    )
    assert content(path, positive="refund") == clean
    assert "Rare labels, on under 2% of the rows: 60" in notes(path, positive="refund")
    write_csv(path, [*((text, ("other", "refund")[y]) for text, y in ROWS), ("a slip", "refnud")])
    assert "'refnud', on 1 row, such as line 276" in notes(path, positive="refund", exact_labels=True)


def test_a_runaway_regex_is_stopped_and_named(monkeypatch):
    monkeypatch.setattr(regex_search, "SECONDS", 0.2)
    with pytest.raises(PibBenchError, match=r"spurious_regex=.*please.* was stopped"):
        load(write_csv("a.csv", [("a" * 60, 0), *ROWS]), spurious_regex=r"(\w+\s?)+please")
