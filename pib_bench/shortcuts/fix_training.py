"""Fine-tune a classifier as Transformers' Trainer does by default."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count

import torch
from torch import Tensor, nn

from pib_bench.data.own.folds import PlacedRow
from pib_bench.models.bfloat16 import computing_in
from pib_bench.models.embedding import EmbeddingWindow
from pib_bench.models.lora import lora_config
from pib_bench.models.token_states import same
from pib_bench.models.tuning import tune
from pib_bench.shortcuts.fix_model import Texts, TrainableClassifier
from pib_bench.shortcuts.fix_result import FixSettings
from pib_bench.training.learner import DivergedError
from pib_bench.training.loop import batches, fit
from pib_bench.training.optimizer import Optimizer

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
    model, device, precision = classifier.model, classifier.device, settings.precision
    steps = [batch for rows in passes for batch in batches(rows, settings.batch_size)]
    texts = list(dict.fromkeys(placed.row.texts for batch in steps for placed in batch))
    torch.manual_seed(settings.seed)
    with _adapters(classifier) if settings.lora else _used_embeddings(classifier, texts):
        tune(model, precision, device)
        optimizer, numbers = Optimizer(model, _CLIP_NORM), count()

        def step(batch: Sequence[PlacedRow]) -> Tensor:
            if (done := next(numbers)) % _REPORTED_STEPS == 0:
                _log.info("%s", f"Training {method}: {done:,} of {len(steps):,} steps done...")
            nats = torch.zeros((), device=device)
            for piece, inputs in classifier.pieces([placed.row.texts for placed in batch], pad=True):
                labels = torch.tensor([outputs[batch[number].row.label] for number in piece], device=device)
                with computing_in(precision, device):
                    logits = model(**inputs).logits
                loss = nn.functional.cross_entropy(logits.float(), labels, reduction="sum")
                (loss / len(batch)).backward()
                nats += loss.detach()
            optimizer.step(settings.learning_rate * (1 - done / len(steps)))
            return nats / math.log(2)

        model.train()
        if not math.isfinite(fit(step, steps, lambda bits: not math.isfinite(bits[-1]))[-1]):
            raise DivergedError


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
