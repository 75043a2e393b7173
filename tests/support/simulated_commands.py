"""Run commands on the CPU and on the simulated device, and write what they gave to `report.json`.

`tests/models/test_simulated_device.py` runs this script in a temporary folder.
"""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pandas
import simulated_device
import torch
from simulated_device import DeviceTensor, events
from transformers import AutoModelForSequenceClassification

simulated_device.install()

import pib_bench  # noqa: E402
from helpers import TASK, reviews, variant, write_csv  # noqa: E402
from pib_bench import explain  # noqa: E402
from pib_bench.models import encoder  # noqa: E402
from pib_bench.models.backbone import ModelSpec  # noqa: E402
from pib_bench.models.devices import choose_device  # noqa: E402
from pib_bench.models.loading import load_backbone  # noqa: E402
from tiny_models import save_tiny, save_tokenizer, tiny_config  # noqa: E402

SHORTCUT = {"spurious_regex": "often", "positive": 1, "quiet": True}


def evaluate(model, device):
    protocol = variant(settings={"mdl_rows": 96, "learning_rates": [1e-3], "warmup_steps": 2})
    entry = pib_bench.evaluate(
        model,
        protocol=protocol,
        tasks=TASK,
        device=device,
        precision="float32",
        workers=1,
        save=False,
        quiet=True,
    )
    return [bits for run in entry.runs for bits in run.block_bits]


def check(model, device):
    result = pib_bench.check(model, data="test.csv", label_map={0: 0, 1: 1}, device=device, **SHORTCUT)
    wrong_texts = {row.text for row in result.wrong}
    return [float(text in wrong_texts) for text in pandas.read_csv("test.csv").text]


def fix(model, device, **options):
    options = {"passes": 1, "methods": "offset", "precision": "float32", "learning_rate": 1e-3} | options
    # No model is then weakened, which would take further forward passes.
    options["max_loss"] = 1
    tables = {"data": "train.csv", "test_data": "test.csv"}
    pib_bench.fix(model, output="fixed", overwrite=True, device=device, **tables, **SHORTCUT, **options)
    with torch.no_grad():
        saved = AutoModelForSequenceClassification.from_pretrained("fixed")
        return saved(torch.tensor([[5, 9, 30, 12, 7]])).logits[0].tolist()


def saliency(model, device):
    result = explain.saliency(model, TASK, protocol="smoke", rows=1, device=device, save=False, quiet=True)
    return [score for sentence in result.sentences for score in sentence.gradient_norm]


def is_refused_with_a_faulty_packed_mask():
    """Load a model while the device ignores the mask that keeps packed sentences apart."""
    correct_mask = encoder.block_diagonal_mask

    def faulty_mask(*arguments):
        mask = correct_mask(*arguments)
        return torch.zeros_like(mask) if isinstance(mask, DeviceTensor) else mask

    encoder.block_diagonal_mask = faulty_mask
    try:
        load_backbone(ModelSpec("llama-classifier"), choose_device())
    except pib_bench.PibBenchError as error:
        return "other outputs" in str(error)
    finally:
        encoder.block_diagonal_mask = correct_mask
    return False


def is_mixing_refused():
    try:
        torch.ones(2, device=choose_device()) + torch.ones(2)
    except RuntimeError:
        return True
    return False


def run(command, device):
    """Return a command's result and the device's events. Results are cached across devices, so drop them."""
    cache = Path(os.environ["PIB_BENCH_CACHE"])
    for folder in cache.iterdir():
        if folder.name != "rows":
            shutil.rmtree(folder)
    events.clear()
    return {"result": command(device), "events": dict(events)}


def main():
    save_tiny("bert", "bert")
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    for architecture, changes in {"bert": no_dropout, "llama": {"pad_token_id": None}}.items():
        torch.manual_seed(0)
        config = tiny_config(architecture, initializer_range=0.3, **changes)
        folder = save_tokenizer(f"{architecture}-classifier")
        AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    rows = [
        (text + " of" * (index % 3), label) for index, (text, label) in enumerate(reviews(40, 40, 16, 16))
    ]
    write_csv("train.csv", rows[::2])
    write_csv("test.csv", rows[1::2])

    commands = {
        "evaluate bert": partial(evaluate, "bert"),
        "evaluate lstm": partial(evaluate, "lstm"),
        "check bert": partial(check, "bert-classifier"),
        "check llama": partial(check, "llama-classifier"),
        "fix bert": partial(fix, "bert-classifier"),
        "fix llama": partial(fix, "llama-classifier"),
        "saliency bert": partial(saliency, "bert"),
    }
    report = {
        "mixing is refused": is_mixing_refused(),
        "mask is checked": is_refused_with_a_faulty_packed_mask(),
    }
    for name, command in commands.items():
        report[name] = {device: run(command, device) for device in ("cpu", "auto")}
    report["fix bert"]["longer"] = run(partial(fix, "bert-classifier", passes=3), "auto")
    report["fix llama"]["longer"] = run(partial(fix, "llama-classifier", passes=3), "auto")
    report["fix bert"]["bfloat16"] = run(partial(fix, "bert-classifier", precision="bfloat16"), "auto")
    Path("report.json").write_text(json.dumps(report))


main()
