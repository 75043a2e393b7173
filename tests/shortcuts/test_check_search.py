"""`check` with no shortcut named: planted faults, the test behind it by brute force, and its files."""

import csv
import json
import math
import random
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification

from helpers import reviews, write_csv
from pib_bench import CheckSearch, PibBenchError, check
from pib_bench.stats.association import cochran_mantel_haenszel
from tiny_models import save_tokenizer, tiny_config

WORDS = ["".join(letters) for letters in product("bdfgk", "aeiou", "xz")]
LABELS = ["ham", "spam", "eggs"]


def table(fault, classes=2, size=1500):
    """A fifth of the rows have "often", and a tenth of all answers are wrong. `fault` changes some more."""
    rng, labels, rows = random.Random(0), LABELS[:classes], []
    for _ in range(size):
        label, cue, shop = rng.choice(labels), rng.random() < 0.2, rng.choice("ab")
        other = rng.choice([one for one in labels if one != label])
        guess = other if rng.random() < 0.1 else label
        guess = (rng.random() < 0.4 and fault(cue, shop, other)) or guess
        words = [
            *rng.sample(WORDS, 7),
            "often" if cue else "seldom" if rng.random() < 0.3 else rng.choice(WORDS),
        ]
        rows.append((" ".join(rng.sample(words, 8)), label, guess, shop))
    return pandas.DataFrame(rows, columns=["text", "label", "guess", "shop"])


def searched(data, **options):
    return check(data=data, prediction_column="guess", quiet=True, **options)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("fault", "feature", "verdict"),
    [
        (lambda cue, shop, other: cue and "spam", "the word 'often'", "worse"),
        (lambda cue, shop, other: cue and other, "the word 'often'", "hard_rows"),
        (lambda cue, shop, other: shop == "b" and other, "the column 'shop' is 'b'", "hard_rows"),
    ],
)
def test_a_planted_fault_is_the_one_finding_and_its_options_give_its_figures(
    fault, feature, verdict, classes
):
    data = table(fault, classes)
    (found,) = searched(data).findings
    assert (found.feature, found.verdict) == (feature, verdict)
    cued = data.text.str.contains("often") if "word" in feature else data.shop == "b"
    assert (found.rows, found.with_cue.correct) == (cued.sum(), (data.label == data.guess)[cued].sum())
    assert searched(data, **found.keywords).partitions == found.partitions
    assert verdict != "worse" or found.label == "spam"


def test_a_classifier_that_errs_at_random_or_never_is_not_accused():
    data = table(lambda *_: None)
    assert searched(data).findings == searched(data.assign(guess=data.label)).findings == []


def test_a_cue_that_only_marks_a_hard_class_is_no_finding():
    rng = random.Random(0)
    data = table(lambda *_: None)
    data["label"] = [
        "spam" if rng.random() < (0.9 if "often" in text else 0.1) else "ham" for text in data.text
    ]
    data["guess"] = ["ham" if rng.random() < 0.4 else label for label in data.label]
    assert searched(data).findings == []


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 1)), min_size=2, max_size=10))
def test_the_p_value_is_the_share_of_all_draws_within_strata_that_hold_as_many(rows):
    chosen, outcome, strata = map(np.array, zip(*rows, strict=True))
    draws = [combinations(outcome[strata == one], chosen[strata == one].sum()) for one in (0, 1)]
    totals = [sum(map(int, (*first, *second))) for first, second in product(*draws)]
    observed = (chosen & outcome).sum()
    expected = np.mean(np.array(totals) >= observed) if observed > np.mean(totals) + 1e-9 else 1
    assert math.exp(cochran_mantel_haenszel(chosen, outcome, strata).log_p) == pytest.approx(expected)


def test_the_command_leads_with_its_answer_writes_its_files_and_can_fail_a_build(cli):
    data = table(lambda cue, shop, other: cue and "spam")
    data.to_csv("a.csv", index=False)
    command = ["check", "--data", "a.csv", "--prediction-column", "guess"]
    code, printed = cli(*command, "--output", "c.json", "--predictions", "p.jsonl", "--wrong-rows", "w.csv")
    assert code == 0
    assert printed.startswith("The classifier's errors are associated with the word 'often'")
    found = CheckSearch.model_validate_json(Path("c.json").read_text())
    assert found.classes["ham"].correct == ((data.label == "ham") & (data.guess == "ham")).sum()
    saved = [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()]
    assert {row["text"]: row["predicted"] for row in saved} == dict(zip(data.text, data.guess, strict=True))
    assert (
        len(list(csv.DictReader(Path("w.csv").read_text().splitlines()))) == (data.label != data.guess).sum()
    )
    # About half of `s_only` are right.
    for named in ([], found.findings[0].options):
        codes = [
            cli(*command, *named, "--output", "c.json", "--fail-under", share)[0] for share in (0.5, 0.8)
        ]
        assert codes == [0, 3]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"fail_under": 80}, "such as 0.8"), ({"positive": "jam"}, "No row has"), ({"top": 0}, "1 or more")],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(PibBenchError, match=words):
        searched(table(lambda *_: None, size=50), **options)


def test_a_label_that_the_map_takes_away_is_wrong_whatever_its_name():
    data = table(lambda *_: None, size=50).assign(guess=lambda rows: rows.label)
    assert searched(data, label_map={"spam": None}).classes["spam"].correct == 0


def test_a_models_answers_are_kept_until_its_weights_change(monkeypatch):
    model = AutoModelForSequenceClassification.from_config(tiny_config("bert"))
    model.save_pretrained(save_tokenizer("model"))
    options = {"data": write_csv("a.csv", reviews()), "label_map": {0: 0, 1: 1}, "quiet": True}
    first = check("model", **options)
    monkeypatch.setattr("pib_bench.shortcuts.check.classifier.TrainedClassifier._settled_logits", None)
    assert check("model", **options) == first
    model.classifier.bias.data += 1
    model.save_pretrained("model")
    with pytest.raises(TypeError):
        check("model", **options)


def test_columns_that_were_made_from_the_predictions_are_not_tried():
    data = table(lambda *_: None)
    found = searched(data.assign(id=data.guess == "spam", correct=data.guess == data.label), fail_under=0.6)
    assert (found.findings, found.failed, sum("restate" in note for note in found.notes)) == ([], [], 2)


def test_errors_toward_a_label_that_no_row_has_are_a_lean():
    data = table(lambda cue, shop, other: cue and "spam").query("label == 'ham'")
    (found,) = searched(data).findings
    assert (found.verdict, found.label, searched(data, **found.keywords).verdict) == (
        "worse",
        "spam",
        "worse",
    )


def test_top_changes_neither_the_first_finding_nor_what_fails():
    data = table(lambda cue, shop, other: (cue and "spam") or (shop == "b" and other))
    whole, cut = searched(data, fail_under=0.6), searched(data, fail_under=0.6, top=1)
    assert (cut.findings, cut.more, cut.failed) == (whole.findings[:1], True, whole.failed)
    assert whole.failed


def test_many_classes_do_not_fail_by_chance():
    rng = random.Random(0)
    rows = [(f"row {n}", f"c{n % 150}", f"c{(n + (rng.random() < 0.18)) % 150}") for n in range(3000)]
    assert searched(pandas.DataFrame(rows, columns=["text", "label", "guess"]), fail_under=0.8).failed == []


def test_a_column_that_only_the_test_rows_have_is_tried():
    test = table(lambda cue, shop, other: shop == "b" and other)
    train = pandas.DataFrame({"text": ["one", "two"], "label": ["ham", "spam"]})
    assert [found.feature for found in searched(train, test_data=test).findings] == [
        "the column 'shop' is 'b'"
    ]
