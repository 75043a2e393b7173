"""Replace the `forward` of a model's layers with a faster equivalent, where this processor has one.

The weights and the module tree stay as they are. A large linear layer uses:

- under bfloat16 autocast, `FrozenLinear` if it is frozen, and otherwise on a CPU a cached `Bfloat16Copy`;
- in float32 on a CPU, the oneDNN library, if that is clearly faster than PyTorch's default library, MKL.
  On some processors, MKL picks slow kernels.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from pib_bench.models.bfloat16 import Bfloat16Copy, FrozenLinear, has_native_bfloat16
from pib_bench.models.devices import use_threads
from pib_bench.results.records import Precision

# The fewest parameters of a large layer. In a smaller one, calls and casts cost more than the multiplication.
_LEAST_WEIGHTS = 2**16
# The attribute under which a layer holds its `Bfloat16Copy`.
_COPY_ATTRIBUTE = "_bfloat16_copy"

# oneDNN and MKL are about level on most processors and far apart on the rest, so noise rarely decides.
_MIN_ONEDNN_SPEEDUP = 1.3
_TIMING_ROWS = 192
_TIMING_WIDTH = 768
_TIMING_REPEATS = 12


def speed_up_layers(model: nn.Module, precision: Precision, device: torch.device) -> None:
    """Give a model's large linear layers, and on a CPU also GPT-2's GELU, a faster `forward`, in place.

    This does not turn mixed precision on. Outside `bfloat16_autocast`, the model still computes in float32.
    """
    if device.type != "cpu":
        for layer in _large_linear_layers(model):
            if precision == "bfloat16" and _is_frozen(layer):
                vars(layer)["forward"] = partial(_linear_forward, layer)
        return
    for layer in _large_linear_layers(model):
        if precision == "bfloat16" or onednn_is_faster():
            vars(layer)[_COPY_ATTRIBUTE] = Bfloat16Copy()
            vars(layer)["forward"] = partial(_linear_forward, layer)
    for module in model.modules():
        # GPT-2 computes this function with eight separate operations.
        if type(module).__name__ == "NewGELUActivation":
            vars(module)["forward"] = partial(nn.functional.gelu, approximate="tanh")


def is_faster_in_bfloat16(model: nn.Module, device: torch.device) -> bool:
    """Return whether bfloat16 is expected to be faster than float32 for a model. Nothing is timed.

    That is so on a GPU, and on a CPU with bfloat16 instructions if the model has a large linear layer.
    """
    if not has_native_bfloat16(device):
        return False
    return device.type != "cpu" or any(_large_linear_layers(model))


def bfloat16_copies(model: nn.Module) -> list[tuple[Tensor, Bfloat16Copy]]:
    """Return the weight and the `Bfloat16Copy` of each layer that `speed_up_layers` gave such a copy."""
    return [
        (layer.weight, vars(layer)[_COPY_ATTRIBUTE])
        for layer in _large_linear_layers(model)
        if _COPY_ATTRIBUTE in vars(layer)
    ]


def arithmetic_name(precision: Precision, device: torch.device) -> str:
    """Return a short label for how this machine multiplies matrices, such as "float32 by MKL"."""
    if device.type != "cpu":
        return precision
    if precision != "float32":
        return "native bfloat16" if has_native_bfloat16(device) else "emulated bfloat16"
    if onednn_is_faster():
        return "float32 by oneDNN"
    return "float32 by MKL" if torch.backends.mkl.is_available() else "float32 by BLAS"


def _large_linear_layers(model: nn.Module) -> Iterator[nn.Linear]:
    """Yield the large `nn.Linear` and `Conv1D` layers. A subclass is skipped, since it may compute more."""
    for layer in model.modules():
        is_linear = type(layer) is nn.Linear or _is_conv1d(layer)
        if is_linear and layer.weight.numel() >= _LEAST_WEIGHTS:  # type: ignore[operator]
            yield layer  # type: ignore[misc]


def _is_conv1d(layer: nn.Module) -> bool:
    """Return whether this is Transformers' `Conv1D`, which is a linear layer with a transposed weight."""
    # Compared by name, so that the LSTM can run without importing Transformers.
    return (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")


def _is_frozen(layer: nn.Linear) -> bool:
    return not any(parameter.requires_grad for parameter in layer.parameters())


def _linear_forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Apply a linear layer, with the implementation that suits the device and the current autocast state."""
    weight: Tensor = layer.weight
    on_cpu = inputs.device.type == "cpu"
    in_autocast = torch.is_autocast_enabled(inputs.device.type)
    linear: Callable[[Tensor, Tensor, Tensor | None], Tensor] = nn.functional.linear
    if in_autocast and _is_frozen(layer):
        linear = FrozenLinear.apply
    elif on_cpu and in_autocast:
        weight = vars(layer)[_COPY_ATTRIBUTE].of(weight)
    elif on_cpu and onednn_is_faster():
        linear = _onednn_linear
    if _is_conv1d(layer):
        weight = weight.T
    return linear(inputs, weight, layer.bias)


@cache
def onednn_is_faster() -> bool:
    """Return whether oneDNN multiplies float32 matrices over 1.3 times as fast as MKL on this CPU.

    The first call times both libraries on one thread, which takes about a tenth of a second.
    """
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()):
        return False
    inputs = torch.ones(_TIMING_ROWS, _TIMING_WIDTH)
    weight = torch.ones(_TIMING_WIDTH, _TIMING_WIDTH)

    def measure_seconds(linear: Callable[[Tensor, Tensor], Tensor]) -> float:
        started = time.perf_counter()
        linear(inputs, weight)
        return time.perf_counter() - started

    # The two alternate and the best times are compared, so that other load is unlikely to favour either.
    mkl_seconds = []
    onednn_seconds = []
    with use_threads(1):
        for _ in range(_TIMING_REPEATS):
            mkl_seconds.append(measure_seconds(nn.functional.linear))
            onednn_seconds.append(measure_seconds(_onednn_kernel))
    return min(mkl_seconds) > _MIN_ONEDNN_SPEEDUP * min(onednn_seconds)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `torch.nn.functional.linear`, and its gradients, with oneDNN."""
    if not inputs.numel():
        return nn.functional.linear(inputs, weight, bias)
    output: Tensor = _OnednnLinear.apply(inputs.reshape(-1, inputs.shape[-1]), weight, bias)
    return output.view(*inputs.shape[:-1], len(weight))


class _OnednnLinear(torch.autograd.Function):
    """A linear layer on two-dimensional inputs, whose forward and backward passes both use oneDNN."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _onednn_kernel(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        input_gradient = weight_gradient = bias_gradient = None
        if context.needs_input_grad[0]:
            input_gradient = _onednn_kernel(gradient, weight.T)
        if context.needs_input_grad[1]:
            transposed_gradient = gradient.T.contiguous()
            transposed_inputs = inputs.T.contiguous()
            # Autograd would copy a gradient whose memory layout differs from the weight's.
            if weight.is_contiguous():
                weight_gradient = _onednn_kernel(transposed_gradient, transposed_inputs)
            else:
                weight_gradient = _onednn_kernel(transposed_inputs, transposed_gradient).T
        if context.needs_input_grad[2]:
            bias_gradient = gradient.sum(dim=0)
        return input_gradient, weight_gradient, bias_gradient


def _onednn_kernel(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `inputs @ weight.T + bias` with oneDNN, which PyTorch still calls mkldnn."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output
