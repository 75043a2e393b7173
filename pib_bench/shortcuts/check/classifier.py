"""Run a fine-tuned Transformers classifier, to get the predictions of `transformers.pipeline` but faster.

Texts are batched, and run in bfloat16 where that is faster. Rows whose top two logits are close are
recomputed in float32 without padding, and predictions are cached.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import torch
import transformers
from pydantic import BaseModel
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from pib_bench._util.cache import json_store
from pib_bench._util.hashing import digest
from pib_bench.config import LoadingOptions
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.backbone import SAMPLE_TEXT
from pib_bench.models.bfloat16 import precision_context
from pib_bench.models.checkpoint import Checkpoint, explain_load_errors, fingerprint, open_checkpoint
from pib_bench.models.devices import choose_device, choose_precision
from pib_bench.models.fast_layers import arithmetic_name, is_faster_in_bfloat16, speed_up_layers
from pib_bench.models.loading import resolve_model_spec
from pib_bench.models.output_checks import move_and_verify, outputs_match, sample_outputs, tensors_close
from pib_bench.models.tokenization import TextTokenizer
from pib_bench.results.entry import LSTM_NAME
from pib_bench.results.records import Precision
from pib_bench.shortcuts.check.near_ties import settled_answers
from pib_bench.training.micro_batches import batch_compatibility_keys, bucket_by_length

_log = logging.getLogger(__name__)
_BATCH_TOKENS = 2048
_CHUNK_ROWS = 2000
_PADDING_TOLERANCE = 1e-4
# A tokenizer without a length limit reports one so large that its own truncation would overflow.
_NO_LIMIT = 10**6
_OTHER_HEADS = ("ForTokenClassification", "ForMultipleChoice", "ForQuestionAnswering")
# What pretraining, or an older Transformers, leaves in a classifier's checkpoint.
_LEFTOVER = re.compile(
    r"\.pooler\.|position_ids|inv_freq|attn\w*\.(masked_)?bias|^(cls|lm_head|vocab_\w+|\w+_predictions)\."
)
# The caller's model may compute in half precision.
_COPY_TOLERANCE = 0.1

Encoded = dict[str, list[int]]


class _Answers(BaseModel):
    """A cache entry: the index of the predicted output for each row of a chunk."""

    outputs: list[int]


class TrainedClassifier:
    """A fine-tuned sequence classifier, loaded for inference with its own classification head.

    Loading raises `PibBenchError` if the model has no trained single-label head that Transformers can
    rebuild.

    Attributes:
        name: The model's name, for messages and results.
        revision: Its commit on the Hub, if it has one.
        labels: The name of each of its outputs.
        max_tokens: The length to which texts are truncated.
    """

    def __init__(self, model: object, options: LoadingOptions) -> None:
        self._device = choose_device(options["device"])
        spec = replace(resolve_model_spec(model, options), frozen=True)
        self.name = spec.name
        if spec.name == LSTM_NAME:
            raise self._headless("it is trained anew in each run")
        _log.info("Loading %s...", spec.name)
        checkpoint = open_checkpoint(spec, self._device, self._head_class)
        if missing := sorted(checkpoint.missing_weights):
            raise self._headless(f"its checkpoint lacks {missing[0]}, which would be random")
        self._require_whole_head(checkpoint, model)
        config = checkpoint.model.config
        if config.num_labels < 2 or config.problem_type in ("regression", "multi_label_classification"):
            raise PibBenchError(
                f"{self.name} gives scores, not one class for each text. "
                f"Put its decisions in a column, and name that with {option_name('prediction_column')}."
            )
        self.revision = checkpoint.revision
        self.labels = [str(config.id2label[number]) for number in range(config.num_labels)]
        self.max_tokens = min(TextTokenizer(spec, checkpoint).max_tokens, _NO_LIMIT)
        self._model, self._tokenizer = checkpoint.model, checkpoint.tokenizer
        # Without a pad token id, a decoder's head accepts only batches of one row.
        self._pad_id: int | None = getattr(config.get_text_config(), "pad_token_id", None)
        weights = dict(self._model.named_parameters())
        self._hash = fingerprint(checkpoint, self._model, weights, SAMPLE_TEXT)
        # On the CPU, since an index that a trial puts out of range would break CUDA for the whole process.
        self._pads_safely = self._ignores_padding()
        self._precision = choose_precision("auto", self.name, self._device)
        if not is_faster_in_bfloat16(self._model, self._device):
            self._precision = "float32"
        move_and_verify(
            self.name, self._device, lambda: self._model.to(self._device), lambda: sample_outputs(self._model)
        )
        speed_up_layers(self._model, self._precision, self._device)
        _log.info("Classifying in %s.", arithmetic_name(self._precision, self._device))

    def predict(self, rows: Sequence[Sequence[str]], noun: str = "texts") -> list[int]:
        """Return the index of the predicted output for each row, which is one text or a pair.

        `noun` is what the progress messages call the rows.
        """
        found = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            _log.info("%s", f"Classifying {noun}: {start:,} of {len(rows):,} done...")
            try:
                found += self._predict(rows[start : start + _CHUNK_ROWS])
            except (RuntimeError, IndexError, ValueError) as error:
                raise PibBenchError(f"{self.name} failed on these texts: {summarize_error(error)}") from error
        return found

    def count_too_long(self, rows: Sequence[Sequence[str]]) -> int:
        """Count the rows that have more than `max_tokens` tokens, and so are truncated."""
        chunks = (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))
        return sum(len(ids) > self.max_tokens for chunk in chunks for ids in self._encode(chunk)["input_ids"])

    def _encode(self, rows: Sequence[Sequence[str]], **options: Any) -> Any:
        """Tokenize rows of one or two texts, passing `options` to the tokenizer."""
        columns = map(list, zip(*rows, strict=True))
        return self._tokenizer(*columns, verbose=False, **options)

    def _encoded_rows(self, rows: Sequence[Sequence[str]]) -> list[Encoded]:
        """Tokenize and truncate rows, and return the model's inputs for each row, without padding."""
        encoded = self._encode(rows, truncation=True, max_length=self.max_tokens)
        return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]

    def _predict(self, rows: Sequence[Sequence[str]]) -> list[int]:
        """Predict one chunk of rows, using a cache whose key is a hash of the model and the tokens."""
        encoded, store = self._encoded_rows(rows), json_store("answers", _Answers)
        key = digest([self._hash, version("transformers"), encoded])
        if (kept := store.get(key)) is None:
            kept = _Answers(outputs=self._answers(encoded))
            # A check needs no cache, so one that cannot be written does not stop it.
            with suppress(PibBenchError):
                store.put(key, kept)
        return kept.outputs

    def _answers(self, encoded: Sequence[Encoded]) -> list[int]:
        """Predict with padding or bfloat16 if possible, and redo the close calls in unpadded float32."""

        def exact(numbers: Sequence[int]) -> Tensor:
            logits = self._logits([encoded[number] for number in numbers], "float32", pad=False)
            if logits.isnan().any():
                raise ValueError("its scores are not numbers.")
            return logits

        if self._pads_safely or self._precision != "float32":
            # A model that fails in bfloat16 may still run as `pipeline` runs it.
            with suppress(RuntimeError):
                return settled_answers(self._logits(encoded, self._precision, self._pads_safely), exact)
        return exact(range(len(encoded))).argmax(dim=1).tolist()

    def _logits(self, rows: Sequence[Encoded], precision: Precision, pad: bool) -> Tensor:
        """Return the logits of tokenized rows. Without `pad`, only rows of equal length share a batch."""
        ids = [row["input_ids"] for row in rows]
        kinds = batch_compatibility_keys(ids, self._tokenizer.eos_token_id, pad)
        size = 1 if self._pad_id is None else _BATCH_TOKENS
        logits = torch.empty(len(rows), len(self.labels))
        for batch in bucket_by_length(list(map(len, ids)), kinds, self._device, size):
            with precision_context(precision, self._device):
                logits[batch] = self._forward([rows[number] for number in batch], len(ids[batch[-1]]))
        return logits

    @torch.no_grad()
    def _forward(self, rows: Sequence[Encoded], width: int) -> Tensor:
        """Pad one batch on the right to `width` tokens, and return its logits on the CPU."""
        fillers = {name: (self._pad_id or 0) if name == "input_ids" else 0 for name in rows[0]}
        inputs = {
            name: [row[name] + [filler] * (width - len(row[name])) for row in rows]
            for name, filler in fillers.items()
        }
        tensors = {name: torch.tensor(values, device=self._model.device) for name, values in inputs.items()}
        logits: Tensor = self._model(**tensors).logits
        return logits.float().cpu()

    def _ignores_padding(self) -> bool:
        """Test whether padding leaves the logits unchanged. Some heads mistake it for the end of the text."""
        if self._pad_id is None:
            return False
        trial = self._encoded_rows([[SAMPLE_TEXT]])
        length = len(trial[0]["input_ids"])
        try:
            return tensors_close(
                self._forward(trial, length + 5), self._forward(trial, length), _PADDING_TOLERANCE
            )
        except (RuntimeError, IndexError, ValueError):
            return False

    def _require_whole_head(self, checkpoint: Checkpoint, given: object) -> None:
        """Raise `PibBenchError` if the standard Transformers class does not reproduce the user's model.

        That happens with a custom model class, or a head that has extra layers.
        """
        loaded = checkpoint.model
        own = [
            name
            for name in loaded.config.architectures or ()
            if name != type(loaded).__name__ and not hasattr(transformers, name)
        ]
        if own:
            fault = f"it was saved from a class of your own, {own[0]}"
        elif unused := sorted(name for name in checkpoint.unused_weights if not _LEFTOVER.search(name)):
            fault = f"it has weights that the usual head lacks, such as {unused[0]}"
        elif isinstance(given, nn.Module) and not self._copies(loaded, given):
            fault = "a saved copy of it gives other scores"
        else:
            return
        raise PibBenchError(
            f"{self.name} cannot be run as it was trained: {fault}. "
            f"Put its predictions in a column, and name that with {option_name('prediction_column')}."
        )

    def _copies(self, loaded: Any, given: Any) -> bool:
        """Return whether the reloaded copy of an in-memory model gives the same outputs as the original."""
        with explain_load_errors(self.name, "scores"):
            return outputs_match(sample_outputs(loaded), sample_outputs(given), _COPY_TOLERANCE)

    def _head_class(self, config: Any) -> Any:
        """Return the class to load the model with, unless its head is for another task, such as tagging."""
        # Such a head may have the very names and shapes of the one that is needed.
        if other := next((name for name in config.architectures or () if name.endswith(_OTHER_HEADS)), None):
            raise self._headless(f"it is a {other}")
        return AutoModelForSequenceClassification

    def _headless(self, reason: str) -> PibBenchError:
        """Build the error for a model that has no trained sequence classification head."""
        return PibBenchError(
            f"{self.name} has no trained head that classifies texts: {reason}. "
            "Name a fine-tuned classifier, or use `evaluate` to see what this model would learn."
        )
