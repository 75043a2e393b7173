"""AdamW without weight decay, with clipping, on float32 weights that may have copies in bfloat16."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pib_bench.models.bfloat16 import RoundedCopy
from pib_bench.models.tuning import rounded_copies
from pib_bench.training.sparse_gradients import SparseGradients

# So many weights, with their gradients and moments, stay in a core's cache between widening and rounding.
_BLOCK = 2**18


class Optimizer:
    """Trains the weights of a model that ask for gradients. It sums in float32, so small steps add up.

    `speeds` has a factor on the learning rate for some of the weights.
    """

    def __init__(
        self, model: nn.Module, clip_norm: float, speeds: Mapping[Tensor, float] | None = None
    ) -> None:
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._copies = [(weight, copy) for weight, copy in rounded_copies(model) if weight.requires_grad]
        self._clip_norm = clip_norm
        self._sparse_gradients = SparseGradients()
        speed_of = {weight: (speeds or {}).get(weight, 1) for weight in self._weights}
        groups = [
            {"params": [weight for weight in self._weights if speed_of[weight] == speed], "speed": speed}
            for speed in sorted(set(speed_of.values()))
        ]
        self._adamw = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        self._settings = {weight: group for group in self._adamw.param_groups for weight in group["params"]}
        self._widened = torch.empty(_BLOCK)
        for _, copy in self._copies:
            copy.take_gradient()

    def step(self, learning_rate: float) -> None:
        """Move the weights by the gradients that have been added up, and clear those."""
        self._sparse_gradients.make_dense(self._weights)
        rounded = self._rounded_gradients()
        plain = [weight.grad for weight in self._weights if weight.grad is not None]
        # The fused step divides by this, which saves a pass over the gradients.
        scale = self._clipping([*plain, *(gradient for _, gradient in rounded.values())])
        if scale is not None and scale.device.type == "mps":
            torch._foreach_div_(plain, scale)
        else:
            vars(self._adamw)["grad_scale"] = scale
        for group in self._adamw.param_groups:
            group["lr"] = learning_rate * group["speed"]
        self._adamw.step()
        self._adamw.zero_grad()
        for weight, (copy, gradient) in rounded.items():
            self._step_in_blocks(weight, copy, gradient, scale)

    def state(self, moments: bool) -> dict[str, Tensor]:
        """Copy the trained weights to the CPU, with their `moments` if training is to go on."""
        return {
            f"{number}.{name}": tensor.detach().to("cpu", copy=True).contiguous()
            for number, weight in enumerate(self._weights)
            for name, tensor in {"weight": weight, **(self._adamw.state[weight] if moments else {})}.items()
        }

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        for number, weight in enumerate(self._weights):
            weight.copy_(state[f"{number}.weight"])
            for name in ("step", "exp_avg", "exp_avg_sq"):
                if (kept := state.get(f"{number}.{name}")) is not None:
                    self._adamw.state[weight][name] = kept.to(weight.device, copy=True)

    def _rounded_gradients(self) -> dict[Tensor, tuple[RoundedCopy, Tensor]]:
        """Take the copies' gradients. Those of a weight with several uses are summed in float32."""
        found: dict[Tensor, tuple[RoundedCopy, Tensor]] = {}
        for weight, copy in self._copies:
            if (gradient := copy.take_gradient()) is None:
                continue
            if weight in found:
                weight.grad = found.pop(weight)[1].float()
            if weight.grad is None and weight.is_contiguous():
                found[weight] = copy, gradient
            else:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                weight.grad += gradient
        for weight, copy in self._copies:
            if weight not in found or found[weight][0] is not copy:
                copy.forget()
        return found

    def _clipping(self, gradients: Sequence[Tensor]) -> Tensor | None:
        if not self._clip_norm:
            return None
        return ((torch.nn.utils.get_total_norm(gradients).float() + 1e-6) / self._clip_norm).clamp_min(1)

    @torch.no_grad()
    def _step_in_blocks(
        self, weight: Tensor, copy: RoundedCopy, gradient: Tensor, scale: Tensor | None
    ) -> None:
        """Widen the gradient, step and round the result, in one pass over main memory."""
        state, settings = self._adamw.state[weight], self._settings[weight]
        if not state:
            state.update({name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")})
            state["step"] = torch.zeros(())
        state["step"] += 1
        whole = (weight, gradient, state["exp_avg"], state["exp_avg_sq"], copy.of(weight))
        for part, narrow, mean, square, rounded in zip(
            *(tensor.view(-1).split(_BLOCK) for tensor in whole), strict=True
        ):
            torch._fused_adamw_(
                [part],
                [self._widened[: len(part)].copy_(narrow)],
                [mean],
                [square],
                [],
                [state["step"]],
                lr=settings["lr"],
                beta1=settings["betas"][0],
                beta2=settings["betas"][1],
                weight_decay=0.0,
                eps=settings["eps"],
                amsgrad=False,
                maximize=False,
                grad_scale=scale,
            )
            rounded.copy_(part)
        copy.matches(weight)
