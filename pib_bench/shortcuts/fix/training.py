"""Fine-tune a classifier with AdamW, dropout and gradient clipping.

Training runs in rounds of one or more epochs. After each round it may validate and save a checkpoint, from
which an interrupted run resumes.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch
from scipy.stats import entropy
from torch import Tensor, nn

from pib_bench._util.hashing import seeded_random
from pib_bench.models.adapters import lora_config
from pib_bench.models.backbone import to_device
from pib_bench.models.encoder import EmbeddingSubset
from pib_bench.models.fast_layers import speed_up_layers
from pib_bench.models.output_checks import tensors_close
from pib_bench.shortcuts.classifier import CHUNK_ROWS, Texts
from pib_bench.shortcuts.fix.checkpoints import Checkpoints, State
from pib_bench.shortcuts.fix.model import TrainableClassifier
from pib_bench.shortcuts.fix.result import FixSettings
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.training.learner import MicroBatchForward, Stepper, require_finite
from pib_bench.training.loop import batches

_log = logging.getLogger(__name__)
BATCH_SIZE = 16
# The factor on a new last layer's learning rate. It starts far from its optimum, especially with many
# classes.
NEW_LAYER_SPEED = 20
_CLIP_NORM = 1.0
# Progress is logged, and the loss is read from the device, once in this many steps.
_REPORTED_STEPS = 200
_TIMED_BATCHES = 3
# Distillation adjusts a model that is already trained, so it takes a lower learning rate.
_DISTILLATION_RATE = 0.6


class Example(NamedTuple):
    """One training example.

    Attributes:
        texts: Its text, or the two texts of a pair.
        label: Its class index.
        offset: For logit adjustment, a vector that is added to its logits before the loss.
        target: For distillation, the logits to match. The label is then not used.
    """

    texts: tuple[str, ...]
    label: int
    offset: Tensor | None = None
    target: Tensor | None = None


# Returns the examples of the epoch with a given number.
EpochExamples = Callable[[int], Sequence[Example]]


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
        self._classifier = classifier
        self._settings = settings
        self._schedule = schedule
        self._checkpoints = checkpoints

    def train(
        self,
        method: str,
        epoch_examples: EpochExamples,
        validation: Sequence[Example],
        texts: Texts | None,
    ) -> None:
        """Fine-tune the classifier in place, resuming from a cached checkpoint if there is one.

        Args:
            method: The method's name, for the log and the checkpoint's key.
            epoch_examples: The examples of each epoch.
            validation: The examples for early stopping.
            texts: All the training texts if they are known in advance, so that unused embeddings can be
                skipped.
        """
        classifier, schedule = self._classifier, self._schedule
        if texts is not None:
            texts = [*texts, *(example.texts for example in validation)]
        torch.manual_seed(self._settings.seed)
        with _adapters(classifier) if self._settings.lora else _used_embeddings(classifier, texts):
            stepper = _HeadStepper(classifier, self._settings, schedule)
            state = self._checkpoints.load(method)
            if state:
                _log.info("Resuming %s from the cache.", method)
                stepper.restore(state)
            epochs_per_round = schedule.round_passes
            rounds_done = stepper.steps // (epochs_per_round * schedule.pass_steps)
            while rounds_done != schedule.rounds:
                # Reseed in each round, so that a resumed run has the same dropout masks.
                round_rng = seeded_random("fix round", self._settings.seed, rounds_done)
                torch.manual_seed(round_rng.getrandbits(32))
                for epoch in range(rounds_done * epochs_per_round, (rounds_done + 1) * epochs_per_round):
                    self._train_epoch(method, epoch, stepper, epoch_examples(epoch))
                rounds_done += 1
                if schedule.steady is None:
                    self._validate(validation)
                self._checkpoints.keep(method, partial(stepper.state, rounds_done != schedule.rounds))

    def distill(self, epoch_examples: EpochExamples, texts: Texts, key: object) -> None:
        """Train from the classifier's current weights to match the examples' target logits, without dropout.

        `key` identifies those targets, so that a checkpoint is not resumed for others.
        """
        learning_rate = _DISTILLATION_RATE * self._settings.learning_rate
        settings = self._settings.model_copy(update={"learning_rate": learning_rate})
        schedule = Schedule.for_distillation(self._settings.passes or None, self._schedule.pass_steps)
        self._checkpoints.depends_on("distill", key)
        Training(self._classifier, settings, schedule, self._checkpoints).train(
            "distill", epoch_examples, [], texts
        )

    def _train_epoch(self, method: str, epoch: int, stepper: "_HeadStepper", rows: Sequence[Example]) -> None:
        """Train for one epoch and log its progress. Raise `DivergedError` if the loss is not finite."""
        schedule = self._schedule
        epoch_name = f"epoch {epoch + 1}"
        if schedule.rounds:
            epoch_name += f" of {schedule.rounds * schedule.round_passes}"
        steps, dropout = batches(rows, self._settings.batch_size), rows[0].target is None
        for start in range(0, len(steps), _REPORTED_STEPS):
            if epoch % schedule.round_passes == 0:
                _log.info("%s", f"Training {method}: {epoch_name}, step {start + 1:,} of {len(steps):,}...")
            losses = [stepper.step(batch, dropout) for batch in steps[start : start + _REPORTED_STEPS]]
            require_finite(torch.stack(losses))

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
    sample = texts[:: max(1, len(texts) // ((_TIMED_BATCHES + 1) * settings.batch_size))]
    for batch in batches(sample, settings.batch_size)[: _TIMED_BATCHES + 1]:
        started = time.perf_counter()
        for _, inputs in classifier.training_micro_batches(batch, settings.precision):
            total = classifier.forward(inputs, settings.precision).sum()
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
        self._classifier = classifier
        self._precision = settings.precision
        self._round_schedule = schedule
        model, device = classifier.model, classifier.device
        speed_up_layers(model, settings.precision, device)
        new_parameters = classifier.last_layer.parameters() if classifier.has_new_outputs else ()
        super().__init__(
            model,
            device,
            lambda step: settings.learning_rate * schedule.share(step),
            _CLIP_NORM,
            dict.fromkeys(new_parameters, NEW_LAYER_SPEED),
        )

    def state(self, moments: bool) -> State:
        """Return a checkpoint. It includes the optimiser's moments only if `moments` is set."""
        steady = -1 if self._round_schedule.steady is None else self._round_schedule.steady
        return self._optimizer.state(moments) | {
            "progress": torch.tensor([self.steps, steady]),
            "history": torch.tensor(self._round_schedule.history, dtype=torch.float64),
            **{
                f"buffer.{name}": buffer.to("cpu", copy=True).contiguous()
                for name, buffer in self._model.named_buffers()
            },
        }

    def restore(self, state: State) -> None:
        """Resume from a checkpoint, unless that was saved under a schedule of a different length."""
        steps, steady = state["progress"].tolist()
        # A checkpoint that was saved under a schedule of another length cannot be used.
        if self._round_schedule.steady not in (None, steady) and steady >= 0:
            return
        self._optimizer.restore(state)
        for name, buffer in self._model.named_buffers():
            buffer.copy_(state[f"buffer.{name}"])
        self.steps = steps
        if self._round_schedule.steady is None:
            self._round_schedule.steady = None if steady < 0 else steady
            self._round_schedule.history = list(map(tuple, state["history"].tolist()))

    def _loss(self, batch: Sequence[Example], forward_pass: MicroBatchForward, reduction: str) -> Tensor:
        """Return the cross-entropy or, in distillation, the squared error of the centred logits."""
        rows, compute_logits = forward_pass
        targets = [target for target in (batch[row].target for row in rows) if target is not None]
        if not targets:
            return super()._loss(batch, forward_pass, reduction)
        errors = compute_logits() - to_device(torch.stack(targets), self._device)
        return (errors - errors.mean(dim=1, keepdim=True)).square().sum()

    def _forward_passes(self, batch: Sequence[Example]) -> Iterator[MicroBatchForward]:
        """Split a batch into micro-batches, and yield each one's indices and a function for its logits."""
        texts = [example.texts for example in batch]
        for rows, inputs in self._classifier.training_micro_batches(texts, self._precision):
            offsets = [batch[row].offset for row in rows]
            yield rows, partial(self._logits, inputs, [offset for offset in offsets if offset is not None])

    def _logits(self, inputs: Mapping[str, Tensor], offsets: list[Tensor]) -> Tensor:
        """Return a micro-batch's logits in float32, with any logit adjustments added."""
        logits = self._classifier.forward(inputs, self._precision)
        if offsets:
            return logits + to_device(torch.stack(offsets), self._device)
        return logits


@contextmanager
def _used_embeddings(classifier: TrainableClassifier, texts: Texts | None) -> Iterator[None]:
    """Within the context, shrink the embedding matrix to the tokens of `texts`, for speed on a CPU.

    Nothing changes on another device, if `texts` is None, or if a trial shows that the outputs would differ.
    """
    model, embedding = classifier.model, classifier.embedding
    if texts is None or classifier.device.type != "cpu" or embedding is None:
        yield
        return
    ids = {classifier.pad_id, getattr(model.config, "decoder_start_token_id", None) or 0}
    for chunk in batches(texts, CHUNK_ROWS):
        for row in classifier.encode(chunk):
            ids.update(row["input_ids"])
    table = embedding.weight
    expected = classifier.read(texts[:1]).features
    subset = EmbeddingSubset(model, table)
    subset.open(sorted(ids))
    is_exact = False
    with suppress(IndexError, RuntimeError):
        is_replaced = all(weight is not table for weight in model.parameters())
        is_exact = is_replaced and tensors_close(classifier.read(texts[:1]).features, expected)
    if not is_exact:
        subset.close()
    yield
    if is_exact:
        table.data[subset.ids] = embedding.weight.data
        subset.close()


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
