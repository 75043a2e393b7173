"""How many runs a machine can usefully do at a time."""

from pib_bench.models.backbone import Backbone
from pib_bench.models.memory import FROZEN_BYTES

# Python and the libraries, a GPU's context, and one piece's activations.
_BYTES_PER_PROCESS = 1.5e9
# Below this many weight-tokens, starting processes takes longer than the work.
_WORK_PER_WORKER = 2e11
# One small run leaves a GPU idle between launches.
RUNS_PER_GPU = 4


def worker_bytes(backbone: Backbone, holds_training: bool = True) -> int:
    held = backbone.training_bytes if holds_training else FROZEN_BYTES * backbone.info.parameters
    return int(held + _BYTES_PER_PROCESS)


def fitting(backbone: Backbone, free_bytes: float, holds_training: bool = True) -> int:
    """Count the workers for which there is room.

    Main memory holds only the loaded weights of those on a GPU.
    """
    return int(free_bytes // worker_bytes(backbone, holds_training))


def runs_per_gpu(backbone: Backbone, free_bytes: float) -> int:
    """Count the runs that fit a GPU. Half of its memory is left for the larger pieces that it takes."""
    return max(1, min(RUNS_PER_GPU, fitting(backbone, free_bytes / 2)))


def worth_starting(backbone: Backbone, work: float, runs: int) -> int:
    return min(runs, int(work * backbone.info.parameters / _WORK_PER_WORKER))
