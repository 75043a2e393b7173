"""Packed batches against plain padded ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel

from pib_bench.models.backbone import ModelSpec, padded
from pib_bench.models.loading import load_backbone
from pib_bench.models.packing import Packed, cheapest_layout
from tiny_models import save_tiny, save_tokenizer, tiny_config

ROWS = [
    [5 + (7 * row + place) % 90 for place in range(length)]
    for row, length in enumerate([40, 3, 9, 21, 8, 30])
]


def load(folder):
    return load_backbone(ModelSpec(str(folder)), torch.device("cpu"))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30))
def test_every_token_gets_a_place_of_its_own_within_one_row(lengths):
    rows = [[100 * row + place for place in range(length)] for row, length in enumerate(lengths)]
    ids, mask = padded(rows, -1)
    packed = Packed(mask, cheapest_layout(lengths, 64))
    laid = packed.spread(ids, -1)
    assert laid.shape[1] <= 64 and laid.numel() <= ids.numel() * 1.1
    assert torch.equal(laid.flatten()[packed.slots].masked_fill(mask == 0, -1), ids)
    assert torch.equal(laid // 100, packed.owners)
    assert all((packed.owners == row).any(dim=1).sum() == 1 for row in range(len(rows)))


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "gpt2", "gpt_neox", "llama", "t5"])
def test_packed_losses_and_gradients_match_a_plain_padded_batch(tmp_path, architecture):
    backbone = load(save_tiny(architecture, tmp_path))
    assert backbone.packs_up_to == 128
    plain = AutoModel.from_pretrained(tmp_path).eval()
    plain = plain.get_encoder() if plain.config.is_encoder_decoder else plain
    encoder = backbone.start(range(plain.config.vocab_size))
    ids, mask = padded(ROWS, backbone.pad_id)
    target = torch.randn(*ids.shape, backbone.width, generator=torch.Generator().manual_seed(0))
    losses = [
        ((states - target).square().mean(dim=-1) * mask).sum()
        for states in (encoder(ids, mask), plain(input_ids=ids, attention_mask=mask).last_hidden_state)
    ]
    torch.testing.assert_close(*losses)
    sum(losses).backward()
    ours, theirs = (
        {name: w.grad for name, w in model.named_parameters()} for model in (encoder.model, plain)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("mistral", {"sliding_window": 24}),
        ("switch_transformers", {"expert_capacity": 50}),
        ("mamba", {}),
        ("bart", {}),
        ("convbert", {}),
    ],
)
def test_a_model_that_packing_would_change_is_not_packed(tmp_path, architecture, changes):
    torch.manual_seed(0)
    AutoModel.from_config(tiny_config(architecture, **changes)).save_pretrained(tmp_path)
    assert load(save_tokenizer(tmp_path)).packs_up_to == 0
