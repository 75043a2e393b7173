"""The standard metrics of `check`, its scores and its breakdowns, against pandas and scikit-learn."""

import json
import random
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from own_tables import has_often, nonsense
from pib_bench import PibBenchError, check, scan
from pib_bench.shortcuts.metrics import Averaging, ScoredRows

QUICK = {"spurious_function": has_often, "quiet": True}


def scored_table(rows=400, seed=0):
    rng, table = random.Random(seed), []
    for _ in range(rows):
        label, source = rng.choice(["fine", "fine", "toxic"]), rng.choice(["app", "mail", ""])
        score = min(
            1, max(0, rng.gauss(0.65 if label == "toxic" else 0.35, 0.3 if source == "mail" else 0.12))
        )
        text = nonsense(rng, 5) + " often" * (rng.random() < 0.3)
        table.append((text, label, round(score, 2), "toxic" if round(score, 2) >= 0.5 else "fine", source))
    return pandas.DataFrame(table, columns=["text", "label", "score", "guess", "source"])


def assert_binary(metrics, table):
    truth, flagged = table.label == "toxic", table.guess == "toxic"
    assert (metrics.rows, metrics.accuracy) == (len(table), pytest.approx((truth == flagged).mean()))
    expected = sk.precision_recall_fscore_support(truth, flagged, average="binary")[:3]
    assert (metrics.precision, metrics.recall, metrics.f1) == pytest.approx(expected)
    assert metrics.false_positive_rate == pytest.approx(flagged[~truth].mean())
    assert metrics.false_negative_rate == pytest.approx(1 - flagged[truth].mean())
    assert metrics.roc_auc == pytest.approx(sk.roc_auc_score(truth, table.score))
    assert metrics.confusion == pandas.crosstab(table.label, table.guess).to_dict("index")


def test_the_command_gives_scikit_learns_metrics_in_all_and_by_a_column(cli):
    table = scored_table()
    table.to_csv("rows.csv", index=False)
    options = ["--score-column", "score", "--positive", "toxic", "--by", "source", "--output", "c.json"]
    code, printed = cli("check", "--data", "rows.csv", *options)
    assert code == 0
    assert "ROC AUC" in " ".join(printed.split()) or "AUC" in printed
    stored = json.loads(Path("c.json").read_text())
    assert next(iter(stored["by"]["source"])) == "mail"

    result = check(data="rows.csv", score_column="score", positive="toxic", by="source", quiet=True)
    assert stored["metrics"]["f1"] == result.metrics.f1
    assert_binary(result.metrics, table)
    for source, rows in table.groupby("source"):
        assert_binary(result.by["source"][source], rows)
    # A column that the metrics are broken down by is still searched for cues.
    assert result.findings[0].feature == "the column 'source' is 'mail'"


def test_a_threshold_moves_the_predictions_and_predicted_labels_overrule_scores():
    table = scored_table()
    options = {"score_column": "score", "positive": "toxic", **QUICK}
    strict = table.assign(guess=np.where(table.score >= 0.6, "toxic", "fine"))
    assert_binary(check(data=table, threshold=0.6, **options).metrics, strict)
    assert_binary(check(data=strict, prediction_column="guess", **options).metrics, strict)
    assert_binary(check(data=table.assign(score=100 * table.score), threshold=49.9, **options).metrics, table)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd"), st.integers(1, 3)), min_size=1))
def test_macro_averages_are_scikit_learns_with_any_weights(rows):
    truths, predictions, weights = zip(*rows, strict=True)
    scored = ScoredRows.of(truths, predictions, range(len(rows)), {}, np.array(weights, float))
    metrics = scored.metrics(Averaging((), is_binary=False))
    options = {"average": "macro", "sample_weight": weights, "zero_division": 0}
    expected = sk.precision_recall_fscore_support(truths, predictions, **options)[:3]
    assert (metrics.precision, metrics.recall, metrics.f1) == pytest.approx(expected)
    assert metrics.accuracy == pytest.approx(sk.accuracy_score(truths, predictions, sample_weight=weights))
    for name, (low, high) in metrics.intervals.items():
        assert 0 <= low <= getattr(metrics, name) <= high <= 1
        assert low < high


@pytest.mark.parametrize(("positive", "copies"), [(("0",), 1), ((), 1), ((), 3)])
def test_every_interval_covers_the_truth_in_about_95_percent_of_samples(positive, copies):
    rng = np.random.default_rng(0)

    def sample(rows, copies):
        labels = rng.choice(3, rows, p=[0.2, 0.3, 0.5])
        scores = (1.3 * np.eye(3)[labels] + rng.normal(size=(rows, 3))).repeat(copies, axis=0)
        names = [labels.repeat(copies).astype(str), scores.argmax(axis=1).astype(str)]
        by_label = {str(label): scores[:, label] for label in range(3)}
        scored = ScoredRows.of(*names, np.arange(rows).repeat(copies), by_label)
        return scored.metrics(Averaging(positive, is_binary=bool(positive)))

    truth, samples = sample(40000, 1), [sample(200, copies) for _ in range(150)]
    assert len(truth.intervals) == 6
    for name in truth.intervals:
        intervals = np.array([metrics.intervals[name] for metrics in samples])
        covered = (intervals[:, 0] <= getattr(truth, name)) & (getattr(truth, name) <= intervals[:, 1])
        assert 0.9 <= covered.mean() < 1, name


def test_a_challenge_set_has_its_own_names_and_its_own_breakdown():
    table, cases = scored_table(), scored_table(200, seed=1)
    renamed = cases.rename(columns={"text": "case", "label": "gold", "source": "kind"})
    renamed["gold"] = renamed.gold.map({"toxic": "hateful", "fine": "non-hateful"})
    options = {
        "data": table,
        "challenge_data": renamed,
        "score_column": "score",
        "positive": "toxic",
        **QUICK,
    }
    options |= {"challenge_text_column": "case", "challenge_label_column": "gold", "by": ["kind", "source"]}
    with pytest.raises(PibBenchError, match="challenge_label_map"):
        check(**options)
    result = check(
        challenge_label_map={"hateful": "toxic", "non-hateful": "fine"}, fail_under=0.85, **options
    )
    assert (list(result.by), list(result.challenge.by)) == (["source"], ["kind"])
    assert_binary(result.challenge.metrics, cases)
    assert_binary(result.challenge.by["kind"]["mail"], cases[cases.source == "mail"])
    assert "source 'mail'" in result.failed


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"positive": None}, "scores are for"),
        ({}, {"positive": "fine"}, "as those of 'toxic'"),
        ({}, {"positive": "fine", "threshold": 0.4}, "as those of 'toxic'"),
        ({}, {"positive": "spam"}, "No row has the label"),
        ({"score": ""}, {}, "row 1: a score is a number"),
        ({"score": "nan"}, {}, "row 1: a score is a number"),
        ({"score": 3}, {}, "threshold"),
        ({"label": "spam"}, {}, "prediction_column"),
        ({}, {"prediction_column": "guess", "threshold": 0.3}, "threshold"),
        ({}, {"score_column": "chance"}, "no column 'chance'"),
        ({}, {"by": "country"}, "no column 'country'"),
        ({}, {"ignore_column": "country"}, "no column 'country'"),
        ({}, {"challenge_text_column": "case"}, "goes with"),
    ],
)
def test_bad_scores_and_columns_are_refused(change, options, message):
    table = scored_table().astype(object)
    for column, value in change.items():
        table.loc[0, column] = value
    with pytest.raises(PibBenchError, match=message):
        check(data=table, **{"score_column": "score", "positive": "toxic", "quiet": True} | options)


def test_columns_that_restate_the_label_or_are_ignored_are_no_cues():
    table = scored_table(600).drop(columns="score")
    table["kind"] = table.label + np.where(table.label == table.guess, " plain", " subtle")
    table["nearly"] = np.where(table.index % 100, table.label, "toxic")
    scanned = scan(table.drop(columns="guess"), quiet=True).candidates
    assert {candidate.keywords["spurious_in"] for candidate in scanned} == {"nearly"}
    assert not scan(table, ignore_column=["guess", "nearly"], quiet=True).candidates
    options = {"data": table, "prediction_column": "guess", "quiet": True}
    assert {finding.keywords["spurious_in"] for finding in check(**options).findings} == {"source"}
    assert all(finding.verdict == "unclear" for finding in check(ignore_column="source", **options).findings)
