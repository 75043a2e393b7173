"""Explanations of a model on a user's table."""

import itertools
import json
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import explained_models
from helpers import reviews, variant, write_csv
from own_tables import OFTEN, has_often, numbered
from pib_bench import PibBenchError, evaluate, explain
from pib_bench.data.folds import PlacedRow
from pib_bench.data.table import Row
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.context_ablation import edit_context
from pib_bench.explain.input_reduction import reduce_input
from pib_bench.explain.layer_probes import control_labels
from pib_bench.explain.sentences import join_words, table_sentences
from tiny_models import save_marked_bert, save_tiny

OPTIONS = {"protocol": "smoke", "quiet": True, "workers": 1}
ROWS = [(text, ("other", "refund")[label]) for text, label in reviews()]


def fine_tune(model, data, **options):
    return explained_models.fine_tune(model, None, data=data, **{"protocol": "quick"} | OPTIONS | options)


def frame(rows, columns=("text", "label")):
    return pd.DataFrame(rows, columns=list(columns))


@pytest.mark.parametrize("mix", ["data", "paper"])
def test_it_is_the_model_that_evaluate_measures(bert, mix, monkeypatch):
    monkeypatch.setattr("pib_bench.benchmark.runner.measure_speed", lambda *_: 0)
    changes = {"learning_rates": [1e-4, 3e-3], "dropout": True}
    protocol = variant(settings=changes, calibration={"tasks": ["npi-plural"], "rows": 32})
    options = {"spurious_function": has_often, "mix": mix, "protocol": protocol}
    entry = evaluate(bert, data=frame(ROWS), **OPTIONS | options)
    task = entry.tasks["own-data"]
    usual, highest = task.finding.rate if task.finding else 0, task.rates[-1].rate
    for rate_option, rate in [({}, usual), ({"rate": 0}, 0), ({"rate": round(highest, 3)}, highest)]:
        tuning = fine_tune(bert, frame(ROWS), **options | rate_option)
        (run,) = (run for run in entry.runs if run.rate == rate)
        summary = tuning.training_summary
        assert (summary.rate, summary.learning_rate) == (rate, entry.learning_rate)
        assert summary.errors == next(result.errors for result in task.rates if result.rate == rate)
        for part, digits in run.predictions.items():
            assert "".join(map(str, tuning.classifier.predict(tuning.job.tests[part]))) == digits
    assert (usual > 0) == (mix == "data")


def test_saliency_and_reduction_find_a_planted_shortcut():
    # Nothing but the shortcut bears on the label, and it has no counterexample of one kind.
    rows = [
        (f"{text.replace('thanks', 'blames')} {n}", y) for n, (text, y) in enumerate(reviews(90, 90, 3, 0))
    ]
    protocol = variant(settings={"learning_rates": [1e-3], "passes": 4})
    options = OPTIONS | {"data": frame(rows), "spurious_regex": "often", "protocol": protocol, "rows": 4}
    model = save_tiny("llama", "model")
    result = explain.saliency(model, **options)
    assert result.tuning.errors == {"both": 0, "neither": 0, "s_only": 1}
    assert result.shares["uniform"].s == pytest.approx(1 / 7)
    assert result.shares["integrated_gradients"].s > 3 / 7
    reduced = explain.reduce(model, **options)
    assert [(left.partition, left.only_s) for left in reduced.remains] == [
        ("both", 1),
        ("neither", None),
        ("s_only", 1),
    ]
    assert reduced.notes == ["There are fewer than 4 test rows to explain: 2 of s_only, 0 of t_only."]


TEXTS = st.text(" \r\n\u00a0ab\u0301'.,\"\u4e0d", max_size=12)


@settings(max_examples=300)
@given(st.lists(TEXTS, min_size=1, max_size=2).filter(any))
def test_a_row_is_explained_exactly_as_written(texts):
    sentence = as_sentence(texts)
    assert sentence.text == "\x1f".join(texts)
    assert set(edit_context(sentence, len(sentence.words), "")) == {sentence.text}
    if any(map(str.strip, texts)):
        assert all(word.split() == [word] for word in sentence.words)
        # An edit leaves the whitespace at the ends of each text.
        shuffled_texts = edit_context(sentence, 1, "").shuffled.split("\x1f")
        for text, shuffled in zip(texts, shuffled_texts, strict=True):
            assert shuffled.startswith(text.removesuffix(text.lstrip()))
            assert shuffled.endswith(text.removeprefix(text.rstrip()))


def as_sentence(texts, backbone=None):
    """Pass one test row with these texts through `table_sentences`."""
    row = PlacedRow(Row(tuple(texts), "label"), "both", "test")
    table = Mock(placed=[row], source=Mock(options={"spurious_regex": None}))
    (sentence,) = table_sentences(table, 1, backbone or Mock(count_too_long=lambda _: 0))
    return sentence


@pytest.mark.parametrize(
    "texts",
    [["  the nun\r\ncries \n"], [" the nun ", "\ncries  "], ["", " the nun"], ["the nun\n", ""], ["\n"]],
)
def test_words_keep_their_tokens_where_whitespace_has_tokens_too(texts):
    backbone = Mock(tokenize=lambda texts: [[0, *text.encode(), 1] for text in texts])
    classifier = Mock(backbone=backbone, tokenize=backbone.tokenize)
    sentence = as_sentence(texts)
    (tokens,) = backbone.tokenize([sentence.text])
    spans = TunedClassifier.word_spans(classifier, sentence.words, sentence.spaces, "")
    pieces = [bytes(tokens[span]).decode() for span in spans]
    assert [piece.lstrip() or piece for piece in pieces] == sentence.words
    assert "\x1f" not in "".join(pieces)


@pytest.mark.parametrize(
    ("texts", "read"),
    [
        (["\n aa bb cc dd ee "], "\n aa bb cc"),
        (["aa bb" + "\n" * 20], "aa bb" + "\n" * 20),
        (["", " aa bb cc dd ee"], "\x1f aa bb cc"),
        (["aa bb cc dd ee", " "], "aa bb cc\x1f "),
    ],
)
def test_a_long_text_keeps_its_whitespace_as_far_as_the_model_reads_it(texts, read):
    backbone = Mock(
        tokenize=lambda texts: [text[:10] for text in texts], count_too_long=lambda texts: len(texts[0]) > 10
    )
    assert as_sentence(texts, backbone).text == read


@pytest.mark.parametrize("is_pair", [False, True])
def test_every_method_gives_the_model_a_tables_texts_as_written(is_pair):
    save_marked_bert("model")
    shapes = itertools.cycle([" {}", "{}\r\n", "\t{} cafe\u0301  "])
    rows = [(next(shapes).format(text), label) for text, label in ROWS]
    if is_pair:
        rows = [(text, "", y) if n % 2 else ("", text, y) for n, (text, y) in enumerate(rows)]
        options = {"data": frame(rows, ("text", "pair", "label")), "pair_column": "pair"}
    else:
        rows += [(" \n" * n, "other") for n in range(1, 4)]
        options = {"data": frame(rows)}
    written = {"\x1f".join(row[:-1]) for row in rows}
    options |= OPTIONS | {"spurious_regex": "often", "positive": "refund", "near_copies": "apart"}
    for method in (explain.saliency, explain.reduce):
        result = method("model", **options, rows=2)
        assert result.sentences
        assert {sentence.text for sentence in result.sentences} <= written
    for method in (explain.context, explain.heads):
        assert method("model", **options, rows=2).tuning.errors == result.tuning.errors


def test_related_rows_are_explained_and_probed_once():
    # Each group has a row in every partition.
    rows = [(text, label, n % 60) for n, (text, label) in enumerate(numbered(60, 60, 60, 60))]
    options = OFTEN | {"group_column": "group", "near_copies": "apart"}
    data = frame(rows, ("text", "label", "group"))
    sentences = fine_tune("lstm", data, **options, rows=100, protocol="smoke").sentences()
    assert len({sentence.words[-1] for sentence in sentences}) == len(sentences)
    assert len({sentence.partition for sentence in sentences}) == 4
    assert explain.layers("lstm", data=data, **options, rows=100, quiet=True).uniform_bits <= 2 * 60 / 4


def test_a_pair_stays_a_pair_whichever_words_go():
    words, spaces = ["a", "king", ",", "no", "nun", "!"], ["", " ", "", "\x1f", "\n", ""]
    assert join_words(words, spaces) == "a king,\x1fno\nnun!"
    kept = ([1, 4], [0, 2], [3, 5])
    assert [join_words(words, spaces, positions) for positions in kept] == [
        "king\x1fnun",
        "a ,\x1f",
        "\x1fno\n!",
    ]


def pair_table(first="the king-nun often cries,", last=""):
    rows = [(f"{first} {n}", f"{text}{last}.", label) for n, (text, label) in enumerate(ROWS)]
    return {"data": frame(rows, ("text", "pair", "label")), "pair_column": "pair", "spurious_in": "pair"}


@pytest.mark.parametrize("has_special_tokens", [True, False])
def test_a_pairs_words_have_the_tokens_that_the_tokenizer_gives_them(has_special_tokens):
    if has_special_tokens:
        save_marked_bert("model")
    else:
        save_tiny("gpt2", "model")
    tuning, tokenizer = (
        fine_tune("model", **pair_table(), spurious_regex="often"),
        AutoTokenizer.from_pretrained("model"),
    )
    tests = [text for texts in tuning.job.tests.values() for text in texts[:2]]
    assert [row.text for row in tuning.sentences()] == tests
    for row in tuning.sentences():
        (tokens,) = tuning.classifier.tokenize([row.text])
        spans = tuning.classifier.word_spans(row.words, row.spaces)
        assert [tokens[span] for span in spans] == tokenizer(row.words, add_special_tokens=False).input_ids
        # The first text has the word too, and is not searched.
        assert row.s_positions == ([6] if row.partition in ("both", "s_only") else [])


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_long_text_is_explained_as_far_as_the_model_reads_it(side):
    model = save_tiny("bert", "model", model_max_length=12, truncation_side=side)
    rows = [(text + " of us" * 9 + " cries", label) for text, label in ROWS]
    tuning = fine_tune(model, frame(rows), spurious_regex="often")
    row, whole = tuning.sentences()[0], tuning.job.tests["both"][0]
    assert row.words == (whole.split()[:12] if side == "right" else whole.split()[-12:])
    assert tuning.classifier.tokenize([row.text]) == tuning.classifier.tokenize([whole])
    assert (row.words_cut, row.s_positions) == (13, [0] if side == "right" else [])
    assert "In 8 of 8 rows the text is too long" in tuning.notes_on(tuning.sentences())[0]


def test_a_long_pair_loses_the_words_of_its_longer_text():
    _, tokenizer = save_marked_bert("model")
    tokenizer.model_max_length = 20
    tokenizer.save_pretrained("model")
    tuning = fine_tune("model", **pair_table("the nun", " of us" * 20), spurious_regex="often")
    row, whole = tuning.sentences()[0], tuning.job.tests["both"][0]
    assert tuning.classifier.tokenize([row.text]) == tuning.classifier.tokenize([whole])
    assert (len(row.words), row.s_positions) == (17, [3])


def test_a_long_text_is_reduced_in_few_passes():
    words, scored_texts = ["so"] * 150 + ["often"] + ["so"] * 249, []

    def margins(texts):
        scored_texts.extend(texts)
        return torch.tensor([1.0 if "often" in text else -1.0 for text in texts])

    assert reduce_input(margins, words, 1, ["", *" " * 399]) == [150]
    assert len(scored_texts) < 1200


@pytest.mark.parametrize("method", ["layers", "saliency", "reduce", "heads"])
def test_the_command_escapes_a_users_text(method, cli):
    save_tiny("bert", "model", model_max_length=60)
    odd = " \x1b[31m $\\frac{$ [bold] <x> isn\u2019t"
    rows = [
        (text + odd + " us" * 70 * (y == "other"), y.replace("refund", "$\\frac{\x07$")) for text, y in ROWS
    ]
    write_csv("$^^a$.csv", rows)
    data = ("--data", "$^^a$.csv", "--spurious-regex", "often", "--rows", 8 if method == "layers" else 1)
    training = () if method == "layers" else ("--protocol", "smoke")
    files = ("--output", "out.json", "--figure", "out.svg")
    code, printed = cli("explain", method, "--model", "model", *data, *training, *files)
    assert code == 0
    assert "\x1b" not in printed
    assert "\x07" not in printed
    assert "\\x07$'" in printed
    assert ("(the data as it is)" in printed) == (method != "layers")
    assert "t words" not in printed
    assert ElementTree.parse("out.svg").getroot().tag.endswith("svg")
    stored = json.loads(Path("out.json").read_text(encoding="utf-8"))
    assert stored["source"] == "$^^a$.csv"
    assert stored["table"]["labels"]["negative"] == "other"


def test_a_rate_of_0_on_the_command_line_is_not_the_default(cli):
    data = ("--data", write_csv("a.csv", ROWS), "--spurious-regex", "often", "--protocol", "smoke")
    assert "rate 0.0%\n" in cli("explain", "reduce", "--model", "lstm", *data, "--rows", 1, "--rate", 0)[1]


def test_default_names_differ_only_if_the_data_does():
    changed = [*ROWS[:130], ("the odd one", "other"), *ROWS[131:]]
    for rows in (ROWS, ROWS, changed):
        result = explain.layers(
            "lstm", data=frame(rows), spurious_function=lambda t: "often" in t, rows=8, quiet=True
        )
    assert len(list(Path("results/explain").glob("lstm.your-data.layers.*.json"))) == 2
    assert result.uniform_bits == 16


def test_a_shortcut_that_is_no_word_has_no_feature_tokens():
    options = OPTIONS | {"data": frame(ROWS), "rows": 1, "save": False}
    for shortcut, cause in [
        ({"spurious_function": has_often}, "takes a regex"),
        ({"spurious_regex": "^of.*"}, "none"),
    ]:
        result = explain.reduce("lstm", **options | shortcut)
        assert {left.only_s for left in result.remains} == {None}
        assert cause in result.notes[0]


def test_the_control_task_skips_a_lone_full_stop():
    labels = control_labels([f"a w{word} ." for word in range(20)])
    assert sum(labels) == 10


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("reduce", {"task": "npi-plural"}, "either `data` or `task`"),
        ("reduce", {"rate": 0.9, "protocol": "smoke"}, "a `rate` of at most 0.500, not 0.9"),
        ("reduce", {"data": None}, "`spurious_function` goes with `data`"),
        ("layers", {"data": frame(reviews(s_only=5))}, "has 5 rows of '0' with the shortcut"),
    ],
)
def test_refusals_come_before_training(method, options, message, cache):
    with pytest.raises(PibBenchError, match=message):
        getattr(explain, method)("lstm", **{"data": frame(ROWS), "spurious_function": has_often} | options)
    assert not (cache / "tuned").exists()


def test_perturbation_says_that_it_needs_a_grammar(cli):
    code, printed = cli("explain", "perturb", "--model", "lstm", "--data", "a.csv", "--spurious-regex", "x")
    assert code == 1
    assert "your own data has none" in printed
    with pytest.raises(PibBenchError, match="your own data has none"):
        explain.perturb("lstm", data="a.csv")
