"""PEFT adapters: add new LoRA adapters for training, or merge a user's trained adapter into its base model.

`peft` is an optional dependency, so it is imported inside the functions that use it. Merging raises
`ValueError` with only a reason, which `checkpoint.explain_load_errors` turns into the user's error message.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.models.checkpoint_files import CheckpointFiles
from pib_bench.models.output_checks import outputs_match, sample_outputs
from pib_bench.results.entry import LORA_RANK

# peft puts this before the name of each weight that it saves.
_PEFT_PREFIX = "base_model.model."
_CLASS_BY_TASK_TYPE = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
# The output layer of a classification head, which has one row for each label.
_HEAD_WEIGHT_NAME = re.compile(r"\.(classifier|score|classification_head)(\.out_proj)?\.weight$")
# The standard deviation of the random values that stand in for missing weights while an adapter is merged.
_STAND_IN_STD = 0.1


def require_peft(feature: str = "LoRA") -> None:
    """Raise an error unless `peft` is installed. The message says that `feature` needs it."""
    if find_spec("peft") is None:
        raise PibBenchError(
            f"{feature} needs the peft package: pip install peft, or install pib-bench[lora]."
        )


# Training new LoRA adapters.


def lora_config(model: Any, weights: Collection[nn.Parameter]) -> Any:
    """Return a `peft.LoraConfig` that targets each linear layer of a model whose weight is in `weights`."""
    import peft

    weight_ids = set(map(id, weights))
    layers = {
        path: layer
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and id(layer.weight) in weight_ids
    }
    return peft.LoraConfig(
        r=LORA_RANK,
        lora_alpha=2 * LORA_RANK,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )


class LoraAdapters:
    """Freezes a model and injects trainable LoRA adapters into it, which can be reset between runs.

    Args:
        name: The model's name, for an error message.
        model: The model, which is changed in place.
        weights: A linear layer gets an adapter if its weight is among these.
    """

    def __init__(self, name: str, model: Any, weights: Collection[nn.Parameter]) -> None:
        import peft

        config = lora_config(model, weights)
        try:
            peft.inject_adapter_in_model(config, model)
        except ValueError as error:
            raise PibBenchError(f"peft cannot adapt {name}: {summarize_error(error)}") from error
        self._layers = [layer for layer in model.modules() if isinstance(layer, peft.tuners.lora.LoraLayer)]

    def reset(self) -> None:
        """Reinitialise the adapters from PyTorch's global generator. New adapters do not change outputs."""
        for layer in self._layers:
            layer.reset_lora_parameters("default", init_lora_weights=True)


# Merging a trained adapter.


def save_merged(files: CheckpointFiles, config: Any, folder: Path) -> None:
    """Merge a saved adapter into its base model, and save the result to a folder as an ordinary checkpoint.

    A weight that neither the adapter nor the base model has is left out, so that loading reports it missing.

    Args:
        files: The files of the adapter and of its base model.
        config: The base model's configuration.
        folder: Where to save.
    """
    import peft

    adapter_folder = str(files.requested.folder)
    adapter_config = peft.PeftConfig.from_pretrained(adapter_folder)
    if adapter_config.is_prompt_learning:
        raise ValueError("it learns a prompt, which cannot be merged into weights.")
    _, weights_path = files.adapter_files()
    adapter_weights = load_state_dict(str(weights_path), weights_only=True)

    base_model = _load_base_model(files, deepcopy(config), adapter_config, adapter_weights)
    _resize_embeddings(base_model, adapter_weights)
    adapted_model = peft.PeftModel(base_model, adapter_config)
    report = adapted_model.load_adapter(adapter_folder, "default", torch_device="cpu")
    mismatched = [*report.unexpected_keys, *report.missing_keys]
    if mismatched:
        raise ValueError(
            f"{len(mismatched)} of its weights do not fit {files.base.name}, such as {mismatched[0]}."
        )

    # With NaN in them, the outputs could not show whether merging changes the model.
    missing_weights = {weight for weight in adapted_model.parameters() if weight.isnan().all()}
    for weight in missing_weights:
        nn.init.normal_(weight, std=_STAND_IN_STD, generator=torch.Generator().manual_seed(0))
    merged = merge_adapters(adapted_model)
    loaded_weights = {
        name: tensor.detach()
        for name, tensor in merged.state_dict(keep_vars=True).items()
        if tensor not in missing_weights
    }
    save_without_generation_config(merged, folder, state_dict=loaded_weights)


def merge_adapters(model: Any) -> Any:
    """Merge a model's adapters into its weights, and return the model without adapter layers.

    The argument is modified, so never pass the user's own object.

    Raises:
        ValueError: If the adapters are disabled or cannot be merged, or if merging changes the outputs on
            sample inputs by more than the tolerance of `outputs_match`.
    """
    from peft.tuners.tuners_utils import BaseTunerLayer

    if any(config.is_prompt_learning for config in model.peft_config.values()):
        raise ValueError("its adapter learns a prompt, which cannot be merged into weights.")
    layers = {path: layer for path, layer in model.named_modules() if isinstance(layer, BaseTunerLayer)}
    if any(layer.disable_adapters for layer in layers.values()):
        raise ValueError("its adapters are disabled. Enable them, or unload them.")

    expected = sample_outputs(model)
    _untie_adapted_weights(model, layers.values())
    if hasattr(model, "merge_and_unload"):
        model = model.merge_and_unload()
    else:
        _merge_without_peft_model(model, layers)
    # Loading the saved checkpoint will tie weights, so the comparison must see them tied too.
    model.tie_weights()
    if not outputs_match(sample_outputs(model), expected):
        raise ValueError("merging its adapter into the weights changes its outputs.")
    return model


def _untie_adapted_weights(model: Any, adapter_layers: Iterable[Any]) -> None:
    """Give each adapted layer its own copy of a tied weight, so that merging changes only that layer."""
    use_counts = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for layer in adapter_layers:
        base_layer = layer.get_base_layer()
        if use_counts[id(getattr(base_layer, "weight", None))] > 1:
            base_layer.weight = nn.Parameter(base_layer.weight.detach().clone(), requires_grad=False)
            model.config.tie_word_embeddings = False
            model.config.get_text_config().tie_word_embeddings = False


def _merge_without_peft_model(model: Any, adapter_layers: dict[str, Any]) -> None:
    """Merge adapters that Transformers' `add_adapter` or `load_adapter` added, for which it has no method."""
    for path, layer in adapter_layers.items():
        layer.merge()
        model.set_submodule(path, layer.get_base_layer())
    # Unwrap the modules that were trained in full beside the adapters, such as a classification head.
    for path, layer in list(model.named_modules()):
        if hasattr(layer, "original_module"):
            model.set_submodule(path, layer.unload_and_optionally_merge_module(True, False, None))
    model._hf_peft_config_loaded = False
    # Loading renamed the adapter's weights. Saving would apply the reverse renaming to the model's weights.
    model._weight_conversions = None


def save_without_generation_config(model: Any, folder: Path, **options: Any) -> None:
    """Reset a model's generation settings in place, and call its `save_pretrained` with the options.

    This package never generates text, and Transformers refuses to save some checkpoints' settings.
    """
    if model.can_generate():
        model.generation_config = transformers.GenerationConfig()
    # Transformers loads `output_attentions` with any kind of attention, but saves it only with "eager".
    implementation = model.config._attn_implementation
    model.config._attn_implementation = "eager"
    try:
        model.save_pretrained(folder, **options)
    finally:
        model.config._attn_implementation = implementation


def _load_base_model(
    files: CheckpointFiles, config: Any, adapter_config: Any, adapter_weights: dict[str, Tensor]
) -> Any:
    """Load an adapter's base model with the head that it was trained with, so that weight names match.

    Weights that the base checkpoint lacks are set to NaN. Unless the adapter replaces them, they can then be
    recognised and left out, instead of being saved as if they were trained.
    """
    label_counts = [len(weight) for name, weight in adapter_weights.items() if _HEAD_WEIGHT_NAME.search(name)]
    if label_counts:
        config.num_labels = label_counts[-1]
    with torch.device("meta"):
        empty_model = _build_model("AutoModel", config, files.trust_remote_code)
        class_name = _trained_class_name(
            config, empty_model.base_model_prefix, adapter_config, adapter_weights
        )
        if class_name:
            empty_model = _build_model(class_name, config, files.trust_remote_code)

    # Given the folder instead of a state dict, Transformers would also apply any adapter that lies in it.
    base_weights: dict[str, Tensor] = {}
    for path in files.weight_files():
        if path.suffix != ".json":
            base_weights.update(load_state_dict(str(path), weights_only=True))
    model, report = type(empty_model).from_pretrained(
        None,
        config=empty_model.config,
        state_dict=base_weights,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        use_kernels=False,
    )

    mismatched_names = [name for name, *_ in report["mismatched_keys"]]
    random_names = {*report["missing_keys"], *mismatched_names}
    for name, weight in model.named_parameters():
        if name in random_names:
            weight.data.fill_(torch.nan)
    return model


def _trained_class_name(
    config: Any, base_model_prefix: str, adapter_config: Any, adapter_weights: dict[str, Tensor]
) -> str | None:
    """Return the name of the model class that an adapter was trained on, or None for plain `AutoModel`."""
    if adapter_config.task_type in _CLASS_BY_TASK_TYPE:
        return _CLASS_BY_TASK_TYPE[adapter_config.task_type]
    recorded_name: str | None = (adapter_config.auto_mapping or {}).get("base_model_class")
    if recorded_name:
        return recorded_name
    # Only a model with a head has a prefix such as "bert." in the names of its weights.
    had_head = any(name.startswith(f"{_PEFT_PREFIX}{base_model_prefix}.") for name in adapter_weights)
    if had_head and config.architectures:
        return str(config.architectures[0])
    return None


def _build_model(class_name: str, config: Any, trust_remote_code: bool) -> Any:
    """Build a model from its configuration, given the name of an auto class or of a concrete class."""
    # A class from the checkpoint's custom code is reached through the auto class that `auto_map` gives it.
    auto_map = getattr(config, "auto_map", {})
    auto_class_names = {str(path).rpartition(".")[2]: auto_name for auto_name, path in auto_map.items()}
    model_class: Any = getattr(transformers, auto_class_names.get(class_name, class_name), None)
    if hasattr(model_class, "from_config"):
        return model_class.from_config(deepcopy(config), trust_remote_code=trust_remote_code)
    if not (isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)):
        raise ValueError(f"it was trained on a {class_name}, which Transformers does not have.")
    return model_class(deepcopy(config))


def _resize_embeddings(model: Any, adapter_weights: dict[str, Tensor]) -> None:
    """Resize a model's token embeddings to match those that an adapter with added tokens has saved."""
    embeddings = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is embeddings)
    for name in (f"{_PEFT_PREFIX}{path}.weight", f"{_PEFT_PREFIX}{path}.base_layer.weight"):
        if name in adapter_weights and len(adapter_weights[name]) != len(embeddings.weight):
            model.resize_token_embeddings(len(adapter_weights[name]), mean_resizing=False)
