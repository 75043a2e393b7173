"""Save a copy of a model that the caller holds, so that it takes the path of any folder."""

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
from pib_bench.models.backbone import TRIAL_TEXT, SavedModel
from pib_bench.models.hub import explained, quiet_transformers
from pib_bench.models.merging import merged_model, save_plainly


def save_copy(name: str, model: Any, tokenizer: Any, trust_remote_code: bool) -> SavedModel:
    """Save both to a temporary folder, which lasts as long as the result."""
    model = getattr(model, "_orig_mod", model)  # Compiled.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(inner, transformers.PreTrainedModel):
        raise PibBenchError(
            f"A model is a name, a folder or a Transformers model, not a {type(model).__name__}."
        )
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise PibBenchError(
            f"A model in memory needs its Transformers tokenizer, as {option_name('tokenizer')}."
        )
    if getattr(inner, "is_quantized", False) or any(weight.is_meta for weight in model.parameters()):
        raise PibBenchError(f"{name} is quantized or offloaded. Name its checkpoint instead.")
    saved = SavedModel(Path(tempfile.mkdtemp(prefix="pib-bench-")))
    weakref.finalize(saved, shutil.rmtree, saved.folder, ignore_errors=True)
    with quiet_transformers(), torch.random.fork_rng(devices=[]), explained(name, "copy"):
        plain = _plain_copy(model)
        _require_stock_layers(plain)
        save_plainly(plain, saved.folder)
        _save_tokenizer(tokenizer, saved.folder, trust_remote_code)
    return saved


def _plain_copy(model: Any) -> Any:
    """Copy a model to the CPU and merge its adapters. Saving and merging both change what they are given."""
    adapted = bool(getattr(model, "peft_config", None))
    copies: dict[int, Any] = {}
    for tensor in chain(model.parameters(), model.buffers()):
        dtype = torch.float32 if adapted and tensor.is_floating_point() else tensor.dtype
        values = tensor.detach().to("cpu", dtype, copy=adapted)
        copies[id(tensor)] = nn.Parameter(values, False) if isinstance(tensor, nn.Parameter) else values
    plain = deepcopy(model, copies)
    return merged_model(plain) if adapted else plain


def _require_stock_layers(model: Any) -> None:
    """Refuse what a checkpoint cannot hold, and so would be evaluated as another model."""
    body = model.base_model
    if not type(body).__module__.startswith(("transformers.", "transformers_modules.")):
        raise ValueError(f"{type(body).__name__} is a class of your own, which a checkpoint does not hold.")
    with torch.device("meta"):
        stock = {path: type(layer) for path, layer in type(body)(deepcopy(body.config)).named_modules()}
    for path, layer in body.named_modules():
        if stock.get(path) is not type(layer):
            raise ValueError(f"its layer {path} is not what its configuration describes.")


def _save_tokenizer(tokenizer: Any, folder: Path, trust_remote_code: bool) -> None:
    # Not a deep copy, which rounds a Unigram vocabulary's scores, and so changes the hash.
    twin = copy(tokenizer)
    # Saving overlooks a side that was set after loading.
    twin.init_kwargs = tokenizer.init_kwargs | {"truncation_side": tokenizer.truncation_side}
    twin.save_pretrained(folder)
    loaded = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    # A call would reset the truncation and padding that the caller's tokenizer holds.
    if loaded(TRIAL_TEXT)["input_ids"] != deepcopy(tokenizer)(TRIAL_TEXT)["input_ids"]:
        raise ValueError("once saved and loaded, its tokenizer gives other tokens.")
