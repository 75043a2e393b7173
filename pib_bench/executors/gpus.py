"""Keep this process from taking the GPUs' memory that its workers need."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from pib_bench._util.processes import process_pool
from pib_bench.models.backbone import Backbone
from pib_bench.models.devices import require_working


def least_free_bytes(devices: Sequence[str], own_bytes: int) -> int:
    """Return the free memory of the fullest GPU, once this process has given up `own_bytes` of the first.

    Asking a GPU opens a context there for the life of the process, so several are asked by a passing one.
    """
    with process_pool(1, apart=len(devices) > 1) as pool:
        first, *others = pool.map(_free_bytes, devices)
    return min([first + own_bytes, *others])


def _free_bytes(device: str) -> int:
    require_working(torch.device(device))
    return torch.cuda.mem_get_info(device)[0]


@contextmanager
def parked(backbone: Backbone) -> Iterator[None]:
    """Keep a model in main memory for a while. It can tokenize meanwhile, but not run."""
    tensors = backbone.resting_tensors()
    try:
        # Through `data`, so that whatever refers to a tensor still does afterwards.
        for tensor in tensors:
            tensor.data = tensor.data.cpu()
        # The optimiser that timed a few steps may be alive in a cycle.
        gc.collect()
        with torch.cuda.device(backbone.device):
            torch.cuda.empty_cache()
        yield
    finally:
        for tensor in tensors:
            tensor.data = tensor.data.to(backbone.device)
