"""Estimate how many worker processes fit in a machine's memory, and how many are worth starting."""

from pib_bench.models.backbone import Backbone
from pib_bench.models.memory import FROZEN_BYTES_PER_PARAMETER

# Python and its libraries, a GPU context, and the activations of one micro-batch.
_PROCESS_OVERHEAD_BYTES = 1.5e9
# In parameters times trained tokens. With less work than this, a worker takes longer to start than to finish.
_MIN_WORK_PER_WORKER = 2e11
# One small run leaves a GPU idle between kernel launches, so up to this many share a GPU. More gain little.
RUNS_PER_GPU = 8


def worker_bytes(backbone: Backbone, with_training_state: bool = True) -> int:
    """Estimate the memory that one worker process needs, in bytes.

    Args:
        backbone: The model that the worker loads.
        with_training_state: Whether to count the gradients and the optimizer's state. Pass False for the
            main memory of a worker that trains on a GPU, which holds only the loaded parameters.
    """
    if with_training_state:
        return int(backbone.training_bytes + _PROCESS_OVERHEAD_BYTES)
    return int(FROZEN_BYTES_PER_PARAMETER * backbone.info.parameters + _PROCESS_OVERHEAD_BYTES)


def workers_that_fit(backbone: Backbone, free_bytes: float, with_training_state: bool = True) -> int:
    """Return how many workers fit in `free_bytes` of memory, by the estimate of `worker_bytes`."""
    return int(free_bytes // worker_bytes(backbone, with_training_state))


def runs_per_gpu(backbone: Backbone, free_bytes: float) -> int:
    """Return how many training runs can share one GPU, from 1 to `RUNS_PER_GPU`.

    Half of the free memory is reserved for activations, because a GPU uses larger micro-batches.
    """
    return max(1, min(RUNS_PER_GPU, workers_that_fit(backbone, free_bytes / 2)))


def workers_worth_starting(backbone: Backbone, trained_tokens: float, runs: int) -> int:
    """Return how many workers would have enough work to repay their start-up time. It may be 0."""
    return min(runs, int(trained_tokens * backbone.info.parameters / _MIN_WORK_PER_WORKER))
