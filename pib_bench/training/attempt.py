"""Train in smaller pieces when memory runs out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeVar

import torch

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.memory import is_out_of_memory
from pib_bench.training.learner import Setup

T = TypeVar("T")
_SHRINK = 4


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restore torch's random state afterwards, so that the caller does not notice a learner's seed."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def within_memory(train: Callable[[Setup], T], setup: Setup) -> T:
    """Train, and start afresh in smaller pieces whenever memory runs out.

    Gradients add up over a batch's pieces, so the batch is unchanged.
    """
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
                f"Finished runs are kept: try fewer {option_name('workers')}, or {option_name('lora', True)}."
            )
        setup = replace(setup, piece_tokens=setup.piece_tokens // _SHRINK)
