"""Tiny models for the tests of `explain`."""

import json
from pathlib import Path

import torch

from helpers import TASK, variant
from pib_bench._util.keywords import with_defaults
from pib_bench.config import TunedOptions
from pib_bench.explain.fine_tuning import FineTuning
from tiny_models import VOCABULARY, save_tokenizer, tiny_config

PROTOCOL = variant(settings={"train_rows": 320, "learning_rates": [1e-3]})
OPTIONS = {"protocol": PROTOCOL, "quiet": True}
GOOD, BAD = "the king thanks us", "the king thank us"
IDS = [VOCABULARY.get(word, 2) for word in GOOD.split()]
MARKER = len(VOCABULARY)


def saved(auto_class, architecture, config=(), **tokens):
    torch.manual_seed(0)
    model = auto_class.from_config(tiny_config(architecture, vocab_size=MARKER + 1, **dict(config))).eval()
    model.save_pretrained("model")
    save_tokenizer("model", **tokens)
    Path("pairs.jsonl").write_text(json.dumps({"sentence_good": GOOD, "sentence_bad": BAD, "UID": "mine"}))
    return model


def tuning_of(model, task=TASK, rows=2, **options):
    return FineTuning(model, task, rows, with_defaults(TunedOptions, OPTIONS | options))
