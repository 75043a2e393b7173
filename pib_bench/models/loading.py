"""Turn the `model` argument of a public function into a `ModelSpec`, and load that as a `Backbone`.

Modules that need Transformers are imported inside the functions here. Transformers takes seconds to import,
and the LSTM does not need it.
"""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import torch
from torch import nn

from pib_bench._util.files import StrPath
from pib_bench._util.keywords import with_defaults
from pib_bench.config import LoadingOptions, ModelOptions
from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.checkpoint_files import find_checkpoint_files
from pib_bench.models.estimator import EstimatorModel
from pib_bench.models.lstm import LearnedLstm, VectorLstm
from pib_bench.models.memory import is_out_of_memory
from pib_bench.results.entry import LSTM_NAME, ModelInfo

_log = logging.getLogger(__name__)

# What a public function accepts as a model: a Hub id, a folder, "lstm", or a Transformers model in memory.
Model: TypeAlias = StrPath | nn.Module


def resolve_model_spec(model: object, options: LoadingOptions) -> ModelSpec:
    """Check a `model` argument against its options, and return the spec to load it from.

    A model in memory is saved to a temporary folder, so the caller's object is never trained. The spec's
    `precision`, `may_use_float32`, `truncate` and `frozen` keep their defaults, for the caller to replace.
    """
    settings = with_defaults(ModelOptions, options)
    mode = settings["mode"]
    if mode not in ("finetune", "prompt"):
        raise PibBenchError(f"Unknown mode '{mode}'. Use finetune or prompt.")

    name = model_name(model)
    saved = None
    if not isinstance(model, str | os.PathLike):
        if settings["revision"]:
            raise PibBenchError(f"{name} has no revisions.")
        from pib_bench.models.in_memory import save_copy

        saved = save_copy(name, model, settings["tokenizer"], settings["trust_remote_code"])
    elif settings["tokenizer"] is not None:
        raise PibBenchError(f"{option_name('tokenizer')} goes with a model in memory. {name} brings its own.")

    vectors = settings["vectors"]
    return ModelSpec(
        name,
        saved=saved,
        revision=settings["revision"],
        random_init=settings["random_init"],
        trust_remote_code=settings["trust_remote_code"],
        vectors=None if vectors is None else str(vectors),
        lora=settings["lora"],
        prompted=mode == "prompt",
    )


def spec_from_entry(model: ModelInfo, trust_remote_code: bool = False) -> ModelSpec:
    """Return the spec that loads the model which a benchmark entry records.

    The spec has only the recorded name to go by. So it cannot load a model that was passed in memory, and it
    looks for a local file of word vectors in the working directory.
    """
    name = model.name
    vectors = ""
    if model.kind == "lstm":
        # An LSTM over word vectors is recorded as "lstm+VECTORS".
        name, _, vectors = name.partition("+")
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
    """Return the name under which results record a `model` argument.

    A model object gets the suffix "(in memory)", because it may have changed since it was loaded.
    """
    if isinstance(model, str | os.PathLike):
        return str(model)
    source = str(getattr(model, "name_or_path", "") or type(model).__name__)
    if Path(source).is_absolute():
        source = Path(source).name
    return f"{source} (in memory)"


def require_models(names_and_revisions: Iterable[tuple[str, str | None]]) -> None:
    """Raise an error unless every model exists, locally or on the Hub. No weights are downloaded.

    Call this before a series of models, so that a misspelt name does not fail only after hours of work.
    """
    for name, revision in names_and_revisions:
        if name != LSTM_NAME:
            find_checkpoint_files(ModelSpec(name, revision=revision))


def load_backbone(spec: ModelSpec, device: torch.device, warn: bool = True) -> Backbone:
    """Load the model that a spec describes onto a device.

    Args:
        spec: Which model to load, and how.
        device: Where the model will run.
        warn: Whether to log a warning if the checkpoint has a trained classification head, which a backbone
            ignores. Workers pass False, so that the user sees the warning once.
    """
    if spec.estimator is not None:
        return EstimatorModel(spec)
    if spec.prompted:
        return _load_prompted_model(spec, device)
    if spec.name == LSTM_NAME:
        return _load_lstm(spec, device)
    return _load_transformer(spec, device, warn)


def _load_prompted_model(spec: ModelSpec, device: torch.device) -> Backbone:
    if spec.lora or spec.vectors:
        raise PibBenchError(
            f"Prompting trains nothing, so it takes no {option_name('lora')} or {option_name('vectors')}."
        )
    from pib_bench.models.prompting import PromptedModel

    return PromptedModel(spec, device)


def _load_lstm(spec: ModelSpec, device: torch.device) -> Backbone:
    if spec.lora or spec.precision != "float32":
        raise PibBenchError(f"The model {LSTM_NAME} trains whole, in float32.")
    if spec.vectors is not None:
        return VectorLstm(spec, spec.vectors, device)
    if spec.revision:
        raise PibBenchError(f"The model {LSTM_NAME} has no revisions.")
    return LearnedLstm(device)


def _load_transformer(spec: ModelSpec, device: torch.device, warn: bool) -> Backbone:
    if spec.vectors is not None:
        raise PibBenchError(f"Word vectors go with the model {LSTM_NAME}, not with {spec.name}.")
    from pib_bench.models.transformer import TransformerBackbone

    try:
        backbone = TransformerBackbone(spec, device)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise PibBenchError(
                f"The {device.type} has too little free memory to load {spec.name}."
            ) from error
        raise
    if warn and backbone.ignores_trained_head:
        _log.warning(
            "%s has a trained classification head, which is not used here. To test that, use `check`.",
            spec.name,
        )
    return backbone
