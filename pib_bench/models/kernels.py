"""Keep to the attention kernels that suit batches of ever new shapes."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[object]:
    """Leave out cuDNN's attention, which is built anew for each shape. The backward pass follows suit."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()
