"""`auto` takes bfloat16 where the processor has it, and an entry may hold runs of both precisions."""

import json
from pathlib import Path

import pytest
from transformers import AutoModel

from helpers import ROOT, TASK, interrupted, reviews, variant, write_csv
from made_up_ladders import TINY
from own_tables import has_often
from pib_bench import Evaluation, PibBenchError, evaluate, explain, merge, read_entry
from tiny_models import save_tokenizer, tiny_config

SMALL = {"train_rows": 16, "mdl_rows": 32, "test_rows": 8}
OPTIONS = {"tasks": TASK, "protocol": variant(settings=SMALL), "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Large enough to gain by bfloat16."""
    folder = tmp_path_factory.mktemp("wide")
    config = tiny_config("bert", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    AutoModel.from_config(config).save_pretrained(folder)
    return save_tokenizer(folder)


def test_auto_names_its_path_and_spares_models_that_would_not_gain(wide, bert, processor, capsys):
    processor(True)
    Evaluation(wide, **OPTIONS | {"quiet": False}).show()
    assert "native bfloat16" in capsys.readouterr().out
    for model in (bert, "lstm"):
        assert Evaluation(model, **OPTIONS)._runner.header.model.precision == "float32"


def precisions(entry):
    return sorted(run.precision for run in entry.runs)


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_ranked_protocols_and_tables_choose_alike(wide, processor, monkeypatch, native, expected):
    processor(native)
    monkeypatch.setattr("pib_bench.benchmark.runner.measure_speed", lambda *_: 0)
    table = {"data": write_csv("a.csv", reviews()), "spurious_function": has_often}
    for options in ({"tasks": TASK}, table):
        assert Evaluation(wide, quiet=True, **options)._runner.header.model.precision == expected


@pytest.mark.parametrize("output", ["e.json", None])
@pytest.mark.parametrize("native", [True, False])
def test_an_entry_goes_on_in_the_precision_of_another_processor(wide, processor, new_cache, native, output):
    processor(native)
    first = Evaluation(wide, output=output, **OPTIONS)
    (begun,) = interrupted(first, after=1).runs
    processor(not native)
    new_cache()
    later = Evaluation(wide, output=output, **OPTIONS)
    assert (later.output, len(later.pending)) == (first.output, 3)
    entry = later.run()
    there, here = ("bfloat16", "float32") if native else ("float32", "bfloat16")
    assert begun in entry.runs
    assert precisions(entry) == sorted([there, here, here, here]) == sorted(entry.to_pandas("runs").precision)
    assert (entry.model.precision, entry.model.label) == (here, str(wide))


@pytest.mark.parametrize("native", [True, False])
def test_a_ladder_goes_on_from_a_rung_of_the_other_precision(wide, processor, new_cache, native):
    options = OPTIONS | {"protocol": TINY, "output": "e.json"}
    processor(native)
    (begun,) = interrupted(Evaluation(wide, **options), after=1).unfinished_rungs
    processor(not native)
    new_cache()
    entry = evaluate(wide, **options)
    (ladder,) = (run for run in entry.runs if run.kind == "ladder")
    first, *others = (rung.precision or ladder.precision for rung in ladder.rungs)
    assert (first, set(others)) == (begun.precision, {"float32" if native else "bfloat16"})
    assert ladder.precision == "bfloat16"
    assert not Evaluation(wide, **options).pending


def test_a_precision_that_was_asked_for_gets_its_own_runs_and_file(wide, processor):
    processor(True)
    asked = ("auto", "float32", "bfloat16")
    auto, exact, rounded = (evaluate(wide, **OPTIONS, precision=precision) for precision in asked)
    assert precisions(exact) == ["float32"] * 4
    assert precisions(auto) == ["bfloat16"] * 4
    assert rounded.runs == auto.runs
    assert len(list(Path("results").iterdir())) == 3


def test_auto_reuses_the_caches_runs_in_float32(wide, processor):
    processor(True)
    exact = evaluate(wide, **OPTIONS, precision="float32")
    again = evaluate(wide, **OPTIONS)
    assert (again.runs, again.model.precision) == (exact.runs, "float32")


def test_a_named_output_keeps_its_runs_and_says_so(wide, caplog):
    exact = evaluate(wide, **OPTIONS, precision="float32", output="e.json")
    assert evaluate(wide, **OPTIONS, precision="bfloat16", output="e.json").runs == exact.runs
    assert "4 runs in float32" in caplog.text
    replaced = evaluate(wide, **OPTIONS, precision="bfloat16", output="e.json", overwrite=True)
    assert precisions(replaced) == ["bfloat16"] * 4


def test_shards_of_both_precisions_merge(wide):
    evaluate(wide, **OPTIONS, precision="float32", shard="1/2", output="a.json")
    evaluate(wide, **OPTIONS, precision="bfloat16", output="b.json")
    assert precisions(merge(["a.json", "b.json"], save=False)) == ["bfloat16"] * 2 + ["float32"] * 2
    with pytest.raises(PibBenchError, match="in bfloat16, not float32"):
        merge(["a.json"], "b.json")


def test_explain_takes_the_calibration_of_an_entry_in_bfloat16(wide, processor, monkeypatch):
    processor(True)
    protocol = variant(
        settings=SMALL | {"learning_rates": [1e-4, 1e-3]}, calibration={"tasks": [TASK], "rows": 32}
    )
    entry = evaluate(wide, **OPTIONS | {"protocol": protocol})
    monkeypatch.setattr("pib_bench.runs.plan.run_job_until", None)
    explained = explain.saliency(wide, TASK, protocol=protocol, rows=1, workers=1, save=False, quiet=True)
    assert explained.tuning.learning_rate == entry.learning_rate


def test_stored_runs_get_the_precision_that_their_entry_or_key_stated(wide, cache):
    filed = ROOT / "leaderboard/entries/google-bert-bert-base-uncased.quick.8bfa017d.json"
    assert "precision" not in json.loads(filed.read_text())["runs"][0]
    assert set(precisions(read_entry(filed))) == {"bfloat16"}

    first = evaluate(wide, **OPTIONS, precision="bfloat16", save=False)
    for path in (cache / "runs").iterdir():
        path.write_text(path.read_text().replace('"precision":"bfloat16",', ""))
    assert evaluate(wide, **OPTIONS, precision="bfloat16", save=False).runs == first.runs
