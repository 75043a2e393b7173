"""AdamW with gradient clipping and no weight decay, for float32 and mixed-precision training.

The parameters are always float32, so that small updates are not rounded away. In mixed precision, a layer
may compute with a bfloat16 copy of its parameter (a `Bfloat16Copy`). The gradient then arrives on that copy,
and the optimizer updates the parameter and the copy together.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pib_bench.models.bfloat16 import Bfloat16Copy
from pib_bench.models.fast_layers import bfloat16_copies

# The number of elements to update at a time. They fit in a core's cache with their gradients and moments.
_BLOCK = 2**18


class _CopyGradient(NamedTuple):
    """A parameter's bfloat16 copy, and the bfloat16 gradient that arrived on it."""

    copy: Bfloat16Copy
    gradient: Tensor


class Optimizer:
    """Fused AdamW over all of a model's parameters that require gradients.

    Args:
        model: The model to train.
        clip_norm: The total norm to which gradients are clipped, or 0 for no clipping.
        learning_rate_multipliers: A factor on the learning rate, for the parameters that need one.
    """

    def __init__(
        self,
        model: nn.Module,
        clip_norm: float,
        learning_rate_multipliers: Mapping[Tensor, float] | None = None,
    ) -> None:
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._copies = [(weight, copy) for weight, copy in bfloat16_copies(model) if weight.requires_grad]
        self._clip_norm = clip_norm
        self._sparse_gradients = _SparseGradientBuffers()

        multipliers = learning_rate_multipliers or {}
        weights_by_multiplier: dict[float, list[Tensor]] = {}
        for weight in self._weights:
            weights_by_multiplier.setdefault(multipliers.get(weight, 1), []).append(weight)
        param_groups = [
            {"params": weights_by_multiplier[multiplier], "lr_multiplier": multiplier}
            for multiplier in sorted(weights_by_multiplier)
        ]
        self._adamw = torch.optim.AdamW(param_groups, weight_decay=0, fused=True)
        self._param_group_of = {
            weight: group for group in self._adamw.param_groups for weight in group["params"]
        }

        self._float32_buffer = torch.empty(_BLOCK)
        # Discard any gradients that earlier use of the model left on the copies.
        for _, copy in self._copies:
            copy.take_gradient()

    def step(self, learning_rate: float) -> None:
        """Update the parameters with the accumulated gradients, and then clear the gradients."""
        self._sparse_gradients.make_dense(self._weights)
        copy_gradients = self._take_copy_gradients()
        float32_gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        bfloat16_gradients = [gradient for _, gradient in copy_gradients.values()]

        divisor = self._clipping_divisor([*float32_gradients, *bfloat16_gradients])
        if divisor is not None and divisor.device.type == "mps":
            torch._foreach_div_(float32_gradients, divisor)
        else:
            # The fused kernel divides by `grad_scale` itself, which saves a sweep over the gradients.
            vars(self._adamw)["grad_scale"] = divisor

        for group in self._adamw.param_groups:
            group["lr"] = learning_rate * group["lr_multiplier"]
        self._adamw.step()
        self._adamw.zero_grad()
        for weight, (copy, gradient) in copy_gradients.items():
            self._step_in_blocks(weight, copy, gradient, divisor)

    def state(self, moments: bool) -> dict[str, Tensor]:
        """Return a checkpoint: CPU copies of the trained parameters, which `restore` can load.

        Args:
            moments: Whether to include AdamW's moments and step counts, which are needed to resume training.
        """
        checkpoint = {}
        for index, weight in enumerate(self._weights):
            tensors = {"weight": weight}
            if moments:
                tensors |= self._adamw.state[weight]
            for name, tensor in tensors.items():
                checkpoint[f"{index}.{name}"] = tensor.detach().to("cpu", copy=True).contiguous()
        return checkpoint

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load the parameters, and AdamW's moments if present, from a checkpoint that `state` returned."""
        for index, weight in enumerate(self._weights):
            weight.copy_(state[f"{index}.weight"])
            for name in ("step", "exp_avg", "exp_avg_sq"):
                saved = state.get(f"{index}.{name}")
                if saved is None:
                    continue
                # The fused kernel walks a weight and its moments in memory order, so they need equal strides.
                restored = torch.empty_like(saved if name == "step" else weight, device=weight.device)
                self._adamw.state[weight][name] = restored.copy_(saved)

    def _take_copy_gradients(self) -> dict[Tensor, _CopyGradient]:
        """Remove the gradients from the bfloat16 copies, and return those that `_step_in_blocks` can apply.

        Those are the gradients of contiguous parameters that have no other gradient. The rest, such as
        those of tied parameters, are summed in float32 into `weight.grad` for the ordinary AdamW step.
        """
        blockwise: dict[Tensor, _CopyGradient] = {}
        for weight, copy in self._copies:
            gradient = copy.take_gradient()
            if gradient is None:
                continue
            if weight in blockwise:
                weight.grad = blockwise.pop(weight).gradient.float()
            if weight.grad is None and weight.is_contiguous():
                blockwise[weight] = _CopyGradient(copy, gradient)
                continue
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            weight.grad += gradient

        # Only `_step_in_blocks` keeps a copy up to date, so every other copy is about to become stale.
        for weight, copy in self._copies:
            if weight not in blockwise or blockwise[weight].copy is not copy:
                copy.forget()
        return blockwise

    def _clipping_divisor(self, gradients: Sequence[Tensor]) -> Tensor | None:
        """Return the number by which to divide the gradients to clip their norm. None if clipping is off."""
        if not self._clip_norm:
            return None
        total_norm = torch.nn.utils.get_total_norm(gradients).float()
        return ((total_norm + 1e-6) / self._clip_norm).clamp_min(1)

    @torch.no_grad()
    def _step_in_blocks(
        self, weight: Tensor, copy: Bfloat16Copy, gradient: Tensor, clipping_divisor: Tensor | None
    ) -> None:
        """Apply AdamW to one parameter whose gradient is bfloat16, and refresh its bfloat16 copy.

        Each block of the gradient is cast to float32, applied, and the result rounded into the copy while
        the block is still in the CPU's cache. So main memory is traversed only once.
        """
        state = self._adamw.state[weight]
        param_group = self._param_group_of[weight]
        if not state:
            state["exp_avg"] = torch.zeros_like(weight)
            state["exp_avg_sq"] = torch.zeros_like(weight)
            state["step"] = torch.zeros(())
        state["step"] += 1

        tensors = (weight, gradient, state["exp_avg"], state["exp_avg_sq"], copy.of(weight))
        blocks = [tensor.view(-1).split(_BLOCK) for tensor in tensors]
        for weight_block, gradient_block, exp_avg, exp_avg_sq, copy_block in zip(*blocks, strict=True):
            float32_gradient = self._float32_buffer[: len(weight_block)].copy_(gradient_block)
            torch._fused_adamw_(
                [weight_block],
                [float32_gradient],
                [exp_avg],
                [exp_avg_sq],
                [],
                [state["step"]],
                lr=param_group["lr"],
                beta1=param_group["betas"][0],
                beta2=param_group["betas"][1],
                weight_decay=0.0,
                eps=param_group["eps"],
                amsgrad=False,
                maximize=False,
                grad_scale=clipping_divisor,
            )
            copy_block.copy_(weight_block)
        copy.matches(weight)


class _SparseGradientBuffers:
    """Converts the sparse gradients of large embedding tables to the dense ones that AdamW needs.

    Each table keeps one dense buffer, in which only the rows that the previous step wrote are zeroed.
    That avoids writing a whole table of zeros at every step.
    """

    def __init__(self) -> None:
        # For each parameter: its dense buffer, and the indices of the rows that were last written to it.
        self._buffers: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def make_dense(self, weights: Iterable[Tensor]) -> None:
        """Replace each sparse `weight.grad` with an equal dense tensor."""
        for weight in weights:
            if weight.grad is None or not weight.grad.is_sparse:
                continue
            rows = weight.grad._indices()[0]
            values = weight.grad._values()
            if weight in self._buffers:
                dense, previous_rows = self._buffers[weight]
                dense.index_fill_(0, previous_rows, 0)
            else:
                dense = torch.zeros_like(weight)
            weight.grad = dense.index_add_(0, rows, values)
            self._buffers[weight] = (dense, rows)
