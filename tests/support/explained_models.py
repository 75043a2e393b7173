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
GOOD_IDS = [VOCABULARY.get(word, 2) for word in GOOD.split()]
# The id of the first token that a test adds to the vocabulary, such as a mask.
MASK_ID = len(VOCABULARY)


def save_language_model(auto_class, architecture, config=(), **tokens):
    """Save a tiny model to the folder `model`, and one minimal pair to `pairs.jsonl`. Returns the model."""
    torch.manual_seed(0)
    model = auto_class.from_config(tiny_config(architecture, vocab_size=MASK_ID + 1, **dict(config))).eval()
    model.save_pretrained("model")
    save_tokenizer("model", **tokens)
    Path("pairs.jsonl").write_text(json.dumps({"sentence_good": GOOD, "sentence_bad": BAD, "UID": "mine"}))
    return model


def fine_tune(model, task=TASK, rows=2, **options):
    """Fine-tune a model as the methods do."""
    return FineTuning(model, task, rows, with_defaults(TunedOptions, OPTIONS | options))
