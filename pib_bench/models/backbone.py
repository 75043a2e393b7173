"""What the harness needs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from pib_bench.results.entry import ModelInfo, Precision

Tokens = list[int]


@dataclass(frozen=True)
class ModelSpec:
    """All that another process needs to load the same model."""

    name: str
    revision: str | None = None
    random_init: bool = False
    trust_remote_code: bool = False
    vectors: str | None = None
    lora: bool = False
    precision: Precision = "float32"


class Backbone(Protocol):
    info: ModelInfo
    width: int
    device: torch.device
    pad_id: int
    unknown_id: int | None
    # False where padding changes a sentence's states, so that only equal lengths may share a pass.
    pads_safely: bool
    training_bytes: int

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]: ...

    def start(self, vocabulary: Sequence[int]) -> torch.nn.Module:
        """The untrained encoder, from (ids, mask) to a state per token, for these ids alone.

        It ends the life of the encoder that the last call returned.
        """
