"""Each test sentence's prediction: in the file of `--predictions`, and in an entry's report."""

import json
import re
from html import unescape
from pathlib import Path

import pandas
import pytest

import pib_bench
from helpers import TASK, filed_entry, saved_entry, toy_task, variant
from pib_bench import PibBenchError, evaluate, read_entry

LADDER = variant(
    "quick", {"train_rows": 64, "test_rows": 24, "mdl_rows": 32, "rungs": [0, 8], "first_rung": 8}
)
OPTIONS = {"protocol": LADDER, "tasks": TASK, "workers": 1, "quiet": True}


class EvenLength:
    """Says yes to about half of the sentences of any partition."""

    def fit(self, texts, labels):
        pass

    def predict(self, texts):
        return [len(text) % 2 for text in texts]


def quoted(page):
    section = page.read_text().partition('id="mistakes"')[2].partition("<h2")[0]
    return [unescape(text) for text in re.findall("<li>(.*?)</li>", section)]


@pytest.mark.parametrize("protocol", [LADDER, "smoke"])
def test_the_file_has_the_datasets_rows_and_gives_the_entrys_errors(protocol):
    entry = evaluate("lstm", predictions="rows.csv", seeds=[2], **OPTIONS | {"protocol": protocol})
    rows = pandas.read_csv("rows.csv")
    assert list(rows) == ["task", "seed", "rung", "rate", "partition", "text", "label", "prediction"]
    test = pib_bench.load_task(TASK)["test"].to_pandas()
    assert len(rows.merge(test, on=["text", "label", "partition"])) == len(rows)
    errors = (rows.label != rows.prediction).groupby([rows.rung, rows.partition]).mean()
    assert set(rows.seed) == {1, 2}
    for rate in entry.tasks[TASK].rates:
        assert errors[rate.counterexamples].to_dict() == pytest.approx(rate.errors)


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_each_prediction_belongs_to_its_text_and_the_command_can_be_repeated(name):
    for _ in range(2):
        evaluate(EvenLength(), predictions=name, **OPTIONS)
    rows = pandas.read_csv(name) if name.endswith("csv") else pandas.read_json(name, lines=True)
    assert len(rows) == 2 * (24 + 3 * 6)
    assert (rows.prediction == rows.text.str.len() % 2).all()


def test_another_file_is_not_replaced():
    Path("rows.csv").write_text("text,label\n")
    with pytest.raises(PibBenchError, match="something else"):
        evaluate(EvenLength(), predictions="rows.csv", **OPTIONS)
    assert Path("rows.csv").read_text() == "text,label\n"


def test_runs_of_an_earlier_release_are_repeated_from_the_cache_but_kept_in_an_output(cache):
    evaluate(EvenLength(), output="entry.json", **OPTIONS)
    for path in [Path("entry.json"), *(cache / "runs").iterdir()]:
        path.write_text(re.sub(r'"predictions":\{[^}]*\},', "", path.read_text()))
    old_entry = Path("entry.json").read_text()
    with pytest.raises(PibBenchError, match="did not store each prediction"):
        evaluate(EvenLength(), output="entry.json", predictions="rows.csv", **OPTIONS)
    assert Path("entry.json").read_text() == old_entry
    evaluate(EvenLength(), predictions="rows.csv", **OPTIONS)
    assert len(pandas.read_csv("rows.csv")) == 2 * (24 + 3 * 6)


def test_predictions_that_contradict_the_counts_are_damage():
    entry = json.loads(evaluate(EvenLength(), **OPTIONS).model_dump_json())
    entry["runs"][0]["rungs"][0]["predictions"]["s_only"] = "0" * 24
    Path("edited.json").write_text(json.dumps(entry))
    with pytest.raises(PibBenchError, match="damaged"):
        read_entry("edited.json")


def test_the_report_quotes_only_wrong_sentences():
    entry = evaluate(EvenLength(), predictions="rows.csv", **OPTIONS)
    rows = pandas.read_csv("rows.csv")
    wrong = rows[rows.label != rows.prediction].groupby(["rung", "partition"], sort=False).head(3)
    assert quoted(pib_bench.report(entry, "page", formats=[])[0]) == wrong.text.tolist()
    assert not quoted(pib_bench.report(entry, "page", formats=[], examples=False)[0])


def test_the_report_quotes_your_own_task_only_from_the_same_rows():
    protocol = variant(settings={"train_rows": 16, "test_rows": 8, "mdl_rows": 8})
    entry = evaluate(EvenLength(), protocol=protocol, tasks="toy", task_dir=toy_task(Path("a")), quiet=True)
    assert all("us" in text for text in quoted(pib_bench.report(entry, "page", formats=[], task_dir="a")[0]))
    assert quoted(Path("page/report.html"))
    Path("a/toy.fcfg").write_text(Path("a/toy.fcfg").read_text().replace("'us'", "'me'"))
    assert not quoted(pib_bench.report(entry, "page", formats=[], task_dir="a")[0])


def test_an_entry_without_predictions_quotes_a_partition_that_it_got_all_wrong():
    entry = filed_entry("bert-base-uncased", version=3)
    rung = next(run for run in entry.runs if run.task == TASK and run.rungs).rungs[0]
    assert (rung.confusion["s_only"], rung.predictions) == ((0, 200), {})
    texts = quoted(pib_bench.report(saved_entry(entry), "page", formats=[])[0])
    test = pib_bench.load_task(TASK)["test"].to_pandas()
    assert test[test.partition == "s_only"].text.iloc[0] in texts
