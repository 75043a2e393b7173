"""Low-rank adapters through `peft`, for models too large to train whole."""

from collections.abc import Collection
from importlib.util import find_spec
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.results.parts import LORA_RANK


def require_peft(user: str = "LoRA") -> None:
    if find_spec("peft") is None:
        raise PibBenchError(f"{user} needs the peft package: pip install peft, or install pib-bench[lora].")


def lora_config(model: Any, weights: Collection[nn.Parameter]) -> Any:
    """Return peft's settings for adapting each linear layer that holds one of some weights."""
    import peft

    wanted = set(map(id, weights))
    layers = {
        path: layer
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and id(layer.weight) in wanted
    }
    return peft.LoraConfig(
        r=LORA_RANK,
        lora_alpha=2 * LORA_RANK,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )


class Adapters:
    """Freezes a model, and adapts each of its linear layers that holds one of some weights."""

    def __init__(self, name: str, model: Any, weights: Collection[nn.Parameter]) -> None:
        import peft

        config = lora_config(model, weights)
        try:
            peft.inject_adapter_in_model(config, model)
        except ValueError as error:
            raise PibBenchError(f"peft cannot adapt {name}: {summarize_error(error)}") from error
        self._layers = [layer for layer in model.modules() if isinstance(layer, peft.tuners.lora.LoraLayer)]

    def reset(self) -> None:
        """Draw new adapters, from the run's seed, that leave the model's output as it is."""
        for layer in self._layers:
            layer.reset_lora_parameters("default", init_lora_weights=True)
