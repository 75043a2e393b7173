"""From the names that a user gives to a device and a precision."""

from typing import cast, get_args

import torch

from pib_bench.errors import PibBenchError
from pib_bench.schema.entry import LSTM_NAME, Precision


def choose_device(name: str = "auto") -> torch.device:
    available = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(kind for kind, count in available.items() if count))
    kind, colon, index = name.partition(":")
    if kind not in available or (colon and not index.isdecimal()):
        raise PibBenchError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= available[kind]:
        raise PibBenchError(f"This machine has no device '{name}' that PyTorch can use.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def choose_precision(name: str, model: str, device: torch.device) -> Precision:
    """Resolve a precision's name. `auto` is bfloat16 on a GPU that has it in hardware."""
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return "bfloat16" if native and model != LSTM_NAME else "float32"
    if name not in get_args(Precision):
        raise PibBenchError(f"Unknown precision '{name}'. Use auto, float32 or bfloat16.")
    return cast(Precision, name)
