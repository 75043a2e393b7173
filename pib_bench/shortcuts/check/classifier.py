"""Run a fine-tuned Transformers classifier, to get the predictions of `transformers.pipeline` but faster.

Texts are batched, and run in bfloat16 where that is faster. Rows whose top two logits are close are
recomputed in float32 without padding, and predictions are cached.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

from pydantic import BaseModel
from torch import Tensor

from pib_bench._util.cache import json_store
from pib_bench._util.hashing import digest
from pib_bench.config import LoadingOptions
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.devices import choose_device, choose_precision
from pib_bench.models.fast_layers import arithmetic_name, is_faster_in_bfloat16, speed_up_layers
from pib_bench.models.loading import resolve_model_spec
from pib_bench.results.entry import LSTM_NAME
from pib_bench.shortcuts.check.near_ties import settled_answers
from pib_bench.shortcuts.classifier import CHUNK_ROWS, Encoded, SequenceClassifier, Texts
from pib_bench.training.loop import batches

_log = logging.getLogger(__name__)


class _Answers(BaseModel):
    """A cache entry: the index of the predicted output for each row of a chunk."""

    outputs: list[int]


class TrainedClassifier(SequenceClassifier):
    """A fine-tuned sequence classifier, loaded for inference with its own classification head.

    Loading raises `PibBenchError` if the model has no trained head that Transformers can rebuild, or only
    one output.
    """

    def __init__(self, model: object, options: LoadingOptions) -> None:
        device = choose_device(options["device"])
        spec = replace(resolve_model_spec(model, options), frozen=True)
        if spec.name == LSTM_NAME:
            raise _no_head_error(spec.name, "it is trained anew in each run")
        _log.info("Loading %s...", spec.name)
        super().__init__(spec, device)
        self._require_trained_head(model)
        self._start(device)

        self._precision = choose_precision("auto", self.name, device)
        if not is_faster_in_bfloat16(self.model, device):
            self._precision = "float32"
        speed_up_layers(self.model, self._precision, device)
        _log.info("Classifying in %s.", arithmetic_name(self._precision, device))

    def predict(self, rows: Texts, noun: str = "texts") -> list[int]:
        """Return the index of the predicted output for each row, which is one text or a pair.

        `noun` is what the progress messages call the rows.
        """
        outputs: list[int] = []
        for chunk in batches(rows, CHUNK_ROWS):
            _log.info("%s", f"Classifying {noun}: {len(outputs):,} of {len(rows):,} done...")
            try:
                outputs += self._cached_answers(self.encode(chunk))
            except (RuntimeError, IndexError, ValueError) as error:
                raise PibBenchError(f"{self.name} failed on these texts: {summarize_error(error)}") from error
        return outputs

    def _cached_answers(self, rows: Sequence[Encoded]) -> list[int]:
        """Predict one chunk of rows, using a cache whose key is a hash of the model and the tokens."""
        store = json_store("answers", _Answers)
        key = digest([self.hash, version("transformers"), rows])
        answers = store.get(key)
        if answers is None:
            answers = _Answers(outputs=self._answers(rows))
            # A check needs no cache, so one that cannot be written does not stop it.
            with suppress(PibBenchError):
                store.put(key, answers)
        return answers.outputs

    def _answers(self, rows: Sequence[Encoded]) -> list[int]:
        """Predict with padding or bfloat16 if possible, and redo the near-ties in unpadded float32."""

        def exact_logits(indices: Sequence[int]) -> Tensor:
            logits = self.logits([rows[index] for index in indices])
            if logits.isnan().any():
                raise ValueError("its scores are not numbers.")
            return logits

        if self.padding or self._precision != "float32":
            # A model that fails in bfloat16 may still run as `pipeline` runs it.
            with suppress(RuntimeError):
                return settled_answers(self.logits(rows, self._precision, pad=True), exact_logits)
        return exact_logits(range(len(rows))).argmax(dim=1).tolist()

    def _require_trained_head(self, given: object) -> None:
        """Raise `PibBenchError` unless the loaded head is the one that was trained, and chooses a class."""
        reason = self._why_head_is_untrained()
        if reason:
            raise _no_head_error(self.name, reason)
        advice = f"in a column, and name that with {option_name('prediction_column')}."
        reason = self._why_head_differs(given)
        if reason:
            raise PibBenchError(
                f"{self.name} cannot be run as it was trained: {reason}. Put its predictions {advice}"
            )
        if len(self.labels) < 2:
            raise PibBenchError(
                f"{self.name} gives scores, not one class for each text. Put its decisions {advice}"
            )


def _no_head_error(name: str, reason: str) -> PibBenchError:
    """Build the error for a model that has no trained sequence classification head."""
    return PibBenchError(
        f"{name} has no trained head that classifies texts: {reason}. "
        "Name a fine-tuned classifier, or use `evaluate` to see what this model would learn."
    )
