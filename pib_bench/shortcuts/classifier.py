"""A trained classifier with its own head, which says what `transformers.pipeline` would."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from pib_bench.errors import PibBenchError, option, summarize
from pib_bench.models.devices import choose_device
from pib_bench.models.hub import open_checkpoint
from pib_bench.models.loading import model_spec
from pib_bench.models.tokenizing import Tokenizing
from pib_bench.schema.entry import LSTM_NAME

_log = logging.getLogger(__name__)
_BATCH_TOKENS = 2048
_CHUNK_ROWS = 2000
# A tokenizer without a limit states one that its own code cannot take.
_NO_LIMIT = 10**6
_OTHER_HEADS = ("ForTokenClassification", "ForMultipleChoice", "ForQuestionAnswering")


class TrainedClassifier:
    """Opens the model that a public function's keywords name. `labels` has the name of each output."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self._device = choose_device(keywords["device"])
        spec = replace(model_spec({**keywords, "random_init": False}), frozen=True)
        self.name = spec.name
        if spec.name == LSTM_NAME:
            raise self._headless("it is trained anew in each run")
        _log.info("Loading %s...", spec.name)
        checkpoint = open_checkpoint(spec, self._device, self._head_class)
        if missing := sorted(checkpoint.missing_weights):
            raise self._headless(f"its checkpoint lacks {missing[0]}, which would be random")
        config = checkpoint.model.config
        if config.num_labels < 2 or config.problem_type in ("regression", "multi_label_classification"):
            raise PibBenchError(
                f"{self.name} gives scores, not one class for each text. "
                f"Put its decisions in a column, and name that with {option('prediction_column')}."
            )
        self.revision = checkpoint.revision
        self.labels = [str(config.id2label[number]) for number in range(config.num_labels)]
        self.max_tokens = min(Tokenizing(spec, checkpoint).max_tokens, _NO_LIMIT)
        self._model, self._tokenizer = checkpoint.model, checkpoint.tokenizer

    def predict(self, rows: Sequence[Sequence[str]], noun: str = "texts") -> list[int]:
        """Return the likeliest output for each text, or pair of texts. The log calls them `noun`."""
        found = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            _log.info("%s", f"Classifying {noun}: {start:,} of {len(rows):,} done...")
            try:
                found += self._predict(rows[start : start + _CHUNK_ROWS])
            except (RuntimeError, IndexError, ValueError) as error:
                raise PibBenchError(f"{self.name} failed on these texts: {summarize(error)}") from error
        return found

    def count_too_long(self, rows: Sequence[Sequence[str]]) -> int:
        chunks = (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))
        return sum(len(ids) > self.max_tokens for chunk in chunks for ids in self._encode(chunk)["input_ids"])

    def _encode(self, rows: Sequence[Sequence[str]], **options: Any) -> Any:
        # A user's text that spells a special token stays text.
        columns = map(list, zip(*rows, strict=True))
        return self._tokenizer(*columns, verbose=False, split_special_tokens=True, **options)

    @torch.no_grad()
    def _predict(self, rows: Sequence[Sequence[str]]) -> list[int]:
        model = self._model.to(self._device)
        encoded = self._encode(rows, truncation=True, max_length=self.max_tokens)
        # Rows of one length need no padding, which some heads would mistake for the text's end.
        alike = defaultdict(list)
        for number, ids in enumerate(encoded["input_ids"]):
            alike[len(ids)].append(number)
        # Without a pad token, a decoder's head refuses a batch.
        takes_batches = getattr(model.config.get_text_config(), "pad_token_id", None) is not None
        found: dict[int, int] = {}
        for length, numbers in alike.items():
            size = max(1, _BATCH_TOKENS // max(1, length)) if takes_batches else 1
            for batch in (numbers[start : start + size] for start in range(0, len(numbers), size)):
                inputs = {
                    name: torch.tensor([values[number] for number in batch], device=self._device)
                    for name, values in encoded.items()
                }
                logits = model(**inputs).logits
                if logits.isnan().any():
                    raise ValueError("its scores are not numbers.")
                found |= dict(zip(batch, logits.argmax(dim=-1).tolist(), strict=True))
        return [found[number] for number in range(len(rows))]

    def _head_class(self, config: Any) -> Any:
        # Such a head may have the very names and shapes of the one that is needed.
        if other := next((name for name in config.architectures or () if name.endswith(_OTHER_HEADS)), None):
            raise self._headless(f"it is a {other}")
        return AutoModelForSequenceClassification

    def _headless(self, reason: str) -> PibBenchError:
        return PibBenchError(
            f"{self.name} has no trained head that classifies texts: {reason}. "
            "Name a fine-tuned classifier, or use `evaluate` to see what this model would learn."
        )
