"""What each attention head does for a prediction, found by switching it off."""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor

from pib_bench.data.partitions import Partition
from pib_bench.data.tasks import Patterns, Task
from pib_bench.errors import PibBenchError
from pib_bench.explain.attention import Attention
from pib_bench.explain.carriers import carrier_notes, shares_on
from pib_bench.explain.options import TuningOptions
from pib_bench.explain.results import Head, Heads, Sentence
from pib_bench.explain.subject import Subject
from pib_bench.explain.tuned import Tuned
from pib_bench.files import StrPath
from pib_bench.models.backbone import TRIAL_TEXT, Backbone
from pib_bench.scoring import score, tally


def heads(
    model: StrPath, task: Patterns = None, *, rows: int = 25, **options: Unpack[TuningOptions]
) -> Heads:
    """Switch off each head in turn, on `rows` test rows of each partition."""
    subject = Subject(model, task, rows, options, _require_attention)
    tuned, sentences = subject.tuned, subject.sentences()
    texts = [" ".join(sentence.words) for sentence in sentences]
    margins = tuned.margins(texts)
    errors = _errors(sentences, margins)
    paid = [attention_by_word(tuned, sentence.words) for sentence in sentences]
    even = shares_on(sentences, [_even_attention(tuned, sentence.words) for sentence in sentences])
    found = []
    for layer, by_head in enumerate(paid[0]):
        for head in range(len(by_head)):
            with Attention(tuned.classifier.encoder, off=(layer, head)):
                ablated = tuned.margins(texts)
            found.append(
                Head(
                    layer=layer + 1,
                    head=head + 1,
                    error_change={
                        part: error - errors[part] for part, error in _errors(sentences, ablated).items()
                    },
                    mean_margin_shift=float((ablated - margins).abs().mean()),
                    attention=shares_on(sentences, [row[layer][head].tolist() for row in paid]),
                )
            )
    if not any(head.mean_margin_shift for head in found):
        raise PibBenchError(f"Switching off heads changes no score of {model}, so there is nothing to show.")
    return subject.deliver(
        Heads(**subject.heading(carrier_notes(sentences)), errors=errors, even_attention=even, heads=found)
    )


def attention_by_word(tuned: Tuned, words: Sequence[str]) -> list[Tensor]:
    """For each layer, (heads, words): the attention that a word gets, averaged over all tokens."""
    spans = tuned.word_spans(words)
    with Attention(tuned.classifier.encoder) as attention:
        tuned.margins([" ".join(words)])
    return [
        torch.stack([layer[0, :, :, span].sum(dim=2).mean(dim=1) for span in spans], dim=1)
        for layer in attention.weights
    ]


def _even_attention(tuned: Tuned, words: Sequence[str]) -> list[float]:
    """A decoder's early words get more, since more tokens see them."""
    (tokens,) = map(len, tuned.tokenize([" ".join(words)]))
    visible = torch.ones(tokens, tokens)
    visible = visible.tril() if tuned.backbone.info.kind == "decoder" else visible
    paid = (visible / visible.sum(dim=1, keepdim=True)).mean(dim=0)
    return [float(paid[span].sum()) for span in tuned.word_spans(words)]


def _errors(sentences: Sequence[Sentence], margins: Tensor) -> dict[Partition, float]:
    partitions = (sentence.partition for sentence in sentences)
    return score(tally(zip(partitions, (margins > 0).tolist(), strict=True))).errors


def _require_attention(_: Task, backbone: Backbone) -> None:
    ids = torch.tensor(backbone.tokenize([TRIAL_TEXT]))
    with torch.random.fork_rng(devices=[]):
        encoder = backbone.start(ids.unique().tolist()).to(backbone.device)
    with torch.no_grad(), Attention(encoder) as attention:
        encoder(ids, torch.ones_like(ids))
    if not attention.weights:
        raise PibBenchError(
            f"Head ablation does not apply: {backbone.info.name} has no attention over a whole text."
        )
