"""Fine-tune a classifier as Transformers' Trainer does by default."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, SupportsFloat

import torch
from torch import Tensor

from pib_bench.models.bfloat16 import computing_in
from pib_bench.models.embedding import EmbeddingWindow
from pib_bench.models.lora import lora_config
from pib_bench.models.token_states import same
from pib_bench.models.tuning import tune
from pib_bench.shortcuts.fix.model import Texts, TrainableClassifier
from pib_bench.shortcuts.fix.result import FixSettings
from pib_bench.tables.folds import PlacedRow
from pib_bench.training.learner import DivergedError
from pib_bench.training.loop import batches, fit
from pib_bench.training.stepping import ScoredPiece, Stepper

_log = logging.getLogger(__name__)
BATCH_SIZE = 16
_CLIP_NORM = 1.0
_REPORTED_STEPS = 200


def train(
    classifier: TrainableClassifier,
    method: str,
    passes: Iterable[Sequence[PlacedRow]],
    outputs: Mapping[str, int],
    settings: FixSettings,
) -> None:
    """Train with AdamW, dropout, clipping and a linear decay. `outputs` numbers the labels."""
    steps = [
        [_Example(placed.row.texts, outputs[placed.row.label]) for placed in batch]
        for rows in passes
        for batch in batches(rows, settings.batch_size)
    ]
    texts = list(dict.fromkeys(row.texts for batch in steps for row in batch))

    def diverged(bits: Sequence[SupportsFloat]) -> bool:
        if len(bits) % _REPORTED_STEPS == 1:
            _log.info("%s", f"Training {method}: {len(bits) - 1:,} of {len(steps):,} steps done...")
        return not math.isfinite(bits[-1])

    torch.manual_seed(settings.seed)
    with _adapters(classifier) if settings.lora else _used_embeddings(classifier, texts):
        stepper = _HeadStepper(classifier, settings, len(steps))
        if not math.isfinite(fit(partial(stepper.step, dropout=True), steps, diverged)[-1]):
            raise DivergedError


class _Example(NamedTuple):
    texts: tuple[str, ...]
    label: int


class _HeadStepper(Stepper[_Example]):
    """Trains a Transformers model under its own head."""

    def __init__(self, classifier: TrainableClassifier, settings: FixSettings, steps: int) -> None:
        self._classifier, self._precision = classifier, settings.precision
        model, device = classifier.model, classifier.device
        tune(model, settings.precision, device)
        super().__init__(model, device, lambda done: settings.learning_rate * (1 - done / steps), _CLIP_NORM)

    def _pieces(self, batch: Sequence[_Example]) -> Iterator[ScoredPiece]:
        for rows, inputs in self._classifier.pieces([row.texts for row in batch], pad=True):
            yield rows, partial(self._logits, inputs)

    def _logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        with computing_in(self._precision, self._device):
            logits: Tensor = self._model(**inputs).logits
        return logits.float()


@contextmanager
def _used_embeddings(classifier: TrainableClassifier, texts: Texts) -> Iterator[None]:
    """On a CPU, train only the embeddings of these texts' tokens, if a trial shows that to be exact."""
    model = classifier.model
    if classifier.device.type != "cpu" or (embedding := classifier.embedding) is None:
        yield
        return
    ids = {
        token
        for some in batches(texts, 1000)
        for row in classifier.encode(some)
        for token in row["input_ids"]
    }
    ids |= {classifier.tokenizer.pad_token_id, getattr(model.config, "decoder_start_token_id", None) or 0}
    table, expected = embedding.weight, classifier.read(texts[:1]).features
    window, exact = EmbeddingWindow(model, table), False
    window.open(sorted(ids))
    with suppress(IndexError, RuntimeError):
        is_replaced = all(weight is not table for weight in model.parameters())
        exact = is_replaced and same(classifier.read(texts[:1]).features, expected)
    if not exact:
        window.close()
    yield
    if exact:
        table.data[window.ids] = embedding.weight.data
        window.close()


@contextmanager
def _adapters(classifier: TrainableClassifier) -> Iterator[None]:
    """Train the head and adapters alone, and then merge those into the weights."""
    import peft

    model = classifier.model
    body = {
        id(weight): weight for name, weight in model.base_model.named_parameters() if "pooler" not in name
    }
    head = [weight for weight in model.parameters() if id(weight) not in body]
    adapted = peft.get_peft_model(model, lora_config(model, body.values()))
    for weight in head:
        weight.requires_grad_()
    yield
    adapted.merge_and_unload()
    vars(model).pop("peft_config", None)
