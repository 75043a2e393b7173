"""Random models of many architectures, small enough to train in a moment."""

import os
import re

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoConfig, AutoModel, BertTokenizer, PreTrainedTokenizerFast

from pib_bench.tasks.grammar_task import GRAMMAR_FOLDER

_WORDS = sorted(
    {
        word
        for path in GRAMMAR_FOLDER.glob("*.fcfg")
        for word in re.findall(r"[a-z]+", path.read_text().lower())
    }
)
VOCABULARY = {word: number for number, word in enumerate(["<eos>", "<pad>", "<unk>", ".", *_WORDS])}

_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
_LLAMA = _BERT | {"num_key_value_heads": 2, "head_dim": 16}
_GPT = {"n_embd": 32, "n_layer": 2, "n_head": 2}
_T5 = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2}
_BART = {"d_model": 32} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 48}.items()
}
_MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}
ARCHITECTURES = {
    "encoder": {
        "albert": _BERT | {"embedding_size": 16},
        "bert": _BERT,
        "convbert": _BERT | {"embedding_size": 32},
        "deberta-v2": _BERT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
        "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48},
        "electra": _BERT | {"embedding_size": 16},
        "fnet": {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 48},
        "modernbert": _BERT | {"cls_token_id": 0, "sep_token_id": 0},
        "mpnet": _BERT,
        "roberta": _BERT,
        "xlm-roberta": _BERT,
        "xlnet": {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 48},
    },
    "decoder": {
        "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2},
        "falcon": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2},
        "falcon_mamba": _MAMBA,
        "gemma2": _LLAMA,
        "gpt2": _GPT,
        "gpt_neox": _BERT,
        "gptj": _GPT | {"rotary_dim": 8},
        "llama": _LLAMA,
        "mamba": _MAMBA,
        "mistral": _LLAMA,
        "mixtral": _LLAMA | {"num_local_experts": 4},
        "opt": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "ffn_dim": 48},
        "phi": _BERT,
        "qwen3": _LLAMA,
        "qwen3_moe": _LLAMA | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
        "rwkv": {"hidden_size": 32, "num_hidden_layers": 2},
    },
    "encoder-decoder": {
        "bart": _BART,
        "mbart": _BART,
        "mt5": _T5,
        "pegasus": _BART,
        "switch_transformers": _T5
        | {
            "num_experts": 32,
            "num_sparse_encoder_layers": 1,
            "num_decoder_layers": 2,
            "num_sparse_decoder_layers": 1,
        },
        "t5": _T5,
    },
}
KINDS = {name: kind for kind, group in ARCHITECTURES.items() for name in group}


def tiny_config(architecture, **changes):
    sizes = ARCHITECTURES[KINDS[architecture]][architecture]
    ids = {"vocab_size": len(VOCABULARY), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 0}
    return AutoConfig.for_model(architecture, **ids | sizes | changes)


def save_tokenizer(folder, **options):
    words = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unk>"))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    special = {"eos_token": "<eos>", "pad_token": "<pad>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=words, **special | options).save_pretrained(folder)
    return folder


def save_tiny(architecture, folder, seed=0, **tokenizer_options):
    torch.manual_seed(seed)
    AutoModel.from_config(tiny_config(architecture)).save_pretrained(folder)
    return save_tokenizer(folder, **tokenizer_options)


def pickle_weights(folder, old="model.safetensors", new="pytorch_model.bin", **options):
    torch.save(load_file(folder / old), folder / new, **options)
    (folder / old).unlink()
    return folder


class MakesFolder:
    """Unpickling it makes the folder `ran`."""

    def __reduce__(self):
        return os.mkdir, ("ran",)


def save_marked_bert(folder):
    """With [CLS], [SEP] and token types, as the real one has."""
    marks = {name: len(VOCABULARY) + n for n, name in enumerate(["[CLS]", "[SEP]", "[MASK]"])}
    tokenizer = BertTokenizer(vocab=VOCABULARY | marks, pad_token="<pad>", unk_token="<unk>")
    torch.manual_seed(0)
    model = AutoModel.from_config(tiny_config("bert", vocab_size=len(tokenizer))).eval()
    for part in (tokenizer, model):
        part.save_pretrained(folder)
    return model, tokenizer
