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
from pib_bench.shortcuts.check.near_ties import settle_near_ties
from pib_bench.shortcuts.classifier import CHUNK_ROWS, Encoded, SequenceClassifier, Texts
from pib_bench.training.loop import batches

_log = logging.getLogger(__name__)
# With more outputs than this, the probabilities would take more memory than the texts.
_SCORED_LABELS = 30


class Classified(BaseModel):
    """A model's predictions for some rows.

    Attributes:
        outputs: The index of each row's predicted output.
        probabilities: Each row's probability of each output. It is empty for a model with over 30 outputs.
    """

    outputs: list[int]
    probabilities: list[list[float]]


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

    def predict(self, rows: Texts, noun: str = "texts") -> Classified:
        """Classify rows of one text or a pair. `noun` is what the progress messages call them."""
        result = Classified(outputs=[], probabilities=[])
        for chunk in batches(rows, CHUNK_ROWS):
            _log.info("%s", f"Classifying {noun}: {len(result.outputs):,} of {len(rows):,} done...")
            try:
                classified = self._classify_with_cache(self.encode(chunk))
            except (RuntimeError, IndexError, ValueError) as error:
                raise PibBenchError(f"{self.name} failed on these texts: {summarize_error(error)}") from error
            result.outputs += classified.outputs
            result.probabilities += classified.probabilities
        return result

    def _classify_with_cache(self, rows: Sequence[Encoded]) -> Classified:
        """Classify one chunk of rows, using a cache whose key is a hash of the model and the tokens."""
        store = json_store("classified", Classified)
        key = digest([self.hash, version("transformers"), self._precision, rows])
        classified = store.get(key)
        if classified is None:
            logits = self._settled_logits(rows)
            probabilities = (
                logits.double().softmax(dim=1).tolist() if len(self.labels) <= _SCORED_LABELS else []
            )
            classified = Classified(outputs=logits.argmax(dim=1).tolist(), probabilities=probabilities)
            # A check needs no cache, so one that cannot be written does not stop it.
            with suppress(PibBenchError):
                store.put(key, classified)
        return classified

    def _settled_logits(self, rows: Sequence[Encoded]) -> Tensor:
        """Compute logits with padding or bfloat16 if possible, and redo the near-ties in unpadded float32."""

        def exact_logits(indices: Sequence[int]) -> Tensor:
            logits = self.logits([rows[index] for index in indices])
            if logits.isnan().any():
                raise ValueError("its scores are not numbers.")
            return logits

        if self.padding or self._precision != "float32":
            # A model that fails in bfloat16 may still run as `pipeline` runs it.
            with suppress(RuntimeError):
                return settle_near_ties(self.logits(rows, self._precision, pad=True), exact_logits)
        return exact_logits(range(len(rows)))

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
