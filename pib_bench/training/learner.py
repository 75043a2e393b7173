"""A classifier with its optimiser: score rows, or take one step on them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.models.backbone import Backbone, Tokens
from pib_bench.models.classifier import Classifier
from pib_bench.results.protocol import Recipe
from pib_bench.training.batching import MAX_PIECE_TOKENS, map_pieces, pieces
from pib_bench.training.stepping import ScoredPiece, Stepper

Weights = dict[str, Tensor]


class Example(NamedTuple):
    tokens: Tokens
    label: int


class DivergedError(ArithmeticError):
    """Training gave a loss or a score that is not finite."""


class DeadlineError(Exception):
    """A run was still going at its deadline."""


@dataclass
class Usage:
    trained_rows: int = 0
    scored_rows: int = 0


@dataclass(frozen=True)
class Setup:
    """What every learner of one run starts from.

    `reference` rows standardise the pooled features, and `prepare` changes each new classifier first.
    The run is abandoned at the `deadline`, a value of `time.time`.
    """

    backbone: Backbone
    recipe: Recipe
    learning_rate: float
    seed: int
    vocabulary: Sequence[int]
    reference: Sequence[Tokens]
    usage: Usage
    piece_tokens: int = MAX_PIECE_TOKENS
    prepare: Callable[[Classifier], None] | None = None
    deadline: float = math.inf

    def check_deadline(self) -> None:
        if time.time() > self.deadline:
            raise DeadlineError


class Learner(Stepper[Example]):
    """Starts from the backbone's own weights, and trains all of them for `total_steps`."""

    def __init__(self, setup: Setup, total_steps: int) -> None:
        self._setup = setup
        backbone = setup.backbone
        torch.manual_seed(setup.seed)
        self.classifier = Classifier(backbone.start(setup.vocabulary), backbone.width, setup.recipe)
        self.classifier.to(backbone.device)
        if setup.prepare:
            setup.prepare(self.classifier)
        if setup.recipe.needs_reference and setup.reference:
            self.classifier.normalizer.fit(require_finite(self._apply(self.classifier.pool, setup.reference)))

        def schedule(step: int) -> float:
            return setup.learning_rate * learning_rate_factor(setup.recipe, step, total_steps)

        super().__init__(self.classifier, backbone.device, schedule, setup.recipe.clip_norm)

    def step_unless_fit(self, batch: Sequence[Example], share: float = 1) -> list[float]:
        """Take a step at a `share` of the learning rate, unless no row costs more than `fit_bits`.

        Returns what each row's label cost in bits before it.
        """
        recipe = self._setup.recipe
        self.classifier.train(recipe.dropout)
        bits = torch.zeros(len(batch))
        waiting: list[ScoredPiece] = []
        for piece in self._pieces(batch):
            losses = self._loss(batch, piece, "none")
            bits[piece[0]] = require_finite(losses.detach().cpu()) / math.log(2)
            if bits.max() > recipe.fit_bits:
                (losses.sum() / len(batch)).backward()
            else:
                # Its graph is dropped, so that memory holds one piece's at a time.
                waiting.append(piece)
            del losses
        if bits.max() > recipe.fit_bits:
            for piece in waiting:
                (self._loss(batch, piece, "sum") / len(batch)).backward()
            self._update(len(batch), share)
        else:
            self._setup.usage.scored_rows += len(batch)
        return bits.tolist()

    def _pieces(self, batch: Sequence[Example]) -> Iterator[ScoredPiece]:
        for piece in pieces([row.tokens for row in batch], self._setup.backbone, self._setup.piece_tokens):
            self._setup.check_deadline()
            yield piece.rows, partial(self.classifier, piece.ids, piece.mask)

    def _update(self, rows: int, share: float = 1) -> None:
        super()._update(rows, share)
        self._setup.usage.trained_rows += rows

    def logits(self, rows: Sequence[Tokens]) -> Tensor:
        return require_finite(self._apply(self.classifier, rows)).cpu()

    def pooled(self, rows: Sequence[Tokens]) -> Tensor:
        return require_finite(self._apply(self.classifier.pool, rows)).cpu()

    def predict(self, rows: Sequence[Tokens]) -> list[int]:
        return self.logits(rows).argmax(dim=1).tolist()

    def bits(self, examples: Sequence[Example]) -> float:
        """Return what these labels cost, without training on them."""
        logits = self.logits([example.tokens for example in examples]).double()
        labels = torch.tensor([example.label for example in examples])
        return float(torch.nn.functional.cross_entropy(logits, labels, reduction="sum")) / math.log(2)

    def trained_weights(self) -> Weights:
        """Copy all that training changed to the CPU."""
        weights: Weights = {
            name: weight for name, weight in self.classifier.named_parameters() if weight.requires_grad
        }
        weights |= dict(self.classifier.normalizer.named_buffers(prefix="normalizer"))
        return {
            name: require_finite(tensor.detach()).cpu().clone().contiguous()
            for name, tensor in weights.items()
        }

    @torch.no_grad()
    def _apply(self, function: Callable[[Tensor, Tensor], Tensor], rows: Sequence[Tokens]) -> Tensor:
        def apply_in_time(ids: Tensor, mask: Tensor) -> Tensor:
            self._setup.check_deadline()
            return function(ids, mask)

        self.classifier.eval()
        self._setup.usage.scored_rows += len(rows)
        return map_pieces(apply_in_time, rows, self._setup.backbone, self._setup.piece_tokens)


def learning_rate_factor(recipe: Recipe, step: int, total_steps: int) -> float:
    """Return the share of the learning rate at a step, counted from 0. No step gets a share of 0."""
    warmup = max(recipe.warmup_steps, round(recipe.warmup_share * total_steps))
    if step < warmup:
        return (step + 1) / warmup
    if recipe.schedule == "constant":
        return 1
    done = (step - warmup) / (total_steps - warmup)
    return 1 - done if recipe.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2


def require_finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise DivergedError
    return values
