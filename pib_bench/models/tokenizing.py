"""Texts and pairs of texts as a Transformers model's tokens."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, tensor

from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import ModelSpec, Tokens
from pib_bench.models.hub import Checkpoint
from pib_bench.schema.texts import PAIR_SEPARATOR

TRUNCATED_TOKENS = 512


class Tokenizing:
    def __init__(self, spec: ModelSpec, checkpoint: Checkpoint) -> None:
        self._spec, self._tokenizer = spec, checkpoint.tokenizer
        self.max_tokens = int(self._tokenizer.model_max_length)
        positions = getattr(checkpoint.model.config, "max_position_embeddings", None)
        if isinstance(positions, int) and 0 < positions < self.max_tokens:
            # Two are held back for models that do not count from 0.
            self.max_tokens = positions - 2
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
        # No token is shorter than a byte, and a few are added.
        suspects = [text for text in texts if len(text.encode()) + 8 > self.max_tokens]
        return sum(len(self._encode([text])[0]) > self.max_tokens for text in suspects)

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


def segments(ids: Tensor, separator: int) -> Tensor:
    breaks = (ids == separator).long()
    return (breaks.cumsum(dim=1) - breaks).clamp_max(1)
