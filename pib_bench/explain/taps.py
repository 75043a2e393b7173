"""Read and edit what goes into and comes out of a model's modules, whatever they are called."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pib_bench.models.backbone import TRIAL_TEXT, Backbone


class Tap(NamedTuple):
    """A module's input or output in one of its calls, from 0. ALBERT calls the same layer many times."""

    module: str
    leaving: bool
    call: int


class Seen(NamedTuple):
    """What passed a tap, flattened. It is empty where no numbers did."""

    tap: Tap
    value: Tensor


# Each reads a tensor, or changes it in place.
Edits = Mapping[Tap, Callable[[Tensor], object]]


def trial_encoder(backbone: Backbone) -> tuple[Any, Tensor]:
    """Start the encoder on one sentence, to try a method before any training. Returns it and the ids."""
    ids = torch.tensor(backbone.tokenize([TRIAL_TEXT]))
    with torch.random.fork_rng(devices=[]):
        return backbone.start(ids.unique().tolist()).to(backbone.device), ids


@torch.no_grad()
def trace(encoder: Any, ids: Tensor) -> tuple[list[Seen], list[Tensor]]:
    """Return all that passes between the modules in one pass, in order, and each layer's states."""
    seen: list[Seen] = []

    def keep(tap: Tap, value: Tensor) -> None:
        seen.append(Seen(tap, value.flatten().clone()))

    with _watching(encoder, [name for name, _ in encoder.named_modules() if name], keep):
        return seen, encoder.layers(ids, torch.ones_like(ids))


@contextmanager
def tapped(encoder: nn.Module, edits: Edits) -> Iterator[None]:
    """Apply some edits in each pass through the encoder, which must compute no gradients."""

    def apply(tap: Tap, value: Tensor) -> None:
        if tap in edits:
            edits[tap](value)

    with _watching(encoder, {tap.module for tap in edits}, apply):
        yield


@contextmanager
def _watching(encoder: nn.Module, names: Iterable[str], see: Callable[[Tap, Tensor], None]) -> Iterator[None]:
    calls: Counter[tuple[str, bool]] = Counter()

    def passes(name: str, leaving: bool, values: Iterable[object]) -> None:
        numbers = (value for value in values if isinstance(value, Tensor) and value.is_floating_point())
        see(Tap(name, leaving, calls[name, leaving]), next(numbers, torch.empty(0)))
        calls[name, leaving] += 1

    def enters(name: str, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        passes(name, False, [*args, *kwargs.values()])

    def leaves(name: str, _: nn.Module, __: object, output: object) -> None:
        passes(name, True, output if isinstance(output, tuple | list) else [output])

    with ExitStack() as stack:
        stack.enter_context(encoder.register_forward_pre_hook(lambda *_: calls.clear()))
        for name in names:
            module = encoder.get_submodule(name)
            stack.enter_context(module.register_forward_pre_hook(partial(enters, name), with_kwargs=True))
            stack.enter_context(module.register_forward_hook(partial(leaves, name)))
        yield
