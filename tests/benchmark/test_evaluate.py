import json
from pathlib import Path

import jsonschema
import pytest

from helpers import ROOT, TASK, lstm_entry, reproducible_results, variant
from pib_bench import Evaluation, PibBenchError, evaluate, load_protocol, read_entry
from pib_bench.results.entry import entry_schema
from pib_bench.runs.entry_file import default_path
from pib_bench.runs.summary import make_entry
from tiny_models import save_tiny

SMOKE = {"protocol": "smoke", "tasks": TASK, "quiet": True}


def test_the_command_writes_an_entry_that_follows_from_its_runs(cli, bert):
    code, printed = cli(
        "evaluate", "--model", bert, "--protocol", "smoke", "--tasks", "npi-*", "--output", "e.json"
    )
    assert code == 0
    assert all(
        part in printed for part in ("npi-tense", "takes 8 kept tasks", "Evaluate more tasks", "Wrote e.json")
    )
    jsonschema.validate(json.loads(Path("e.json").read_text()), entry_schema())
    entry = read_entry("e.json")
    assert (len(entry.tasks), len(entry.runs), entry.partial) == (4, 16, False)
    assert entry.cost.trained_rows == 4 * (2 * 32 + 2 * 64)
    assert make_entry(entry, entry.runs) == entry


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/entry.schema.json").read_text()) == entry_schema()


@pytest.mark.parametrize(
    ("protocol", "rows"),
    [
        ("smoke", 3840),
        ("quick@1", 166_400),
        ("standard@1", 1_080_000),
        ("quick@2", 20 * (2 * 7984 + 3 * 9 * 1280)),
        ("quick", 20 * (2 * 7984 + 10 * 9 * 1280)),
    ],
)
def test_the_rows_that_a_protocol_trains_for_20_tasks(protocol, rows):
    evaluation = Evaluation("lstm", protocol=protocol, tasks=TASK, quiet=True)
    assert 20 * sum(run.trained_rows for run in evaluation.runs) == rows


def test_results_do_not_change_under_the_keys_that_users_have_stored():
    """If any of these figures changes, raise ENGINE_VERSION, which changes the keys."""
    entry = evaluate("lstm", **SMOKE | {"protocol": variant("quick@1", rates=[0, 0.2])})
    filed = {run.key: run for run in lstm_entry().runs}
    assert [run.kind for run in entry.runs] == ["mdl_s", "mdl_t", "sweep", "sweep"]
    for run in entry.runs:
        # Later steps amplify another CPU's rounding.
        assert run.block_bits[:20] == pytest.approx(filed[run.key].block_bits[:20], abs=0.01)
        assert sum(run.block_bits) == pytest.approx(sum(filed[run.key].block_bits), rel=0.01)
        for partition, counts in filed[run.key].confusion.items():
            assert run.confusion[partition] == pytest.approx(counts, abs=6)


def test_only_built_in_protocols_are_ranked():
    assert load_protocol("quick").ranked
    assert not load_protocol(variant("quick", ranked=True)).ranked
    with pytest.raises(PibBenchError, match="name of its own"):
        evaluate("lstm", protocol=variant("quick", name="quick", seeds=[7]))


def test_test_rows_do_not_change_a_codelength():
    few, many = (
        evaluate("lstm", **SMOKE | {"protocol": variant(settings={"test_rows": n})}) for n in (1, 50)
    )
    assert few.tasks[TASK].mdl_t_bits == pytest.approx(many.tasks[TASK].mdl_t_bits, abs=1e-4)


def test_a_dry_run_plans_the_grammar_tasks_and_writes_nothing(cli, bert, cache):
    code, printed = cli("evaluate", "--model", bert, "--dry-run")
    assert code == 0
    assert "20 tasks, 72 runs, 0 done already" in printed
    assert "Estimated time" in printed
    assert not list(Path().iterdir())
    assert not (cache / "runs").exists()


def test_calibration_picks_the_rate_that_every_run_then_uses(bert):
    protocol = variant(
        settings={"learning_rates": [1e-4, 1.0]}, calibration={"tasks": ["npi-plural"], "rows": 64}
    )
    entry = evaluate(bert, **SMOKE | {"protocol": protocol})
    trials = {run.learning_rate: sum(run.block_bits) for run in entry.runs if run.kind == "calibration"}
    assert trials[1e-4] < trials[1.0]
    assert {run.learning_rate for run in entry.runs if run.task == TASK} == {entry.learning_rate} == {1e-4}
    assert list(entry.tasks) == [TASK]


def test_the_paper_protocol_records_the_direct_probe_and_the_loss_curve(bert):
    small = {"train_rows": 32, "mdl_rows": 32, "mdl_blocks": [0.125, 0.25], "passes": 3, "batch_size": 16}
    protocol = variant(
        "paper", small | {"test_rows": 8, "validation_rows": 8}, seeds=[1], rates=[0.0], overrides={}
    )
    evaluation = Evaluation(bert, protocol=protocol, tasks=[TASK, "gap-hard-none"], quiet=True)
    entry = evaluation.run()
    probe = next(run for run in entry.runs if (run.task, run.kind) == (TASK, "mdl_t"))
    assert (probe.block_rows, probe.block_bits[0], len(probe.validation_bits_per_row)) == ([4, 8, 20], 4, 3)
    assert probe.trained_rows == 3 * (4 + 12 + 32)
    assert entry.tasks[TASK].auc_t_bits == pytest.approx(sum(probe.validation_bits_per_row))
    assert entry.tasks[TASK].mdl_t_direct_bits > 0
    assert entry.tasks["gap-hard-none"].mdl_t_direct_bits is None
    assert entry.cost.scored_rows == sum(run.scored_rows for run in evaluation.runs)


def test_synthetic_tasks_stay_out_of_the_correlations():
    entry = evaluate("lstm", **SMOKE | {"tasks": [TASK, "synthetic-contains-1"]})
    assert len(entry.tasks) == 2
    assert entry.other_correlations.unfiltered.ratio.n == 1


def test_finished_runs_are_reused_only_for_the_same_weights_and_settings(tmp_path):
    model = save_tiny("bert", tmp_path / "model")
    evaluate(model, **SMOKE)

    def pending(**changes):
        return len(Evaluation(model, **SMOKE | changes).pending)

    assert pending(output="elsewhere.json") == 0
    assert pending(protocol=variant(rates=[0.0, 0.1])) == 1
    assert pending(protocol=variant(settings={"learning_rates": [2e-4]})) == 4
    assert pending(protocol=variant(settings={"pooling": "last"})) == 4
    save_tiny("bert", model, seed=1)
    assert pending() == 4


def test_a_record_cut_short_is_run_again(bert, cache):
    clean = evaluate(bert, **SMOKE)
    record = next((cache / "runs").iterdir())
    record.write_text(record.read_text()[:40])
    evaluation = Evaluation(bert, **SMOKE, output="again.json")
    assert len(evaluation.pending) == 1
    assert reproducible_results(evaluation.run()) == reproducible_results(clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"random_init": True, "model": "lstm"}, "other weights"),
        ({"protocol": variant()}, "another protocol"),
        ({"tasks": "npi-plural"}, TASK),
    ],
)
def test_another_entry_is_replaced_only_on_request(bert, change, message):
    first = evaluate(bert, **SMOKE, output="e.json")
    other = {"model": bert, "output": "e.json"} | SMOKE | change
    with pytest.raises(PibBenchError, match=message):
        evaluate(**other)
    assert read_entry("e.json") == first
    assert evaluate(**other, overwrite=True) == read_entry("e.json") != first


def test_similar_names_get_different_files(bert):
    entry = evaluate(bert, **SMOKE)
    named = [
        entry.model_copy(update={"model": entry.model.model_copy(update={"name": name})})
        for name in ("org/m", "org_m", "./m/", "org-m")
    ]
    paths = {default_path(heading) for heading in named}
    assert len(paths) == 4
    assert {path.parent for path in paths} == {Path("results")}


def test_a_diverged_run_is_recorded_and_the_rest_go_on(bert):
    entry = evaluate(bert, **SMOKE | {"protocol": variant(settings={"learning_rates": [1e38]})})
    assert len(entry.runs) == 4
    assert any(run.diverged for run in entry.runs)
    assert (entry.tasks[TASK].kept, entry.tasks[TASK].reason, entry.partial) == (
        False,
        "a run diverged",
        False,
    )
