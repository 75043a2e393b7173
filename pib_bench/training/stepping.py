"""One step of fine-tuning, for any classifier and any number of classes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from pib_bench.models.backbone import send
from pib_bench.training.optimizer import Optimizer


class Labelled(Protocol):
    @property
    def label(self) -> int: ...


Row = TypeVar("Row", bound=Labelled)
# Some of a batch's row numbers, and what computes their logits.
ScoredPiece = tuple[list[int], Callable[[], Tensor]]


class Stepper(ABC, Generic[Row]):
    """Trains a model, batch by batch. `schedule` gives the learning rate at each step, counted from 0."""

    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        schedule: Callable[[int], float],
        clip_norm: float,
        speeds: Mapping[Tensor, float] | None = None,
    ) -> None:
        self._model, self._device, self._schedule = model, device, schedule
        self._optimizer = Optimizer(model, clip_norm, speeds)
        self.steps = 0

    @abstractmethod
    def _pieces(self, batch: Sequence[Row]) -> Iterator[ScoredPiece]:
        """Cut a batch into pieces that fit in memory."""

    def step(self, batch: Sequence[Row], dropout: bool = False) -> Tensor:
        """Take one step. Returns what the batch's labels cost in bits before it, still on the device."""
        self._model.train(dropout)
        nats = torch.zeros((), device=self._device)
        for piece in self._pieces(batch):
            loss = self._loss(batch, piece, "sum")
            (loss / len(batch)).backward()
            nats += loss.detach()
        self._update(len(batch))
        return nats / math.log(2)

    def _loss(self, batch: Sequence[Row], piece: ScoredPiece, reduction: str) -> Tensor:
        rows, logits = piece
        labels = send(torch.tensor([batch[row].label for row in rows]), self._device)
        return nn.functional.cross_entropy(logits(), labels, reduction=reduction)

    def _update(self, rows: int, share: float = 1) -> None:
        """Move the weights by the gradients of so many rows, at a share of the learning rate."""
        self._optimizer.step(share * self._schedule(self.steps))
        self.steps += 1
