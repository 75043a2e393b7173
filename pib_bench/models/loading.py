"""From what the user typed to a backbone on a device."""

import logging
import os
from pathlib import Path

import torch

from pib_bench._util.keywords import with_defaults
from pib_bench.config import LoadingOptions, ModelOptions
from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.lstm import LearnedLstm, VectorLstm
from pib_bench.models.memory import is_out_of_memory
from pib_bench.results.parts import LSTM_NAME, ModelInfo

_log = logging.getLogger(__name__)


def load_backbone(spec: ModelSpec, device: torch.device, warn: bool = True) -> Backbone:
    """Load a model without its head. If that was trained, `warn` says so, which workers need not."""
    if spec.prompted:
        if spec.lora or spec.vectors:
            raise PibBenchError(
                f"Prompting trains nothing, so it takes no {option_name('lora')} or {option_name('vectors')}."
            )
        from pib_bench.models.prompting import PromptedModel

        return PromptedModel(spec, device)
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
        backbone = TransformerBackbone(spec, device)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise PibBenchError(
                f"The {device.type} has too little free memory to load {spec.name}."
            ) from error
        raise
    if warn and backbone.drops_head:
        _log.warning(
            "%s has a trained classification head, which is not used here. To test that, use `check`.",
            spec.name,
        )
    return backbone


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
        prompted=model.prompted,
        frozen=model.prompted,
    )


def model_name(model: object) -> str:
    """Name what the user gave as a model. One in memory may have changed since it was loaded, and says so."""
    if isinstance(model, str | os.PathLike):
        return str(model)
    source = str(getattr(model, "name_or_path", "") or type(model).__name__)
    return f"{Path(source).name if Path(source).is_absolute() else source} (in memory)"


def model_spec(model: object, given: LoadingOptions) -> ModelSpec:
    """Check a command's options for a model. One in memory is saved as a copy."""
    options = with_defaults(ModelOptions, given)
    tokenizer, vectors, mode = options["tokenizer"], options["vectors"], options["mode"]
    if mode not in ("finetune", "prompt"):
        raise PibBenchError(f"Unknown mode '{mode}'. Use finetune or prompt.")
    name, saved = model_name(model), None
    if not isinstance(model, str | os.PathLike):
        if options["revision"]:
            raise PibBenchError(f"{name} has no revisions.")
        # Imported here, since Transformers takes seconds to load and the LSTM does without it.
        from pib_bench.models.in_memory import save_copy

        saved = save_copy(name, model, tokenizer, options["trust_remote_code"])
    elif tokenizer is not None:
        raise PibBenchError(f"{option_name('tokenizer')} goes with a model in memory. {name} brings its own.")
    return ModelSpec(
        name,
        saved=saved,
        revision=options["revision"],
        random_init=options["random_init"],
        trust_remote_code=options["trust_remote_code"],
        vectors=None if vectors is None else str(vectors),
        lora=options["lora"],
        prompted=mode == "prompt",
    )
