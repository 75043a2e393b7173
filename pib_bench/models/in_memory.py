"""Save a model object that the user passed to a temporary folder, so that it loads like any local model."""

import shutil
import tempfile
import weakref
from copy import copy, deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.adapters import merge_adapters, save_without_generation_config
from pib_bench.models.backbone import SAMPLE_TEXT, SavedModel
from pib_bench.models.checkpoint import explain_load_errors, quiet_transformers


def save_copy(name: str, model: Any, tokenizer: Any, trust_remote_code: bool) -> SavedModel:
    """Save a model and its tokenizer to a temporary folder, without changing either object.

    Args:
        name: The model's name, for error messages.
        model: A Transformers model, which may be compiled or have PEFT adapters. Adapters are merged.
        tokenizer: Its Transformers tokenizer.
        trust_remote_code: Whether the saved tokenizer may run custom code when it is reloaded as a check.

    Returns:
        A handle to the folder. The folder is deleted when the handle is garbage-collected.

    Raises:
        PibBenchError: If a checkpoint cannot reproduce the model or the tokenizer.
    """
    # `torch.compile` keeps the original model in this attribute.
    model = getattr(model, "_orig_mod", model)
    without_peft = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(without_peft, transformers.PreTrainedModel):
        raise PibBenchError(
            f"A model is a name, a folder or a Transformers model, not a {type(model).__name__}."
        )
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise PibBenchError(
            f"A model in memory needs its Transformers tokenizer, as {option_name('tokenizer')}."
        )
    if getattr(without_peft, "is_quantized", False) or any(weight.is_meta for weight in model.parameters()):
        raise PibBenchError(f"{name} is quantized or offloaded. Name its checkpoint instead.")

    saved = SavedModel(Path(tempfile.mkdtemp(prefix="pib-bench-")))
    weakref.finalize(saved, shutil.rmtree, saved.folder, ignore_errors=True)
    with quiet_transformers(), torch.random.fork_rng(devices=[]), explain_load_errors(name, "copy"):
        model_copy = _copy_and_merge(model)
        _require_standard_layers(model_copy)
        save_without_generation_config(model_copy, saved.folder)
        _save_tokenizer(tokenizer, saved.folder, trust_remote_code)
    return saved


def _copy_and_merge(model: Any) -> Any:
    """Return a copy of a model on the CPU, with any adapters merged into its weights.

    A copy is needed because saving and merging both modify the model. Only merging modifies the weights, so
    without adapters, the copy shares their memory with an original that is on the CPU.
    """
    has_adapters = bool(getattr(model, "peft_config", None))
    # `deepcopy` takes the copy of each tensor from this memo, instead of making one on the tensor's device.
    memo: dict[int, Any] = {}
    for tensor in chain(model.parameters(), model.buffers()):
        dtype = torch.float32 if has_adapters and tensor.is_floating_point() else tensor.dtype
        cpu_tensor = tensor.detach().to("cpu", dtype, copy=has_adapters)
        if isinstance(tensor, nn.Parameter):
            cpu_tensor = nn.Parameter(cpu_tensor, requires_grad=False)
        memo[id(tensor)] = cpu_tensor
    model_copy = deepcopy(model, memo)
    return merge_adapters(model_copy) if has_adapters else model_copy


def _require_standard_layers(model: Any) -> None:
    """Raise `ValueError` if the base model has the user's own class, or a layer that the user replaced.

    A checkpoint holds only a configuration and weights, so it would load as a different model.
    """
    base_model = model.base_model
    base_class = type(base_model)
    if not base_class.__module__.startswith(("transformers.", "transformers_modules.")):
        raise ValueError(f"{base_class.__name__} is a class of your own, which a checkpoint does not hold.")
    with torch.device("meta"):
        rebuilt = base_class(deepcopy(base_model.config))
    expected_types = {path: type(layer) for path, layer in rebuilt.named_modules()}
    for path, layer in base_model.named_modules():
        if expected_types.get(path) is not type(layer):
            raise ValueError(f"its layer {path} is not what its configuration describes.")


def _save_tokenizer(tokenizer: Any, folder: Path, trust_remote_code: bool) -> None:
    """Save a tokenizer, and raise `ValueError` if it tokenizes a sample differently once reloaded."""
    # A deep copy would round the scores of a Unigram vocabulary, and so change the model's hash.
    shallow_copy = copy(tokenizer)
    # `save_pretrained` misses these settings if they were changed after loading.
    settings = {"truncation_side": tokenizer.truncation_side, "padding_side": tokenizer.padding_side}
    if tokenizer.split_special_tokens:
        settings["split_special_tokens"] = True
    shallow_copy.init_kwargs = tokenizer.init_kwargs | settings
    shallow_copy.save_pretrained(folder)
    reloaded = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    # Calling the user's own tokenizer would reset its truncation and padding settings.
    if reloaded(SAMPLE_TEXT)["input_ids"] != deepcopy(tokenizer)(SAMPLE_TEXT)["input_ids"]:
        raise ValueError("once saved and loaded, its tokenizer gives other tokens.")
