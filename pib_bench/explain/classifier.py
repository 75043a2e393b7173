"""A fine-tuned classifier that can score any text, and the effect of an ablation on its predictions.

A text's margin is its logit for label 1 minus its logit for label 0. The prediction is 1 if it is positive.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from pib_bench.errors import PibBenchError
from pib_bench.explain.sentences import Sentence, join_words, text_layouts
from pib_bench.models.backbone import SAMPLE_TEXT, Backbone, Tokens, common_prefix_length
from pib_bench.models.encoder import TokenEncoder
from pib_bench.results.partitions import PAIR_SEPARATOR, Partition, confusion_by_partition, score_confusion
from pib_bench.stats.estimates import Estimate
from pib_bench.stats.proportions import estimate_proportion
from pib_bench.training.learner import (
    DivergedError,
    Learner,
    Setup,
    Weights,
    preserve_random_state,
    require_finite,
)
from pib_bench.training.micro_batches import map_micro_batches

# Takes token ids and their attention mask, and returns logits.
Forward = Callable[[Tensor, Tensor], Tensor]
# Takes texts, and returns the margin of each.
MarginFunction = Callable[[Sequence[str]], Tensor]


class TunedClassifier:
    """A fine-tuned classifier that can score any text.

    Training keeps only the embeddings of the tokens in its data. When a text has other tokens, the classifier
    is rebuilt with their embeddings added, so tokenize every text before you attach hooks to it.

    Args:
        setup: The backbone, hyperparameters and vocabulary of the fine-tuning run.
        weights: The parameters and normalisation statistics at the end of that run.
        punctuation: The mark that ends each of the task's sentences, if there is one.

    Attributes:
        backbone: The pretrained model and its tokenizer.
        classifier: The torch module, in evaluation mode, which maps token ids and their mask to logits.
    """

    def __init__(self, setup: Setup, weights: Weights, punctuation: str) -> None:
        self._punctuation = punctuation
        self.backbone = setup.backbone
        # The weights include the normaliser's statistics, so the rows that they came from are not needed.
        self._setup = replace(setup, reference=[])
        self._weights = weights
        self._known_tokens = set(setup.vocabulary)
        self._trained_token_ids: Sequence[int] = ()
        self._rebuild()

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's token ids, and rebuild the classifier if it lacks any of their embeddings."""
        rows = self.backbone.tokenize(texts)
        new_tokens = {token for row in rows for token in row} - self._known_tokens
        if new_tokens:
            self._known_tokens |= new_tokens
            self._setup = replace(self._setup, vocabulary=[*self._setup.vocabulary, *sorted(new_tokens)])
            self._rebuild()
        return rows

    def margins(self, texts: Sequence[str], forward: Forward | None = None) -> Tensor:
        """Return each text's logit for label 1 minus its logit for label 0.

        Args:
            texts: The texts to score.
            forward: A function to call on each micro-batch in place of the classifier's own forward pass.
        """
        rows = self.tokenize(texts)
        try:
            with torch.no_grad():
                logits = map_micro_batches(
                    forward or self.classifier, rows, self.backbone, self._setup.micro_batch_tokens
                )
            logits = require_finite(logits).cpu()
        except DivergedError as error:
            raise PibBenchError(f"{self.backbone.info.name} gives scores that are not finite.") from error
        return logits[:, 1] - logits[:, 0]

    def predict(self, texts: Sequence[str]) -> list[int]:
        """Return each text's predicted label, 0 or 1."""
        return (self.margins(texts) > 0).long().tolist()

    def sample_ids(self) -> Tensor:
        """Return the token ids of a fixed sample sentence, as a batch of one row."""
        return torch.tensor(self.tokenize([SAMPLE_TEXT]))

    def word_spans(
        self, words: Sequence[str], spaces: Sequence[str] = (), punctuation: str | None = None
    ) -> list[slice]:
        """Return the slice of tokens that belongs to each word, by tokenizing longer and longer prefixes.

        Special tokens and a final `punctuation` belong to no word. That mark draws much attention, which
        would otherwise be credited to the last word. Any other punctuation counts as a word or part of one.
        The tokens of whitespace belong to the next word of their text, if it has one.

        Args:
            words: The words of a text, or of a pair of texts.
            spaces: The whitespace before each word, and then any after the last. By default, single spaces.
            punctuation: The mark that ends the sentence. By default, that of the task that was trained on.
        """
        (full_tokens,) = self.tokenize([join_words(words, spaces)])
        if punctuation is None:
            punctuation = self._punctuation
        # The empty text has only the special tokens that the tokenizer adds.
        special_tokens, single_text_tokens = self.backbone.tokenize(["", " ".join(words)])
        leading_count = common_prefix_length(special_tokens, single_text_tokens)
        trailing_count = len(special_tokens) - leading_count

        spans: list[slice] = []
        for side, layout in enumerate(text_layouts(len(words), spaces)):
            if not layout.positions:
                continue
            prefix = ""
            start = leading_count
            if side > 0:
                # Skip the first text, and the separator tokens between the two.
                prefix = join_words(words, spaces).partition(PAIR_SEPARATOR)[0] + PAIR_SEPARATOR
                (first_text_tokens,) = self.backbone.tokenize([prefix])
                start = max(
                    spans[-1].stop if spans else 0, common_prefix_length(first_text_tokens, full_tokens)
                )
            prefixes = []
            for position in layout.positions:
                if position == layout.positions[0]:
                    prefix += layout.leading
                else:
                    prefix += spaces[position] if spaces else " "
                is_last = position == layout.positions[-1]
                prefix += words[position].removesuffix(punctuation) if is_last else words[position]
                prefixes.append(prefix)
            ends = [
                min(len(tokens), len(full_tokens)) - trailing_count
                for tokens in self.backbone.tokenize(prefixes)
            ]
            spans += _consecutive_spans(start, ends)
        return spans

    @contextmanager
    def editing_embeddings(self, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Replace the output of the word embedding layer with `edit(output)` inside the `with` block."""
        table = self.backbone.token_embeddings(self.classifier.encoder).weight
        embedding_layers = [
            module
            for module in self.classifier.modules()
            if isinstance(module, nn.Embedding) and module.weight is table
        ]
        if not embedding_layers:
            raise PibBenchError(f"Saliency does not apply: {self.backbone.info.name} has no embedding table.")
        with ExitStack() as hooks:
            for layer in embedding_layers:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: edit(output)))
            yield

    @contextmanager
    def before_tuning(self) -> Iterator[None]:
        """Use the weights from before fine-tuning inside the `with` block.

        The classifier is rebuilt on exit, so the block may also start another encoder from the backbone.
        """
        tuned_weights = self._weights
        self._weights = {}
        try:
            self._rebuild()
            yield
        finally:
            self._weights = tuned_weights
            self._rebuild()

    def _rebuild(self) -> None:
        """Build the classifier for the current vocabulary, and load the saved weights into it."""
        device = self.backbone.device
        with preserve_random_state(device):
            self.classifier = Learner(self._setup, 0).classifier.eval()
        disable_packing(self.backbone, self.classifier.encoder)
        embeddings = self.backbone.token_embeddings(self.classifier.encoder)
        if not self._trained_token_ids:
            self._trained_token_ids = embeddings.ids
        with torch.no_grad():
            for name, saved in self._weights.items():
                if name.startswith("normalizer."):
                    setattr(self.classifier.normalizer, name.removeprefix("normalizer."), saved.to(device))
                    continue
                parameter = self.classifier.get_parameter(name)
                if parameter is embeddings.weight:
                    # The saved matrix has rows only for the tokens that training knew.
                    rows = torch.searchsorted(
                        torch.tensor(embeddings.ids), torch.tensor(self._trained_token_ids)
                    )
                    parameter[rows] = saved.to(device)
                else:
                    parameter.copy_(saved)


def disable_packing(backbone: Backbone, encoder: nn.Module) -> None:
    """Turn off sequence packing, so that hooks inside the model see one text in each row of a batch."""
    backbone.max_packed_length = 0
    if isinstance(encoder, TokenEncoder):
        encoder.packing = None


def _consecutive_spans(start: int, ends: Sequence[int]) -> list[slice]:
    """Return slices that follow each other from `start`, and stop at each of the `ends`."""
    # A longer prefix can have fewer tokens if punctuation merges with the word before it, hence the maximum.
    boundaries = accumulate([start, *ends], max)
    return [slice(left, right) for left, right in pairwise(boundaries)]


class Effect(BaseModel):
    """What an ablation of the model, or an edit of its input, does to the predictions.

    Attributes:
        errors: The error rate in each partition afterwards.
        changed: The fraction of predictions that changed, with its 95% confidence interval.
        mean_margin_shift: The mean absolute change in the margin, which is logit 1 minus logit 0.
    """

    errors: dict[Partition, float]
    changed: Estimate
    mean_margin_shift: float


def partition_errors(sentences: Sequence[Sentence], margins: Tensor) -> dict[Partition, float]:
    """Return the error rate in each partition, given each sentence's margin (logit 1 minus logit 0)."""
    partitions = [sentence.partition for sentence in sentences]
    predictions = (margins > 0).tolist()
    return score_confusion(confusion_by_partition(zip(partitions, predictions, strict=True))).errors


def measure_effect(sentences: Sequence[Sentence], margins_before: Tensor, margins_after: Tensor) -> Effect:
    """Compare the sentences' margins (logit 1 minus logit 0) before and after an ablation or an edit."""
    prediction_changed = (margins_before > 0) != (margins_after > 0)
    return Effect(
        errors=partition_errors(sentences, margins_after),
        changed=estimate_proportion(prediction_changed.tolist()),
        mean_margin_shift=float((margins_after - margins_before).abs().mean()),
    )
