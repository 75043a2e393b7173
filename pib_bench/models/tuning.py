"""Give a model's layers the fastest arithmetic that this processor has. Its weights stay as they are."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from pib_bench.models.bfloat16 import FrozenLinear, RoundedCopy, has_fast_products
from pib_bench.models.onednn import onednn_is_faster, onednn_linear
from pib_bench.results.parts import Precision

# In a smaller layer, calling and casting cost more than the product does.
_LEAST_WEIGHTS = 2**16
_COPY = "_rounded_copy"


def tune(model: nn.Module, precision: Precision, device: torch.device) -> None:
    """Change how a model multiplies. Outside `in_bfloat16` it still computes in float32."""
    if device.type != "cpu":
        for layer in _large_layers(model):
            if precision == "bfloat16" and _is_frozen(layer):
                vars(layer)["forward"] = partial(_forward, layer)
        return
    for layer in _large_layers(model):
        if precision == "bfloat16" or onednn_is_faster():
            vars(layer)[_COPY] = RoundedCopy()
            vars(layer)["forward"] = partial(_forward, layer)
    for module in model.modules():
        # GPT-2 spells this function out in eight operations.
        if type(module).__name__ == "NewGELUActivation":
            vars(module)["forward"] = partial(nn.functional.gelu, approximate="tanh")


def gains_by_bfloat16(model: nn.Module, device: torch.device) -> bool:
    return has_fast_products(device) and (device.type != "cpu" or any(_large_layers(model)))


def rounded_copies(model: nn.Module) -> list[tuple[Tensor, RoundedCopy]]:
    """List the weights that `tune` gave a copy in bfloat16, each with that copy."""
    return [(layer.weight, vars(layer)[_COPY]) for layer in _large_layers(model) if _COPY in vars(layer)]


def arithmetic_name(precision: Precision, device: torch.device) -> str:
    """Say in a few words how products are computed here."""
    if device.type != "cpu":
        return precision
    if precision == "float32":
        library = "oneDNN" if onednn_is_faster() else "MKL" if torch.backends.mkl.is_available() else "BLAS"
        return f"float32 by {library}"
    return f"{'native' if has_fast_products(device) else 'emulated'} bfloat16"


def _large_layers(model: nn.Module) -> Iterator[nn.Linear]:
    """Yield the plain linear layers. A subclass may compute something else."""
    for layer in model.modules():
        plain = type(layer) is nn.Linear or _is_transposed(layer)
        if plain and layer.weight.numel() >= _LEAST_WEIGHTS:  # type: ignore[operator]
            yield layer  # type: ignore[misc]


def _is_transposed(layer: nn.Module) -> bool:
    # By name, since Transformers takes seconds to load and the LSTM does without it.
    return (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")


def _is_frozen(layer: nn.Linear) -> bool:
    return not any(parameter.requires_grad for parameter in layer.parameters())


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    weight: Tensor = layer.weight
    on_cpu, rounds = inputs.device.type == "cpu", torch.is_autocast_enabled(inputs.device.type)
    linear: Callable[[Tensor, Tensor, Tensor | None], Tensor] = nn.functional.linear
    if rounds and _is_frozen(layer):
        linear = FrozenLinear.apply
    elif on_cpu and rounds:
        weight = vars(layer)[_COPY].of(weight)
    elif on_cpu and onednn_is_faster():
        linear = onednn_linear
    return linear(inputs, weight.T if _is_transposed(layer) else weight, layer.bias)
