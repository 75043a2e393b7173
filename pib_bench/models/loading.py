"""From what the user typed to a backbone on a device."""

from typing import cast, get_args

import torch

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.lstm import LearnedLstm, VectorLstm
from pib_bench.models.memory import is_out_of_memory
from pib_bench.results.entry import LSTM_NAME, ModelInfo, Precision


def load_backbone(spec: ModelSpec, device: torch.device) -> Backbone:
    if spec.name == LSTM_NAME and (spec.lora or spec.precision != "float32"):
        raise PibBenchError(f"The model {LSTM_NAME} trains whole, in float32.")
    if spec.name == LSTM_NAME and spec.vectors is not None:
        return VectorLstm(spec, spec.vectors, device)
    if spec.name == LSTM_NAME:
        if spec.revision:
            raise PibBenchError(f"The model {LSTM_NAME} has no revisions.")
        return LearnedLstm(device)
    if spec.vectors is not None:
        raise PibBenchError(f"Word vectors go with the model {LSTM_NAME}, not with {spec.name}.")
    # Imported here, since Transformers takes seconds to load and the LSTM does without it.
    from pib_bench.models.transformer import TransformerBackbone

    try:
        return TransformerBackbone(spec, device)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise PibBenchError(
                f"The {device.type} has too little free memory to load {spec.name}."
            ) from error
        raise


def entry_spec(model: ModelInfo, trust_remote_code: bool = False) -> ModelSpec:
    name, _, vectors = model.name.partition("+") if model.kind == "lstm" else (model.name, "", "")
    return ModelSpec(
        name,
        revision=model.revision,
        random_init=model.random_init,
        trust_remote_code=trust_remote_code,
        vectors=vectors or None,
        lora=bool(model.lora_rank),
        precision=model.precision,
    )


def load_entry_model(model: ModelInfo, device: torch.device, trust_remote_code: bool = False) -> Backbone:
    backbone = load_backbone(entry_spec(model, trust_remote_code), device)
    if backbone.info != model:
        raise PibBenchError(
            f"{model.name} does not have the weights, or is not of the kind, that its entry says."
        )
    return backbone


def choose_device(name: str = "auto") -> torch.device:
    available = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(kind for kind, count in available.items() if count))
    kind, colon, index = name.partition(":")
    if kind not in available or (colon and not index.isdecimal()):
        raise PibBenchError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= available[kind]:
        raise PibBenchError(f"This machine has no device '{name}' that PyTorch can use.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def choose_precision(name: str, model: str, device: torch.device) -> Precision:
    """By default, bfloat16 on a GPU that has it in hardware."""
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return "bfloat16" if native and model != LSTM_NAME else "float32"
    if name not in get_args(Precision):
        raise PibBenchError(f"Unknown precision '{name}'. Use auto, float32 or bfloat16.")
    return cast(Precision, name)
