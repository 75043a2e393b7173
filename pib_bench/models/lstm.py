"""The paper's baseline: a one-layer LSTM over learned embeddings, or over frozen word vectors.

Both variants implement `Backbone`. Their tokens are whole words and punctuation marks.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Self

import regex
import torch
from torch import Tensor, nn

from pib_bench._util.hashing import digest
from pib_bench.models.backbone import ModelSpec, TokenEmbeddings, Tokens, to_device
from pib_bench.models.devices import without_tf32
from pib_bench.models.word_vectors import locate_vectors, read_vectors
from pib_bench.results.entry import LSTM_NAME, ModelInfo
from pib_bench.results.partitions import PAIR_SEPARATOR

_HIDDEN_SIZE = 300
# A run of letters, digits, combining marks and underscores; any other visible character; a pair's separator.
_TOKEN = regex.compile(rf"[\p{{L}}\p{{N}}\p{{M}}_]+|[^\s\x1c-\x1f]|{PAIR_SEPARATOR}")
_COMBINING_MARK = regex.compile(r"\p{M}")


class _LstmEncoder(nn.Module):
    """An embedding layer for one run's vocabulary, followed by a left-to-right LSTM.

    It ignores the attention mask: padding is on the right, so it cannot affect a word's hidden state.

    Args:
        ids: The token ids of the vocabulary, in any order.
        embeddings: The initial embedding of each id, in the same order. Any further rows are dropped.
        frozen: Whether the embeddings stay fixed during training.
        sparse: Whether the embeddings get sparse gradients.
    """

    vocabulary: Tensor

    def __init__(self, ids: Tensor, embeddings: Tensor, frozen: bool, sparse: bool = False) -> None:
        super().__init__()
        vocabulary, order = ids.sort()
        self.register_buffer("vocabulary", vocabulary)
        self.embedding = nn.Embedding.from_pretrained(embeddings[order], freeze=frozen, sparse=sparse)
        self.lstm = nn.LSTM(embeddings.shape[1], _HIDDEN_SIZE, batch_first=True)

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode, since cuDNN computes an LSTM's gradients only then. There is no dropout."""
        return self

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.layers(ids, mask)[-1]

    def layers(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        """Return each token's embedding, and each token's hidden state after the LSTM."""
        rows = torch.searchsorted(self.vocabulary, to_device(ids, self.vocabulary.device).contiguous())
        embedded = self.embedding(rows)
        with without_tf32(embedded.device):
            hidden_states, _ = self.lstm(embedded)
        return [embedded, hidden_states]


class _LstmBackbone:
    """The parts of the `Backbone` interface that both LSTM variants share."""

    width = _HIDDEN_SIZE
    pad_id = 0
    pads_safely = True
    max_packed_length = 0
    # This is mostly the embeddings of a synthetic task's large vocabulary, with their gradients and moments.
    training_bytes = 300_000_000

    def count_too_long(self, texts: Sequence[str]) -> int:
        """Return 0, since an LSTM has no length limit."""
        return 0

    def cache_key_settings(self, texts: Sequence[str]) -> list[object]:
        """Return an extra part for the cache key if any text has combining marks, such as Hindi vowel signs.

        The tokenizer keeps those marks inside their words, and the model's hash does not cover that rule.
        """
        has_marks = any(not text.isascii() and _COMBINING_MARK.search(text.lower()) for text in texts)
        return ["words with marks"] if has_marks else []

    def device_tensors(self) -> list[Tensor]:
        """Return no tensors, since each run builds its own encoder."""
        return []

    def token_embeddings(self, encoder: nn.Module) -> TokenEmbeddings:
        """Return the embeddings of an encoder that `start` returned, with the token id of each row."""
        assert isinstance(encoder, _LstmEncoder)
        return TokenEmbeddings(encoder.embedding.weight, encoder.vocabulary.tolist())


class LearnedLstm(_LstmBackbone):
    """An LSTM that is trained from scratch, embeddings included.

    A token's id is a hash of the lower-cased word, so there is no fixed vocabulary and no unknown token.
    A word that is not in the training rows keeps its random embedding.
    """

    unknown_id: int | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        weights_hash = digest([LSTM_NAME, _HIDDEN_SIZE])
        self.info = _model_info(LSTM_NAME, None, weights_hash, _HIDDEN_SIZE, random_init=True)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Split each text into lower-cased words and punctuation marks, and return their ids."""
        return [list(map(_hash_word, _TOKEN.findall(text.lower()))) for text in texts]

    def start(self, vocabulary: Sequence[int]) -> nn.Module:
        """Build a new encoder for these token ids, with weights drawn from PyTorch's global seed."""
        # The embeddings have their own generator, so that the vocabulary's size does not affect the LSTM.
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        # PyTorch draws normal values in blocks of 16. With whole blocks, appending words to the vocabulary
        # does not change the embeddings of the earlier words.
        extra_rows = -len(vocabulary) % 16
        embeddings = torch.randn(len(vocabulary) + extra_rows, _HIDDEN_SIZE, generator=generator)
        sparse = self.device.type == "cpu"
        return _LstmEncoder(torch.tensor(vocabulary), embeddings, frozen=False, sparse=sparse)


class VectorLstm(_LstmBackbone):
    """An LSTM over frozen pretrained word vectors, such as GloVe's.

    Under `random_init`, the vectors are replaced by random ones with the same standard deviation.

    Args:
        spec: Gives the revision of the vectors, and `random_init`.
        source: The local file or Hub repository of the vectors.
        device: Where the LSTM will run.
    """

    # The words of the file are numbered from 1. An unknown word has the id 0, and a vector of zeros.
    unknown_id: int | None = 0

    def __init__(self, spec: ModelSpec, source: str, device: torch.device) -> None:
        path, revision = locate_vectors(source, spec.revision)
        vectors = read_vectors(path)
        self._word_ids = {word: word_id for word_id, word in enumerate(vectors.words, start=1)}
        # This tensor shares its memory with `vectors.table`, so the hash below covers random vectors too.
        self._table = torch.from_numpy(vectors.table)
        if spec.random_init:
            self._table.normal_(std=float(vectors.table.std()), generator=torch.Generator().manual_seed(0))
        hasher = hashlib.sha256(digest([LSTM_NAME, _HIDDEN_SIZE, vectors.words]).encode())
        hasher.update(vectors.table.data)
        self.device = device
        self.training_bytes += 2 * vectors.table.nbytes
        name = f"{LSTM_NAME}+{source if revision else path.name}"
        self.info = _model_info(name, revision, hasher.hexdigest(), self._table.shape[1], spec.random_init)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Split each text into words and punctuation marks, and return their ids."""
        return [list(map(self._look_up, _TOKEN.findall(text))) for text in texts]

    def start(self, vocabulary: Sequence[int]) -> nn.Module:
        """Build a new encoder over the vectors of these token ids, with a newly initialised LSTM."""
        ids = torch.tensor(vocabulary)
        is_known = ids > 0
        return _LstmEncoder(ids, self._table[ids - 1] * is_known[:, None], frozen=True)

    def _look_up(self, word: str) -> int:
        """Return the id of a word as written, or else in lower case, or else 0."""
        return self._word_ids.get(word) or self._word_ids.get(word.lower(), 0)


@cache
def _hash_word(word: str) -> int:
    return int(hashlib.sha256(word.encode()).hexdigest()[:15], 16)


def _model_info(
    name: str, revision: str | None, weights_hash: str, embedding_size: int, random_init: bool
) -> ModelInfo:
    """Describe an LSTM. Its parameter count leaves out the embeddings, whose number depends on the task."""
    return ModelInfo(
        name=name,
        revision=revision,
        weights_hash=weights_hash,
        # Each of the four gates has input weights, recurrent weights and two biases.
        parameters=4 * _HIDDEN_SIZE * (embedding_size + _HIDDEN_SIZE + 2),
        architecture=LSTM_NAME,
        kind="lstm",
        random_init=random_init,
    )
