"""Problems that appear only with certain architectures, sizes or tokenizer settings."""

import json
from pathlib import Path

import pytest
import sentencepiece
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, CTRLTokenizer

from pib_bench import PibBenchError
from pib_bench.models.backbone import ModelSpec, pad_batch
from pib_bench.models.devices import without_cudnn_attention
from pib_bench.models.loading import load_backbone
from tiny_models import VOCABULARY, pickle_weights, save_marked_bert, save_tiny, save_tokenizer, tiny_config


def build_and_load(architecture, **changes):
    torch.manual_seed(0)
    AutoModel.from_config(tiny_config(architecture, **changes)).save_pretrained("model")
    return load_backbone(ModelSpec(save_tokenizer("model")), torch.device("cpu"))


def load_truncating(folder):
    return load_backbone(ModelSpec(str(folder), truncate=True), torch.device("cpu"))


def test_the_rounding_of_experts_does_not_make_a_decoder_an_encoder():
    sizes = {"hidden_size": 512, "num_hidden_layers": 4, "num_experts": 8, "initializer_range": 0.05}
    assert build_and_load("qwen3_moe", **sizes).info.kind == "decoder"


def test_rwkv_is_reset_correctly_after_a_forward_pass_in_training_mode():
    backbone = build_and_load("rwkv", rescale_every=1)
    (row,) = backbone.tokenize(["the king thanks the nun"])
    batch = pad_batch([row], backbone.pad_id)
    expected = backbone.start(row)(*batch)
    backbone.start(row).train()(*batch)
    assert torch.equal(backbone.start(row).eval()(*batch), expected)


def test_a_tokenizer_with_more_words_than_the_model_is_refused():
    with pytest.raises(PibBenchError, match="it has 50 embeddings"):
        build_and_load("bert", vocab_size=50)


def test_a_pad_token_without_an_embedding_still_pads_correctly():
    backbone = load_truncating(save_tiny("gpt2", "model", pad_token="[PAD]"))
    assert AutoTokenizer.from_pretrained("model").pad_token_id == len(VOCABULARY)
    rows = backbone.tokenize(["the king", "the king thanks the nun"])
    states = backbone.start(rows[1])(*pad_batch(rows, backbone.pad_id))
    alone = AutoModel.from_pretrained("model")(torch.tensor(rows[:1]))[0]
    torch.testing.assert_close(states[:1, :2], alone)


@pytest.mark.parametrize(
    ("architecture", "positions", "longest"),
    [("roberta", 512, 510), ("roberta", 513, 511), ("roberta", 514, 512), ("bert", 512, 512)],
)
def test_a_long_text_is_truncated_to_the_number_of_position_embeddings(architecture, positions, longest):
    AutoModel.from_config(tiny_config(architecture, max_position_embeddings=positions)).save_pretrained("m")
    backbone = load_truncating(save_tokenizer("m", model_max_length=512))
    (row,) = backbone.tokenize(["the king " * 300])
    assert backbone.start(row)(*pad_batch([row], backbone.pad_id)).shape[1] == longest


def test_the_cache_key_has_truncation_settings_only_if_a_text_is_truncated():
    short, long = "the king", "the king thanks the nun . " * 4
    backbones = [
        load_truncating(save_tiny("bert", f"{limit}-{side}", model_max_length=limit, truncation_side=side))
        for limit, side in [(12, "right"), (12, "left"), (23, "right"), (24, "right")]
    ]
    assert len({backbone.info.weights_hash for backbone in backbones}) == 1
    assert [backbone.cache_key_settings([short]) for backbone in backbones] == [[]] * 4
    assert [backbone.cache_key_settings([short, long]) for backbone in backbones] == [
        [["cut", 12, "right"]],
        [["cut", 12, "left"]],
        [["cut", 23, "right"]],
        [],
    ]


def test_the_cache_key_records_when_pairs_get_no_token_types(tmp_path):
    save_marked_bert(tmp_path)
    typed = load_truncating(tmp_path)
    names = ["input_ids", "attention_mask"]
    AutoTokenizer.from_pretrained(tmp_path, model_input_names=names).save_pretrained(tmp_path)
    untyped = load_truncating(tmp_path)
    pair = "the king\x1fthe nun"
    assert typed.info.weights_hash == untyped.info.weights_hash
    assert typed.cache_key_settings([pair]) == []
    assert untyped.cache_key_settings(["the king"]) == []
    assert untyped.cache_key_settings([pair]) != []


def test_the_cache_key_covers_the_merges_of_a_python_tokenizer():
    def with_merges(folder, merges):
        letters = "abcdefghijklmnopqrstuvwxyzT."
        tokens = ["<unk>", "zz", *letters, *(f"{letter}@@" for letter in letters)]
        Path("vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
        Path("merges.txt").write_text(f"#version\n{merges}\n")
        torch.manual_seed(0)
        AutoModel.from_config(tiny_config("bert")).save_pretrained(folder)
        CTRLTokenizer("vocab.json", "merges.txt").save_pretrained(folder)
        return load_truncating(folder)

    first, moved, other = map(with_merges, "abc", ["z z</w>", "z z</w>", "q q</w>"])
    assert first.info.weights_hash == other.info.weights_hash
    assert first.tokenize(["zz"]) != other.tokenize(["zz"])
    assert first.cache_key_settings(["zz"]) == moved.cache_key_settings(["zz"])
    assert first.cache_key_settings(["zz"]) != other.cache_key_settings(["zz"])


def test_a_model_whose_attention_does_nothing_is_refused():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    AutoModel.from_config(AutoConfig.for_model("mra", vocab_size=len(VOCABULARY), **sizes)).save_pretrained(
        "m"
    )
    with pytest.raises(PibBenchError, match="without its context"):
        load_truncating(save_tokenizer("m"))


def test_no_kernels_come_from_the_hub_even_if_the_configuration_asks():
    config = Path(save_tiny("llama", "model"), "config.json")
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"attn_implementation": "flash_attention_2"})
    )
    model = load_truncating("model").start([3]).train().model
    assert (model.use_kernels, model.config._attn_implementation) == (False, "sdpa")


def test_cudnn_attention_is_off_for_a_pass_on_cuda_and_on_again_after():
    with without_cudnn_attention(torch.device("cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert torch.backends.cuda.mem_efficient_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_checkpoint_laid_out_as_deberta_v3_loads(tmp_path):
    """It has pickled weights, and a SentencePiece model with no tokenizer.json."""
    AutoModel.from_config(tiny_config("deberta-v2")).save_pretrained(tmp_path)
    special_tokens = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    special_tokens |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(VOCABULARY), model_prefix="spm", vocab_size=50, minloglevel=3, **special_tokens
    )
    expected = sentencepiece.SentencePieceProcessor("spm.model").encode(
        "the king", add_bos=True, add_eos=True
    )
    assert load_truncating(pickle_weights(tmp_path)).tokenize(["the king"]) == [expected]


def test_a_failure_in_the_models_own_code_names_the_model_and_the_length():
    sizes = {"d_model": 32, "n_head": 2, "d_head": 16, "d_inner": 48, "block_sizes": [1, 1, 1]}
    config = AutoConfig.for_model(
        "funnel", vocab_size=len(VOCABULARY), architectures=["FunnelModel"], **sizes
    )
    AutoModel.from_config(config).save_pretrained("m")
    backbone = load_truncating(save_tokenizer("m"))
    (row,) = backbone.tokenize(["the king thanks us"])
    with pytest.raises(PibBenchError, match="FunnelModel cannot read rows of 4 tokens"):
        backbone.start(row)(*pad_batch([row], backbone.pad_id))


def test_reformer_cannot_be_trained_and_is_truncated_to_one_attention_chunk():
    sizes = {"hidden_size": 32, "axial_pos_embds": False, "attention_head_size": 16, "feed_forward_size": 48}
    config = AutoConfig.for_model("reformer", vocab_size=len(VOCABULARY), attn_layers=["lsh"], **sizes)
    AutoModel.from_config(config).save_pretrained("m")
    with pytest.raises(PibBenchError, match="m is a Reformer"):
        load_truncating(save_tokenizer("m"))
    backbone = load_backbone(ModelSpec("m", truncate=True, frozen=True), torch.device("cpu"))
    (row,) = backbone.tokenize(["the king thanks the nun " * 60])
    encoder = backbone.start(row)
    batch = pad_batch([row], backbone.pad_id)
    assert len(row) == 64
    assert torch.equal(encoder(*batch), encoder(*batch))
