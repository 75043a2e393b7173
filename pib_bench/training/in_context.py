"""In-context learning: a training step appends labelled rows to the prompt, and no parameter changes."""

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
    """A learner that shows its training rows to a language model as few-shot examples.

    The model reads the prompt once, and scores each test row from a copy of the prompt's key-value cache.
    A model without a usable cache reads the whole prompt again for every row.
    """

    def __init__(self, setup: Setup) -> None:
        assert isinstance(setup.backbone, PromptedModel)
        self._language_model = setup.backbone
        self._setup = setup
        # Which of the model's two answer letters stands for each label. Even seeds swap them, so that a
        # bias towards one letter averages out if even and odd seeds are both run. A single seed keeps it.
        self._letter_of_label = [0, 1] if setup.seed % 2 else [1, 0]
        self._cache: Any = None
        # The part of the prompt that is not in the cache yet. Without a cache, that is the whole prompt.
        self._uncached_tokens = list(self._language_model.opening)

    def step(self, batch: Sequence[Example], dropout: bool = False) -> Tensor:
        """Append the rows and their labels to the prompt. `dropout` is ignored.

        Returns:
            The summed loss in bits, where each label is predicted from all of the prompt before it.
        """
        model = self._language_model
        total_nats = torch.zeros(())
        for example in batch:
            self._uncached_tokens += example.tokens
            letter_logits, self._cache = self._forward(self._uncached_tokens, self._cache)
            total_nats -= letter_logits[self._letter_of_label].log_softmax(dim=0)[example.label]
            answer = [model.labels[self._letter_of_label[example.label]], *model.ending]
            if model.keeps_cache:
                self._uncached_tokens = answer
            else:
                self._uncached_tokens = self._uncached_tokens + answer
        self._setup.usage.trained_rows += len(batch)
        return total_nats / math.log(2)

    def logits(self, rows: Sequence[Tokens]) -> Tensor:
        """Return the logits of labels 0 and 1 for each row, when that row alone follows the prompt."""
        self._setup.usage.scored_rows += len(rows)
        letter_logits = [self._forward(self._uncached_tokens + row, deepcopy(self._cache))[0] for row in rows]
        return require_finite(torch.stack(letter_logits)[:, self._letter_of_label])

    def _forward(self, tokens: Tokens, cache: Any) -> tuple[Tensor, Any]:
        """Return the logits of the two answer letters after these tokens, and the extended cache."""
        self._setup.check_deadline()
        return self._language_model.read(tokens, cache, self._language_model.keeps_cache)
