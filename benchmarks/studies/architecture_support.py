"""Test which of Transformers' text architectures pib-bench supports, with a tiny random model of each.

An architecture passes if each row's hidden states in any batch match those that plain Transformers gives that
row alone, if it learns, and if a second run starts from the same weights as the first. Results are appended
to a file, from which an interrupted run resumes. Each model is tested in a fork, so this needs Linux or
macOS.

docs/models.md reports the results.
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

# Set before Transformers is imported, because some default configurations would download from the Hub.
os.environ["HF_HUB_OFFLINE"] = "1"

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.models.auto import modeling_auto

from pib_bench import PibBenchError, load_protocol
from pib_bench.errors import summarize_error
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.classifier import mean_pool
from pib_bench.models.loading import load_backbone
from pib_bench.models.transformer import TransformerBackbone  # noqa: F401  (imported once, before the forks)
from pib_bench.training.learner import Example, Learner, Setup, Usage

TEXT_TASKS = ("CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM", "SEQUENCE_CLASSIFICATION", "TEXT_ENCODING")
MAX_PARAMETERS = 30_000_000
MAX_CPU_SECONDS = 60
MAX_SECONDS = 600
TOLERANCE = 1e-3
TRAINING_STEPS = 6

TOKENS = ["<eos>", "<pad>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
MAX_POSITIONS = 160
MAX_LAYERS = 4
LAYER_COUNT_KEYS = """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers
    num_encoder_layers num_decoder_layers depth""".split()  # noqa: SIM905
# Each tiny value, with the configuration keys that are set to it.
KEYS_BY_TINY_VALUE = {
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
    MAX_POSITIONS: "max_position_embeddings n_positions",
    24: "sliding_window",
    300: "vocab_size src_vocab_size tgt_vocab_size vocab_size_per_layer_input entity_vocab_size",
}
TINY_VALUES = {key: value for value, keys in KEYS_BY_TINY_VALUE.items() for key in keys.split()}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 32}
# Further settings for the model types that do not work with the tiny values alone.
CONFIG_OVERRIDES: dict[str, dict[str, Any]] = {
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


def text_model_types() -> list[str]:
    """List every model type that Transformers registers for a text task."""
    model_types = set()
    for task in TEXT_TASKS:
        model_types.update(getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES"))
    return sorted(model_types)


def shrink_config(config: dict[str, Any], shallow: bool, fill_missing: bool) -> dict[str, Any]:
    """Replace a model configuration's sizes with tiny ones.

    Args:
        config: The configuration, which may contain further ones.
        shallow: Also cut the number of layers to `MAX_LAYERS`.
        fill_missing: Also set the sizes that are None, which the model would derive from the others.
    """
    layer_counts = {config[key] for key in LAYER_COUNT_KEYS if isinstance(config.get(key), int)}
    tiny = {}
    for key, value in config.items():
        is_size = (type(value) is int and value > 0) or (fill_missing and value is None)
        if isinstance(value, dict):
            value = shrink_config(value, shallow, fill_missing)
        elif key in TINY_VALUES and is_size:
            value = TINY_VALUES[key]
        elif shallow and key in LAYER_COUNT_KEYS and isinstance(value, int):
            value = min(value, MAX_LAYERS)
        elif shallow and isinstance(value, list) and len(value) in layer_counts and len(value) > MAX_LAYERS:
            # Keep both ends of a per-layer list, since a hybrid model has different kinds of layer there.
            value = value[: MAX_LAYERS - 1] + value[-1:]
        tiny[key] = value
    # Multi-head latent attention applies rotary embeddings to only a part of each head.
    if tiny.get("qk_rope_head_dim") and "head_dim" in tiny:
        tiny["head_dim"] = tiny["qk_rope_head_dim"]
    return tiny


def reference_states(model: Any, token_ids: list[int]) -> torch.Tensor:
    """Return the last hidden states that plain Transformers gives a single row, without padding."""
    input_ids = torch.tensor([token_ids])
    encoder = model.get_encoder() if getattr(model.config, "is_encoder_decoder", False) else model
    options = {"use_cache": False} if "use_cache" in inspect.signature(encoder.forward).parameters else {}
    return encoder(input_ids=input_ids, attention_mask=torch.ones_like(input_ids), **options)[0]


def build_tiny_model(model_type: str) -> Any:
    """Build a tiny random model, by trying four ways of shrinking its default configuration.

    It returns the first that plain Transformers can run on text. If the models can be built but need other
    inputs than text, it returns one anyway, to test that pib-bench refuses it.
    """
    config_class = transformers.CONFIG_MAPPING[model_type]
    if model_type in modeling_auto.MODEL_MAPPING_NAMES:
        auto_class = transformers.AutoModel
    elif model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        auto_class = transformers.AutoModelForCausalLM
    else:
        auto_class = transformers.AutoModelForSeq2SeqLM
    built_models = []
    errors = []
    for shallow, fill_missing in ((True, False), (True, True), (False, False), (False, True)):
        try:
            tiny_settings = shrink_config(config_class().to_dict(), shallow, fill_missing)
            config = config_class.from_dict(tiny_settings | CONFIG_OVERRIDES.get(model_type, {}))
            with torch.device("meta"):
                parameter_count = auto_class.from_config(config).num_parameters()
            if parameter_count > MAX_PARAMETERS:
                raise ValueError(f"{parameter_count:,} weights")
            torch.manual_seed(0)
            model = auto_class.from_config(config, dtype=torch.float32).eval()
            # A layer that is initialised at or near 0 would hide any leakage from padding or other rows.
            for parameter in model.parameters():
                if parameter.is_floating_point():
                    parameter.data += 0.03 * torch.randn_like(parameter)
            built_models.append(model)
            reference_states(model, [3, 4, 5, 6, 7, 8])
            return model
        except Exception as error:
            errors.append(error)
    # A RuntimeError means mismatched shapes, which are the fault of the tiny sizes, not of the architecture.
    if not built_models or any(isinstance(error, RuntimeError) for error in errors):
        raise errors[0]
    return built_models[0]


def save_with_byte_tokenizer(model: Any, folder: str) -> None:
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<eos>",
        pad_token="<pad>",
        unk_token="<unk>",
        model_max_length=MAX_POSITIONS,
    ).save_pretrained(folder)
    model.save_pretrained(folder)


def find_defect(model: Any, backbone: Backbone) -> str | None:
    """Describe how pib-bench's `backbone` differs from the plain `model` or fails to learn, if it does."""
    rng = random.Random(0)
    rows = [rng.choices(range(3, len(TOKENS)), k=length) for length in (4, 5, 8, 8, 13, 21, 34)]
    # The last row has the model's maximum length.
    rows += backbone.tokenize(["The king thanks the nun. " * MAX_POSITIONS])
    changes = {
        "head_init": "random",
        "normalize": "layer",
        "head_scale": 1,
        "pooling": "mean",
        "warmup_steps": 0,
    }
    recipe = load_protocol("quick").settings.recipe().model_copy(update=changes)
    setup = Setup(backbone, recipe, 1e-4, 1, range(len(TOKENS)), rows, Usage())
    learner = Learner(setup, TRAINING_STEPS + 1)

    # Without the long row, the rows are packed if the model allows it. With it, they are padded.
    in_short_batch = learner.pooled(rows[:-1])
    in_long_batch = learner.pooled(rows)
    alone = torch.cat([learner.pooled([row]) for row in rows])
    with torch.no_grad():
        states_by_row = [reference_states(model, row) for row in rows]
    expected = torch.cat([mean_pool(states, torch.ones(states.shape[:2])) for states in states_by_row])
    pooled_by_case = {"alone": alone, "in a short batch": in_short_batch, "in a long batch": in_long_batch}
    for case, pooled in pooled_by_case.items():
        relative_error = (pooled - expected[: len(pooled)]).abs().max() / expected.abs().max()
        # Written with `not`, so that NaN fails too.
        if not relative_error <= TOLERANCE:
            return f"{case}, a row is off by {relative_error:.2g} of the largest state"

    row = rows[2]
    with_other_start = [token + 1 for token in row[:4]] + row[4:]
    if torch.equal(reference_states(model, with_other_start)[0, -1], reference_states(model, row)[0, -1]):
        return "its tokens do not see each other"

    examples = [Example(row, index % 2) for index, row in enumerate(rows[:4])]
    initial_loss = learner.bits(examples)
    for _ in range(TRAINING_STEPS):
        learner.step(examples)
    if not learner.bits(examples) < initial_loss or torch.allclose(learner.pooled(rows[:1]), alone[:1]):
        return "it does not learn"
    if not learner.step(examples, dropout=True).isfinite():
        return "it diverges with dropout"
    if Learner(setup, TRAINING_STEPS).bits(examples) != initial_loss:
        return "a second run does not start as the first did"
    return None


def try_model_type(model_type: str, folder: str) -> tuple[str, str]:
    """Test one architecture. Return `passed`, `wrong`, `refused`, `crashed` or `not built`, with details."""
    try:
        model = build_tiny_model(model_type)
        save_with_byte_tokenizer(model, folder)
    except Exception as error:
        return "not built", summarize_error(error)
    try:
        backbone = load_backbone(ModelSpec(folder, truncate=True), torch.device("cpu"))
        defect = find_defect(model, backbone)
    except PibBenchError as error:
        return "refused", str(error).replace(folder, model_type)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {summarize_error(error)}"
    if defect:
        return "wrong", defect
    if backbone.max_packed_length:
        batching = "packed"
    elif backbone.pads_safely:
        batching = "padded"
    else:
        batching = "equal lengths"
    return "passed", f"{backbone.info.kind}, {batching}"


def _try_and_send(model_type: str, folder: str, pipe: Any) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    pipe.send(try_model_type(model_type, folder))


def try_in_subprocess(model_type: str) -> tuple[str, str]:
    """Run `try_model_type` in a fork with time limits. The outcome is `stopped` if it gives no answer."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        child = multiprocessing.get_context("fork").Process(
            target=_try_and_send, args=(model_type, folder, sender)
        )
        child.start()
        child.join(MAX_SECONDS)
        child.kill()
    if receiver.poll():
        return receiver.recv()
    return "stopped", "it ran out of time or memory"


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
    # Trigger the lazy imports of Transformers and torch once, so that the forks do not each repeat them.
    with tempfile.TemporaryDirectory() as folder:
        try_model_type("llama", folder)

    model_types = text_model_types()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with arguments.output.open("a+", buffering=1) as file:
        file.seek(0)
        outcomes = {name: outcome for name, outcome, _ in map(json.loads, file)}
        for name in arguments.names or [name for name in model_types if name not in outcomes]:
            outcome, details = try_in_subprocess(name)
            outcomes[name] = outcome
            print(json.dumps([name, outcome, details]), file=file)
            print(f"{name}: {outcome} ({details})", flush=True)
    counts = Counter(outcomes.values())
    print(f"Transformers {transformers.__version__}, {len(outcomes)} of {len(model_types)}: {dict(counts)}")
    raise SystemExit(any(counts[outcome] for outcome in ("wrong", "crashed")))


if __name__ == "__main__":
    main()
