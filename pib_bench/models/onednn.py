"""Float32 products by oneDNN, for processors on which PyTorch's usual library, MKL, picks slow kernels."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pib_bench.models.threads import on_threads

# The two are about level on most processors and far apart on the rest, so noise never decides.
_CLEAR_LEAD = 1.3
_TRIAL_ROWS, _TRIAL_WIDTH, _TRIALS = 192, 768, 12


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return output


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        of_rows = of_weight = of_bias = None
        if context.needs_input_grad[0]:
            of_rows = _product(gradient, weight.T)
        if context.needs_input_grad[1]:
            left, right = gradient.T.contiguous(), rows.T.contiguous()
            # Laid out as the weight is, or autograd would copy it.
            of_weight = _product(left, right) if weight.is_contiguous() else _product(right, left).T
        if context.needs_input_grad[2]:
            of_bias = gradient.sum(dim=0)
        return of_rows, of_weight, of_bias


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Do what `torch.nn.functional.linear` does."""
    if not inputs.numel():
        return torch.nn.functional.linear(inputs, weight, bias)
    output: Tensor = _Linear.apply(inputs.reshape(-1, inputs.shape[-1]), weight, bias)
    return output.view(*inputs.shape[:-1], len(weight))


@cache
def onednn_is_faster() -> bool:
    """Time both libraries on one thread, which takes about a tenth of a second."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()):
        return False
    rows, weight = torch.ones(_TRIAL_ROWS, _TRIAL_WIDTH), torch.ones(_TRIAL_WIDTH, _TRIAL_WIDTH)

    def seconds(product: Callable[[Tensor, Tensor], Tensor]) -> float:
        started = time.perf_counter()
        product(rows, weight)
        return time.perf_counter() - started

    with on_threads(1):
        # In turns and the best of each, so that another program's load hits neither alone.
        times = [(seconds(torch.nn.functional.linear), seconds(_product)) for _ in range(_TRIALS)]
    mkl, onednn = map(min, zip(*times, strict=True))
    return bool(mkl > _CLEAR_LEAD * onednn)
