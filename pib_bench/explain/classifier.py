"""A fine-tuned classifier that reads any text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from pib_bench.errors import PibBenchError
from pib_bench.explain.words import joined, second_text
from pib_bench.models.backbone import TRIAL_TEXT, Backbone, Tokens, shared_start
from pib_bench.models.token_states import TokenStates
from pib_bench.training.attempt import own_random_state
from pib_bench.training.batching import map_pieces
from pib_bench.training.learner import DivergedError, Learner, Setup, Weights, require_finite

# From ids and their mask to logits.
Forward = Callable[[Tensor, Tensor], Tensor]


def stop_packing(backbone: Backbone, encoder: nn.Module) -> None:
    """Keep each token in its place, for methods that look inside the model."""
    backbone.packs_up_to = 0
    if isinstance(encoder, TokenStates):
        encoder.packing = None


def _spans(start: int, ends: Sequence[int]) -> list[slice]:
    # A longer beginning can have fewer tokens, where a sign merges with the word before it.
    return [slice(*edges) for edges in pairwise(accumulate([start, *ends], max))]


class TunedClassifier:
    """Scores any text. Training held its own words' embeddings alone, so others are added as they come."""

    def __init__(self, setup: Setup, weights: Weights, punctuation: str) -> None:
        self._punctuation = punctuation
        self.backbone = setup.backbone
        # The weights hold the normaliser's statistics, so the reference rows are not needed again.
        self._setup = replace(setup, reference=[])
        self._weights = weights
        self._known = set(setup.vocabulary)
        self._trained_ids: Sequence[int] = ()
        self._start()

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        rows = self.backbone.tokenize(texts)
        if new := {token for row in rows for token in row} - self._known:
            self._known |= new
            self._setup = replace(self._setup, vocabulary=[*self._setup.vocabulary, *sorted(new)])
            self._start()
        return rows

    def margins(self, texts: Sequence[str], forward: Forward | None = None) -> Tensor:
        """Return each text's logit of label 1 less that of label 0. `forward` replaces the plain pass."""
        rows = self.tokenize(texts)
        try:
            with torch.no_grad():
                logits = map_pieces(forward or self.classifier, rows, self.backbone, self._setup.piece_tokens)
            logits = require_finite(logits).cpu()
        except DivergedError as error:
            raise PibBenchError(f"{self.backbone.info.name} gives scores that are not finite.") from error
        return logits[:, 1] - logits[:, 0]

    def predict(self, texts: Sequence[str]) -> list[int]:
        return (self.margins(texts) > 0).long().tolist()

    def trial_ids(self) -> Tensor:
        """Return one sentence's ids, as a batch that the encoder can read."""
        return torch.tensor(self.tokenize([TRIAL_TEXT]))

    def word_spans(
        self, words: Sequence[str], spaces: Sequence[str] = (), punctuation: str | None = None
    ) -> list[slice]:
        """Find the tokens of each word, by tokenising ever longer beginnings of the sentence.

        The closing punctuation belongs to no word: it draws attention, which would count for the last one.
        It is the task's own, unless another is given.
        """
        (whole,) = self.tokenize([joined(words, spaces)])
        closing = self._punctuation if punctuation is None else punctuation
        second = second_text(spaces) or len(words)
        first = [*words[: second - 1], words[second - 1].removesuffix(closing)]
        words = [*words[:-1], words[-1].removesuffix(closing)]
        added, *beginnings = self.backbone.tokenize(
            [joined(first, spaces[:second], range(n)) for n in range(second + 1)]
            + [joined(words, spaces, range(n)) for n in range(second + 1, len(words) + 1)]
        )
        leading = shared_start(added, beginnings[second - 1])
        ends = [leading + min(len(row), len(whole)) - len(added) for row in beginnings]
        spans = _spans(leading, ends[:second])
        if second < len(words):
            # The marks between the two texts belong to no word.
            (unanswered,) = self.backbone.tokenize([joined(words, spaces, range(second))])
            spans += _spans(max(spans[-1].stop, shared_start(unanswered, whole)), ends[second:])
        return spans

    @contextmanager
    def editing_embeddings(self, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
        table = self.backbone.word_table(self.classifier.encoder).weight
        modules = [m for m in self.classifier.modules() if isinstance(m, nn.Embedding) and m.weight is table]
        if not modules:
            raise PibBenchError(f"Saliency does not apply: {self.backbone.info.name} has no embedding table.")
        with ExitStack() as stack:
            for module in modules:
                stack.enter_context(module.register_forward_hook(lambda _, __, output: edit(output)))
            yield

    @contextmanager
    def before_tuning(self) -> Iterator[None]:
        """Go back to the weights that fine-tuning started from. Inside, the backbone may be started anew."""
        tuned, self._weights = self._weights, {}
        try:
            self._start()
            yield
        finally:
            self._weights = tuned
            self._start()

    def _start(self) -> None:
        device = self.backbone.device
        with own_random_state(device):
            self.classifier = Learner(self._setup, 0).classifier.eval()
        stop_packing(self.backbone, self.classifier.encoder)
        table = self.backbone.word_table(self.classifier.encoder)
        self._trained_ids = self._trained_ids or table.ids
        with torch.no_grad():
            for name, saved in self._weights.items():
                if name.startswith("normalizer."):
                    setattr(self.classifier.normalizer, name.removeprefix("normalizer."), saved.to(device))
                elif (weight := self.classifier.get_parameter(name)) is table.weight:
                    places = torch.searchsorted(torch.tensor(table.ids), torch.tensor(self._trained_ids))
                    weight[places] = saved.to(device)
                else:
                    weight.copy_(saved)
