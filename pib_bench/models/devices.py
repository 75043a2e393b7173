"""Choose the device and precision to run on, and set PyTorch's thread count and GPU kernels."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.bfloat16 import has_native_bfloat16
from pib_bench.models.memory import is_out_of_memory
from pib_bench.results.entry import LSTM_NAME
from pib_bench.results.records import PRECISIONS, Precision


def choose_device(name: str = "auto") -> torch.device:
    """Return the device for the `device` option, or raise an error if it is absent or does not work.

    `auto` picks the first of CUDA, MPS and the CPU that is available.
    """
    device_counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(device_type for device_type, count in device_counts.items() if count)
    device_type, colon, index = name.partition(":")
    if device_type not in device_counts or (colon and not index.isdecimal()):
        raise PibBenchError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= device_counts[device_type]:
        message = f"This machine has no device '{name}' that PyTorch can use."
        if device_type == "cuda" and not torch.backends.cuda.is_built():
            message += f" PyTorch {torch.__version__} was built without CUDA: see docs/install.md."
        raise PibBenchError(message)
    device = torch.device(device_type, int(index)) if index else torch.device(device_type)
    require_working(device)
    return device


def require_working(device: torch.device) -> None:
    """Raise an error unless a small matrix multiplication succeeds on the device.

    PyTorch reports a GPU as available even if the installed build has no kernels for it.
    """
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            advice = "Free some of its memory"
        else:
            advice = "Install a build that suits it (see docs/install.md)"
        # After its first line, a CUDA error only has advice on debugging kernels.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise PibBenchError(
            f"PyTorch {torch.__version__} cannot run on the GPU '{device}': {reason}. "
            f"{advice}, or pass {option_name('device', 'cpu')}."
        ) from error


def choose_precision(name: str, model: str, device: torch.device) -> Precision:
    """Return the precision for the `precision` option.

    `auto` is bfloat16 on a CUDA GPU or CPU that supports it in hardware, and float32 elsewhere. If `model`,
    the model's name, is "lstm", then `auto` is always float32.
    """
    if name == "auto":
        if device.type == "cuda":
            with torch.cuda.device(device):
                is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = device.type == "cpu" and has_native_bfloat16(device)
        return "bfloat16" if is_native and model != LSTM_NAME else "float32"
    if name not in PRECISIONS:
        raise PibBenchError(f"Unknown precision '{name}'. Use auto, float32 or bfloat16.")
    return name


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Set the number of CPU threads that PyTorch uses, for the duration of a `with` block."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which PyTorch does not use cuDNN's attention kernel on CUDA.

    cuDNN builds that kernel again for each input shape, and batches here keep changing shape. Only the
    forward pass needs the context, because the backward pass uses the same backend.
    """
    if device.type == "cpu":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Make cuDNN run recurrent and convolutional layers in true float32, during a `with` block.

    By default it rounds their operands to TF32, which keeps 10 bits of the mantissa's 23. The backward pass
    reads the setting again, so it needs the context too.
    """
    if device.type == "cpu":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    previous = (cudnn.rnn.fp32_precision, cudnn.conv.fp32_precision)
    cudnn.rnn.fp32_precision = cudnn.conv.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.rnn.fp32_precision, cudnn.conv.fp32_precision = previous


@contextmanager
def forward_kernels(device: torch.device) -> Iterator[None]:
    """Choose the GPU kernels for the forward passes in a `with` block: no cuDNN attention, and no TF32."""
    with without_cudnn_attention(device), without_tf32(device):
        yield
