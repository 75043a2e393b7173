"""Evaluating a model on a user's table as it is, from the command to the files that it writes."""

import csv
from collections import Counter
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from helpers import reproducible_results, reviews, variant, write_csv
from own_tables import OFTEN, load, near_copies, numbered
from pib_bench import PibBenchError, audit, evaluate, evaluate_each, merge, read_entry, report
from pib_bench.results.records import RunId
from pib_bench.runs.registry import make_job
from pib_bench.runs.table_protocol import rows_with_groups
from tiny_models import save_tokenizer, tiny_config

OPTIONS = OFTEN | {"data": "a.csv", "protocol": "smoke", "quiet": True, "workers": 1}


@pytest.fixture(autouse=True)
def table(cache, monkeypatch):
    monkeypatch.setattr("pib_bench.benchmark.runner.measure_speed", lambda *_: 0)
    write_csv("a.csv", numbered(100, 100, 25, 25))


def predictions(path="e.predictions.csv"):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_predictions_file_matches_the_entry_and_the_table():
    entry = evaluate("lstm", **OPTIONS, output="e.json", seeds=[2])
    task, rows, lines = entry.tasks["own-data"], predictions(), Path("a.csv").read_text().splitlines()
    assert Counter(row["partition"] for row in rows) == {
        "both": 16,
        "neither": 16,
        "s_only": 13,
        "t_only": 13,
    }
    for row in rows:
        assert lines[int(row["place"].rpartition(" ")[2]) - 1] == f"{row['text']},{row['label']}"
    for result in task.rates:
        columns = [f"rate_{result.rate:.4g}_seed_{seed}" for seed in (1, 2)]
        columns[0] = "predicted" if result.rate == task.finding.rate else columns[0]
        for part, error in result.errors.items():
            wrong = [
                row[name] != row["label"] for row in rows if row["partition"] == part for name in columns
            ]
            assert error == pytest.approx(sum(wrong) / len(wrong))
            assert result.intervals[part][0] <= error <= result.intervals[part][1]
    assert task.finding.rate == 12 / 64
    assert read_entry("e.json") == entry


def test_a_model_that_can_only_follow_the_shortcut_is_caught_in_plain_words(cli):
    # Nothing but the shortcut bears on the label.
    rows = [(f"{n} {text.split()[0]}", label) for n, (text, label) in enumerate(numbered(150, 150, 20, 0))]
    write_csv("a.csv", rows)
    options = ("--data", "a.csv", "--spurious-regex", "often", "--protocol", "smoke", "--output", "e.json")
    code, printed = cli("evaluate", "--model", "lstm", *options)
    unwrapped = " ".join(printed.split())
    assert code == 0
    assert read_entry("e.json").tasks["own-data"].finding.verdict == "shortcut"
    assert "takes the shortcut" in unwrapped
    assert "No test row is 'refund' without the shortcut" in unwrapped
    assert "balanced" not in unwrapped.partition("Or let")[0]
    wrong = [row["predicted"] == "refund" for row in predictions() if row["partition"] == "s_only"]
    assert f"'other' with the shortcut, it gets {sum(wrong) / 10:.0%} wrong" in unwrapped
    assert len(wrong) == 10


@pytest.mark.parametrize("few", [(1, 0), (0, 3)])
def test_one_kind_of_few_counterexamples_is_measured_and_reported(few):
    write_csv("a.csv", [(text, label.replace("refund", "<b>$")) for text, label in numbered(30, 30, *few)])
    entry = evaluate("lstm", **OPTIONS | {"positive": "<b>$"}, output="e.json")
    assert {run.kind for run in entry.runs} == {"table_sweep"}
    assert not entry.partial
    assert list(entry.tasks["own-data"].finding.gaps) == ["s_only" if few[0] else "t_only"]
    page = report("e.json", "report", formats=[])[0].read_text(encoding="utf-8")
    assert "Does it take the shortcut?" in page
    assert "&lt;b&gt;$" in page
    assert "<b>$" not in page


def test_shards_merge_into_the_whole_and_seeds_add_to_it(new_cache):
    whole = evaluate("lstm", **OPTIONS, output="whole.json")
    for k in (1, 2):
        new_cache()
        assert evaluate("lstm", **OPTIONS, shard=f"{k}/2", output=f"{k}.json").partial
    assert not list(Path().glob("?.predictions.csv"))
    assert reproducible_results(merge(["1.json", "2.json"], "e.json")) == reproducible_results(whole)
    evaluate("lstm", **OPTIONS, output="e.json")
    assert predictions() == predictions("whole.predictions.csv")
    more = evaluate("lstm", **OPTIONS, output="whole.json", seeds=2)
    assert [run for run in reproducible_results(more)[0] if run["seed"] == 1] == reproducible_results(whole)[
        0
    ]
    assert len(more.runs) == 2 * len(whole.runs)


def test_a_file_of_the_users_is_never_replaced_by_predictions(caplog):
    Path("e.predictions.csv").write_text("text,label\nmine,1\n")
    evaluate("lstm", **OPTIONS, output="e.json")
    assert predictions() == [{"text": "mine", "label": "1"}]
    assert "holds something else" in caplog.text


def test_several_shortcuts_are_each_measured_as_alone(cli):
    options = OPTIONS | {"spurious_function": None}
    shortcuts = ("--data", "a.csv", "--spurious-regex", "often", "--spurious-regex", r"thanks \d\d")
    code, printed = cli("evaluate", "--model", "lstm", *shortcuts, "--protocol", "smoke", "--output", "out")
    assert code == 0
    assert "Shortcut: regex often" in printed
    assert "lstm, regex often" in printed
    entries = [reproducible_results(read_entry(path)) for path in Path("out").glob("*.json")]
    assert len(entries) == 2
    assert reproducible_results(evaluate("lstm", **options, spurious_regex="often")) in entries
    with pytest.raises(PibBenchError, match="With the shortcut regex zebra: The shortcut holds in no row"):
        evaluate_each("lstm", **options, spurious_regex=["often", "zebra"])
    with pytest.raises(PibBenchError, match="`evaluate_each` takes several"):
        evaluate("lstm", **options, spurious_regex=["often", "the"])


def test_audit_takes_several_shortcuts_and_faults_one_that_is_not_linked():
    often, seven = audit(data="a.csv", **OFTEN | {"spurious_regex": "7$"})[::-1]
    assert (often.shortcut, often.passed, often.own.size("s_only")) == ("function 1", True, 25)
    assert seven.shortcut == "regex 7$"
    assert "does not go with the label" in seven.faults[0]
    with pytest.raises(PibBenchError, match="for one shortcut"):
        audit(data="a.csv", spurious_regex=["often", "7"], export="out.csv")


@pytest.mark.parametrize(("positions", "rows"), [(1024, 32), (200, 16)])
def test_a_prompt_keeps_the_tables_proportions_even_when_it_is_shortened(positions, rows, capsys):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(tiny_config("gpt2", n_positions=positions)).save_pretrained("model")
    write_csv("a.csv", reviews(50, 50, 10, 10))
    protocol = variant("quick", overrides={"prompt": {"train_rows": 32, "mdl_rows": 8, "test_rows": 2}})
    options = OPTIONS | {"protocol": protocol, "positive": 1, "quiet": False}
    entry = evaluate(save_tokenizer("model"), mode="prompt", **options)
    task = entry.tasks["own-data"]
    (own,) = (result for result in task.rates if result.rate == task.finding.rate)
    few = round(rows / 12)
    assert own.train_rows == {"both": rows / 2 - few, "neither": rows / 2 - few, "s_only": few, "t_only": few}
    assert all(result.counterexamples == result.rate * rows for result in task.rates)
    assert "Prompted with your data as it is" in capsys.readouterr().out


def test_a_probe_encodes_one_row_of_each_group():
    data = near_copies(groups=240)
    options = OPTIONS | {"data": data, "group_column": "review", "positive": 1, "save": False}
    protocol = variant(settings={"mdl_rows": 1000})
    entry = evaluate("lstm", **options | {"protocol": protocol})
    training_rows = entry.dataset.tasks["own-data"].table.train
    groups = min(training_rows[partition] for partition in ("both", "neither", "s_only")) // 5
    assert groups > 8
    assert [sum(run.block_rows) for run in entry.runs if run.kind.startswith("mdl")] == [2 * groups] * 2

    table = load(data, group_column="review", positive=1)
    rows = rows_with_groups(table)
    job = make_job(RunId(task="own-data", kind="mdl_t", seed=1), rows, entry.protocol, "lstm")
    review_of = dict(zip(data.text, data.review, strict=True))
    assert len({review_of[text] for text in job.train.texts}) == 2 * groups


def test_each_copy_of_a_repeated_text_keeps_its_own_label_and_prediction():
    rows = numbered(100, 100, 40, 40)
    rows += [(text, "other" if label == "refund" else "refund") for text, label in rows[::4]]
    write_csv("a.csv", rows)
    entry = evaluate("lstm", **OPTIONS | {"protocol": variant(settings={"test_rows": 500})}, output="e.json")
    with Path("e.predictions.csv").open(encoding="utf-8-sig") as file:
        saved = list(csv.DictReader(file))
    assert len(saved) == sum(entry.dataset.tasks["own-data"].table.test.values())
    assert len({row["text"] for row in saved}) < len({(row["text"], row["label"]) for row in saved})
    task = entry.tasks["own-data"]
    errors = next(result.errors for result in task.rates if result.rate == task.finding.rate)
    for partition, error in errors.items():
        is_wrong = [row["predicted"] != row["label"] for row in saved if row["partition"] == partition]
        assert sum(is_wrong) / len(is_wrong) == pytest.approx(error)
