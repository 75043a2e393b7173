"""Try a tiny random model of every text architecture that Transformers lists.

One passes if its rows get, in any batch, the states that plain Transformers gives each alone, if it learns,
and if a second run repeats the first. Results are added to a file, from which a stopped sweep goes on.
It forks, so it needs Linux or macOS.
"""

import argparse
import inspect
import json
import multiprocessing
import os
import random
import resource
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

# Before Transformers is imported: some default configurations name a repository.
os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.models.auto import modeling_auto

from pib_bench import PibBenchError, load_protocol
from pib_bench.errors import summarize_error
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.classifier import mean_state
from pib_bench.models.loading import load_backbone
from pib_bench.models.transformer import TransformerBackbone  # noqa: F401  (imported once, before the forks)
from pib_bench.training.learner import Example, Learner, Setup, Usage

TEXT_TASKS = ("CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM", "SEQUENCE_CLASSIFICATION", "TEXT_ENCODING")
MAX_WEIGHTS = 30_000_000
MAX_CPU_SECONDS = 60
MAX_SECONDS = 600
TOLERANCE = 1e-3
STEPS = 6

TOKENS = ["<eos>", "<pad>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
POSITIONS = 160
LAYERS = 4
DEPTHS = """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_encoder_layers
    num_decoder_layers depth""".split()  # noqa: SIM905
# Each size, and the names that configurations have for it.
SIZES = {
    64: """hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim word_embed_proj_dim
        attention_hidden_size pooler_hidden_size input_embedding_size output_embedding_size lru_width
        cross_attention_hidden_size out_hidden_size d_embed""",
    48: """intermediate_size ffn_dim d_ff n_inner d_inner dff hidden_dim ffn_hidden_size encoder_ffn_dim
        decoder_ffn_dim intermediate_size_mlp dense_intermediate_size feed_forward_size dim_ff""",
    32: """head_dim d_kv d_head dim_head attention_head_size kv_channels v_head_dim qk_head_dim
        global_head_dim swa_head_dim""",
    16: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size kv_lora_rank
        q_lora_rank o_lora_rank qk_rope_head_dim qk_nope_head_dim expert_ffn_hidden_size rotary_dim
        moe_shared_expert_intermediate_size linear_key_head_dim linear_value_head_dim mamba_d_state
        state_size ssm_state_size hidden_size_per_layer_input mamba_chunk_size index_head_dim""",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num""",
    2: """num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads
        decoder_attention_heads num_key_value_heads num_kv_heads num_experts_per_tok moe_topk moe_k
        num_encoder_attention_heads num_decoder_attention_heads linear_num_key_heads linear_num_value_heads
        index_n_heads top_k_experts o_groups""",
    1: "n_group topk_group n_groups mamba_n_groups pad_token_id pad_index",
    0: "bos_token_id eos_token_id decoder_start_token_id cls_token_id sep_token_id",
    POSITIONS: "max_position_embeddings n_positions",
    24: "sliding_window",
    300: "vocab_size src_vocab_size tgt_vocab_size vocab_size_per_layer_input entity_vocab_size",
}
SMALL = {name: size for size, names in SIZES.items() for name in names.split()}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 32}
# What the sizes above cannot supply.
SETTINGS: dict[str, dict[str, Any]] = {
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "codegen": {"n_head": 4},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 128},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 64},
    },
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "funnel": {"architectures": ["FunnelModel"]},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "kimi_linear": {"num_experts_per_token": 2},
    "layoutlmv3": {"coordinate_size": 8, "shape_size": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "lilt": {"hidden_size": 96},
    "mimo_v2_flash": {"head_dim": 48, "num_attention_heads": 4},
    "mistral4": {"head_dim": 32},
    "reformer": {
        "axial_pos_embds_dim": [32, 32],
        "axial_pos_shape": [12, 16],
        "max_position_embeddings": 192,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": _MAMBA,
    "mamba2": {"num_heads": 4, "chunk_size": 16},
    "xmod": {"default_language": "en_XX"},
}


def architectures() -> list[str]:
    lists = (getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in TEXT_TASKS)
    return sorted({name for names in lists for name in names})


def shrunk(settings: dict[str, Any], shallow: bool, fill: bool) -> dict[str, Any]:
    """Make a configuration's sizes small. `fill` also sets those that it leaves to be derived."""
    depths = {settings[name] for name in DEPTHS if isinstance(settings.get(name), int)}
    small = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            value = shrunk(value, shallow, fill)
        elif name in SMALL and ((type(value) is int and value > 0) or (fill and value is None)):
            value = SMALL[name]
        elif shallow and name in DEPTHS and isinstance(value, int):
            value = min(value, LAYERS)
        elif shallow and isinstance(value, list) and len(value) in depths and len(value) > LAYERS:
            # Both ends, since a hybrid's kinds of layer differ there.
            value = value[: LAYERS - 1] + value[-1:]
        small[name] = value
    # Latent attention rotates only a part of each head.
    if small.get("qk_rope_head_dim") and "head_dim" in small:
        small["head_dim"] = small["qk_rope_head_dim"]
    return small


def plain_states(model: Any, row: list[int]) -> torch.Tensor:
    ids = torch.tensor([row])
    reader = model.get_encoder() if getattr(model.config, "is_encoder_decoder", False) else model
    options = {"use_cache": False} if "use_cache" in inspect.signature(reader.forward).parameters else {}
    return reader(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0]


def build(name: str) -> Any:
    """Return a tiny model that plain Transformers can run, or one that wants other input than text."""
    kind = transformers.CONFIG_MAPPING[name]
    auto = transformers.AutoModel
    if name not in modeling_auto.MODEL_MAPPING_NAMES:
        decoder = name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        auto = transformers.AutoModelForCausalLM if decoder else transformers.AutoModelForSeq2SeqLM
    made, errors = [], []
    for shallow, fill in ((True, False), (True, True), (False, False), (False, True)):
        try:
            config = kind.from_dict(shrunk(kind().to_dict(), shallow, fill) | SETTINGS.get(name, {}))
            with torch.device("meta"):
                if (size := auto.from_config(config).num_parameters()) > MAX_WEIGHTS:
                    raise ValueError(f"{size:,} weights")
            torch.manual_seed(0)
            model = auto.from_config(config, dtype=torch.float32).eval()
            # Layers that start at 0, or near it, would hide what leaks through them.
            for weight in model.parameters():
                if weight.is_floating_point():
                    weight.data += 0.03 * torch.randn_like(weight)
            made.append(model)
            plain_states(model, [3, 4, 5, 6, 7, 8])
            return model
        except Exception as error:
            errors.append(error)
    # Shapes that do not fit are the fault of the sizes here, and say nothing of the architecture.
    if not made or any(isinstance(error, RuntimeError) for error in errors):
        raise errors[0]
    return made[0]


def save(model: Any, folder: str) -> None:
    words = Tokenizer(models.BPE({token: n for n, token in enumerate(TOKENS)}, []))
    words.pre_tokenizer = pre_tokenizers.ByteLevel()
    special = {
        "eos_token": "<eos>",
        "pad_token": "<pad>",
        "unk_token": "<unk>",
        "model_max_length": POSITIONS,
    }
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    model.save_pretrained(folder)


def fault(model: Any, backbone: Backbone) -> str | None:
    """Say how the backbone departs from the plain model, or fails to learn."""
    rng = random.Random(0)
    rows = [rng.choices(range(3, len(TOKENS)), k=length) for length in (4, 5, 8, 8, 13, 21, 34)]
    # As long as the model reads.
    rows += backbone.tokenize(["The king thanks the nun. " * POSITIONS])
    recipe = load_protocol("quick").settings.recipe()
    changes = {"head_init": "random", "normalize": "layer", "head_scale": 1, "pooling": "mean"}
    recipe = recipe.model_copy(update=changes | {"warmup_steps": 0})
    setup = Setup(backbone, recipe, 1e-4, 1, range(len(TOKENS)), rows, Usage())
    learner = Learner(setup, STEPS + 1)
    # Without the long row they are packed, if the model allows it, and with it they are padded.
    batches = [learner.pooled(rows[:-1]), learner.pooled(rows)]
    alone = torch.cat([learner.pooled([row]) for row in rows])
    with torch.no_grad():
        states = [plain_states(model, row) for row in rows]
    plain = torch.cat([mean_state(own, torch.ones(own.shape[:2])) for own in states])
    for name, pooled in {
        "alone": alone,
        "in a short batch": batches[0],
        "in a long batch": batches[1],
    }.items():
        if not (gap := (pooled - plain[: len(pooled)]).abs().max() / plain.abs().max()) <= TOLERANCE:
            return f"{name}, a row is off by {gap:.2g} of the largest state"

    other_start = [[token + 1 for token in rows[2][:4]] + rows[2][4:], rows[2]]
    if torch.equal(*(plain_states(model, row)[0, -1] for row in other_start)):
        return "its tokens do not see each other"

    examples = [Example(row, number % 2) for number, row in enumerate(rows[:4])]
    before = learner.bits(examples)
    for _ in range(STEPS):
        learner.step(examples)
    if not learner.bits(examples) < before or torch.allclose(learner.pooled(rows[:1]), alone[:1]):
        return "it does not learn"
    if not learner.step(examples, dropout=True).isfinite():
        return "it diverges with dropout"
    if Learner(setup, STEPS).bits(examples) != before:
        return "a second run does not start as the first did"
    return None


def verdict(name: str, folder: str) -> tuple[str, str]:
    try:
        model = build(name)
        save(model, folder)
    except Exception as error:
        return "not built", summarize_error(error)
    try:
        backbone = load_backbone(ModelSpec(folder, truncate=True), torch.device("cpu"))
        found = fault(model, backbone)
    except PibBenchError as error:
        return "refused", str(error).replace(folder, name)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {summarize_error(error)}"
    how = "packed" if backbone.packs_up_to else "padded" if backbone.pads_safely else "equal lengths"
    return ("wrong", found) if found else ("passed", f"{backbone.info.kind}, {how}")


def _send_verdict(name: str, folder: str, pipe: Any) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    pipe.send(verdict(name, folder))


def verdict_within_limits(name: str) -> tuple[str, str]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        child = multiprocessing.get_context("fork").Process(target=_send_verdict, args=(name, folder, sender))
        child.start()
        child.join(MAX_SECONDS)
        child.kill()
    return receiver.recv() if receiver.poll() else ("stopped", "it ran out of time or memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="model types to try again; by default, all that are not done"
    )
    parser.add_argument("--output", type=Path, default=Path("results/architectures.jsonl"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    # What Transformers and torch import on first use is then shared by the forks.
    with tempfile.TemporaryDirectory() as folder:
        verdict("llama", folder)

    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with arguments.output.open("a+", buffering=1) as file:
        file.seek(0)
        done = {name: (outcome, detail) for name, outcome, detail in map(json.loads, file)}
        for name in arguments.names or [name for name in architectures() if name not in done]:
            outcome, detail = done[name] = verdict_within_limits(name)
            print(json.dumps([name, outcome, detail]), file=file)
            print(f"{name}: {outcome} ({detail})", flush=True)
    counts = Counter(outcome for outcome, _ in done.values())
    print(f"Transformers {transformers.__version__}, {len(done)} of {len(architectures())}: {dict(counts)}")
    raise SystemExit(any(counts[outcome] for outcome in ("wrong", "crashed")))


if __name__ == "__main__":
    main()
