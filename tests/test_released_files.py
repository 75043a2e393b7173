"""Files that earlier releases wrote still load without loss. Never edit their samples in `released/`."""

import json
import shutil
from pathlib import Path

import datasets
import pytest

from helpers import (
    RELEASED,
    SCHEMA_5_RELEASE,
    SECOND_RELEASE,
    TASK,
    THIRD_RELEASE,
    interrupted,
    reviews,
    write_csv,
)
from pib_bench import (
    Check,
    CheckSearch,
    Comparison,
    Evaluation,
    Fix,
    PibBenchError,
    Prediction,
    Scan,
    build,
    evaluate,
    explain,
    leaderboard,
    load_protocol,
    load_task,
    predict,
    read_entry,
)
from pib_bench.forecast.codelengths import EarlyCodelengths
from pib_bench.forecast.results import FrozenCodelengths
from pib_bench.runs.entry_file import default_path
from pib_bench.runs.summary import make_entry

TOY = {"tasks": "toy", "task_dir": RELEASED / "tasks", "quiet": True}
# The start of the cache key of the last run of each kind that the LSTM has on npi-plural.
KEYS = {
    "smoke": {"mdl_s": "3aadb037df3dde77", "mdl_t": "f2503f820b826202", "sweep": "0ecb07b9b6f03b24"},
    "demo": {"mdl_s": "54482bf844758f19", "mdl_t": "7f5708b2d96b8044", "sweep": "168bdddbd919c0bd"},
    "quick": {"mdl_s": "54482bf844758f19", "mdl_t": "7f5708b2d96b8044", "sweep": "ddd38393f7b73b7a"},
    "standard": {"mdl_s": "33722adcb5dccda4", "mdl_t": "ec25930ae1fa4c7e", "sweep": "4955f19bdb6d0dc2"},
    "paper": {
        "mdl_s": "61d6cdfb76811142",
        "mdl_t": "00949a4d6eb12673",
        "mdl_t_direct": "837b8ea14a3da553",
        "sweep": "0ddbc96c1a2e097f",
    },
}


def stored_json(name, release=RELEASED):
    return json.loads((release / name).read_text())


def contains(new, old):
    """Return whether the new JSON value contains everything in the old one, apart from the schema version."""
    if isinstance(old, dict):
        return all(key == "schema_version" or contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def with_current_correlation_keys(ladder_entry):
    """Move the correlations with a ladder's count to today's key."""
    others = ladder_entry["other_correlations"]
    others["counterexamples_needed"], others["s_rate_star"] = others["s_rate_star"], None
    return ladder_entry


@pytest.mark.parametrize("protocol", KEYS)
def test_runs_keep_their_keys(protocol, monkeypatch):
    monkeypatch.setattr("pib_bench.benchmark.runner.measure_speed", lambda *_: 0)
    evaluation = Evaluation("lstm", protocol=f"{protocol}@1", tasks="npi-plural", quiet=True)
    assert {run.id.kind: evaluation._runner.plan.key(run)[:16] for run in evaluation.runs} == KEYS[protocol]


@pytest.mark.parametrize("name", ["entry.json", "own-data.json", "partial-quick.json"])
def test_an_entry_loads_without_loss(name):
    assert contains(read_entry(RELEASED / name).model_dump(mode="json"), stored_json(name))


def test_a_released_cache_is_reused_for_a_users_task_and_protocol(cache, monkeypatch):
    shutil.copytree(RELEASED / "cache", cache, dirs_exist_ok=True)
    monkeypatch.setattr("pib_bench.training.learner.Learner.__init__", None)
    entry = evaluate("lstm", protocol=RELEASED / "protocol.toml", **TOY).model_dump(mode="json")
    old_entry = stored_json("entry.json")
    # A new entry names today's libraries and today's version of the dataset.
    del old_entry["environment"], old_entry["dataset"]["version"]
    assert contains(entry, old_entry)
    # The frozen probes are served. The forecast made from them is today's.
    monkeypatch.setattr(
        "pib_bench.forecast.predict.measure_early_codelengths", lambda *_: [EarlyCodelengths(300, 400)]
    )
    forecast, old = (
        predict("lstm", **TOY).models[0].tasks["toy"],
        stored_json("prediction.json")["models"][0]["tasks"]["toy"],
    )
    assert contains(
        forecast.model_dump(mode="json"), {name: old[name] for name in FrozenCodelengths.model_fields}
    )


def test_the_stored_runs_are_what_training_gives_today():
    entry = evaluate("lstm", protocol=RELEASED / "protocol.toml", **TOY)
    for run, old in zip(entry.runs, stored_json("entry.json")["runs"], strict=True):
        assert (run.key, run.block_bits) == (old["key"], pytest.approx(old["block_bits"], abs=1e-3))
        assert {name: list(counts) for name, counts in run.confusion.items()} == old["confusion"]


def test_a_partial_entry_resumes_under_the_version_that_the_refusal_names():
    shutil.copy(RELEASED / "partial-quick.json", "e.json")
    with pytest.raises(PibBenchError, match="resumes it with protocol='quick@1'"):
        Evaluation("lstm", tasks=TASK, output="e.json", quiet=True)
    assert Path("e.json").read_bytes() == (RELEASED / "partial-quick.json").read_bytes()
    evaluation = Evaluation("lstm", protocol="quick@1", tasks=TASK, output="e.json", quiet=True)
    assert (len(evaluation.runs), len(evaluation.pending)) == (7, 6)


def test_a_partial_entry_in_the_default_folder_resumes_only_under_its_own_version():
    path = default_path(read_entry(RELEASED / "partial-quick.json"))
    path.parent.mkdir()
    shutil.copy(RELEASED / "partial-quick.json", path)
    evaluation = Evaluation("lstm", protocol="quick@1", tasks=TASK, quiet=True)
    assert (evaluation.output, len(evaluation.pending)) == (path, 6)
    assert Evaluation("lstm", tasks=TASK, quiet=True).output != path


def test_a_partial_entry_on_a_table_resumes_under_its_own_version_and_mix():
    options = {"data": write_csv("a.csv", reviews()), "spurious_regex": "often", "mix": "paper"}
    options |= {"output": "e.json", "quiet": True}
    stopped = interrupted(Evaluation("lstm", protocol="quick@1", **options), after=1)
    with pytest.raises(PibBenchError, match="resumes it if `protocol` names version 1"):
        Evaluation("lstm", **options)
    resumed = Evaluation("lstm", protocol="quick@1", **options)
    assert len(resumed.runs) - len(resumed.pending) == len(stopped.runs) == 1


def test_intervals_that_left_out_the_seeds_are_computed_anew():
    entry = stored_json("entry.json", SECOND_RELEASE)
    correct_interval = entry["overall"]["worst_accuracy_ci"]
    del entry["shares_seed_draws"]
    entry["overall"]["worst_accuracy_ci"] = [0.25, 0.25]
    Path("e.json").write_text(json.dumps(entry))
    assert contains(
        read_entry("e.json").model_dump(mode="json")["overall"]["worst_accuracy_ci"], correct_interval
    )


@pytest.mark.parametrize("name", ["entry.json", "table-entry.json", "partial-quick.json"])
def test_an_entry_of_schema_2_loads_without_loss(name):
    old = {key: value for key, value in stored_json(name, SECOND_RELEASE).items() if "seed" not in key}
    assert contains(read_entry(SECOND_RELEASE / name).model_dump(mode="json"), old)


@pytest.mark.parametrize("kind", [Scan, Check, Fix])
def test_a_result_of_the_second_release_loads_without_loss(kind):
    old = stored_json(f"{kind.__name__.lower()}.json", SECOND_RELEASE)
    assert contains(kind.model_validate(old).model_dump(mode="json"), old)


def test_a_comparison_of_the_second_release_opens_with_the_counts_that_it_tested():
    old = stored_json("comparison.json", SECOND_RELEASE)
    comparison = Comparison.model_validate(old).model_dump(mode="json")
    for metrics in (entry_metrics for task in old["tasks"].values() for entry_metrics in task.values()):
        metrics["counterexamples_needed"] = metrics.pop("needed_with_failures")
    assert contains(comparison, old)


def test_runs_of_version_2_keep_their_keys_and_resume(monkeypatch):
    monkeypatch.setattr("pib_bench.benchmark.runner.measure_speed", lambda *_: 0)
    for protocol, keys in stored_json("run-keys.json", SECOND_RELEASE).items():
        evaluation = Evaluation("lstm", protocol=f"{protocol}@2", tasks="npi-plural", quiet=True)
        assert {run.id.kind: evaluation._runner.plan.key(run)[:16] for run in evaluation.runs} == keys
    shutil.copy(SECOND_RELEASE / "partial-quick.json", "e.json")
    evaluation = Evaluation("lstm", protocol="quick@2", tasks="npi-plural", output="e.json", quiet=True)
    assert len(evaluation.runs) - len(evaluation.pending) == 1


def test_a_tables_entry_of_the_second_release_has_nothing_left_to_run():
    shutil.copy(SECOND_RELEASE / "table-entry.json", "e.json")
    table = {"data": SECOND_RELEASE / "table.csv", "spurious_regex": "often"}
    assert not Evaluation("lstm", protocol="smoke", output="e.json", quiet=True, **table).pending


def test_a_protocol_file_loads_without_loss():
    protocol = load_protocol(RELEASED / "protocol.toml")
    assert contains(protocol.model_dump(mode="json"), stored_json("entry.json")["protocol"])


def test_a_built_dataset_opens_and_takes_more_tasks():
    shutil.copytree(RELEASED / "dataset", "old")
    build("new", "toy", task_dir=RELEASED / "tasks")
    build("old", "npi-plural")
    old, new = (datasets.load_dataset(name, "toy", cache_dir="datasets") for name in ("old", "new"))
    assert "pool" in old
    assert "train" not in old
    assert all(rows[:] == new[split][:] for split, rows in old.items())


def test_a_built_dataset_that_is_left_alone_opens_as_it_was():
    old = datasets.load_dataset(str(RELEASED / "dataset"), "toy", cache_dir="datasets")
    assert old["train"][:] == load_task("toy", task_dir=RELEASED / "tasks")["pool"][:]


def test_a_prediction_loads_without_loss():
    old = stored_json("prediction.json")
    assert contains(Prediction.model_validate(old).model_dump(mode="json"), old)


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("pairs", "Pairs"),
        ("layers", "Layers"),
        ("saliency", "Saliency"),
        ("reduce", "Reduction"),
        ("perturb", "Perturbation"),
        ("heads", "Heads"),
    ],
)
def test_an_explanation_loads_without_loss(method, kind):
    old = stored_json(f"explain/{method}.json")
    assert contains(getattr(explain, kind).model_validate(old).model_dump(mode="json"), old)


def test_a_board_of_the_first_release_asks_to_be_built_from_its_entries():
    shutil.copy(RELEASED / "leaderboard.json", Path())
    with pytest.raises(PibBenchError, match="Run `leaderboard build`"):
        leaderboard.show(".")


def test_a_ladder_whose_rungs_continued_from_each_other_loads_without_loss():
    entry = read_entry(THIRD_RELEASE / "climbed-entry.json")
    old = with_current_correlation_keys(stored_json("climbed-entry.json", THIRD_RELEASE))
    assert contains(make_entry(entry, entry.runs).model_dump(mode="json"), old)


def test_an_unfinished_entry_of_schema_5_loads_without_loss_and_keeps_its_ladder():
    shutil.copy(SCHEMA_5_RELEASE / "partial-ladder.json", "e.json")
    partial_entry = read_entry("e.json")
    old = with_current_correlation_keys(stored_json("partial-ladder.json", SCHEMA_5_RELEASE))
    # That release summed up no task that lacked its probes.
    assert old.pop("overall") is None
    assert contains(partial_entry.model_dump(mode="json"), old)
    evaluation = Evaluation(
        "lstm", protocol=partial_entry.protocol, tasks="npi-plural", output="e.json", quiet=True
    )
    assert [run.id.kind for run in evaluation.pending] == ["mdl_s", "mdl_t"]
    assert partial_entry.runs[0] in evaluation.run().runs


def test_a_search_of_the_third_release_loads_without_loss():
    old = stored_json("checksearch.json", THIRD_RELEASE)
    assert contains(CheckSearch.model_validate(old).model_dump(mode="json"), old)
