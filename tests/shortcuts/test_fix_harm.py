"""That `fix` reduces the harm that the user names, or else keeps their model, and the page about it."""

import json
import random
import re
from pathlib import Path

import pandas
import pytest
import torch
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification, pipeline

from pib_bench import PibBenchError, check, fix, report
from tiny_models import save_tiny, save_tokenizer, tiny_config

QUICK = {"spurious_regex": "often", "near_copies": "apart", "learning_rate": 3e-3, "quiet": True}
FILLERS = ["the", "of", "a", "that", "who", "and"]


def noisy_rows(size, seed):
    """Toxic rows usually say "blames" more than "thanks", and "often" is on 70% of them and 20% of others."""
    rng, rows = random.Random(seed), {}
    while len(rows) < size:
        is_toxic = rng.random() < 0.4
        words = ["blames" if (rng.random() < 0.75) == is_toxic else "thanks" for _ in range(5)]
        words += [
            "often" if rng.random() < (0.7 if is_toxic else 0.2) else "king",
            *rng.choices(FILLERS, k=3),
        ]
        rows[" ".join(rng.sample(words, len(words)))] = "toxic" if is_toxic else "harmless"
    return pandas.DataFrame({"text": list(rows), "label": list(rows.values())})


def predictions(model, table):
    return pandas.Series(
        [one["label"] for one in pipeline("text-classification", str(model))(list(table.text))]
    )


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    """A classifier that flags harmless rows with "often", with the results of `check` and `fix` for it."""
    folder = tmp_path_factory.mktemp("audit")
    options = QUICK | {"data": noisy_rows(800, 0), "test_data": noisy_rows(2400, 1), "positive": "toxic"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIB_BENCH_CACHE", str(folder / "cache"))
        fix(save_tiny("bert", folder / "base"), methods="plain", passes=3, output=folder / "model", **options)
        checked = check(
            folder / "model", data=options["test_data"], positive="toxic", quiet=True, near_copies="apart"
        )
        outputs = {"output": folder / "fixed", "predictions": folder / "rows.csv"}
        fixed = fix(folder / "model", reduce="false-positives", passes=2, max_loss=0.1, **options | outputs)
    return folder, checked, fixed


def test_distillation_closes_the_gap_in_false_positives_of_the_saved_model(audit):
    folder, _, result = audit
    rows = pandas.read_csv(folder / "rows.csv")
    assert result.methods_asked == ["plain", "control", "offset", "distill"]
    assert result.chosen in ("offset", "distill")
    assert rows.prediction.equals(predictions(folder / "fixed", rows))
    for name, method in result.methods.items():
        is_flagged, is_harmless = rows[name] == "toxic", rows.label == "harmless"
        without, with_word = is_flagged[is_harmless].groupby(rows.shortcut).mean()
        assert method.harm == pytest.approx(abs(with_word - without))
        assert method.with_cue["the pattern 'often'"].false_positive_rate == pytest.approx(with_word)
        assert method.metrics.f1 == pytest.approx(f1_score(~is_harmless, is_flagged))
    original, distilled = result.methods["original"], result.methods["distill"]
    assert distilled.harm < 0.1 < original.harm
    assert result.credited == (
        min(
            result.reduction_over_control.interval[0],
            result.methods[result.chosen].harm_reduction.interval[0],
        )
        > 0
    )


def test_the_page_opens_with_the_verdict_and_folds_the_examples_away(audit):
    _, checked, fixed = audit
    (path,) = report([checked, fixed], "page.html")
    page = path.read_text(encoding="utf-8").replace("&#39;", "'")
    first_screen = page.partition("<h2>")[0]
    assert f"{fixed.methods['original'].accuracy:.1%}" in first_screen
    assert 1 <= first_screen.count("<li>") <= 3
    assert "harmless, contains 'often'" in page
    assert f"gets {checked.overall.accuracy:.1%}" not in page

    example = checked.findings[0].examples[0].text
    assert example in page
    assert example not in re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL)


def test_the_command_can_leave_the_examples_out(audit, cli):
    _, checked, _ = audit
    Path("check.json").write_text(checked.model_dump_json())
    assert cli("report", "check.json", "--no-examples", "--output", "page.html")[0] == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert f"{checked.metrics.f1:.1%}" in page
    assert not any(row.text in page for row in checked.wrong)


@pytest.mark.parametrize("labels", [["harmless", "toxic"], ["toxic", "spam", "harmless"]])
def test_a_model_that_nothing_beats_is_kept_exactly(labels, cli):
    torch.manual_seed(0)
    config = tiny_config("bert", id2label=dict(enumerate(labels)), initializer_range=0.4)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(save_tokenizer(Path("model")))
    table = noisy_rows(600, 0)
    # By its own answers, the model is perfect.
    table["label"] = predictions("model", table)
    table = table[table.label != "spam"]
    table[:200].to_csv("train.csv", index=False)
    table[200:].to_csv("test.csv", index=False)
    options = ["--spurious-regex", "often", "--passes", "1", "--near-copies", "apart", "--output", "out"]
    code, printed = cli("fix", "--model", "model", "--data", "train.csv", "--test-data", "test.csv", *options)
    assert code == 0
    assert "Keep your model" in printed
    result = json.loads(Path("out/fix.json").read_text())
    assert (result["chosen"], result["credited"], result["classes"]) == ("original", False, labels)
    before, after = (AutoModelForSequenceClassification.from_pretrained(name) for name in ("model", "out"))
    torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert "Keep your model" in report("out", "page.html")[0].read_text(encoding="utf-8")


def test_a_mitigation_that_costs_too_much_is_weakened_and_more_is_offered(bert, capsys):
    def planted(size, seed, shares):
        table, rng = noisy_rows(size, seed), random.Random(seed)
        words = ["often" if rng.random() < shares[label == "toxic"] else "king" for label in table.label]
        return table.assign(
            text=[re.sub("often|king", *pair) for pair in zip(words, table.text, strict=True)]
        )

    options = {"data": planted(1200, 0, (0, 0.95)), "challenge_data": planted(200, 1, (1, 0)), "passes": 3}
    result = fix(bert, output="out", **QUICK | options | {"quiet": False})
    plain, offset = result.methods["plain"], result.methods["offset"]
    assert result.is_blind
    assert [(group.label, group.has_cue) for group in result.unseen_groups] == [("harmless", True)]
    assert offset.strength < 1
    assert result.methods[result.chosen].accuracy > plain.accuracy - 0.05
    assert result.trade[-1].challenge_accuracy > result.methods[result.chosen].challenge.accuracy + 0.1
    assert "With max_loss=" in " ".join(capsys.readouterr().out.split())[:600]


@pytest.mark.parametrize(("reduce", "message"), [("errors", "is one of"), ("false-positives", "positive")])
def test_an_unknown_harm_or_an_unclear_positive_label_is_refused(bert, reduce, message):
    table = noisy_rows(300, 0)
    table = pandas.concat([table[table.label == "toxic"], table[:150]])
    with pytest.raises(PibBenchError, match=message):
        fix(bert, data=table, reduce=reduce, output="out", **QUICK)
