"""Fine-tune a classifier with AdamW, dropout and gradient clipping.

Training runs in rounds of one or more epochs. After each round it may validate and save a checkpoint, from
which an interrupted run resumes.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from statistics import fmean
from typing import NamedTuple, SupportsFloat

import torch
from scipy.stats import entropy
from torch import Tensor, nn

from pib_bench._util.hashing import seeded_random
from pib_bench.models.adapters import lora_config
from pib_bench.models.bfloat16 import precision_context
from pib_bench.models.encoder import EmbeddingSubset
from pib_bench.models.fast_layers import speed_up_layers
from pib_bench.models.output_checks import tensors_close
from pib_bench.shortcuts.fix.checkpoints import Checkpoints, State
from pib_bench.shortcuts.fix.model import Texts, TrainableClassifier
from pib_bench.shortcuts.fix.result import FixSettings
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.training.learner import DivergedError, MicroBatchForward, Stepper
from pib_bench.training.loop import batches, fit

_log = logging.getLogger(__name__)
BATCH_SIZE = 16
# The factor on a new last layer's learning rate. It starts far from its optimum, especially with many
# classes.
NEW_LAYER_SPEED = 20
_CLIP_NORM = 1.0
_REPORTED_STEPS = 200
_TIMED_BATCHES = 3


class Example(NamedTuple):
    """One training example.

    Attributes:
        texts: Its text, or the two texts of a pair.
        label: Its class index.
        offset: For logit adjustment, a vector that is added to its logits before the loss.
    """

    texts: tuple[str, ...]
    label: int
    offset: Tensor | None = None


class Training:
    """Fine-tunes a classifier once for each method, on a shared learning rate schedule.

    With early stopping, the first method fixes the number of steps for the later ones.
    """

    def __init__(
        self,
        classifier: TrainableClassifier,
        settings: FixSettings,
        schedule: Schedule,
        checkpoints: Checkpoints,
    ) -> None:
        self._classifier, self._settings = classifier, settings
        self._schedule, self._checkpoints = schedule, checkpoints

    def train(
        self,
        method: str,
        one_pass: Callable[[int], Sequence[Example]],
        validation: Sequence[Example],
        texts: Texts | None,
    ) -> None:
        """Fine-tune the classifier in place, resuming from a cached checkpoint if there is one.

        Args:
            method: The method's name, for the log and the checkpoint's key.
            one_pass: Returns the examples of the epoch with a given number.
            validation: The examples for early stopping.
            texts: All the training texts if they are known in advance, so that unused embeddings can be
                skipped.
        """
        classifier, schedule = self._classifier, self._schedule
        used = None if texts is None else [*texts, *(row.texts for row in validation)]
        torch.manual_seed(self._settings.seed)
        with _adapters(classifier) if self._settings.lora else _used_embeddings(classifier, used):
            stepper = _HeadStepper(classifier, self._settings, schedule)
            if state := self._checkpoints.load(method):
                _log.info("Resuming %s from the cache.", method)
                stepper.restore(state)
            while (done := stepper.steps // (schedule.round_passes * schedule.pass_steps)) != schedule.rounds:
                # Reseed in each round, so that a resumed run has the same dropout masks.
                torch.manual_seed(seeded_random("fix round", self._settings.seed, done).getrandbits(32))
                for number in range(done * schedule.round_passes, (done + 1) * schedule.round_passes):
                    self._pass(method, number, stepper, one_pass(number))
                if schedule.steady is None:
                    self._validate(validation)
                self._checkpoints.keep(method, partial(stepper.state, done + 1 != schedule.rounds))

    def _pass(self, method: str, number: int, stepper: "_HeadStepper", rows: Sequence[Example]) -> None:
        """Train for one epoch and log its progress. Raise `DivergedError` if the loss is not finite."""
        steps, schedule = batches(rows, self._settings.batch_size), self._schedule
        total = f" of {schedule.rounds * schedule.round_passes}" if schedule.rounds else ""

        def diverged(bits: Sequence[SupportsFloat]) -> bool:
            if len(bits) % _REPORTED_STEPS == 1 and number % schedule.round_passes == 0:
                _log.info(
                    "%s",
                    f"Training {method}: pass {number + 1}{total}, step {len(bits):,} of {len(steps):,}...",
                )
            return not math.isfinite(bits[-1])

        if not math.isfinite(fit(partial(stepper.step, dropout=True), steps, diverged)[-1]):
            raise DivergedError

    def _validate(self, rows: Sequence[Example]) -> None:
        """Compute the validation loss and accuracy, and pass them to the schedule for early stopping."""
        logits = self._classifier.read([row.texts for row in rows]).logits
        labels = torch.tensor([row.label for row in rows])
        loss, right = nn.functional.cross_entropy(logits, labels), logits.argmax(dim=1) == labels
        guessing = entropy(list(Counter(row.label for row in rows).values()))
        self._schedule.note(float(loss), float(right.float().mean()), guessing)


def seconds_per_row(classifier: TrainableClassifier, settings: FixSettings, texts: Texts) -> float:
    """Estimate the training time per row, from a few forward and backward passes that update no parameter."""
    model, seconds = classifier.model, []
    speed_up_layers(model, settings.precision, classifier.device)
    spread = texts[:: max(1, len(texts) // ((_TIMED_BATCHES + 1) * settings.batch_size))]
    for batch in batches(spread, settings.batch_size)[: _TIMED_BATCHES + 1]:
        started = time.perf_counter()
        for _, inputs in classifier.pieces(batch, pad=True):
            with precision_context(settings.precision, classifier.device):
                total = model(**inputs).logits.float().sum()
            total.backward()
            total.item()
        seconds.append((time.perf_counter() - started) / len(batch))
    model.zero_grad()
    # The first batch also warms up.
    return fmean(seconds[1:] or seconds)


class _HeadStepper(Stepper[Example]):
    """Takes optimisation steps on a Transformers model with its classification head.

    A newly initialised last layer gets a higher learning rate than the rest.
    """

    def __init__(self, classifier: TrainableClassifier, settings: FixSettings, schedule: Schedule) -> None:
        self._classifier, self._precision, self._rounds = classifier, settings.precision, schedule
        model, device = classifier.model, classifier.device
        speed_up_layers(model, settings.precision, device)
        new = [] if classifier.own_head else classifier.last_layer.parameters()
        super().__init__(
            model,
            device,
            lambda step: settings.learning_rate * schedule.share(step),
            _CLIP_NORM,
            dict.fromkeys(new, NEW_LAYER_SPEED),
        )

    def state(self, moments: bool) -> State:
        """Return a checkpoint. It includes the optimiser's moments only if `moments` is set."""
        steady = -1 if self._rounds.steady is None else self._rounds.steady
        return self._optimizer.state(moments) | {
            "progress": torch.tensor([self.steps, steady]),
            "history": torch.tensor(self._rounds.history, dtype=torch.float64),
            **{
                f"buffer.{name}": kept.to("cpu", copy=True).contiguous()
                for name, kept in self._model.named_buffers()
            },
        }

    def restore(self, state: State) -> None:
        """Resume from a checkpoint, unless that was saved under a schedule of a different length."""
        steps, steady = state["progress"].tolist()
        # A checkpoint that was saved under a schedule of another length cannot be used.
        if self._rounds.steady not in (None, steady) and steady >= 0:
            return
        self._optimizer.restore(state)
        for name, kept in self._model.named_buffers():
            kept.copy_(state[f"buffer.{name}"])
        self.steps = steps
        if self._rounds.steady is None:
            self._rounds.steady = None if steady < 0 else steady
            self._rounds.history = list(map(tuple, state["history"].tolist()))

    def _forward_passes(self, batch: Sequence[Example]) -> Iterator[MicroBatchForward]:
        """Split a batch into micro-batches, and yield each one's indices and a function for its logits."""
        for rows, inputs in self._classifier.pieces([row.texts for row in batch], pad=True):
            offsets = [offset for row in rows if (offset := batch[row].offset) is not None]
            yield rows, partial(self._logits, inputs, offsets)

    def _logits(self, inputs: Mapping[str, Tensor], offsets: list[Tensor]) -> Tensor:
        """Return a micro-batch's logits in float32, with any logit adjustments added."""
        with precision_context(self._precision, self._device):
            logits: Tensor = self._model(**inputs).logits
        return logits.float() + torch.stack(offsets).to(self._device) if offsets else logits.float()


@contextmanager
def _used_embeddings(classifier: TrainableClassifier, texts: Texts | None) -> Iterator[None]:
    """Within the context, shrink the embedding matrix to the tokens of `texts`, for speed on a CPU.

    Nothing changes on another device, if `texts` is None, or if a trial shows that the outputs would differ.
    """
    model = classifier.model
    if texts is None or classifier.device.type != "cpu" or (embedding := classifier.embedding) is None:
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
    window, exact = EmbeddingSubset(model, table), False
    window.open(sorted(ids))
    with suppress(IndexError, RuntimeError):
        is_replaced = all(weight is not table for weight in model.parameters())
        exact = is_replaced and tensors_close(classifier.read(texts[:1]).features, expected)
    if not exact:
        window.close()
    yield
    if exact:
        table.data[window.ids] = embedding.weight.data
        window.close()


@contextmanager
def _adapters(classifier: TrainableClassifier) -> Iterator[None]:
    """Within the context, train only LoRA adapters and the head. On exit, merge the adapters."""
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
