"""The paper's baseline: one LSTM layer over learned embeddings, or over frozen word vectors."""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Self

import regex
import torch
from torch import Tensor, nn

from pib_bench._util.hashing import digest
from pib_bench.models.backbone import ModelSpec, Tokens, WordTable, send
from pib_bench.models.vectors import locate_vectors, read_vectors
from pib_bench.results.parts import LSTM_NAME, ModelInfo
from pib_bench.results.texts import PAIR_SEPARATOR

WIDTH = 300
_WORD = regex.compile(rf"[\p{{L}}\p{{N}}\p{{M}}_]+|[^\s\x1c-\x1f]|{PAIR_SEPARATOR}")
_MARK = regex.compile(r"\p{M}")


class _Encoder(nn.Module):
    """Holds a row for each id of the run's vocabulary. Padding comes last, so it cannot reach a word."""

    vocabulary: Tensor

    def __init__(self, ids: Tensor, rows: Tensor, frozen: bool, sparse: bool = False) -> None:
        super().__init__()
        vocabulary, order = ids.sort()
        self.register_buffer("vocabulary", vocabulary)
        self.embedding = nn.Embedding.from_pretrained(rows[order], freeze=frozen, sparse=sparse)
        self.lstm = nn.LSTM(rows.shape[1], WIDTH, batch_first=True)

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode, the only one in which cuDNN gives gradients. There is no dropout."""
        return self

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.layers(ids, mask)[-1]

    def layers(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        words = self.embedding(
            torch.searchsorted(self.vocabulary, send(ids, self.vocabulary.device).contiguous())
        )
        return [words, self.lstm(words)[0]]


class _Lstm:
    width = WIDTH
    pad_id = 0
    pads_safely = True
    packs_up_to = 0
    # Mostly a synthetic task's embeddings, with their gradients and moments.
    training_bytes = 300_000_000

    def count_too_long(self, texts: Sequence[str]) -> int:
        return 0

    def reading(self, texts: Sequence[str]) -> list[object]:
        has_marks = any(not text.isascii() and _MARK.search(text.lower()) for text in texts)
        return ["words with marks"] if has_marks else []

    def resting_tensors(self) -> list[Tensor]:
        return []

    def word_table(self, encoder: nn.Module) -> WordTable:
        assert isinstance(encoder, _Encoder)
        return WordTable(encoder.embedding.weight, encoder.vocabulary.tolist())


class LearnedLstm(_Lstm):
    """An LSTM whose every weight starts from the run's seed. A word's id is a hash, so no word is unknown."""

    unknown_id: int | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.info = _info(LSTM_NAME, None, digest([LSTM_NAME, WIDTH]), WIDTH, random_init=True)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return [list(map(_word_id, _WORD.findall(text.lower()))) for text in texts]

    def start(self, vocabulary: Sequence[int]) -> nn.Module:
        # A generator of their own, so that the number of words does not shift the other weights' draws.
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        # torch draws in blocks of 16. With whole blocks, later words leave the rows of earlier ones alone.
        rows = torch.randn(len(vocabulary) + -len(vocabulary) % 16, WIDTH, generator=generator)
        return _Encoder(torch.tensor(vocabulary), rows, frozen=False, sparse=self.device.type == "cpu")


class VectorLstm(_Lstm):
    """A word is looked up as written, then in lower case. One that the file lacks is all zeros."""

    unknown_id: int | None = 0

    def __init__(self, spec: ModelSpec, source: str, device: torch.device) -> None:
        path, revision = locate_vectors(source, spec.revision)
        vectors = read_vectors(path)
        self._ids = {word: number for number, word in enumerate(vectors.words, start=1)}
        self._table = torch.from_numpy(vectors.table)
        if spec.random_init:
            self._table.normal_(std=float(vectors.table.std()), generator=torch.Generator().manual_seed(0))
        running = hashlib.sha256(digest([LSTM_NAME, WIDTH, vectors.words]).encode())
        running.update(vectors.table.data)
        self.device = device
        self.training_bytes += 2 * vectors.table.nbytes
        name = f"{LSTM_NAME}+{source if revision else path.name}"
        self.info = _info(name, revision, running.hexdigest(), self._table.shape[1], spec.random_init)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        ids = self._ids
        return [[ids.get(word) or ids.get(word.lower(), 0) for word in _WORD.findall(text)] for text in texts]

    def start(self, vocabulary: Sequence[int]) -> nn.Module:
        ids = torch.tensor(vocabulary)
        return _Encoder(ids, self._table[ids - 1] * (ids > 0)[:, None], frozen=True)


@cache
def _word_id(word: str) -> int:
    return int(hashlib.sha256(word.encode()).hexdigest()[:15], 16)


def _info(name: str, revision: str | None, weights_hash: str, inputs: int, random_init: bool) -> ModelInfo:
    """Describe an LSTM. The count leaves out the embeddings, whose number depends on the task."""
    return ModelInfo(
        name=name,
        revision=revision,
        weights_hash=weights_hash,
        parameters=4 * WIDTH * (inputs + WIDTH + 2),
        architecture=LSTM_NAME,
        kind="lstm",
        random_init=random_init,
    )
