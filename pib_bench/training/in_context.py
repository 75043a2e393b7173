"""Learning by prompting: a step adds labelled rows to the context, and no weight moves."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from pib_bench.models.backbone import Tokens
from pib_bench.models.prompting import PromptedModel
from pib_bench.training.learner import Example, Learner, Setup, require_finite


class InContextLearner(Learner):
    """Reads the context once, and scores each test row from a copy of its key-value cache."""

    def __init__(self, setup: Setup) -> None:
        assert isinstance(setup.backbone, PromptedModel)
        self._prompted, self._setup = setup.backbone, setup
        # Odd and even seeds swap the labels, so that a model's liking for one letter evens out.
        self._order = [0, 1] if setup.seed % 2 else [1, 0]
        self._cache: Any = None
        # What the cache does not hold yet: all of the context, for a model that has none.
        self._unread = list(self._prompted.opening)

    def step(self, batch: Sequence[Example], dropout: bool = False) -> Tensor:
        """Add the rows to the context. Returns what their labels cost in bits, each given all before it."""
        model, nats = self._prompted, torch.zeros(())
        for example in batch:
            self._unread += example.tokens
            logits, self._cache = self._read(self._unread, self._cache)
            nats -= logits[self._order].log_softmax(dim=0)[example.label]
            answer = [model.labels[self._order[example.label]], *model.ending]
            self._unread = answer if model.keeps_cache else self._unread + answer
        self._setup.usage.trained_rows += len(batch)
        return nats / math.log(2)

    def logits(self, rows: Sequence[Tokens]) -> Tensor:
        self._setup.usage.scored_rows += len(rows)
        found = [self._read(self._unread + row, deepcopy(self._cache))[0] for row in rows]
        return require_finite(torch.stack(found)[:, self._order])

    def _read(self, tokens: Tokens, cache: Any) -> tuple[Tensor, Any]:
        self._setup.check_deadline()
        return self._prompted.read(tokens, cache, self._prompted.keeps_cache)
