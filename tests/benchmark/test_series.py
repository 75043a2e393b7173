"""Several models in one call, and a model that is in memory."""

import gc
import weakref
from pathlib import Path

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from helpers import TASK, reproducible_results
from pib_bench import PibBenchError, evaluate, evaluate_each, explain, load_protocol, predict, read_entry
from pib_bench.models.loading import load_backbone
from tiny_models import save_tiny

SMOKE = {"protocol": "smoke", "tasks": TASK, "quiet": True}
COMMAND = ["evaluate", "--protocol", "smoke", "--tasks", TASK]


def test_a_trainers_checkpoints_come_in_the_order_of_their_steps_in_one_table(cli, new_cache):
    for step in (1000, 500):
        save_tiny("bert", Path("run", f"checkpoint-{step}"), seed=step)
    code, printed = cli(*COMMAND, "--model", "run", "--model", "lstm", "--output", "out")
    table = [line.split() for line in printed[printed.rindex("Model ") :].splitlines()[2:5]]
    names = [str(Path("run/checkpoint-500")), str(Path("run/checkpoint-1000")), "lstm"]
    assert code == 0
    assert [row[0] for row in table] == names
    entries = {entry.model.name: entry for entry in map(read_entry, Path("out").iterdir())}
    assert [row[5] for row in table] == [f"{entries[name].tasks[TASK].mean_f:.3f}" for name in names]
    words = " ".join(printed[printed.rindex("Model ") :].split())
    assert entries["lstm"].overall.unlearned_runs == 2
    assert "lstm: 2 runs" in words
    assert words.count("Its figures mean nothing") == 1
    new_cache()
    assert reproducible_results(evaluate(names[1], **SMOKE)) == reproducible_results(entries[names[1]])
    with pytest.raises(PibBenchError, match="evaluate_each"):
        evaluate("run", **SMOKE)
    # A folder with a model of its own is that model.
    save_tiny("bert", "run")
    assert [entry.model.name for entry in evaluate_each("run", **SMOKE)] == ["run"]
    assert [entry.model.name for entry in evaluate_each("run/checkpoint-*", **SMOKE)] == names[:2]


def test_each_model_gets_every_seed_and_is_let_go_before_the_next_loads(bert, monkeypatch):
    loaded, alive = [], []

    def load_and_count(*arguments):
        gc.collect()
        alive.append(sum(earlier() is not None for earlier in loaded))
        backbone = load_backbone(*arguments)
        loaded.append(weakref.ref(backbone))
        return backbone

    monkeypatch.setattr("pib_bench.session.load_backbone", load_and_count)
    entries = evaluate_each([bert, "lstm"], **SMOKE, seeds=iter([2]))
    assert alive == [0, 0]
    assert [entry.protocol.seeds for entry in entries] == [[1, 2]] * 2


def test_each_revision_gets_its_own_weights(cli, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--org--model"
    (repository / "refs").mkdir(parents=True)
    for step in (1, 2):
        save_tiny("bert", repository / "snapshots" / (str(step) * 40), seed=step)
        (repository / "refs" / f"step{step}").write_text(str(step) * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    code, printed = cli(*COMMAND, "--model", "org/model", "--revision", "step1", "--revision", "step2")
    assert code == 0
    assert "org/model at step2" in printed
    models = [read_entry(path).model for path in Path("results").iterdir()]
    assert {model.revision for model in models} == {"1" * 40, "2" * 40}
    assert models[0].weights_hash != models[1].weights_hash


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["lstm", "./no/such/folder"], {}, "Unknown model"),
        (["lstm", "none-*"], {}, "No folder matches"),
        (["lstm"], {"output": "e.json"}, "is a folder"),
        ([], {}, "Name a model"),
        (torch.nn.Linear(1, 1), {}, "One in memory goes to"),
        (["lstm", torch.nn.Linear(1, 1)], {}, "One in memory goes to"),
    ],
)
def test_bad_input_is_refused_before_any_model_trains(models, options, message, cache):
    with pytest.raises(PibBenchError, match=message):
        evaluate_each(models, **SMOKE, **options)
    assert not (cache / "runs").exists()


def test_a_model_in_memory_gives_what_its_folder_gives_and_is_left_untouched(bert, new_cache, monkeypatch):
    monkeypatch.setattr("pib_bench.forecast.codelengths.PARTITION_ROWS", 20)
    monkeypatch.setattr("pib_bench.forecast.predict.load_protocol", lambda _: load_protocol("smoke"))
    model, tokenizer = AutoModel.from_pretrained(bert).train(), AutoTokenizer.from_pretrained(bert)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}

    def results(given, **options):
        new_cache()
        return (
            reproducible_results(evaluate(given, **SMOKE, **options)),
            predict(given, tasks=TASK, quiet=True, **options).models[0].tasks,
            explain.reduce(given, rows=1, protocol="smoke", quiet=True, **options).sentences,
        )

    assert results(model, tokenizer=tokenizer) == results(bert)
    assert model.training
    assert all(torch.equal(before[name], now) for name, now in model.state_dict().items())
