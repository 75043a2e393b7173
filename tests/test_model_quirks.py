"""Faults that only some sizes and settings of an architecture show."""

import pytest
import torch
from transformers import AutoModel

from pib_bench import PibBenchError
from pib_bench.models.backbone import ModelSpec, padded
from pib_bench.models.loading import load_backbone
from tiny_models import save_tokenizer, tiny_config


def load(architecture, **changes):
    torch.manual_seed(0)
    AutoModel.from_config(tiny_config(architecture, **changes)).save_pretrained("model")
    return load_backbone(ModelSpec(save_tokenizer("model")), torch.device("cpu"))


def test_the_rounding_of_experts_does_not_make_a_decoder_an_encoder():
    sizes = {"hidden_size": 512, "num_hidden_layers": 4, "num_experts": 8, "initializer_range": 0.05}
    assert load("qwen3_moe", **sizes).info.kind == "decoder"


def test_rwkv_starts_afresh_after_a_step_in_training_mode():
    backbone = load("rwkv", rescale_every=1)
    (row,) = backbone.tokenize(["the king thanks the nun"])
    batch = padded([row], backbone.pad_id)
    expected = backbone.start(row)(*batch)
    backbone.start(row).train()(*batch)
    assert torch.equal(backbone.start(row).eval()(*batch), expected)


def test_a_tokenizer_with_more_words_than_the_model_is_refused():
    with pytest.raises(PibBenchError, match="it has 50 embeddings"):
        load("bert", vocab_size=50)
