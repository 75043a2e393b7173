"""Compare a model's outputs, to check that merging, copying, moving or speeding it up did not change it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pib_bench.errors import PibBenchError, option_name

# These tolerances are all relative.
# Allows for the rounding of half precision and of GPU kernels. A real fault changes outputs far more.
_DEFAULT_TOLERANCE = 0.02
# In bfloat16, common encoders and decoders differ from float32 by about 1%.
BFLOAT16_TOLERANCE = 0.05
# The same sentence is rounded differently in a batch of another shape, and some models amplify that.
RESHAPE_TOLERANCE = 1e-3
# Not 0, because in a mixture of experts a token's rounding depends on which other tokens its expert gets.
_CAUSAL_TOLERANCE = 1e-4

# Two lengths, because some kernels are used only for short sequences.
_SAMPLE_LENGTHS = (6, 24)


def tensors_close(actual: Tensor, expected: Tensor, tolerance: float = 1e-5) -> bool:
    """Return whether no element differs by more than `tolerance` times the largest expected magnitude."""
    return bool((actual - expected).abs().max() <= tolerance * expected.abs().max())


def outputs_match(
    actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = _DEFAULT_TOLERANCE
) -> bool:
    """Return whether each output has the expected shape, and a relative L2 error of at most `tolerance`.

    If the norm of an expected output is below 1, the absolute error is used instead.
    """
    for output, reference in zip(actual, expected, strict=True):
        if output.shape != reference.shape:
            return False
        # Written with `not`, so that NaN fails.
        if not (output - reference).norm() <= tolerance * reference.norm().clamp_min(1):
            return False
    return True


@torch.no_grad()
def sample_outputs(model: Any, device: torch.device | None = None) -> list[Tensor]:
    """Run a Transformers model in evaluation mode on two fixed sequences of token ids.

    Each module's training mode is restored afterwards.

    Args:
        model: The model, with or without a head.
        device: Where to put the inputs. By default, on the model's device.

    Returns:
        The model's first output for each sequence, such as its logits, in float32 on the CPU. NaN is
        replaced by 0, and an infinity by the nearest finite number.
    """
    config = model.config.get_text_config()
    training_modes = {module: module.training for module in model.modules()}
    outputs = []
    try:
        model.eval()
        for length in _SAMPLE_LENGTHS:
            ids = torch.tensor([_sample_ids(config, length)], device=device or model.device)
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            if getattr(model.config, "is_encoder_decoder", False):
                inputs["decoder_input_ids"] = ids
            outputs.append(_first_output(model(**inputs)).float().cpu().nan_to_num())
    finally:
        for module, training in training_modes.items():
            module.training = training
    return outputs


def _sample_ids(config: Any, length: int) -> list[int]:
    """Make up at most `length` valid token ids, which end with the model's EOS token if it has one."""
    positions = getattr(config, "max_position_embeddings", None)
    if isinstance(positions, int) and positions > 4:
        length = min(length, positions - 2)
    ids = [(5 + index) % config.vocab_size for index in range(length - 1)]
    eos_id = getattr(config, "eos_token_id", None)
    return [*ids, eos_id if isinstance(eos_id, int) else ids[0]]


def _first_output(output: Any) -> Tensor:
    """Return the first tensor of a model's output, which is a tensor, a `ModelOutput` or a tuple."""
    if isinstance(output, Tensor):
        return output
    values = output.values() if hasattr(output, "values") else output
    first: Tensor = next(iter(values))
    return first


@torch.no_grad()
def move_and_verify(
    name: str, device: torch.device, move: Callable[[], object], outputs: Callable[[], Sequence[Tensor]]
) -> None:
    """Move a model from the CPU to a device, and raise an error if that changes its outputs.

    A relative error of up to 2% is accepted as rounding.

    Args:
        name: The model's name, for the error message.
        device: The destination. If it is the CPU, nothing is compared.
        move: Moves the model.
        outputs: Runs the model on fixed inputs. It is called before and after the move.
    """
    expected = [] if device.type == "cpu" else outputs()
    move()
    if expected and not outputs_match([output.cpu() for output in outputs()], expected):
        raise PibBenchError(
            f"{name} gives other outputs on '{device}' than on the CPU, with PyTorch "
            f"{torch.__version__}. Upgrade PyTorch, or pass {option_name('device', 'cpu')}."
        )


def is_causal(forward: Callable[[Tensor], Tensor], ids: Tensor) -> bool:
    """Return whether changing a sentence's second half leaves the outputs for its first half unchanged.

    That holds for a left-to-right decoder, and not for a bidirectional encoder. To allow for rounding, the
    first half may change by up to `_CAUSAL_TOLERANCE` times as much as the second.

    Args:
        forward: Maps a batch of token ids to one output vector for each token.
        ids: A batch of token ids without padding.
    """
    length = ids.shape[1]
    middle = length // 2
    changed_ids = torch.cat([ids[:, :middle], ids[:, : length - middle]], dim=1)
    difference = forward(changed_ids) - forward(ids)
    return bool(difference[:, :middle].norm() <= _CAUSAL_TOLERANCE * difference[:, middle:].norm())
