"""Check that a model gives the same outputs after we have merged, copied or moved it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pib_bench.errors import PibBenchError, option_name

# Room for the rounding of half precision and of a GPU's products. A fault moves outputs far more.
_TOLERANCE = 0.02
# The usual encoders and decoders lie about 1% from float32.
BFLOAT16_ERROR = 0.05
# Some kernels are for short rows alone.
_TRIAL_LENGTHS = (6, 24)


@torch.no_grad()
def trial_outputs(model: Any, device: torch.device | None = None) -> list[Tensor]:
    """Run a Transformers model on made-up rows as a plain script would, and leave its mode as it was."""
    config, modes = model.config.get_text_config(), {part: part.training for part in model.modules()}
    end = getattr(config, "eos_token_id", None)
    found = []
    try:
        model.eval()
        for length in _TRIAL_LENGTHS:
            row = [(5 + n) % config.vocab_size for n in range(min(length, _positions(config)) - 1)]
            ids = torch.tensor(
                [[*row, end if isinstance(end, int) else row[0]]], device=device or model.device
            )
            extra = {"decoder_input_ids": ids} if getattr(model.config, "is_encoder_decoder", False) else {}
            output = model(input_ids=ids, attention_mask=torch.ones_like(ids), **extra)
            first = (
                output
                if isinstance(output, Tensor)
                else next(iter(output.values() if hasattr(output, "values") else output))
            )
            found.append(first.float().cpu().nan_to_num())
    finally:
        for part, training in modes.items():
            part.training = training
    return found


def _positions(config: Any) -> int:
    limit = getattr(config, "max_position_embeddings", None)
    return limit - 2 if isinstance(limit, int) and limit > 4 else max(_TRIAL_LENGTHS)


def agree(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = _TOLERANCE) -> bool:
    return all(
        one.shape == other.shape and bool((one - other).norm() <= tolerance * other.norm().clamp_min(1))
        for one, other in zip(found, expected, strict=True)
    )


def move_checked(
    name: str, device: torch.device, move: Callable[[], object], outputs: Callable[[], Sequence[Tensor]]
) -> None:
    """Move a model from the CPU, and refuse a device on which it then computes something else."""
    with torch.no_grad():
        expected = [] if device.type == "cpu" else outputs()
        move()
        if expected and not agree([found.cpu() for found in outputs()], expected):
            raise PibBenchError(
                f"{name} gives other outputs on '{device}' than on the CPU, with PyTorch "
                f"{torch.__version__}. Upgrade PyTorch, or pass {option_name('device', 'cpu')}."
            )
