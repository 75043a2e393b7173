"""Texts and pairs of texts as a Transformers model's tokens."""

import hashlib
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, tensor

from pib_bench._util.hashing import digest
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import ModelSpec, Tokens
from pib_bench.models.hub import Checkpoint, encoder_of
from pib_bench.results.texts import PAIR_SEPARATOR

TRUNCATED_TOKENS = 512
_BATCH_TEXTS = 1000
# They say where a tokenizer came from, or matter only to texts that are cut or padded.
_UNHASHED_SETTINGS = ("_file", "_path", "local", "_only", "_side", "max_length", "_class", "backend")


class Tokenizing:
    def __init__(self, spec: ModelSpec, checkpoint: Checkpoint) -> None:
        self._spec, self._tokenizer = spec, checkpoint.tokenizer
        self.max_tokens = _max_tokens(checkpoint)
        self._too_long: dict[str, bool] = {}
        if spec.truncate:
            self.max_tokens = min(self.max_tokens, TRUNCATED_TOKENS)
        added = self._tokenizer.num_special_tokens_to_add
        self._separates_pairs = added(pair=True) > added(pair=False)

    def __call__(self, texts: Sequence[str]) -> list[Tokens]:
        if self._spec.truncate:
            return self._encode(texts, truncation=True, max_length=self.max_tokens)
        rows = self._encode(texts)
        if (longest := max(map(len, rows))) > self.max_tokens:
            raise PibBenchError(
                f"{self._spec.name} reads {self.max_tokens} tokens at most, and a row has {longest}."
            )
        return rows

    def count_too_long(self, texts: Sequence[str]) -> int:
        new = [text for text in dict.fromkeys(texts) if text not in self._too_long]
        for start in range(0, len(new), _BATCH_TEXTS):
            batch = new[start : start + _BATCH_TEXTS]
            for text, row in zip(batch, self._encode(batch), strict=True):
                self._too_long[text] = len(row) > self.max_tokens
        return sum(self._too_long[text] for text in texts)

    def reading(self, texts: Sequence[str]) -> list[object]:
        """List what shapes these texts' tokens and is not in the model's fingerprint."""
        found: list[object] = []
        if self._spec.truncate and self.count_too_long(texts):
            found.append(["cut", self.max_tokens, self._tokenizer.truncation_side])
        if not hasattr(self._tokenizer, "backend_tokenizer"):
            found.append(["rules", self._python_rules])
        return found

    @cached_property
    def _python_rules(self) -> str:
        """Hash a Python tokenizer's merges and settings. The fingerprint has its vocabulary alone."""
        tokenizer = self._tokenizer
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_vocabulary(folder)
            files = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(Path(folder).iterdir())]
        settings = {
            name: str(value)
            for name, value in sorted(tokenizer.init_kwargs.items())
            if not name.endswith(_UNHASHED_SETTINGS) and name not in tokenizer.vocab_files_names
        }
        return digest([type(tokenizer).__name__, files, settings])

    def segment_break(self) -> int | None:
        """Find the token after which the tokenizer's second token type begins, as with BERT."""
        separator: int | None = self._tokenizer.sep_token_id
        trials = [self._tokenizer(*texts) for texts in (["the king"], ["the king", "the queen"])]
        follows_rule = separator is not None and all(
            segments(tensor([trial["input_ids"]]), separator)[0].tolist() == trial.get("token_type_ids")
            for trial in trials
        )
        return separator if follows_rule else None

    def _encode(self, texts: Sequence[str], **options: Any) -> list[Tokens]:
        if not self._separates_pairs:
            texts = [text.replace(PAIR_SEPARATOR, "\n") for text in texts]
        inputs = [tuple(text.split(PAIR_SEPARATOR)) if PAIR_SEPARATOR in text else text for text in texts]
        # A user's text that spells a special token stays text.
        rows: list[Tokens] = self._tokenizer(inputs, verbose=False, split_special_tokens=True, **options)[
            "input_ids"
        ]
        return rows


def _max_tokens(checkpoint: Checkpoint) -> int:
    """Return the most tokens that both the tokenizer and the model's positions allow."""
    limit = int(checkpoint.tokenizer.model_max_length)
    encoder = encoder_of(checkpoint.model)
    config = checkpoint.model.config
    positions = getattr(config, "max_position_embeddings", None) or getattr(
        config.get_text_config(), "max_position_embeddings", None
    )
    if isinstance(positions, int) and 0 < positions < limit:
        # Two are held back for models that do not count from 0.
        limit = positions - 2
    if "lsh" in getattr(config, "attn_layers", ()):
        # Beyond one chunk Reformer hashes at random, so a row would never score the same twice.
        limit = min(limit, config.lsh_attn_chunk_length)
    for path, table in encoder.named_modules():
        # RoBERTa and its kin count from just past the pad id, whatever their tokenizer says.
        if (
            path.endswith("embeddings.position_embeddings")
            and getattr(table, "padding_idx", None) is not None
        ):
            limit = min(limit, len(table.weight) - table.padding_idx - 1)
    return limit


def segments(ids: Tensor, separator: int) -> Tensor:
    breaks = (ids == separator).long()
    return (breaks.cumsum(dim=1) - breaks).clamp_max(1)
