"""How much memory training takes, and whether a device has it."""

import psutil
import torch

from pib_bench._util.host_memory import host_memory
from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.bfloat16 import has_fast_products

# In float32: the weight, its pristine copy, its gradient and two AdamW moments.
_TRAINED_BYTES = 20
FROZEN_BYTES = 4
_OUT_OF_MEMORY = (
    "out of memory",  # CUDA and MPS
    "ALLOC_FAILED",  # cuBLAS and cuDNN
    "Invalid buffer size",  # MPS, at one tensor that is too large
    "can't allocate memory",  # Linux and macOS
    "not enough memory",  # Windows
    "bad_alloc",  # C++
    "bad allocation",  # C++ on Windows
)


class TooLargeError(PibBenchError):
    """A model does not fit the device for what was asked of it."""


def training_bytes(weights: int, embeddings: int, lora: bool, copy_bytes: int = 0) -> int:
    """Return the least that one worker needs.

    A run trains few rows of the `embeddings` among the `weights`.
    """
    frozen = weights if lora else embeddings
    return FROZEN_BYTES * frozen + (_TRAINED_BYTES + copy_bytes) * (weights - frozen)


def rounded_copy_bytes(spec: ModelSpec, device: torch.device) -> int:
    """Count the further bytes for each trained weight.

    Mixed precision keeps a rounded copy of it for the backward pass. A frozen weight has no such copy.
    """
    if spec.precision != "bfloat16":
        return 0
    return 2 if has_fast_products(device) else 4


def require_room(spec: ModelSpec, weights: int, embeddings: int, device: torch.device) -> None:
    """Refuse a model that would not fit even with the device to itself."""
    host = host_memory().total
    limited = " within the limit of this container or job" if host < psutil.virtual_memory().total else ""
    room = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else host
    loaded = FROZEN_BYTES * weights
    copy_bytes = rounded_copy_bytes(spec, device)
    needed = loaded if spec.frozen else training_bytes(weights, embeddings, spec.lora, copy_bytes)
    if needed > room:
        with_lora = training_bytes(weights, embeddings, True, copy_bytes)
        advice = (
            f" With {option_name('lora', True)} it needs {_gigabytes(with_lora)}."
            if needed > with_lora
            else ""
        )
        raise TooLargeError(
            f"{'Running' if spec.frozen else 'Training'} {spec.name} needs at least {_gigabytes(needed)} "
            f"of memory, and the {device.type} has {_gigabytes(room)}"
            f"{limited if room == host else ''}.{advice}"
        )
    if loaded > host:
        raise PibBenchError(
            f"Loading {spec.name} needs {_gigabytes(loaded)} of main memory, "
            f"and there is {_gigabytes(host)}{limited}."
        )


def is_out_of_memory(error: RuntimeError) -> bool:
    """Is this error a lack of memory? Only CUDA has an exception of its own for it."""
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY)


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.{1 if size < 1e11 else 0}f} GB"
