"""From the names that a user gives to a device and a precision."""

import torch

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.bfloat16 import has_fast_products
from pib_bench.models.memory import is_out_of_memory
from pib_bench.results.parts import LSTM_NAME, PRECISIONS, Precision


def choose_device(name: str = "auto") -> torch.device:
    """Resolve a device's name, and refuse one that does not work. `auto` is a GPU if there is one."""
    available = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(kind for kind, count in available.items() if count)
    kind, colon, index = name.partition(":")
    if kind not in available or (colon and not index.isdecimal()):
        raise PibBenchError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= available[kind]:
        unbuilt = kind == "cuda" and not torch.backends.cuda.is_built()
        cause = (
            f" PyTorch {torch.__version__} was built without CUDA: see docs/install.md." if unbuilt else ""
        )
        raise PibBenchError(f"This machine has no device '{name}' that PyTorch can use.{cause}")
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    require_working(device)
    return device


def require_working(device: torch.device) -> None:
    """Try a product. PyTorch calls a GPU available even if this build has no code for it."""
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        full = isinstance(error, RuntimeError) and is_out_of_memory(error)
        remedy = "Free some of its memory" if full else "Install a build that suits it (see docs/install.md)"
        # CUDA's later lines are advice for whoever debugs a kernel.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise PibBenchError(
            f"PyTorch {torch.__version__} cannot run on the GPU '{device}': {reason}. "
            f"{remedy}, or pass {option_name('device', 'cpu')}."
        ) from error


def choose_precision(name: str, model: str, device: torch.device) -> Precision:
    """Resolve a precision's name. `auto` is bfloat16 on a device that has it in hardware."""
    if name == "auto":
        if device.type == "cuda":
            with torch.cuda.device(device):
                native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device.type == "cpu" and has_fast_products(device)
        return "bfloat16" if native and model != LSTM_NAME else "float32"
    if name not in PRECISIONS:
        raise PibBenchError(f"Unknown precision '{name}'. Use auto, float32 or bfloat16.")
    return name
