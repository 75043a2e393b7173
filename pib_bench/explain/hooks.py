"""Read and edit the activations inside a model, without knowing its architecture or its modules' names.

There are three tools: forward hooks on the inputs and outputs of modules, an interceptor of attention, and
readers of each layer's hidden states.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pib_bench.errors import PibBenchError
from pib_bench.explain.classifier import disable_packing
from pib_bench.models.backbone import SAMPLE_TEXT, Backbone, Tokens
from pib_bench.models.output_checks import tensors_close
from pib_bench.training.micro_batches import MAX_MICRO_BATCH_TOKENS, make_micro_batches

_SOFTMAX_FUNCTIONS = (torch.softmax, Tensor.softmax, nn.functional.softmax)


def start_sample_encoder(backbone: Backbone) -> tuple[Any, Tensor]:
    """Return an encoder and the token ids of a sample sentence, to test a method before any training."""
    ids = torch.tensor(backbone.tokenize([SAMPLE_TEXT]))
    with torch.random.fork_rng(devices=[]):
        return backbone.start(ids.unique().tolist()).to(backbone.device), ids


def start_seeded_encoder(backbone: Backbone, rows: Sequence[Tokens]) -> Any:
    """Return an encoder that can read these tokenized rows, built with a fixed seed and without packing."""
    vocabulary = sorted({token for row in rows for token in row})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder = backbone.start(vocabulary).to(backbone.device)
    disable_packing(backbone, encoder)
    return encoder


# Forward hooks


class HookPoint(NamedTuple):
    """The input or output of one call of a module.

    Attributes:
        module: The module's name within the encoder.
        is_output: True for its output, and False for its input.
        call: Which of its calls in one forward pass, from 0. ALBERT calls the same layer many times.
    """

    module: str
    is_output: bool
    call: int


class Activation(NamedTuple):
    """The flattened tensor at a hook point. It is empty if no floating-point tensor went through there."""

    point: HookPoint
    value: Tensor


# For each hook point, a function that reads the tensor there or changes it in place.
Edits = Mapping[HookPoint, Callable[[Tensor], object]]


@torch.no_grad()
def trace_activations(encoder: Any, ids: Tensor) -> tuple[list[Activation], list[Tensor]]:
    """Run one forward pass, and return its activations in order, and each layer's hidden states.

    The activations are the first floating-point input and output of each call of each submodule.
    """
    activations: list[Activation] = []

    def record(point: HookPoint, value: Tensor) -> None:
        activations.append(Activation(point, value.flatten().clone()))

    module_names = [name for name, _ in encoder.named_modules() if name]
    with _forward_hooks(encoder, module_names, record):
        hidden_states = encoder.layers(ids, torch.ones_like(ids))
    return activations, hidden_states


@contextmanager
def apply_edits(encoder: nn.Module, edits: Edits) -> Iterator[None]:
    """Apply the edits in every forward pass inside the `with` block, where gradients must be disabled."""

    def apply(point: HookPoint, value: Tensor) -> None:
        if point in edits:
            edits[point](value)

    with _forward_hooks(encoder, {point.module for point in edits}, apply):
        yield


@contextmanager
def _forward_hooks(
    encoder: nn.Module, module_names: Iterable[str], callback: Callable[[HookPoint, Tensor], None]
) -> Iterator[None]:
    """Call `callback` with the first floating-point input and output of each call of the named modules."""
    call_counts: Counter[tuple[str, bool]] = Counter()

    def notify(name: str, is_output: bool, values: Iterable[object]) -> None:
        tensors = (value for value in values if isinstance(value, Tensor) and value.is_floating_point())
        callback(HookPoint(name, is_output, call_counts[name, is_output]), next(tensors, torch.empty(0)))
        call_counts[name, is_output] += 1

    def on_input(name: str, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        notify(name, False, [*args, *kwargs.values()])

    def on_output(name: str, _: nn.Module, __: object, output: object) -> None:
        notify(name, True, output if isinstance(output, tuple | list) else [output])

    with ExitStack() as hooks:
        hooks.enter_context(encoder.register_forward_pre_hook(lambda *_: call_counts.clear()))
        for name in module_names:
            module = encoder.get_submodule(name)
            hooks.enter_context(module.register_forward_pre_hook(partial(on_input, name), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(on_output, name)))
        yield


# Attention


class AttentionInterceptor(TorchFunctionMode):
    """A context manager that records attention weights, or zeroes one head's output.

    It intercepts the model's calls of torch's softmax and fused attention, because Transformers models ignore
    the `head_mask` argument. It misses attention that is computed otherwise, or by a softmax over local
    windows of the text.

    Args:
        encoder: The model whose forward passes are intercepted.
        ablated_head: The layer and the head to zero, both counted from 0. If None, weights are recorded.

    Attributes:
        weights: Each attention layer's weights in the last forward pass, as (rows, heads, queries, keys).
            Empty if a head is ablated.
    """

    def __init__(self, encoder: nn.Module, ablated_head: tuple[int, int] | None = None) -> None:
        super().__init__()
        self._encoder = encoder
        self._ablated_head = ablated_head
        self._row_count = 0
        self._token_count = 0
        self._layer = 0
        self.weights: list[Tensor] = []

    def __enter__(self) -> Self:
        self._hook = self._encoder.register_forward_pre_hook(lambda _, inputs: self.begin_pass(inputs[0]))
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._hook.remove()
        super().__exit__(*error)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        keywords = kwargs or {}
        result = func(*args, **keywords)
        if func is nn.functional.scaled_dot_product_attention:
            return self._record_or_ablate(result, lambda: _fused_attention_weights(*args, **keywords))
        if func in _SOFTMAX_FUNCTIONS and self._is_attention(result):
            weights = result.reshape(self._row_count, -1, self._token_count, self._token_count)
            return self._record_or_ablate(weights, lambda: weights).reshape(result.shape)
        return result

    def begin_pass(self, ids: Tensor) -> None:
        """Reset for a new forward pass. Calling the encoder does this, but `encoder.layers` does not."""
        self._row_count, self._token_count = ids.shape
        self._layer = 0
        self.weights = []

    def _is_attention(self, softmax_output: Tensor) -> bool:
        """Tell attention weights from another softmax, such as that of a mixture-of-experts router."""
        if softmax_output.shape[-2:] != (self._token_count, self._token_count):
            return False
        # Some models merge the head dimension into the batch dimension.
        has_merged_heads = softmax_output.dim() == 3 and len(softmax_output) > self._row_count
        return softmax_output.dim() == 4 or has_merged_heads

    def _record_or_ablate(self, by_head: Tensor, get_weights: Callable[[], Tensor]) -> Tensor:
        """Handle one attention layer, given its weights or its outputs with the heads in dimension 1."""
        layer = self._layer
        self._layer += 1
        if self._ablated_head is None:
            self.weights.append(get_weights())
        elif layer == self._ablated_head[0]:
            by_head = by_head.clone()
            by_head[:, self._ablated_head[1]] = 0
        return by_head


def _fused_attention_weights(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Recover the weights of fused attention, by calling it again with an identity matrix as the values.

    This runs on the CPU, because before torch 2.12 the MPS kernel assumes values as wide as the queries.
    """
    identity = torch.eye(key.shape[-2], dtype=value.dtype).expand(*value.shape[:-1], -1)
    arguments = [_to_cpu(argument) for argument in (query, key, identity, *args)]
    keywords = {name: _to_cpu(argument) for name, argument in kwargs.items()}
    return nn.functional.scaled_dot_product_attention(*arguments, **keywords)


def _to_cpu(argument: Any) -> Any:
    return argument.cpu() if isinstance(argument, Tensor) else argument


# Hidden states


@torch.no_grad()
def layer_states(backbone: Backbone, encoder: Any, ids: Tensor, mask: Tensor) -> list[Tensor]:
    """Return the hidden states that the model reports, each with the shape (rows, tokens, units)."""
    states: list[Tensor] = encoder.layers(ids, mask)
    if not states or any(layer.shape[:2] != mask.shape for layer in states):
        raise PibBenchError(f"{backbone.info.name} does not give each layer's state for each token.")
    return states


def layer_indices(backbone: Backbone, encoder: Any, tokens: Tokens) -> dict[int, int]:
    """Map each layer's number to its index in the list of `layer_states`.

    Layer 0 is the embeddings. It is missing if the model does not report them.

    Args:
        backbone: The model.
        encoder: An encoder that was started from it.
        tokens: Any row of token ids, on which to test whether the first reported state is the embeddings.
    """
    # The last token's embedding does not depend on the order of the earlier tokens. The token just before it
    # stays in place, because MobileBERT's embeddings do read that one.
    reordered = [*reversed(tokens[:-2]), *tokens[-2:]]
    ids = torch.tensor([tokens, reordered])
    states = layer_states(backbone, encoder, ids, torch.ones_like(ids))
    indices = range(len(states))
    if tensors_close(states[0][0, -1], states[0][1, -1]):
        return dict(enumerate(indices))
    # State-space models omit the embeddings, and report their last layer both before and after its norm.
    return dict(enumerate([*indices[:-2], indices[-1]], start=1))


def word_states(
    backbone: Backbone, encoder: Any, rows: Sequence[Tokens], spans: Sequence[Sequence[slice]]
) -> Iterator[tuple[int, dict[int, Tensor]]]:
    """Compute each word's hidden state in each layer, as the mean over the word's tokens.

    Args:
        backbone: The model.
        encoder: An encoder that was started from it.
        rows: The token ids of each text.
        spans: For each text, the slice of tokens that belongs to each word.

    Yields:
        A row's index, and its states by layer number, each as (words, units). Rows come in any order.
    """
    indices = layer_indices(backbone, encoder, max(rows, key=len))
    for batch in make_micro_batches(rows, backbone, MAX_MICRO_BATCH_TOKENS):
        states = layer_states(backbone, encoder, batch.ids, batch.mask)
        by_layer = {layer: states[index].float().cpu() for layer, index in indices.items()}
        if not all(state[batch.mask > 0].isfinite().all() for state in by_layer.values()):
            raise PibBenchError(f"{backbone.info.name} gives states that are not finite.")
        for position, row in enumerate(batch.rows):
            length = len(rows[row])
            pooling = _word_pooling_matrix(spans[row], length)
            yield row, {layer: pooling @ state[position, :length] for layer, state in by_layer.items()}


def _word_pooling_matrix(spans: Sequence[slice], token_count: int) -> Tensor:
    """Return the (words, tokens) matrix that averages the tokens of each word."""
    weights = torch.zeros(len(spans), token_count)
    for word, span in enumerate(spans):
        # Punctuation that merges with the word before it has an empty span, and takes that word's last token.
        stop = max(1, min(span.stop, token_count))
        weights[word, min(span.start, stop - 1) : stop] = 1
    return weights / weights.sum(dim=1, keepdim=True)
