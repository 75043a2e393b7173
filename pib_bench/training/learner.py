"""A classifier with its optimiser: score rows, or take one step on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pib_bench.models.backbone import Backbone, Tokens, send
from pib_bench.models.classifier import Classifier
from pib_bench.schema.protocol import Recipe
from pib_bench.training.batching import MAX_PIECE_TOKENS, map_pieces, pieces
from pib_bench.training.sparse_gradients import SparseGradients

Weights = dict[str, Tensor]


class Example(NamedTuple):
    tokens: Tokens
    label: int


class DivergedError(ArithmeticError):
    """Training gave a loss or a score that is not finite."""


@dataclass
class Usage:
    trained_rows: int = 0
    scored_rows: int = 0


@dataclass(frozen=True)
class Setup:
    """What every learner of one run starts from. `reference` rows standardise the pooled features."""

    backbone: Backbone
    recipe: Recipe
    learning_rate: float
    seed: int
    vocabulary: Sequence[int]
    reference: Sequence[Tokens]
    usage: Usage
    piece_tokens: int = MAX_PIECE_TOKENS


class Learner:
    """Starts from the backbone's own weights, and trains all of them for `total_steps`."""

    def __init__(self, setup: Setup, total_steps: int) -> None:
        self._setup = setup
        self._total_steps = total_steps
        self._steps = 0
        backbone = setup.backbone
        torch.manual_seed(setup.seed)
        self.classifier = Classifier(backbone.start(setup.vocabulary), backbone.width, setup.recipe)
        self.classifier.to(backbone.device)
        if setup.recipe.needs_reference and setup.reference:
            self.classifier.normalizer.fit(_finite(self._apply(self.classifier.pool, setup.reference)))
        self._weights = [weight for weight in self.classifier.parameters() if weight.requires_grad]
        self._sparse_gradients = SparseGradients()
        self._optimizer = torch.optim.AdamW(self._weights, lr=setup.learning_rate, weight_decay=0, fused=True)

    def step(self, batch: Sequence[Example], dropout: bool = False) -> Tensor:
        """Take one step. Returns what the batch's labels cost in bits before it, still on the device."""
        recipe, backbone = self._setup.recipe, self._setup.backbone
        self.classifier.train(dropout)
        nats = torch.zeros((), device=backbone.device)
        for piece in pieces([example.tokens for example in batch], backbone, self._setup.piece_tokens):
            labels = send(torch.tensor([batch[row].label for row in piece.rows]), backbone.device)
            loss = torch.nn.functional.cross_entropy(
                self.classifier(piece.ids, piece.mask), labels, reduction="sum"
            )
            (loss / len(batch)).backward()
            nats += loss.detach()
        self._sparse_gradients.make_dense(self._weights)
        if recipe.clip_norm:
            self._clip(recipe.clip_norm)
        for group in self._optimizer.param_groups:
            group["lr"] = self._setup.learning_rate * learning_rate_factor(
                recipe, self._steps, self._total_steps
            )
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._steps += 1
        self._setup.usage.trained_rows += len(batch)
        return nats / math.log(2)

    def _clip(self, limit: float) -> None:
        """Clip the gradients.

        The fused optimiser divides by `grad_scale` as it steps, which saves a pass over the gradients.
        """
        if self._setup.backbone.device.type == "mps":
            torch.nn.utils.clip_grad_norm_(self._weights, limit)
            return
        norm = torch.nn.utils.get_total_norm(
            [weight.grad for weight in self._weights if weight.grad is not None]
        )
        vars(self._optimizer)["grad_scale"] = ((norm + 1e-6) / limit).clamp_min(1)

    def logits(self, rows: Sequence[Tokens]) -> Tensor:
        return _finite(self._apply(self.classifier, rows)).cpu()

    def pooled(self, rows: Sequence[Tokens]) -> Tensor:
        return _finite(self._apply(self.classifier.pool, rows)).cpu()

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
        return {name: _finite(tensor.detach()).cpu().clone().contiguous() for name, tensor in weights.items()}

    @torch.no_grad()
    def _apply(self, function: Callable[[Tensor, Tensor], Tensor], rows: Sequence[Tokens]) -> Tensor:
        self.classifier.eval()
        self._setup.usage.scored_rows += len(rows)
        return map_pieces(function, rows, self._setup.backbone, self._setup.piece_tokens)


def learning_rate_factor(recipe: Recipe, step: int, total_steps: int) -> float:
    """Return the share of the learning rate at a step, counted from 0. No step gets a share of 0."""
    warmup = max(recipe.warmup_steps, round(recipe.warmup_share * total_steps))
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (total_steps - warmup)
    return {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[recipe.schedule]


def _finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise DivergedError
    return values
