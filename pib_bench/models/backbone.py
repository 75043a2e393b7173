"""The interface between a model and the rest of the package.

A `ModelSpec` says which model to load and how. A `Backbone` is the loaded model: a tokenizer and an encoder,
without a task head. The encoder maps token ids to token states, which are its last hidden states.
"""

import typing
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pib_bench.results.entry import ModelInfo
from pib_bench.results.records import Precision

# The token ids of one text.
Tokens = list[int]
# The sentence that is run through a newly loaded model, to learn how the model behaves.
SAMPLE_TEXT = "The sister of the doctor thanks the lawyers."


@dataclass(frozen=True)
class SavedModel:
    """A temporary folder with a model's files: a copy of an in-memory model, or files sent to a worker.

    Attributes:
        folder: Where the files are.
        origin: The Hub id or path that the files came from, if any. Transformers uses it to decide whether
            a tokenizer needs one of its built-in corrections.
    """

    folder: Path
    origin: str = ""


@dataclass(frozen=True)
class ModelSpec:
    """A picklable description of a model, from which any process can load it.

    Attributes:
        name: A Hub id, a local folder or "lstm". If `saved` is set, it is only a name to display.
        revision: A branch, tag or commit on the Hub.
        random_init: Whether to use random weights in place of the pretrained ones.
        trust_remote_code: Whether to run the custom code that comes with the model.
        vectors: The file or Hub repository of the LSTM's frozen word vectors.
        lora: Whether to train LoRA adapters instead of all the parameters.
        precision: The precision of forward and backward passes. The weights always stay in float32.
        may_use_float32: Whether to fall back from bfloat16 to float32 if the model would be inaccurate or no
            faster in bfloat16. It is set when the user's precision is `auto`.
        truncate: Whether to truncate a text to the model's length limit, or to 512 tokens if that is less.
            Otherwise a text over the model's limit raises an error. The LSTM and prompting ignore it.
        frozen: Whether the model is for inference only, which takes less memory.
        prompted: Whether the model learns in context, from examples in its prompt, instead of by fine-tuning.
        saved: The folder to load from, if `name` does not locate the files.
        estimator: The user's own learner, if that is the model. Then only `name` and `revision` apply.
    """

    name: str
    _: KW_ONLY
    revision: str | None = None
    random_init: bool = False
    trust_remote_code: bool = False
    vectors: str | None = None
    lora: bool = False
    precision: Precision = "float32"
    may_use_float32: bool = False
    truncate: bool = False
    frozen: bool = False
    prompted: bool = False
    saved: SavedModel | None = None
    # A spec must be hashable, and an estimator need not be.
    estimator: Any = field(default=None, compare=False, repr=False)


class TokenEmbeddings(NamedTuple):
    """An encoder's input embeddings.

    Attributes:
        weight: The embedding matrix, or None if the model does not use a plain `nn.Embedding`.
        ids: The token id of each row. The matrix may hold only the tokens that the current run uses.
    """

    weight: Tensor | None
    ids: Sequence[int]


class Backbone(typing.Protocol):
    """A loaded model without a task head, which can be reset and trained again for each run.

    The exceptions are `prompting.PromptedModel`, which is never trained, and `estimator.EstimatorModel`,
    which trains itself. Their `start` and `token_embeddings` raise `TypeError`.

    Attributes:
        info: The model's name, hash, size and kind, as results record them.
        width: The hidden size, which is the length of one token's state.
        device: The device that the model runs on.
        pad_id: The token id to pad with.
        unknown_id: The id of the unknown token, if the vocabulary has one.
        pads_safely: Whether padding leaves a sentence's token states unchanged. If not, only sentences of
            equal length may share a forward pass.
        max_packed_length: The longest sentence, in tokens, that the encoder can pack into one sequence with
            others, so that padding it costs nothing. It is 0 if the encoder cannot pack.
        training_bytes: An estimate of the memory that one worker needs to train the model, without
            activations.
    """

    info: ModelInfo
    width: int
    device: torch.device
    pad_id: int
    unknown_id: int | None
    pads_safely: bool
    max_packed_length: int
    training_bytes: int

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Return the token ids of each text, without padding."""

    def count_too_long(self, texts: Sequence[str]) -> int:
        """Count the texts that `tokenize` would truncate, or refuse as too long."""

    def cache_key_settings(self, texts: Sequence[str]) -> list[object]:
        """Return the preprocessing settings that a cache key must include for results on these texts.

        These are the settings that affect the model's input but are not part of `info.weights_hash`, such as
        the truncation length if a text is truncated. The list is usually empty.
        """

    def start(self, vocabulary: Sequence[int]) -> torch.nn.Module:
        """Reset the encoder for a new run, and return it.

        This invalidates the encoder that the previous call returned.

        Args:
            vocabulary: Every token id that the run will use. The encoder may fail on any other id.

        Returns:
            A module that maps token ids and an attention mask, both on the CPU, to token states of the shape
            (batch, length, width).
        """

    def device_tensors(self) -> list[Tensor]:
        """Return every tensor that the backbone keeps on its device between runs.

        This invalidates the encoder that `start` last returned.
        """

    def token_embeddings(self, encoder: torch.nn.Module) -> TokenEmbeddings:
        """Return the input embeddings of an encoder that `start` returned."""


def unknown_token_fraction(backbone: Backbone, texts: Sequence[str]) -> float:
    """Return the fraction of the texts' tokens that are not in the model's vocabulary."""
    unknown_id = backbone.unknown_id
    if unknown_id is None:
        return 0
    # Tokens that the tokenizer adds to every text do not count: GPT-2's start token is also its unknown one.
    special_tokens = backbone.tokenize([""])[0]
    rows = backbone.tokenize(texts)
    unknown_count = sum(row.count(unknown_id) - special_tokens.count(unknown_id) for row in rows)
    token_count = sum(len(row) - len(special_tokens) for row in rows)
    return unknown_count / max(1, token_count)


def pad_batch(rows: Sequence[Tokens], pad_id: int) -> tuple[Tensor, Tensor]:
    """Pad lists of token ids on the right to one length, and return the ids and their attention mask."""
    lengths = torch.tensor([len(row) for row in rows])
    max_length = int(lengths.max())
    ids = torch.tensor([row + [pad_id] * (max_length - len(row)) for row in rows])
    mask = (torch.arange(max_length) < lengths[:, None]).long()
    return ids, mask


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the leading items, such as tokens or words, that two sequences have in common."""
    for index, (left, right) in enumerate(zip(first, second, strict=False)):
        if left != right:
            return index
    return min(len(first), len(second))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to a device. On CUDA, the copy does not wait for the work that is queued there."""
    return tensor.to(device, non_blocking=device.type == "cuda")
