"""Merge a PEFT adapter into the weights of its base model."""

import re
from collections import Counter
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from pib_bench.models.agreement import agree, trial_outputs
from pib_bench.models.sources import Sources

_PREFIX = "base_model.model."
_TASK_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
_HEAD = re.compile(r"\.(classifier|score|classification_head)(\.out_proj)?\.weight$")


def save_merged(sources: Sources, config: Any, folder: Path) -> None:
    """Save the adapted model as a plain checkpoint, which lacks whatever both parts lack."""
    import peft

    adapter = peft.PeftConfig.from_pretrained(str(sources.named.folder))
    if adapter.is_prompt_learning:
        raise ValueError("it learns a prompt, which cannot be merged into weights.")
    weights = load_state_dict(str(sources.adapter_files()[-1]), weights_only=True)
    model = _base_model(sources, deepcopy(config), adapter, weights)
    _fit_embeddings(model, weights)
    adapted = peft.PeftModel(model, adapter)
    report = adapted.load_adapter(str(sources.named.folder), "default", torch_device="cpu")
    if strays := [*report.unexpected_keys, *report.missing_keys]:
        raise ValueError(f"{len(strays)} of its weights do not fit {sources.base.name}, such as {strays[0]}.")
    merged = merged_model(adapted)
    known = {name: tensor for name, tensor in merged.state_dict().items() if not tensor.isnan().all()}
    save_plainly(merged, folder, state_dict=known)


def merged_model(model: Any) -> Any:
    """Merge the adapters of a model that is ours to change, and refuse a result with other outputs."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    if any(config.is_prompt_learning for config in model.peft_config.values()):
        raise ValueError("its adapter learns a prompt, which cannot be merged into weights.")
    layers = {path: layer for path, layer in model.named_modules() if isinstance(layer, BaseTunerLayer)}
    if any(layer.disable_adapters for layer in layers.values()):
        raise ValueError("its adapters are disabled. Enable them, or unload them.")
    expected = trial_outputs(model)
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for base in (layer.get_base_layer() for layer in layers.values()):
        # Merging into a tied weight would change its other use too.
        if uses[id(getattr(base, "weight", None))] > 1:
            base.weight = torch.nn.Parameter(base.weight.detach().clone(), requires_grad=False)
            model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    if hasattr(model, "merge_and_unload"):
        model = model.merge_and_unload()
    else:
        # Transformers' own `add_adapter` and `load_adapter` have no way to merge.
        for path, layer in layers.items():
            layer.merge()
            model.set_submodule(path, layer.get_base_layer())
        # Such as a classifier's head, which is trained whole.
        for path, layer in list(model.named_modules()):
            if hasattr(layer, "original_module"):
                model.set_submodule(path, layer.unload_and_optionally_merge_module(True, False, None))
        model._hf_peft_config_loaded = False
        # Saving would undo the renaming of the adapter's weights on those of the model.
        model._weight_conversions = None
    # As loading will.
    model.tie_weights()
    if not agree(trial_outputs(model), expected):
        raise ValueError("merging its adapter into the weights changes its outputs.")
    return model


def save_plainly(model: Any, folder: Path, **options: Any) -> None:
    """Save a model that is ours to change. Its settings for generating are unused, and may be refused."""
    if model.can_generate():
        model.generation_config = transformers.GenerationConfig()
    model.save_pretrained(folder, **options)


def _base_model(sources: Sources, config: Any, adapter: Any, weights: dict[str, Tensor]) -> Any:
    """Load the base model under the head that the adapter was trained with, whose names its weights bear."""
    if labels := [len(tensor) for name, tensor in weights.items() if _HEAD.search(name)]:
        config.num_labels = labels[-1]
    with torch.device("meta"):
        outline = _outline("AutoModel", config, sources)
        task_class = _TASK_CLASSES.get(adapter.task_type)
        saved_class = (adapter.auto_mapping or {}).get("base_model_class")
        under_head = any(name.startswith(f"{_PREFIX}{outline.base_model_prefix}.") for name in weights)
        if name := task_class or saved_class or (under_head and (config.architectures or [None])[0]):
            outline = _outline(name, config, sources)
    # Given the folder, Transformers would apply an adapter that lies in it, to whichever layers it fits.
    base_weights = {
        name: tensor
        for path in sources.weight_files()
        if path.suffix != ".json"
        for name, tensor in load_state_dict(str(path), weights_only=True).items()
    }
    model, report = type(outline).from_pretrained(
        None,
        config=outline.config,
        state_dict=base_weights,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        use_kernels=False,
    )
    # Marked, so that those which the adapter does not replace are never saved as if they were trained.
    random = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    for name, weight in model.named_parameters():
        if name in random:
            weight.data.fill_(torch.nan)
    return model


def _outline(class_name: str, config: Any, sources: Sources) -> Any:
    own = {str(path).rpartition(".")[2]: auto for auto, path in getattr(config, "auto_map", {}).items()}
    kind = getattr(transformers, own.get(class_name, class_name), None)
    if hasattr(kind, "from_config"):
        return kind.from_config(deepcopy(config), trust_remote_code=sources.trust_remote_code)  # type: ignore[union-attr]
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise ValueError(f"it was trained on a {class_name}, which Transformers does not have.")
    return kind(deepcopy(config))


def _fit_embeddings(model: Any, weights: dict[str, Tensor]) -> None:
    """An adapter that was trained with added tokens brings a whole table."""
    table = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is table)
    for name in (f"{_PREFIX}{path}.weight", f"{_PREFIX}{path}.base_layer.weight"):
        if name in weights and len(weights[name]) != len(table.weight):
            model.resize_token_embeddings(len(weights[name]), mean_resizing=False)
