"""Estimate the memory that a model needs, and recognise out-of-memory errors."""

import psutil
import torch

from pib_bench._util.host_memory import host_memory
from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.bfloat16 import has_native_bfloat16

FROZEN_BYTES_PER_PARAMETER = 4
# Five float32 numbers: the weight, a copy to reset it from, its gradient and two AdamW moments.
_TRAINED_BYTES_PER_PARAMETER = 20
_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",  # CUDA and MPS
    "ALLOC_FAILED",  # cuBLAS and cuDNN
    "Invalid buffer size",  # MPS, when a single tensor is too large
    "can't allocate memory",  # Linux and macOS
    "not enough memory",  # Windows
    "bad_alloc",  # C++
    "bad allocation",  # C++ on Windows
)


class ModelTooLargeError(PibBenchError):
    """The device has too little memory for the requested training or inference."""


def training_bytes(parameters: int, embedding_parameters: int, lora: bool, copy_bytes: int = 0) -> int:
    """Estimate the bytes that one worker needs to train a model. It is low, since it omits activations.

    Args:
        parameters: The number of parameters, including the embeddings.
        embedding_parameters: The number of parameters in the token embeddings. They count as frozen, because
            a run trains only the few rows that its texts use.
        lora: Whether only LoRA adapters are trained, so that every parameter is frozen.
        copy_bytes: The extra bytes that mixed precision needs for each trained parameter.
    """
    frozen = parameters if lora else embedding_parameters
    trained = parameters - frozen
    return FROZEN_BYTES_PER_PARAMETER * frozen + (_TRAINED_BYTES_PER_PARAMETER + copy_bytes) * trained


def bfloat16_copy_bytes(spec: ModelSpec, device: torch.device) -> int:
    """Return the extra bytes that the spec's precision needs for each trained parameter.

    Mixed precision keeps a rounded copy of each trained weight for the backward pass. The copy is stored in
    bfloat16, or in float32 on a CPU that only emulates bfloat16.
    """
    if spec.precision != "bfloat16":
        return 0
    return 2 if has_native_bfloat16(device) else 4


def require_memory(spec: ModelSpec, parameters: int, embedding_parameters: int, device: torch.device) -> None:
    """Raise an error if a model of this size would not fit even on an otherwise idle machine.

    Raises:
        ModelTooLargeError: If training the model, or inference for a frozen spec, exceeds the device's
            total memory.
        PibBenchError: If the weights fit the GPU but not main memory, where they are loaded first.
    """
    host_bytes = host_memory().total
    limit_note = ""
    if host_bytes < psutil.virtual_memory().total:
        limit_note = " within the limit of this container or job"
    device_bytes = host_bytes
    if device.type == "cuda":
        device_bytes = torch.cuda.get_device_properties(device).total_memory

    weight_bytes = FROZEN_BYTES_PER_PARAMETER * parameters
    copy_bytes = bfloat16_copy_bytes(spec, device)
    if spec.frozen:
        needed_bytes = weight_bytes
    else:
        needed_bytes = training_bytes(parameters, embedding_parameters, spec.lora, copy_bytes)

    if needed_bytes > device_bytes:
        activity = "Running" if spec.frozen else "Training"
        device_note = limit_note if device_bytes == host_bytes else ""
        message = (
            f"{activity} {spec.name} needs at least {_format_gigabytes(needed_bytes)} of memory, "
            f"and the {device.type} has {_format_gigabytes(device_bytes)}{device_note}."
        )
        lora_bytes = training_bytes(parameters, embedding_parameters, True, copy_bytes)
        if lora_bytes < needed_bytes:
            message += f" With {option_name('lora', True)} it needs {_format_gigabytes(lora_bytes)}."
        raise ModelTooLargeError(message)
    if weight_bytes > host_bytes:
        raise PibBenchError(
            f"Loading {spec.name} needs {_format_gigabytes(weight_bytes)} of main memory, "
            f"and there is {_format_gigabytes(host_bytes)}{limit_note}."
        )


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error from PyTorch means that memory ran out.

    Only CUDA has an exception class for that, so the others are recognised by their message.
    """
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)


def _format_gigabytes(size: int) -> str:
    decimals = 1 if size < 1e11 else 0
    return f"{size / 1e9:,.{decimals}f} GB"
