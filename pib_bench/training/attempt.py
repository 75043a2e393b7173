"""Train in smaller pieces when memory runs out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeVar

import torch

from pib_bench.errors import PibBenchError
from pib_bench.models.memory import is_out_of_memory
from pib_bench.training.learner import Setup

T = TypeVar("T")
_SHRINK = 4


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """A learner seeds torch, which the caller's own program should not notice."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def within_memory(train: Callable[[Setup], T], setup: Setup) -> T:
    """Each attempt starts afresh. Gradients add up over a batch's pieces, so the batch is unchanged."""
    device = setup.backbone.device
    while True:
        setup.usage.trained_rows = setup.usage.scored_rows = 0
        try:
            with (
                own_random_state(device),
                torch.enable_grad(),
            ):
                return train(setup)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if setup.piece_tokens < _SHRINK:
            raise PibBenchError(
                "The device ran out of memory, even for one row at a time. "
                "Finished runs are kept: try fewer --workers, or --lora."
            )
        setup = replace(setup, piece_tokens=setup.piece_tokens // _SHRINK)
