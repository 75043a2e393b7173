"""`scan`, `check` and `fix` on tables with repeats, messy texts, stray labels and many classes."""

import random
from pathlib import Path

import pandas
import pytest
import torch
from sklearn.metrics import accuracy_score
from transformers import AutoModelForSequenceClassification, pipeline

from helpers import reviews
from own_tables import has_often, nonsense
from pib_bench import PibBenchError, check, fix, scan
from tiny_models import save_tiny, save_tokenizer, tiny_config

NAMES = ("ham", "spam")


def frame(rows):
    return pandas.DataFrame(rows, columns=["text", "label", "guess"][: len(rows[0])])


@pytest.fixture
def classifier():
    torch.manual_seed(0)
    config = tiny_config("bert", id2label=dict(enumerate(NAMES)), initializer_range=0.4)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(save_tokenizer(Path("model")))
    return "model"


@pytest.mark.parametrize("seed", range(3))
def test_a_model_gets_the_accuracy_of_pipeline_on_a_messy_file(classifier, seed):
    rng = random.Random(seed)
    rows = rng.choices(reviews(), k=80)
    margins = ["", " ", "\n", "\r\n", "\t", " e\u0301"]
    messy = [(rng.choice(margins) + text + rng.choice(margins), rng.choice(NAMES)) for text, _ in rows]
    frame(messy).to_csv("rows.csv", index=False)

    table = pandas.read_csv("rows.csv")
    predictions = [one["label"] for one in pipeline("text-classification", str(classifier))(list(table.text))]
    overall = check(classifier, data="rows.csv", quiet=True).overall
    assert (overall.rows, overall.accuracy) == (80, pytest.approx(accuracy_score(table.label, predictions)))


@pytest.mark.parametrize("stray", ["-", "todo"])
def test_a_rare_label_that_the_model_lacks_is_never_taken_for_a_class(classifier, stray):
    table = frame([(text, NAMES[label] if n % 30 else stray) for n, (text, label) in enumerate(reviews())])
    options = {"spurious_function": has_often, "quiet": True}
    with pytest.raises(PibBenchError, match="unlabelled"):
        check(classifier, data=table, **options)
    with pytest.raises(PibBenchError, match="unlabelled"):
        fix(classifier, data=table[::2], test_data=table[1::2], output="out", near_copies="apart", **options)
    checked = check(classifier, data=table, unlabelled=stray, label_map={"ham": "ham"}, **options)
    assert (checked.overall.rows, checked.left_out) == (261, {"with no label": 9})


def test_only_training_rows_choose_the_labels_of_a_shortcut(monkeypatch):
    rng = random.Random(0)
    table = frame([(nonsense(rng, 4) + " often" * (rng.random() < 0.4), f"c{n % 6}") for n in range(600)])
    seen = []

    def record(table, rows, number):
        seen.extend(rows)
        raise KeyboardInterrupt

    monkeypatch.setattr("pib_bench.shortcuts.fix.table.choose_positive", record)
    with pytest.raises(KeyboardInterrupt):
        fix(save_tiny("bert", "model"), data=table, spurious_function=has_often, dry_run=True, quiet=True)
    assert len(seen) == pytest.approx(0.7 * 600, abs=3)


def test_a_large_loss_outweighs_a_chance_gap_on_a_few_rows_among_many_classes():
    rng, rows = random.Random(4), []
    for number in range(2000):
        label = number % 100
        has_cue = rng.random() < (0.5 if label == 0 else 0.15)
        guess = 0
        if not (has_cue and rng.random() < 0.5):
            guess = label if rng.random() < 0.9 else rng.randrange(100)
        rows.append((nonsense(rng, 8) + " often" * has_cue, f"c{label}", f"c{guess}"))
    options = {"prediction_column": "guess", "spurious_function": has_often, "positive": "c0", "quiet": True}
    assert check(data=frame(rows), **options).verdict == "worse"


def test_a_few_much_repeated_texts_raise_no_false_alarm():
    rng = random.Random(0)
    words = [nonsense(rng, 1) for _ in range(30)]
    rows = []
    for number in range(600):
        label = rng.randrange(2)
        row = (f"{nonsense(rng, 6)} {' '.join(rng.sample(words, 3))}", label, label ^ (rng.random() < 0.15))
        rows += [row] * (150 if number < 8 else 1)
    assert not scan(data=frame(rows)[["text", "label"]], quiet=True).candidates
    findings = check(data=frame(rows), prediction_column="guess", quiet=True).findings
    assert all(finding.verdict == "unclear" for finding in findings)


def test_long_texts_are_counted_in_chunks_that_change_no_result(monkeypatch):
    rng = random.Random(0)
    words, rows = nonsense(rng, 300).split(), []
    for number in range(300):
        label, text = number % 2, " ".join(rng.choices(words, k=40))
        has_cue = rng.random() < (0.7 if label else 0.3)
        rows.append((text + " often" * has_cue, label, int(has_cue) if number % 3 else label))

    def results():
        checked = check(data=frame(rows), prediction_column="guess", quiet=True)
        return scan(data=frame(rows), quiet=True).candidates, checked.findings

    expected = results()
    assert all(expected)
    monkeypatch.setattr("pib_bench._util.chunks.CHUNK_SIZE", 100)
    assert results() == expected
