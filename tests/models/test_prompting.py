"""In-context learning, compared with a plain Transformers forward pass over each whole prompt."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from helpers import TASK, lstm_entry, reviews, variant, write_csv
from pib_bench import Evaluation, PibBenchError, evaluate, load_protocol, read_entry
from pib_bench.leaderboard.board import make_board
from pib_bench.leaderboard.validation import run_problems
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.records import RunId
from pib_bench.runs.execution import TokenizedJob
from pib_bench.runs.registry import make_job
from pib_bench.training.loop import batches, fit, new_learner
from tiny_models import save_tokenizer, tiny_config

SMALL = variant(
    "quick", overrides={"prompt": {"train_rows": 8, "mdl_rows": 8, "test_rows": 3, "batch_size": 4}}
)


def save_model(architecture, folder="model", model_class=AutoModelForCausalLM, **config):
    torch.manual_seed(0)
    model = model_class.from_config(tiny_config(architecture, initializer_range=0.2, **config)).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder, mask_token="<pad>")
    return model


@pytest.mark.parametrize(
    ("architecture", "config", "cached", "seed"),
    [
        ("gpt2", {}, True, 1),
        ("mistral", {"sliding_window": 30}, True, 2),
        ("mamba", {}, None, 1),
        ("gpt2", {}, False, 1),
    ],
)
def test_codelengths_and_logits_match_those_of_whole_prompts(all_rows, architecture, config, cached, seed):
    plain = save_model(architecture, **config)
    tokenizer = AutoTokenizer.from_pretrained("model")
    model = load_backbone(ModelSpec("model", prompted=True, frozen=True), torch.device("cpu"))
    # A model without a cache reads each whole prompt. Mamba has one in some versions of Transformers.
    assert model.keeps_cache or not cached
    model.keeps_cache &= cached is not False
    letters = tokenizer.convert_ids_to_tokens(model.labels)[:: 1 if seed == 1 else -1]
    job = make_job(RunId(task=TASK, kind="mdl_s", seed=seed), all_rows[TASK], SMALL, "prompt")
    lines = [
        f"{text} => {letters[label]}\n" for text, label in zip(job.train.texts, job.train.labels, strict=True)
    ]

    def logits(example_count, text):
        ids = [0, *tokenizer("".join(lines[:example_count]) + f"{text} =>").input_ids]
        return plain(torch.tensor([ids])).logits[0, -1, tokenizer.convert_tokens_to_ids(letters)].detach()

    tokenized = TokenizedJob.of(job, model, 1)
    learner = new_learner(tokenized.setup, 2)
    bits = [
        -logits(example_count, text).log_softmax(0)[job.train.labels[example_count]].item() / math.log(2)
        for example_count, text in enumerate(job.train.texts)
    ]
    assert fit(learner.step, batches(tokenized.train, 4)) == pytest.approx(
        [sum(bits[:4]), sum(bits[4:])], abs=1e-3
    )
    actual = learner.logits([tokenized.tokens[text] for text in job.tests["neither"]])
    expected = torch.stack([logits(8, text) for text in job.tests["neither"]])
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    assert len(set(letters)) == 2
    assert all(len(letter) == 1 for letter in letters)


def test_the_context_is_read_once_and_shares_no_run_with_fine_tuning(monkeypatch):
    plain = save_model("gpt2")
    evaluate("model", protocol="smoke", tasks=TASK, output="tuned.json", quiet=True)
    options = {"mode": "prompt", "tasks": TASK, "quiet": True}
    assert len(Evaluation("model", protocol="smoke", **options).pending) == 4
    with pytest.raises(PibBenchError, match="mode='finetune'"):
        evaluate("model", protocol="smoke", output="tuned.json", **options)
    forward = type(plain).forward
    lengths = []

    def recording_forward(self, **inputs):
        lengths.append(inputs["input_ids"].numel())
        return forward(self, **inputs)

    evaluation = Evaluation("model", protocol=SMALL, **options)
    monkeypatch.setattr(type(plain), "forward", recording_forward)
    entry = evaluation.run()
    assert len(lengths) == entry.cost.trained_rows + entry.cost.scored_rows
    assert max(lengths) < 15
    assert [run.kind for run in entry.runs] == ["mdl_s", "mdl_t", *["sweep"] * 3]
    assert not list(run_problems(entry))


def test_a_short_context_shrinks_the_protocol_and_unranks_it(cli):
    save_model("gpt2", n_positions=256)
    write_csv("a.csv", [(f"{text} " * 2, label) for text, label in reviews()])
    data = ["--data", "a.csv", "--spurious-regex", "often", "--output", "e.json"]
    code, printed = cli("evaluate", "--model", "model", "--mode", "prompt", *data)
    assert code == 0
    assert "shrunk" in printed
    assert "Learning rate" not in printed
    assert "(prompted)" in printed
    protocol = read_entry("e.json").protocol
    assert not protocol.ranked
    assert protocol.settings_for("prompt").train_rows == 16
    assert load_protocol("quick").settings_for("prompt", synthetic=True).train_rows == 32


def test_prompted_entries_are_ranked_separately():
    entry = lstm_entry()
    prompted = entry.model_copy(update={"model": entry.model.model_copy(update={"kind": "prompt"})})
    assert [table.prompted for table in make_board({"a": prompted, "b": entry}).tables] == [False, True]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("masked", {}, "left to right"),
        ("lstm", {}, "no language-model head"),
        ("short", {}, "too few for a prompt"),
        ("short", {"lora": True}, "trains nothing"),
        ("short", {"mode": "chat"}, "Unknown mode"),
    ],
)
def test_what_cannot_be_prompted_is_refused(model, options, message):
    save_model("bert", "masked", AutoModelForMaskedLM)
    save_model("gpt2", "short", n_positions=40)
    with pytest.raises(PibBenchError, match=message):
        evaluate(model, **{"mode": "prompt", "tasks": TASK, "quiet": True} | options)
