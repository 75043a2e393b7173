"""`check` against counts by hand, and against `transformers.pipeline`."""

import csv
import json
import math
from pathlib import Path

import pandas
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from helpers import reviews, write_csv
from pib_bench import Evaluation, PibBenchError, check
from pib_bench.data.labels import Labels
from pib_bench.executors.interface import load_verified_backbone
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.shortcuts.label_map import map_labels
from tiny_models import save_marked_bert, save_tokenizer, tiny_config

HEADER = ("text", "label", "guess")
NAMES = ("ham", "spam")
OFTEN = {"spurious_regex": r"\boften\b", "positive": "spam", "quiet": True}
SIZES = {"both": 100, "neither": 100, "s_only": 50, "t_only": 20}


def guessed(sizes=SIZES, **wrong):
    """Rows with a prediction, which is wrong on so many of each partition."""
    misses = [number < wrong.get(name, 0) for name, size in sizes.items() for number in range(size)]
    rows = zip(reviews(**sizes), misses, strict=True)
    return [(text, NAMES[label], NAMES[label ^ miss]) for (text, label), miss in rows]


def checked(rows, header=HEADER, **options):
    return check(data=write_csv("rows.csv", rows, header), prediction_column="guess", **OFTEN | options)


def counts(result):
    return {name: (found.correct, found.rows) for name, found in result.partitions.items()}


def test_the_figures_and_files_are_those_worked_out_by_hand(cli):
    rows = guessed(both=5, s_only=30, t_only=2)
    write_csv("rows.csv", rows, HEADER)
    code, printed = cli(
        *("check", "--data", "rows.csv", "--prediction-column", "guess", "--spurious-regex", "often"),
        *("--output", "check.json", "--wrong-rows", "wrong.csv"),
    )
    assert code == 0
    assert "The worst group is s_only, the rows labelled 'ham' despite the shortcut: 20 of 50" in printed
    result = json.loads(Path("check.json").read_text(), parse_constant=pytest.fail)
    assert (result["worst"], result["verdict"]) == ("s_only", "worse")
    z = 1.959964
    for name, share in {"both": 0.95, "neither": 1, "s_only": 0.4, "t_only": 0.9}.items():
        n, found = SIZES[name], result["partitions"][name]
        reach = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))
        wilson = [(share + z**2 / (2 * n) + sign * reach) / (1 + z**2 / n) for sign in (-1, 1)]
        assert [found["rows"], found["accuracy"], *found["interval"]] == pytest.approx([n, share, *wilson])
    wrong = list(csv.DictReader(Path("wrong.csv").read_text().splitlines()))
    assert [row["partition"] for row in wrong] == ["s_only"] * 30 + ["t_only"] * 2 + ["both"] * 5
    for row in wrong:
        assert rows[int(row["place"].split()[-1]) - 2] == (row["text"], row["label"], row["predicted"])


@pytest.mark.parametrize(
    ("sizes", "wrong", "verdict", "words"),
    [
        (dict.fromkeys(SIZES, 200), {}, "even", "no sign"),
        (SIZES | {"s_only": 3}, {}, "unclear", "'ham' despite the shortcut (you have 3)"),
        (SIZES | {"t_only": 0}, {}, "unclear", "No row is labelled 'spam' without the shortcut"),
        (SIZES, {"t_only": 10}, "worse", "more rows labelled 'spam' without the shortcut"),
    ],
)
def test_the_verdict_says_how_sure_it_is(sizes, wrong, verdict, words, capsys):
    assert checked(guessed(sizes, **wrong), quiet=False).verdict == verdict
    assert words in " ".join(capsys.readouterr().out.split())


def test_one_other_class_for_another_is_wrong_too():
    rows = [*guessed(), ("often eggs", "eggs", "ham"), ("just eggs", "eggs", "eggs")]
    found = counts(checked(rows))
    assert (found["s_only"], found["neither"]) == ((50, 51), (101, 101))


@pytest.mark.parametrize("way", ["split_column", "validation", "test_data", "frames"])
def test_only_test_rows_are_checked_and_only_they_need_predictions(way):
    test = guessed(s_only=30)
    train = [(f"another {n}", label) for n, (_, label, _) in enumerate(test)] + [test[0][:2]]
    if way == "test_data":
        result = checked(train, HEADER[:2], test_data=write_csv("test.csv", test, HEADER))
    elif way == "frames":
        tables = pandas.DataFrame(train, columns=HEADER[:2]), pandas.DataFrame(test, columns=HEADER)
        result = check(data=tables[0], test_data=tables[1], prediction_column="guess", **OFTEN)
    else:
        rows = [(*row, "", "train") for row in train]
        rows += [(*row, "test" if way == "split_column" else "dev") for row in test]
        result = checked([*rows, ("unlabelled", "", "", "test")], (*HEADER, "part"), split_column="part")
    assert counts(result) == {
        "both": (99, 99),
        "neither": (100, 100),
        "s_only": (20, 50),
        "t_only": (20, 20),
    }
    assert any("Left out 1 row with the text or group of a training row" in note for note in result.notes)


def test_test_rows_of_a_group_that_was_trained_on_are_left_out():
    rows = [(*row, n // 10, "train" if n in (0, 100) else "test") for n, row in enumerate(guessed())]
    found = checked(rows, (*HEADER, "story", "part"), group_column="story", split_column="part")
    assert [part.rows for part in found.partitions.values()] == [90, 90, 50, 20]
    assert [part.effective_rows for part in found.partitions.values()] == [9, 9, 5, 2]


@pytest.mark.parametrize(
    ("theirs", "yours", "given", "expected"),
    [
        (["SPAM", "Ham"], ["ham", "spam"], None, ["spam", "ham"]),
        (["1", "0"], ["0", "1"], None, ["1", "0"]),
        (["NEGATIVE", "POSITIVE"], ["0", "1"], None, ["0", "1"]),
        (["ham", "eggs", "spam"], ["ham", "spam"], None, ["ham", None, "spam"]),
        (["LABEL_0", "LABEL_1"], ["ham", "spam"], {"LABEL_0": "spam", 1: "ham"}, ["spam", "ham"]),
        (["POSITIVE", "NEGATIVE"], ["0", "1"], None, None),
        (["LABEL_0", "LABEL_1"], ["ham", "spam"], None, None),
        (["LABEL_0", "LABEL_1"], ["1", "2"], None, None),
    ],
)
def test_labels_are_matched_or_refused_and_never_guessed(theirs, yours, given, expected):
    arguments = theirs, Labels(dict(zip(yours, yours, strict=True))), given, True
    if expected is None:
        with pytest.raises(PibBenchError, match="Cannot tell which"):
            map_labels(*arguments)
    else:
        assert map_labels(*arguments).yours == expected


def test_labels_that_seem_to_be_swapped_are_refused_until_they_are_mapped():
    rows = [(text, label, f"LABEL_{1 - label}") for text, label in reviews()]
    with pytest.raises(PibBenchError, match="would give 100% accuracy"):
        checked(rows, positive=1)
    swapped = [(text, NAMES[label], NAMES[1 - label]) for text, label in reviews()]
    with pytest.raises(PibBenchError, match="label_map"):
        checked(swapped)
    assert checked(swapped, label_map={"ham": "ham"}).overall.correct == 0
    assert checked(swapped, label_map={"ham": "spam", "spam": "ham"}).overall.correct == 270
    assert checked(rows, positive=1, label_map={"LABEL_0": 1, "LABEL_1": 0}).overall.correct == 270


@pytest.mark.parametrize(
    ("guess", "options", "message"),
    [
        ("", {}, "1 row with no prediction, such as line 272"),
        ("NaN", {}, "1 row with no prediction, such as line 272"),
        ("0.73", {}, "Cannot tell which"),
        ("ham", {"model": "lstm"}, "Give either"),
        ("ham", {"label_map": {"ham": "jam"}}, "your labels are"),
        ("ham", {"wrong_rows": "rows.csv"}, "is an input"),
        ("ham", {"output": "rows.csv"}, "is an input"),
        ("ham", {"output": "same", "wrong_rows": "same"}, "different names"),
    ],
)
def test_bad_input_is_refused(guess, options, message):
    with pytest.raises(PibBenchError, match=message):
        checked([*guessed(), ("one more", "ham", guess)], **options)


def save_classifier(architecture, folder, **changes):
    """A random one, whose weights are large enough for its answers to vary with the text."""
    if architecture == "bert":
        changes["vocab_size"] = len(save_marked_bert(folder)[1])
    else:
        save_tokenizer(folder)
    torch.manual_seed(0)
    labels = {"id2label": {0: "SPAM", 1: "HAM"}, "initializer_range": 1.0}
    config = tiny_config(architecture, **labels | changes)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return save_classifier("bert", tmp_path_factory.mktemp("classifier"))


def some_rows():
    """Of several lengths."""
    rows = enumerate(reviews(15, 15, 10, 10))
    return [(text + " of the king" * (number % 3), NAMES[label]) for number, (text, label) in rows]


def piped(folder, inputs):
    found = [answer["label"].lower() for answer in pipeline("text-classification", str(folder))(inputs)]
    assert len(set(found)) == 2
    return found


@pytest.mark.parametrize(("architecture", "changes"), [("bert", {}), ("gpt2", {"pad_token_id": None})])
def test_predictions_and_flips_are_the_pipelines(architecture, changes, tmp_path, caplog):
    folder, rows = save_classifier(architecture, tmp_path / "model", **changes), some_rows()
    result = check(folder, data=write_csv("rows.csv", rows), **OFTEN)
    texts = [text for text, _ in rows]
    edits = [text.removeprefix("often ") if "often" in text else f"often {text}" for text in texts]
    answers = piped(folder, texts + edits)
    before, after = answers[: len(rows)], answers[len(rows) :]
    wrong = {text: guess for (text, label), guess in zip(rows, before, strict=True) if guess != label}
    assert {row.text: row.predicted for row in result.wrong} == wrong
    for edit, had_it in {"added": False, "removed": True}.items():
        flips = [
            new
            for t, old, new in zip(texts, before, after, strict=True)
            if ("often" in t) == had_it and old != new
        ]
        found = result.flips[edit]
        assert (found.word, found.rows, found.flipped) == ("often", 25, len(flips))
        assert (found.to_label, found.from_label) == (flips.count("spam"), flips.count("ham"))
    assert any(found.flipped for found in result.flips.values())
    assert "classification head" not in caplog.text


def test_pairs_and_a_model_in_memory_are_read_as_the_pipeline_reads_them(classifier):
    rows = [(text, " ".join(text.split()[:1:-1]), label) for text, label in some_rows()]
    guesses = piped(classifier, [{"text": text, "text_pair": pair} for text, pair, _ in rows])
    result = check(
        AutoModelForSequenceClassification.from_pretrained(classifier),
        tokenizer=AutoTokenizer.from_pretrained(classifier),
        data=write_csv("rows.csv", rows, ("text", "pair", "label")),
        pair_column="pair",
        **OFTEN,
    )
    wrong = {row[:2]: guess for row, guess in zip(rows, guesses, strict=True) if guess != row[2]}
    assert wrong
    assert {(row.text, row.pair): row.predicted for row in result.wrong} == wrong
    # Or else the second text might not have been read.
    alone = pipeline("text-classification", str(classifier))([text for text, _, _ in rows])
    assert guesses != [answer["label"].lower() for answer in alone]


def test_a_long_text_is_cut_and_a_shortcut_that_is_no_word_is_not_edited(classifier):
    rows = [*some_rows(), ("king " * 600, "ham")]
    options = OFTEN | {"spurious_regex": r"^\S+(\s+\S+){0,5}$"}
    result = check(classifier, data=write_csv("rows.csv", rows), **options)
    assert (result.overall.rows, result.flips) == (51, {})
    assert any("Cut 1 row" in note for note in result.notes)


def test_a_model_without_a_trained_head_is_refused(bert, tmp_path):
    data = write_csv("rows.csv", some_rows())
    scorer = save_classifier("bert", tmp_path / "scorer", id2label={0: "score"})
    for model, message in {
        bert: "no trained head",
        "lstm": "no trained head",
        scorer: "gives scores",
    }.items():
        with pytest.raises(PibBenchError, match=message):
            check(model, data=data, **OFTEN)


def test_evaluate_says_once_that_it_drops_a_trained_head(classifier, bert, caplog):
    evaluation = Evaluation(classifier, protocol="smoke", workers=1, save=False, quiet=True)
    load_verified_backbone(
        ModelSpec(str(classifier)), evaluation._runner.session.backbone.info.weights_hash, "cpu", 1
    )
    for spec in (ModelSpec(str(bert)), ModelSpec(str(classifier), random_init=True)):
        load_backbone(spec, torch.device("cpu"))
    assert caplog.text.count("has a trained classification head") == 1
    assert "use `check`" in caplog.text
