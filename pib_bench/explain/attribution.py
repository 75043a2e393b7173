"""Saliency: how much each word matters to a prediction, by its gradients."""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor

from pib_bench.data.tasks import Patterns
from pib_bench.explain.carriers import as_shares, carrier_notes, shares_on
from pib_bench.explain.options import TuningOptions
from pib_bench.explain.results import Saliency, SalientSentence, Sentence
from pib_bench.explain.subject import Subject
from pib_bench.explain.tuned import Tuned
from pib_bench.files import StrPath

# More steps are taken until the attributions add up, as they must.
_STEPS = (16, 64, 256)
_TOLERATED_GAP = 0.05
_STEPS_AT_ONCE = 16
_BASELINE_ROWS = 32


def saliency(
    model: StrPath, task: Patterns = None, *, rows: int = 20, **options: Unpack[TuningOptions]
) -> Saliency:
    """Gradient norms and integrated gradients by word, on `rows` test rows of each partition."""
    subject = Subject(model, task, rows, options)
    sentences = subject.sentences()
    baseline = mean_embedding(subject.tuned, subject.job.train.texts[:_BASELINE_ROWS])
    salient = [attribute(subject.tuned, sentence, baseline) for sentence in sentences]
    scores = {
        "gradient_norm": [row.gradient_norm for row in salient],
        "integrated_gradients": [row.integrated_gradients for row in salient],
        "uniform": [[1.0] * len(row.words) for row in salient],
    }
    notes = carrier_notes(sentences)
    if unsettled := sum(row.completeness_gap > _TOLERATED_GAP for row in salient):
        notes.append(
            f"In {unsettled} of {len(salient)} rows the integrated gradients miss their sum "
            f"by over {_TOLERATED_GAP:.0%}, even with {_STEPS[-1]} steps."
        )
    shares = {name: shares_on(sentences, list(map(as_shares, found))) for name, found in scores.items()}
    return subject.deliver(Saliency(**subject.heading(notes), shares=shares, sentences=salient))


def mean_embedding(tuned: Tuned, texts: Sequence[str]) -> Tensor:
    """The baseline. Zeros would not do: a model that normalises its input jumps as it leaves them."""
    return torch.cat([_embeddings(tuned, text)[1].flatten(0, -2) for text in texts]).mean(dim=0)


def attribute(tuned: Tuned, sentence: Sentence, baseline_word: Tensor) -> SalientSentence:
    # Imported here, since it takes seconds to load and the other explanations do without it.
    from captum.attr import IntegratedGradients

    ids, embedded = _embeddings(tuned, " ".join(sentence.words))
    # XLNet holds the batch second.
    batch_first, embedded = len(embedded) == 1, embedded.reshape(*ids.shape, -1)
    spans = tuned.word_spans(sentence.words)

    def margin(inputs: Tensor) -> Tensor:
        batch = ids.expand(len(inputs), -1)
        with tuned.editing_embeddings(lambda _: inputs if batch_first else inputs.transpose(0, 1)):
            logits: Tensor = tuned.classifier(batch, torch.ones_like(batch))
        return logits[:, sentence.prediction] - logits[:, 1 - sentence.prediction]

    baseline = embedded.clone()
    baseline[:, spans[0].start : spans[-1].stop] = baseline_word
    with torch.enable_grad():
        own_margin = margin(embedded.requires_grad_())
        (gradient,) = torch.autograd.grad(own_margin, embedded)
        rise = float((own_margin - margin(baseline)).detach())
    for steps in _STEPS:
        integrated = IntegratedGradients(margin).attribute(
            embedded, baseline, n_steps=steps, internal_batch_size=_STEPS_AT_ONCE
        )
        by_word = [float(integrated.detach()[0, span].sum()) for span in spans]
        # Against the attributions' whole size, since the margin's rise may be near 0.
        if (gap := abs(sum(by_word) - rise) / max(sum(map(abs, by_word)), 1e-9)) <= _TOLERATED_GAP:
            break
    return SalientSentence(
        **sentence.model_dump(),
        gradient_norm=[float(gradient[0, span].norm()) for span in spans],
        integrated_gradients=by_word,
        completeness_gap=gap,
    )


def _embeddings(tuned: Tuned, text: str) -> tuple[Tensor, Tensor]:
    """The ids, and their embeddings in the model's own layout."""
    ids, seen = torch.tensor(tuned.tokenize([text])), []

    def keep(embedded: Tensor) -> Tensor:
        seen.append(embedded.clone())
        return embedded

    with torch.no_grad(), tuned.editing_embeddings(keep):
        tuned.classifier(ids, torch.ones_like(ids))
    return ids, seen[0]
