"""Models that learn from rows in their context, against a plain Transformers pass over each whole prompt."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from helpers import TASK, lstm_entry, reviews, variant, write_csv
from pib_bench import Evaluation, PibBenchError, evaluate, load_protocol, read_entry
from pib_bench.leaderboard.board import make_board
from pib_bench.leaderboard.records import record_faults
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.parts import RunId
from pib_bench.runs.kinds import make_job
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.training.loop import batches, fit, new_learner
from tiny_models import save_tokenizer, tiny_config

SMALL = variant(
    "quick", overrides={"prompt": {"train_rows": 8, "mdl_rows": 8, "test_rows": 3, "batch_size": 4}}
)


def saved(architecture, folder="model", kind=AutoModelForCausalLM, **config):
    torch.manual_seed(0)
    model = kind.from_config(tiny_config(architecture, initializer_range=0.2, **config)).eval()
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
def test_bits_and_scores_are_those_of_whole_prompts(all_rows, architecture, config, cached, seed):
    plain = saved(architecture, **config)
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

    def logits(shown, text):
        ids = [0, *tokenizer("".join(lines[:shown]) + f"{text} =>").input_ids]
        return plain(torch.tensor([ids])).logits[0, -1, tokenizer.convert_tokens_to_ids(letters)].detach()

    tokenized = TokenizedJob.of(job, model, 1)
    learner = new_learner(tokenized.setup, 2)
    bits = [
        -logits(shown, text).log_softmax(0)[job.train.labels[shown]].item() / math.log(2)
        for shown, text in enumerate(job.train.texts)
    ]
    assert fit(learner.step, batches(tokenized.train, 4)) == pytest.approx(
        [sum(bits[:4]), sum(bits[4:])], abs=1e-3
    )
    found = learner.logits([tokenized.tokens[text] for text in job.tests["neither"]])
    expected = torch.stack([logits(8, text) for text in job.tests["neither"]])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert len(set(letters)) == 2 and all(len(letter) == 1 for letter in letters)


def test_the_context_is_read_once_and_shares_no_run_with_fine_tuning(monkeypatch):
    plain = saved("gpt2")
    evaluate("model", protocol="smoke", tasks=TASK, output="tuned.json", quiet=True)
    options = {"mode": "prompt", "tasks": TASK, "quiet": True}
    assert len(Evaluation("model", protocol="smoke", **options).pending) == 4
    with pytest.raises(PibBenchError, match="mode='finetune'"):
        evaluate("model", protocol="smoke", output="tuned.json", **options)
    forward, lengths = type(plain).forward, []
    evaluation = Evaluation("model", protocol=SMALL, **options)
    monkeypatch.setattr(
        type(plain),
        "forward",
        lambda self, **given: lengths.append(given["input_ids"].numel()) or forward(self, **given),
    )
    entry = evaluation.run()
    assert len(lengths) == entry.cost.trained_rows + entry.cost.scored_rows and max(lengths) < 15
    assert [run.kind for run in entry.runs] == ["mdl_s", "mdl_t", *["sweep"] * 3] and not list(
        record_faults(entry)
    )


def test_a_short_context_shrinks_the_protocol_and_unranks_it(cli):
    saved("gpt2", n_positions=256)
    write_csv("a.csv", [(f"{text} " * 2, label) for text, label in reviews()])
    data = ["--data", "a.csv", "--spurious-regex", "often", "--output", "e.json"]
    code, printed = cli("evaluate", "--model", "model", "--mode", "prompt", *data)
    assert code == 0 and "shrunk to 16 rows a prompt" in printed and "Learning rate" not in printed
    assert "(prompted)" in printed and not read_entry("e.json").protocol.ranked
    assert load_protocol("quick").settings_for("prompt", synthetic=True).train_rows == 32


def test_prompted_entries_are_ranked_apart():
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
    saved("bert", "masked", AutoModelForMaskedLM)
    saved("gpt2", "short", n_positions=40)
    with pytest.raises(PibBenchError, match=message):
        evaluate(model, **{"mode": "prompt", "tasks": TASK, "quiet": True} | options)
