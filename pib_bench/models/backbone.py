"""What the harness needs of a model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from pib_bench.results.parts import ModelInfo, Precision

Tokens = list[int]
# What a model is tried on, to learn how it behaves.
TRIAL_TEXT = "The sister of the doctor thanks the lawyers."


@dataclass(frozen=True)
class SavedModel:
    """A folder that stands in for a model: a copy of one in memory, or files from another machine."""

    folder: Path
    # The Hub id that the files had. Transformers mends some tokenizers by it.
    origin: str = ""


@dataclass(frozen=True)
class ModelSpec:
    """All that another process needs to load the same model."""

    name: str
    _: KW_ONLY
    revision: str | None = None
    random_init: bool = False
    trust_remote_code: bool = False
    vectors: str | None = None
    lora: bool = False
    precision: Precision = "float32"
    # The user left the precision open, so bfloat16 is dropped for a model that it does not suit.
    may_use_float32: bool = False
    # Cut texts that are too long, in place of refusing them.
    truncate: bool = False
    # It will be read and never trained, which takes less memory.
    frozen: bool = False
    # The training rows go into its context.
    prompted: bool = False
    # Where the files are, if `name` is only a label.
    saved: SavedModel | None = None


class WordTable(NamedTuple):
    """A model's token embeddings.

    `ids` gives the token of each row. `weight` is None without a plain table.
    """

    weight: Tensor | None
    ids: Sequence[int]


class Backbone(Protocol):
    info: ModelInfo
    width: int
    device: torch.device
    pad_id: int
    unknown_id: int | None
    # False where padding changes a sentence's states, so that only equal lengths may share a pass.
    pads_safely: bool
    # The longest sentence whose padding costs nothing, since the encoder packs it with others. Or 0.
    packs_up_to: int
    training_bytes: int

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]: ...

    def count_too_long(self, texts: Sequence[str]) -> int: ...

    def reading(self, texts: Sequence[str]) -> list[object]:
        """List what decides how these texts reach the model, beyond `info.weights_hash`. Mostly nothing.

        The key of any stored result must cover it.
        """

    def start(self, vocabulary: Sequence[int]) -> torch.nn.Module:
        """Return the untrained encoder, from (ids, mask) on the CPU to token states, for these ids alone.

        It ends the life of the encoder that the last call returned.
        """

    def resting_tensors(self) -> list[Tensor]:
        """Return all that it keeps on its device between runs. It ends the life of the last encoder."""

    def word_table(self, encoder: torch.nn.Module) -> WordTable:
        """Return the token embeddings of an encoder that `start` returned."""


def padded(rows: Sequence[Tokens], pad_id: int) -> tuple[Tensor, Tensor]:
    """Return the ids, padded on the right, and their mask."""
    lengths = torch.tensor([len(row) for row in rows])
    width = int(lengths.max())
    ids = torch.tensor([row + [pad_id] * (width - len(row)) for row in rows])
    return ids, (torch.arange(width) < lengths[:, None]).long()


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the tokens, or words, with which two rows both begin."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (left, right) in pairs if left != right), min(len(first), len(second)))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued there."""
    return tensor.to(device, non_blocking=device.type == "cuda")
