"""That the findings of `check` count only their own errors, and that reliance is confirmed by editing."""

import random
from types import SimpleNamespace

import pandas
import pytest

from own_tables import nonsense
from pib_bench import check

LABELS = ["fine", "toxic"]


def table_of(make_row, rows=2000, seed=0, lengths=(4, 20)):
    """Build a table from a function that returns a row's extra words, its label and its prediction."""
    rng = random.Random(seed)
    fillers, table = nonsense(rng, 400).split(), []
    for _ in range(rows):
        words, label, guess = make_row(rng)
        table.append(
            (" ".join([*rng.sample(fillers, rng.randint(*lengths)), *words]), LABELS[label], LABELS[guess])
        )
    return pandas.DataFrame(table, columns=["text", "label", "guess"])


def findings_of(table, **options):
    return check(data=table, prediction_column="guess", quiet=True, **options).findings


def test_a_word_that_no_error_has_is_no_finding():
    def make_row(rng):
        label = rng.randrange(2)
        has_slur = label and rng.random() < 0.2
        return ["slur"] * has_slur, label, label * (has_slur or rng.random() < 0.5)

    assert not findings_of(table_of(make_row))
    # Nor is a length that only stands for the word's absence.
    assert not findings_of(table_of(make_row, lengths=(6, 6)))


def test_harm_is_the_excess_among_the_cues_rows_and_a_true_sign_ranks_below():
    def make_row(rng):
        label = int(rng.random() < 0.3)
        has_group, has_slur = rng.random() < (0.5 if label else 0.2), rng.random() < (0.3 if label else 0.01)
        chance = 0.95 if has_slur else 0.08 + 0.3 * has_group + 0.4 * label
        return ["group"] * has_group + ["slur"] * has_slur, label, int(rng.random() < chance)

    table = table_of(make_row)
    first, second = findings_of(table)
    assert (first.feature, second.feature) == ("the word 'group'", "the word 'slur'")
    harmless = table[table.label == "fine"]
    flagged, has_group = harmless.guess == "toxic", harmless.text.str.contains("group")
    assert first.harm == pytest.approx(
        flagged[has_group].sum() - has_group.sum() * flagged[~has_group].mean()
    )
    assert first.errors == (table.text.str.contains("group") & (table.label != table.guess)).sum()
    assert second.harm <= (flagged & ~has_group & harmless.text.str.contains("slur")).sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("named", [None, ["alpha", "beta", "gamma"]])
def test_no_error_counts_for_two_findings(seed, named):
    def make_row(rng):
        label, shared = rng.randrange(2), rng.random() < 0.15
        words = [word for word in ("alpha", "beta", "gamma") if rng.random() < (0.8 if shared else 0.05)]
        return words, label, 1 if words and rng.random() < 0.7 else label

    table = table_of(make_row, seed=seed)
    findings = findings_of(table, spurious_regex=named)
    assert len(findings) == 3
    assert all(finding.harm <= finding.errors for finding in findings)
    assert sum(finding.harm for finding in findings) <= (table.label != table.guess).sum()
    assert [finding.harm for finding in findings] == sorted((one.harm for one in findings), reverse=True)


class RuleModel:
    """Stands in for a classifier that predicts `toxic` for the texts in which a function holds."""

    name, revision, labels, max_tokens = "rule", None, LABELS, 512

    def __init__(self, is_toxic):
        self._is_toxic = is_toxic

    def count_too_long(self, rows):
        return 0

    def predict(self, rows, noun=""):
        outputs = [int(self._is_toxic(text.split())) for (text,) in rows]
        return SimpleNamespace(outputs=outputs, probabilities=[[1 - output, output] for output in outputs])


@pytest.mark.parametrize("options", [{}, {"spurious_regex": r"\bgroup\b", "positive": "toxic"}])
@pytest.mark.parametrize("is_the_cause", [True, False])
def test_relies_on_is_said_only_where_editing_the_word_changes_predictions(
    is_the_cause, options, monkeypatch, capsys
):
    def make_row(rng):
        label, has_group = rng.randrange(2), rng.random() < 0.3
        # The word comes with one of many rare companions, which the second model reacts to instead.
        return ["insult"] * label + ["group", f"x{rng.randrange(10**6)}"] * has_group, label, label

    def is_toxic(words):
        has_cause = "group" in words if is_the_cause else any(word[0] == "x" for word in words)
        return "insult" in words or has_cause

    monkeypatch.setattr(
        "pib_bench.shortcuts.check.classifier.TrainedClassifier", lambda *_: RuleModel(is_toxic)
    )
    table = table_of(make_row, 1000).drop(columns="guess")
    result = check("rule", data=table, **(options or {"top": 3}))
    about_word = result if options else next(one for one in result.findings if "group" in one.feature)
    intervention = about_word.intervention
    assert intervention.confirmed == is_the_cause
    assert intervention.added.changed == intervention.added.rows * is_the_cause
    assert intervention.added.control_changed == 0
    assert intervention.removed.changed == intervention.removed.rows * is_the_cause
    assert ("relies on" in " ".join(capsys.readouterr().out.split())) == is_the_cause
    assert result.metrics.roc_auc == pytest.approx(1 - result.metrics.false_positive_rate / 2)


def test_errors_where_a_usual_cue_is_absent_belong_to_that_finding():
    def make_row(rng):
        label, is_vague = rng.randrange(2), rng.random() < 0.4
        is_polite = (rng.random() < 0.8) == label
        guess = is_polite if is_vague or not label else 1
        return ["please"] * is_polite + ["vague"] * (is_vague and label), label, guess

    assert [finding.feature for finding in findings_of(table_of(make_row))] == ["the word 'please'"]


def test_a_word_that_a_label_needs_is_found_by_the_errors_where_it_is_absent(capsys):
    def make_row(rng):
        label = rng.randrange(2)
        is_polite = rng.random() < (0.8 if label else 0.3)
        return ["please"] * is_polite, label, label and is_polite

    (finding,) = check(data=table_of(make_row), prediction_column="guess").findings
    assert (finding.feature, finding.harm, finding.errors) == ("the word 'please'", 0, 0)
    assert "the absence of the word 'please'" in " ".join(capsys.readouterr().out.split())
