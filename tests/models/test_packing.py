"""Packed batches, compared with ordinary padded ones."""

from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel

from pib_bench.models import packing
from pib_bench.models.backbone import ModelSpec, pad_batch
from pib_bench.models.loading import load_backbone
from pib_bench.models.packing import PackedAttention, PackedBatch, block_diagonal_mask, cheapest_layout
from tiny_models import save_tiny, save_tokenizer, tiny_config

ROWS = [
    [5 + (7 * row + position) % 90 for position in range(length)]
    for row, length in enumerate([40, 3, 9, 21, 8, 30])
]


def load(folder):
    return load_backbone(ModelSpec(str(folder)), torch.device("cpu"))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30))
def test_every_token_gets_its_own_position_and_no_sentence_spans_two_rows(lengths):
    rows = [[100 * row + position for position in range(length)] for row, length in enumerate(lengths)]
    ids, mask = pad_batch(rows, -1)
    packed = PackedBatch(mask, cheapest_layout(lengths, 64))
    packed_ids = packed.pack(ids, -1)
    assert packed_ids.shape[1] <= 64
    assert packed_ids.numel() <= ids.numel() * 1.1
    assert torch.equal(packed_ids.flatten()[packed.packed_indices].masked_fill(mask == 0, -1), ids)
    assert torch.equal(packed_ids // 100, packed.sentence_ids)
    assert all((packed.sentence_ids == row).any(dim=1).sum() == 1 for row in range(len(rows)))


def test_a_batch_is_padded_a_little_to_a_multiple_of_16_tokens():
    layout = cheapest_layout([19] * 14 + [20, 22], 128)
    assert layout.rows * layout.width in (320, 336)
    assert cheapest_layout([3, 3], 128).width == 3


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "gpt2", "gpt_neox", "llama", "t5"])
def test_packed_losses_and_gradients_match_a_plain_padded_batch(tmp_path, architecture):
    backbone = load(save_tiny(architecture, tmp_path))
    assert backbone.max_packed_length == 128
    plain = AutoModel.from_pretrained(tmp_path).eval()
    plain = plain.get_encoder() if plain.config.is_encoder_decoder else plain
    encoder = backbone.start(range(plain.config.vocab_size))
    ids, mask = pad_batch(ROWS, backbone.pad_id)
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
    assert load(save_tokenizer(tmp_path)).max_packed_length == 0


def test_rows_are_packed_within_a_sliding_window(tmp_path):
    AutoModel.from_config(
        tiny_config("mistral", sliding_window=64, max_position_embeddings=256)
    ).save_pretrained(tmp_path)
    backbone = load(save_tokenizer(tmp_path))
    plain = AutoModel.from_pretrained(tmp_path).eval()
    assert backbone.max_packed_length == 64
    states = backbone.start(range(plain.config.vocab_size))(*pad_batch(ROWS, backbone.pad_id))
    for row, row_states in zip(ROWS, states, strict=True):
        torch.testing.assert_close(
            row_states[: len(row)], plain(torch.tensor([row]))[0][0], atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("scale", [None, 1.0])
def test_packed_attention_gives_the_outputs_and_gradients_of_pytorchs_in_float64(scale):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 6, 8).bfloat16().requires_grad_() for _ in range(3)]
    bias = torch.randn(1, 3, 6, 6, requires_grad=True)
    mask = bias + block_diagonal_mask(torch.tensor([[0, 0, 1, 1, 1, -1], [2] * 6]), True, torch.bfloat16)
    attend = torch.nn.functional.scaled_dot_product_attention
    with torch.autocast("cpu", torch.bfloat16), PackedAttention():
        ours = attend(*inputs, attn_mask=mask, dropout_p=0.0, scale=scale, is_causal=False)
        dropped = attend(*inputs, attn_mask=mask, dropout_p=1.0)
    exact = attend(*(tensor.double() for tensor in inputs), attn_mask=mask.double(), scale=scale)
    actual, expected = (
        [output, *torch.autograd.grad(output.float().square().sum(), [*inputs, bias], retain_graph=True)]
        for output in (ours, exact)
    )
    for tensor, reference in zip(actual, expected, strict=True):
        assert (tensor - reference).norm() < 0.02 * reference.norm()
    assert not dropped.any()


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama", "t5"])
def test_packed_states_in_bfloat16_are_those_of_each_sentence_alone(
    tmp_path, architecture, processor, monkeypatch
):
    processor(True)
    attention = Mock(wraps=packing._attention)
    monkeypatch.setattr(packing, "_attention", attention)
    folder = save_tiny(architecture, tmp_path)
    backbone = load_backbone(ModelSpec(str(folder), precision="bfloat16"), torch.device("cpu"))
    plain = AutoModel.from_pretrained(folder).eval()
    plain = plain.get_encoder() if plain.config.is_encoder_decoder else plain
    states = backbone.start(range(plain.config.vocab_size))(*pad_batch(ROWS, backbone.pad_id))
    for row, row_states in zip(ROWS, states, strict=True):
        expected = plain(torch.tensor([row]))[0][0]
        assert (row_states[: len(row)] - expected).norm() < 0.02 * expected.norm()
    assert attention.called
