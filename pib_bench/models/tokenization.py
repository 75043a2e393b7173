"""Tokenize texts for a Transformers model, within its maximum sequence length.

A pair of texts, such as a premise and a hypothesis, arrives as one string joined by `PAIR_SEPARATOR`.
"""

import hashlib
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import ModelSpec, Tokens
from pib_bench.models.checkpoint import Checkpoint, encoder_of
from pib_bench.models.encoder import make_token_type_ids
from pib_bench.results.partitions import PAIR_SEPARATOR

# When truncation is on, no text keeps more tokens than this, even if the model accepts more.
TRUNCATION_LENGTH = 512
_TEXTS_PER_BATCH = 1000
# Settings with these suffixes say where a tokenizer came from, or affect only truncation and padding.
_UNHASHED_SUFFIXES = ("_file", "_path", "local", "_only", "_side", "max_length", "_class", "backend")


class TextTokenizer:
    """Wraps a checkpoint's tokenizer, to handle pairs of texts and the model's length limit.

    Attributes:
        max_tokens: The most tokens that one input may have, including special tokens.
    """

    def __init__(self, spec: ModelSpec, checkpoint: Checkpoint) -> None:
        self._spec = spec
        self._tokenizer = checkpoint.tokenizer
        self.max_tokens = _max_sequence_length(checkpoint)
        if spec.truncate:
            self.max_tokens = min(self.max_tokens, TRUNCATION_LENGTH)
        self._is_too_long: dict[str, bool] = {}
        count_special_tokens = self._tokenizer.num_special_tokens_to_add
        self._separates_pairs = count_special_tokens(pair=True) > count_special_tokens(pair=False)

    def __call__(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's token ids. A text that is too long is an error, unless the spec truncates."""
        if self._spec.truncate:
            return self._encode(texts, truncation=True, max_length=self.max_tokens)
        rows = self._encode(texts)
        longest = max(map(len, rows))
        if longest > self.max_tokens:
            raise PibBenchError(
                f"{self._spec.name} reads {self.max_tokens} tokens at most, and a row has {longest}."
            )
        return rows

    def count_too_long(self, texts: Sequence[str]) -> int:
        """Count the texts that have more than `max_tokens` tokens. The answer for each text is cached."""
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._is_too_long]
        for start in range(0, len(new_texts), _TEXTS_PER_BATCH):
            batch = new_texts[start : start + _TEXTS_PER_BATCH]
            for text, ids in zip(batch, self._encode(batch), strict=True):
                self._is_too_long[text] = len(ids) > self.max_tokens
        return sum(self._is_too_long[text] for text in texts)

    def cache_key_settings(self, texts: Sequence[str]) -> list[object]:
        """Return the settings that affect these texts' tokens but are not part of the model's hash.

        These are the truncation settings if a text is truncated, and the rules of a pure-Python tokenizer.
        """
        settings: list[object] = []
        if self._spec.truncate and self.count_too_long(texts):
            settings.append(["cut", self.max_tokens, self._tokenizer.truncation_side])
        if not hasattr(self._tokenizer, "backend_tokenizer"):
            settings.append(["rules", self._python_tokenizer_hash])
        return settings

    @cached_property
    def _python_tokenizer_hash(self) -> str:
        """A hash of a pure-Python tokenizer's merges and settings, which the model's hash leaves out."""
        tokenizer = self._tokenizer
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_vocabulary(folder)
            paths = sorted(Path(folder).iterdir())
            file_hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
        settings = {
            name: str(value)
            for name, value in sorted(tokenizer.init_kwargs.items())
            if not name.endswith(_UNHASHED_SUFFIXES) and name not in tokenizer.vocab_files_names
        }
        return digest([type(tokenizer).__name__, file_hashes, settings])

    def find_segment_separator(self) -> int | None:
        """Return the id of the token after which the token type changes from 0 to 1, such as BERT's [SEP].

        Returns None if the tokenizer gives no token type ids, or assigns them by some other rule.
        """
        separator: int | None = self._tokenizer.sep_token_id
        encodings = [self._tokenizer("the king"), self._tokenizer("the king", "the queen")]
        if separator is None:
            return None
        for encoding in encodings:
            derived_types = make_token_type_ids(torch.tensor([encoding["input_ids"]]), separator)[0]
            if derived_types.tolist() != encoding.get("token_type_ids"):
                return None
        return separator

    def _encode(self, texts: Sequence[str], **options: Any) -> list[Tokens]:
        if not self._separates_pairs:
            # Such a tokenizer, like GPT-2's, would join a pair's texts with nothing between them.
            texts = [text.replace(PAIR_SEPARATOR, "\n") for text in texts]
        inputs = [tuple(text.split(PAIR_SEPARATOR)) if PAIR_SEPARATOR in text else text for text in texts]
        # With `split_special_tokens`, a literal "[SEP]" in a user's text is tokenized as ordinary text.
        encoding = self._tokenizer(inputs, verbose=False, split_special_tokens=True, **options)
        rows: list[Tokens] = encoding["input_ids"]
        return rows


def _max_sequence_length(checkpoint: Checkpoint) -> int:
    """Return the most tokens that both the tokenizer and the model's position embeddings allow."""
    limit = int(checkpoint.tokenizer.model_max_length)
    config = checkpoint.model.config
    positions = declared_positions(config)
    if positions and positions < limit:
        # Two positions are held back for models that do not count from 0.
        limit = positions - 2
    if "lsh" in getattr(config, "attn_layers", ()):
        # Beyond one chunk, Reformer's attention hashes at random, so its outputs would not be repeatable.
        limit = min(limit, config.lsh_attn_chunk_length)
    return limit_to_position_table(checkpoint.model, limit)


def declared_positions(config: Any) -> int | None:
    """Return the number of positions that a model's configuration declares, or None if it sets no limit."""
    positions = getattr(config, "max_position_embeddings", None)
    if not positions:
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    return positions if isinstance(positions, int) and positions > 0 else None


def limit_to_position_table(model: Any, limit: int) -> int:
    """Lower a limit on tokens for RoBERTa and its relatives, which count positions from the pad id plus 1."""
    for path, module in encoder_of(model).named_modules():
        if (
            path.endswith("embeddings.position_embeddings")
            and getattr(module, "padding_idx", None) is not None
        ):
            limit = min(limit, len(module.weight) - module.padding_idx - 1)
    return limit
