"""`explain saliency`: attribute a prediction to its words, by gradient norm and by integrated gradients."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.sentences import Sentence, Shares, feature_shares, normalize_scores

SALIENCY_ROWS = 20
# The numbers of integration steps to try, until the completeness gap is small enough.
_STEP_COUNTS = (16, 64, 256)
_MAX_COMPLETENESS_GAP = 0.05
_STEPS_PER_BATCH = 16
# The number of training texts whose embeddings are averaged for the baseline.
_BASELINE_TEXTS = 32


class SalientSentence(Sentence):
    """A test row with the saliency of each word for the predicted label.

    Attributes:
        gradient_norm: The norm of the margin's gradient with respect to each word's embeddings. The margin
            is the predicted label's logit minus the other label's.
        integrated_gradients: Each word's signed attribution. In theory, they sum to the margin on this text
            minus that on a baseline, in which the words' tokens are replaced by a mean embedding.
        completeness_gap: The error in that sum, as a fraction of the total absolute attribution.
    """

    gradient_norm: list[float]
    integrated_gradients: list[float]
    completeness_gap: float


class Saliency(TunedExplanation):
    """The result of `saliency`: how much each word matters to the predictions.

    Attributes:
        shares: The share of a text's absolute saliency that falls on the words of the shortcut (s) and of
            the right feature (t), averaged over the rows that have such words. The keys are `gradient_norm`,
            `integrated_gradients` and `uniform`, which is the chance baseline.
        sentences: Each test row, with the scores of its words.
    """

    method: Literal["saliency"] = "saliency"
    shares: dict[str, Shares]
    sentences: list[SalientSentence]


def measure_saliency(tuning: FineTuning) -> Saliency:
    """Score the words of each test row, and compute the share of the scores on each feature's words."""
    sentences = tuning.sentences()
    baseline = mean_embedding(tuning.classifier, tuning.job.train.texts[:_BASELINE_TEXTS])
    scored = [attribute(tuning.classifier, sentence, baseline) for sentence in sentences]
    scores_by_method = {
        "gradient_norm": [sentence.gradient_norm for sentence in scored],
        "integrated_gradients": [sentence.integrated_gradients for sentence in scored],
        "uniform": [[1.0] * len(sentence.words) for sentence in scored],
    }
    shares = {}
    for method, scores in scores_by_method.items():
        shares[method] = feature_shares(sentences, [normalize_scores(row) for row in scores])

    notes = tuning.notes_on(sentences)
    unconverged = sum(sentence.completeness_gap > _MAX_COMPLETENESS_GAP for sentence in scored)
    if unconverged:
        notes.append(
            f"In {unconverged} of {len(scored)} rows the integrated gradients miss their sum "
            f"by over {_MAX_COMPLETENESS_GAP:.0%}, even with {_STEP_COUNTS[-1]} steps."
        )
    return Saliency(**tuning.result_fields(notes), shares=shares, sentences=scored)


def mean_embedding(tuned: TunedClassifier, texts: Sequence[str]) -> Tensor:
    """Return the mean embedding of the texts' tokens, as the baseline for integrated gradients.

    A baseline of zeros would fail, because a model that normalises its input is discontinuous at zero.
    """
    token_embeddings = []
    for text in texts:
        _, embeddings = _embed(tuned, text)
        token_embeddings.append(embeddings.flatten(0, -2))
    return torch.cat(token_embeddings).mean(dim=0)


def attribute(tuned: TunedClassifier, sentence: Sentence, baseline_embedding: Tensor) -> SalientSentence:
    """Compute the gradient norm and the integrated gradients of each word of a sentence.

    The baseline is the sentence with every token of every word replaced by `baseline_embedding`.
    """
    # Imported here, because Captum takes seconds to load and the other methods do not need it.
    from captum.attr import IntegratedGradients

    ids, embeddings = _embed(tuned, sentence.text)
    # XLNet has the batch in the second dimension.
    is_batch_first = len(embeddings) == 1
    embeddings = embeddings.reshape(*ids.shape, -1)
    spans = tuned.word_spans(sentence.words, sentence.spaces)

    def predicted_margin(inputs: Tensor) -> Tensor:
        batch = ids.expand(len(inputs), -1)
        with tuned.editing_embeddings(lambda _: inputs if is_batch_first else inputs.transpose(0, 1)):
            logits: Tensor = tuned.classifier(batch, torch.ones_like(batch))
        return logits[:, sentence.prediction] - logits[:, 1 - sentence.prediction]

    baseline = embeddings.clone()
    for span in spans:
        baseline[:, span] = baseline_embedding
    with torch.enable_grad():
        margin = predicted_margin(embeddings.requires_grad_())
        (gradient,) = torch.autograd.grad(margin, embeddings)
        expected_sum = float((margin - predicted_margin(baseline)).detach())

    for steps in _STEP_COUNTS:
        attributions = IntegratedGradients(predicted_margin).attribute(
            embeddings, baseline, n_steps=steps, internal_batch_size=_STEPS_PER_BATCH
        )
        by_word = [float(attributions.detach()[0, span].sum()) for span in spans]
        # The gap is relative to the total absolute attribution, because the expected sum may be near 0.
        gap = abs(sum(by_word) - expected_sum) / max(sum(map(abs, by_word)), 1e-9)
        if gap <= _MAX_COMPLETENESS_GAP:
            break
    return SalientSentence(
        **sentence.model_dump(),
        gradient_norm=[float(gradient[0, span].norm()) for span in spans],
        integrated_gradients=by_word,
        completeness_gap=gap,
    )


def _embed(tuned: TunedClassifier, text: str) -> tuple[Tensor, Tensor]:
    """Return a text's token ids, and their embeddings with the dimensions in the model's own order."""
    ids = torch.tensor(tuned.tokenize([text]))
    recorded = []

    def record(embeddings: Tensor) -> Tensor:
        recorded.append(embeddings.clone())
        return embeddings

    with torch.no_grad(), tuned.editing_embeddings(record):
        tuned.classifier(ids, torch.ones_like(ids))
    return ids, recorded[0]
