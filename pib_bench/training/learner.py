"""Take training steps on a classifier, and run inference with it.

`Stepper` takes one optimizer step on a batch, for any classifier. `Learner` is the benchmark's stepper: a
pretrained encoder (the backbone) under a new binary head. `Setup` holds all that a learner is built from.
Losses are cross-entropies, reported in bits so that they add up to a codelength.
"""

import math
import time
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.backbone import Backbone, Tokens, to_device
from pib_bench.models.classifier import Classifier
from pib_bench.models.devices import without_tf32
from pib_bench.models.memory import is_out_of_memory
from pib_bench.results.protocol import Recipe
from pib_bench.training.micro_batches import MAX_MICRO_BATCH_TOKENS, make_micro_batches, map_micro_batches
from pib_bench.training.optimizer import Optimizer

# Micro-batches become this many times smaller after each out-of-memory error.
_SHRINK_FACTOR = 4


class _HasLabel(typing.Protocol):
    @property
    def label(self) -> int: ...


T = TypeVar("T")
Row = TypeVar("Row", bound=_HasLabel)
# Tensors by their names in the classifier, as in a `state_dict`.
Weights = dict[str, Tensor]
# The indices of a micro-batch's rows within their batch, and a function that computes their logits.
MicroBatchForward = tuple[list[int], Callable[[], Tensor]]


class Example(NamedTuple):
    """A tokenized text with its label, which is 0 or 1."""

    tokens: Tokens
    label: int


class DivergedError(ArithmeticError):
    """A loss, a model output or a parameter became NaN or infinite."""


class DeadlineError(Exception):
    """A training run had not finished when its time limit was reached."""


@dataclass
class Usage:
    """Counts the compute that a training run has used.

    A row counts once for each training step or scoring call that includes it. A forward pass that is repeated
    within a step, or a prompt that is read again, adds nothing.

    Attributes:
        trained_rows: The rows in training steps.
        scored_rows: The rows that had a forward pass only.
    """

    trained_rows: int = 0
    scored_rows: int = 0


@dataclass(frozen=True)
class Setup:
    """The model and hyperparameters from which a training run builds each of its classifiers.

    Attributes:
        backbone: The pretrained model.
        recipe: The hyperparameters, other than the learning rate.
        learning_rate: The peak learning rate.
        seed: Seeds the new head, dropout and the shuffling of rows.
        vocabulary: Every token id that the run will use. The encoder need not accept any others.
        reference: Unlabelled rows whose statistics are used to normalize the pooled features, if the recipe
            standardizes or whitens them.
        usage: The counters to which the run adds the rows that it processes.
        micro_batch_tokens: The approximate limit on the tokens in one forward pass.
        prepare: A function that modifies each new classifier before it is used.
        deadline: When to abandon the run, as a value of `time.time()`.
    """

    backbone: Backbone
    recipe: Recipe
    learning_rate: float
    seed: int
    vocabulary: Sequence[int]
    reference: Sequence[Tokens]
    usage: Usage
    micro_batch_tokens: int = MAX_MICRO_BATCH_TOKENS
    prepare: Callable[[Classifier], None] | None = None
    deadline: float = math.inf

    def check_deadline(self) -> None:
        """Raise `DeadlineError` if the deadline has passed."""
        if time.time() > self.deadline:
            raise DeadlineError


class Stepper(ABC, Generic[Row]):
    """Trains any classifier one batch at a time, accumulating gradients over micro-batches.

    A subclass says how a batch is split into micro-batches, and how their logits are computed.

    Args:
        model: The classifier. Its parameters that require gradients are trained.
        device: The device that the model is on.
        schedule: Returns the learning rate at a step, counted from 0.
        clip_norm: The norm to which gradients are clipped, or 0 for no clipping.
        learning_rate_multipliers: A factor on the learning rate, for the parameters that need one.

    Attributes:
        steps: The number of optimizer steps so far.
    """

    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        schedule: Callable[[int], float],
        clip_norm: float,
        learning_rate_multipliers: Mapping[Tensor, float] | None = None,
    ) -> None:
        self._model = model
        self._device = device
        self._schedule = schedule
        self._optimizer = Optimizer(model, clip_norm, learning_rate_multipliers)
        self.steps = 0

    @abstractmethod
    def _forward_passes(self, batch: Sequence[Row]) -> Iterator[MicroBatchForward]:
        """Split a batch into micro-batches, and yield the row indices and the forward function of each."""

    def step(self, batch: Sequence[Row], dropout: bool = False) -> Tensor:
        """Take one optimizer step on a batch.

        Returns:
            The batch's summed loss in bits, before the update. It is a scalar on the model's device.
        """
        self._model.train(dropout)
        total_nats = torch.zeros((), device=self._device)
        for forward_pass in self._forward_passes(batch):
            loss = self._loss(batch, forward_pass, "sum")
            (loss / len(batch)).backward()
            total_nats += loss.detach()
        self._update(len(batch))
        return total_nats / math.log(2)

    def _loss(self, batch: Sequence[Row], forward_pass: MicroBatchForward, reduction: str) -> Tensor:
        """Run one micro-batch through the model, and return its cross-entropy in nats."""
        rows, compute_logits = forward_pass
        labels = to_device(torch.tensor([batch[row].label for row in rows]), self._device)
        return nn.functional.cross_entropy(compute_logits(), labels, reduction=reduction)

    def _update(self, batch_size: int, learning_rate_scale: float = 1) -> None:
        """Apply the accumulated gradients. `batch_size` is for subclasses that count the trained rows."""
        self._optimizer.step(learning_rate_scale * self._schedule(self.steps))
        self.steps += 1


class Learner(Stepper[Example]):
    """A binary classifier and its optimizer, started from the backbone's original parameters and a new head.

    Creating a learner seeds PyTorch, and invalidates any earlier learner of the same backbone.

    Args:
        setup: The model and the hyperparameters.
        total_steps: The length of the learning-rate schedule. It may be 0 if the schedule is constant, or
            if the learner is for inference only.

    Attributes:
        classifier: The model that is being trained.
    """

    def __init__(self, setup: Setup, total_steps: int) -> None:
        self._setup = setup
        backbone = setup.backbone
        torch.manual_seed(setup.seed)
        self.classifier = Classifier(backbone.start(setup.vocabulary), backbone.width, setup.recipe)
        self.classifier.to(backbone.device)
        if setup.prepare:
            setup.prepare(self.classifier)
        if setup.recipe.needs_reference and setup.reference:
            reference_features = require_finite(self._infer(self.classifier.pool, setup.reference))
            self.classifier.normalizer.fit(reference_features)

        def schedule(step: int) -> float:
            return setup.learning_rate * learning_rate_factor(setup.recipe, step, total_steps)

        super().__init__(self.classifier, backbone.device, schedule, setup.recipe.clip_norm)

    def step_unless_fit(self, batch: Sequence[Example], learning_rate_scale: float = 1) -> list[float]:
        """Take an optimizer step on a batch, unless the model already fits all of its rows.

        A row is fit if its loss is at most `recipe.fit_bits`. Skipping a batch saves its backward pass.

        Args:
            batch: The rows to train on.
            learning_rate_scale: A factor on the scheduled learning rate.

        Returns:
            Each row's loss in bits, before any update.
        """
        recipe = self._setup.recipe
        self.classifier.train(recipe.dropout)
        row_bits = torch.zeros(len(batch))
        deferred: list[MicroBatchForward] = []
        for forward_pass in self._forward_passes(batch):
            rows, _ = forward_pass
            losses = self._loss(batch, forward_pass, "none")
            row_bits[rows] = require_finite(losses.detach().cpu()) / math.log(2)
            if row_bits.max() > recipe.fit_bits:
                (losses.sum() / len(batch)).backward()
            else:
                # No row so far needs a step. If a later one does, this forward pass is repeated.
                deferred.append(forward_pass)
            # Free the autograd graph, so that memory holds only one micro-batch's graph at a time.
            del losses

        if row_bits.max() > recipe.fit_bits:
            for forward_pass in deferred:
                (self._loss(batch, forward_pass, "sum") / len(batch)).backward()
            self._update(len(batch), learning_rate_scale)
        else:
            self._setup.usage.scored_rows += len(batch)
        return row_bits.tolist()

    def logits(self, rows: Sequence[Tokens]) -> Tensor:
        """Return the two logits of each row, on the CPU."""
        return require_finite(self._infer(self.classifier, rows)).cpu()

    def pooled(self, rows: Sequence[Tokens]) -> Tensor:
        """Return each row's pooled hidden state before normalization, on the CPU."""
        return require_finite(self._infer(self.classifier.pool, rows)).cpu()

    def predict(self, rows: Sequence[Tokens]) -> list[int]:
        """Return the predicted label of each row."""
        return self.logits(rows).argmax(dim=1).tolist()

    def bits(self, examples: Sequence[Example]) -> float:
        """Return the summed loss of the examples in bits, without training on them."""
        logits = self.logits([example.tokens for example in examples]).double()
        labels = torch.tensor([example.label for example in examples])
        return float(nn.functional.cross_entropy(logits, labels, reduction="sum")) / math.log(2)

    def trained_weights(self) -> Weights:
        """Return CPU copies of the trainable parameters and of the feature normalizer's statistics."""
        weights: Weights = {
            name: weight for name, weight in self.classifier.named_parameters() if weight.requires_grad
        }
        weights |= dict(self.classifier.normalizer.named_buffers(prefix="normalizer"))
        return {
            name: require_finite(tensor.detach()).cpu().clone().contiguous()
            for name, tensor in weights.items()
        }

    def _forward_passes(self, batch: Sequence[Example]) -> Iterator[MicroBatchForward]:
        setup = self._setup
        rows = [example.tokens for example in batch]
        for micro_batch in make_micro_batches(rows, setup.backbone, setup.micro_batch_tokens):
            setup.check_deadline()
            yield micro_batch.rows, partial(self.classifier, micro_batch.ids, micro_batch.mask)

    def _update(self, batch_size: int, learning_rate_scale: float = 1) -> None:
        super()._update(batch_size, learning_rate_scale)
        self._setup.usage.trained_rows += batch_size

    @torch.no_grad()
    def _infer(self, forward: Callable[[Tensor, Tensor], Tensor], rows: Sequence[Tokens]) -> Tensor:
        """Call `forward(ids, mask)` on the rows in micro-batches, without dropout or gradients."""
        setup = self._setup

        def forward_before_deadline(ids: Tensor, mask: Tensor) -> Tensor:
            setup.check_deadline()
            return forward(ids, mask)

        self.classifier.eval()
        setup.usage.scored_rows += len(rows)
        return map_micro_batches(forward_before_deadline, rows, setup.backbone, setup.micro_batch_tokens)


def learning_rate_factor(recipe: Recipe, step: int, total_steps: int) -> float:
    """Return the fraction of the peak learning rate to use at a step, counted from 0.

    After a linear warm-up, the rate stays constant or decays linearly or along a cosine, as the recipe says.
    It is above 0 for steps 0 to `total_steps - 1`. A decaying schedule is not meant for later steps: a linear
    one turns negative there.
    """
    warmup_steps = max(recipe.warmup_steps, round(recipe.warmup_share * total_steps))
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    if recipe.schedule == "constant":
        return 1
    progress = (step - warmup_steps) / (total_steps - warmup_steps)
    if recipe.schedule == "linear":
        return 1 - progress
    return (1 + math.cos(math.pi * progress)) / 2


def require_finite(values: Tensor) -> Tensor:
    """Return the tensor unchanged, or raise `DivergedError` if it holds a NaN or an infinity."""
    if not values.isfinite().all():
        raise DivergedError
    return values


def preserve_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores PyTorch's random state on exit, on the CPU and on `device`.

    Creating a `Learner` seeds PyTorch globally, which must not affect the user's own program.
    """
    accelerators = [] if device.type == "cpu" else [device]
    return torch.random.fork_rng(accelerators, device_type=device.type)


def retry_on_out_of_memory(train: Callable[[Setup], T], setup: Setup) -> T:
    """Return `train(setup)`, restarting it with smaller micro-batches whenever memory runs out.

    Gradients are accumulated over micro-batches, so the effective batch size stays the same. Each attempt
    starts with zeroed usage counters, runs with gradients enabled, and restores PyTorch's random state.

    Raises:
        PibBenchError: Even one row at a time does not fit in memory.
    """
    device = setup.backbone.device
    while True:
        setup.usage.trained_rows = 0
        setup.usage.scored_rows = 0
        try:
            with preserve_random_state(device), without_tf32(device), torch.enable_grad():
                return train(setup)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if setup.micro_batch_tokens < _SHRINK_FACTOR:
            raise PibBenchError(
                "The device ran out of memory, even for one row at a time. "
                f"Finished runs are kept: try fewer {option_name('workers')}, or {option_name('lora', True)}."
            )
        setup = replace(setup, micro_batch_tokens=setup.micro_batch_tokens // _SHRINK_FACTOR)
