"""Compare a model's outputs, to check that merging, copying, moving or speeding it up did not change it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.devices import forward_kernels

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
_DIGITS = re.compile(r"\d+")


def tensors_close(actual: Tensor, expected: Tensor, tolerance: float = 1e-5) -> bool:
    """Return whether no element differs by more than `tolerance` times the largest expected magnitude."""
    return bool((actual - expected).abs().max() <= tolerance * expected.abs().max())


def outputs_match(
    actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = _DEFAULT_TOLERANCE
) -> bool:
    """Return whether each output has the expected shape, and a relative L2 error of at most `tolerance`.

    If the norm of an expected output is below 1, the absolute error is used instead. An infinity, such as
    the logit of a forbidden token, matches only itself, and NaN matches nothing.
    """
    for output, reference in zip(actual, expected, strict=True):
        if output.shape != reference.shape:
            return False
        error = torch.where(output == reference, 0, output - reference).norm()
        scale = torch.where(reference.isfinite(), reference, 0).norm().clamp_min(1)
        # Written with `not`, so that NaN fails.
        if not error <= tolerance * scale:
            return False
    return True


@contextmanager
def using_settings(model: Any, **settings: object) -> Iterator[None]:
    """Change some settings of a Transformers model's configuration, for the duration of a `with` block."""
    configs = (model.config, model.config.get_text_config())
    previous = [(config, name, getattr(config, name, None)) for config in configs for name in settings]
    for config, name, _ in previous:
        setattr(config, name, settings[name])
    try:
        yield
    finally:
        for config, name, value in previous:
            setattr(config, name, value)


@torch.no_grad()
def sample_outputs(model: Any, device: torch.device | None = None) -> list[Tensor]:
    """Run a Transformers model in evaluation mode on two fixed sequences of token ids.

    Each module's training mode is restored afterwards.

    Args:
        model: The model, with or without a head.
        device: Where to put the inputs. By default, on the model's device.

    Returns:
        The model's first output for each sequence, such as its logits, in float32 on the CPU.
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
            with using_settings(model, return_dict=True), forward_kernels(ids.device):
                outputs.append(_first_output(model(**inputs)).float().cpu())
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


def find_used_parameters(model: nn.Module, output: Tensor) -> dict[str, nn.Parameter]:
    """Return the parameters that an output with an autograd graph depends on, by name."""
    parameters = dict(model.named_parameters())
    ids_in_graph = _parameter_ids_in_graph(output)
    # One sentence reaches only a few experts in a mixture of experts. So a parameter also counts if its
    # name differs only in digits from one in the graph.
    name_patterns = {
        _DIGITS.sub("", name) for name, parameter in parameters.items() if id(parameter) in ids_in_graph
    }
    # A frozen parameter never appears in the graph, so it is assumed to be used.
    return {
        name: parameter
        for name, parameter in parameters.items()
        if _DIGITS.sub("", name) in name_patterns or not parameter.requires_grad
    }


def _parameter_ids_in_graph(output: Tensor) -> set[int]:
    """Return the `id()` of each parameter that an output depends on, by walking its autograd graph.

    A backward pass would show the same, but its gradients would double a large model's memory.
    """
    visited: set[Any] = set()
    stack: list[Any] = [output.grad_fn]
    while stack:
        node = stack.pop()
        if node is not None and node not in visited:
            visited.add(node)
            stack += [parent for parent, _ in node.next_functions]
    return {id(node.variable) for node in visited if hasattr(node, "variable")}
