"""`explain heads`: zero each attention head's output in turn, and measure the effect on the predictions."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor

from pib_bench.errors import PibBenchError
from pib_bench.explain.classifier import TunedClassifier, partition_errors
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.hooks import AttentionInterceptor, start_sample_encoder
from pib_bench.explain.sentences import Sentence, Shares, feature_shares, join_words
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import Partition
from pib_bench.tasks.task import Task

HEADS_ROWS = 25


class Head(BaseModel):
    """The effect of ablating one attention head, and where that head attends.

    Attributes:
        layer: The layer's number, from 1.
        head: The head's number within the layer, from 1.
        error_change: The change in each partition's error rate without the head.
        mean_margin_shift: The mean absolute change in the margin, which is logit 1 minus logit 0.
        attention: The share of its attention that goes to the words of the shortcut (s) and of the right
            feature (t). It is averaged over the query tokens, and over the rows that have such words.
    """

    layer: int
    head: int
    error_change: dict[Partition, float]
    mean_margin_shift: float
    attention: Shares


class Heads(TunedExplanation):
    """The result of `heads`: what ablating each attention head does to the predictions.

    Attributes:
        errors: Each partition's error rate on the rows used, with no head ablated.
        even_attention: The attention that each feature's words would get from a head that attends uniformly
            to every token that it can see.
        heads: The result for each head.
    """

    method: Literal["heads"] = "heads"
    errors: dict[Partition, float]
    even_attention: Shares
    heads: list[Head]

    @property
    def largest_error_change(self) -> float:
        """The largest absolute change in any partition's error rate that ablating a single head causes."""
        return max(abs(change) for head in self.heads for change in head.error_change.values())


def require_attention(_: Task, backbone: Backbone) -> None:
    """Raise `PibBenchError` unless the model has attention layers that span a whole text."""
    encoder, ids = start_sample_encoder(backbone)
    with torch.no_grad(), AttentionInterceptor(encoder) as attention:
        encoder(ids, torch.ones_like(ids))
    if not attention.weights:
        raise PibBenchError(
            f"Head ablation does not apply: {backbone.info.name} has no attention over a whole text."
        )


def measure_heads(tuning: FineTuning) -> Heads:
    """Ablate each head in turn, and measure how much it attends to each feature's words."""
    tuned = tuning.classifier
    sentences = tuning.sentences()
    texts = [sentence.text for sentence in sentences]
    margins = tuned.margins(texts)
    errors = partition_errors(sentences, margins)
    attention = [attention_by_word(tuned, sentence.words, sentence.spaces) for sentence in sentences]
    uniform_attention = [_uniform_attention(tuned, sentence) for sentence in sentences]

    heads = []
    for layer, layer_attention in enumerate(attention[0]):
        for head in range(len(layer_attention)):
            with AttentionInterceptor(tuned.classifier.encoder, ablated_head=(layer, head)):
                ablated_margins = tuned.margins(texts)
            ablated_errors = partition_errors(sentences, ablated_margins)
            head_attention = [by_layer[layer][head].tolist() for by_layer in attention]
            heads.append(
                Head(
                    layer=layer + 1,
                    head=head + 1,
                    error_change={
                        partition: error - errors[partition] for partition, error in ablated_errors.items()
                    },
                    mean_margin_shift=float((ablated_margins - margins).abs().mean()),
                    attention=feature_shares(sentences, head_attention),
                )
            )
    if not any(head.mean_margin_shift for head in heads):
        model = tuned.backbone.info.name
        raise PibBenchError(f"Switching off heads changes no score of {model}, so there is nothing to show.")
    return Heads(
        **tuning.result_fields(tuning.notes_on(sentences)),
        errors=errors,
        even_attention=feature_shares(sentences, uniform_attention),
        heads=heads,
    )


def attention_by_word(
    tuned: TunedClassifier, words: Sequence[str], spaces: Sequence[str] = ()
) -> list[Tensor]:
    """Return the attention that each word receives, averaged over queries, as (heads, words) per layer."""
    spans = tuned.word_spans(words, spaces)
    with AttentionInterceptor(tuned.classifier.encoder) as attention:
        tuned.margins([join_words(words, spaces)])
    by_layer = []
    for weights in attention.weights:
        by_word = [weights[0, :, :, span].sum(dim=2).mean(dim=1) for span in spans]
        by_layer.append(torch.stack(by_word, dim=1))
    return by_layer


def _uniform_attention(tuned: TunedClassifier, sentence: Sentence) -> list[float]:
    """Return the attention that each word gets from a uniform head. A causal mask favours the early words."""
    (tokens,) = tuned.tokenize([sentence.text])
    visible = torch.ones(len(tokens), len(tokens))
    if tuned.backbone.info.kind == "decoder":
        visible = visible.tril()
    by_token = (visible / visible.sum(dim=1, keepdim=True)).mean(dim=0)
    return [float(by_token[span].sum()) for span in tuned.word_spans(sentence.words, sentence.spaces)]
