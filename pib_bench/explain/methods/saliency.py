"""Saliency: how much each word matters to a prediction, by its gradients."""

from collections.abc import Iterator, Sequence
from typing import Literal, Unpack

import torch
from matplotlib.figure import Figure
from rich.console import RenderableType
from rich.text import Text
from torch import Tensor

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench._util.keywords import takes_options
from pib_bench.config import Patterns, TunedOptions
from pib_bench.explain.bars import feature_bars
from pib_bench.explain.carriers import FEATURE_NAMES, Sentence, Shares, as_shares, first_of_each, shares_on
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.shading import DRAWN_WORDS, shade, width_of
from pib_bench.explain.words import around, excerpt
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table

# More steps are taken until the attributions add up, as they must.
_STEPS = (16, 64, 256)
_TOLERATED_GAP = 0.05
_STEPS_AT_ONCE = 16
_BASELINE_ROWS = 32
SALIENCY_NAMES = {
    "gradient_norm": "gradient norm",
    "integrated_gradients": "integrated gradients",
    "uniform": "all words alike",
}
# Of a user's text, around its strongest word.
_PRINTED_WORDS = 30


class SalientSentence(Sentence):
    """Each word's scores. Integrated gradients are signed, and add up to the margin less the baseline's."""

    gradient_norm: list[float]
    integrated_gradients: list[float]
    completeness_gap: float

    def shaded(self, most: int) -> list[tuple[str, float]]:
        """List the words to show, each with its strength from 0 to 1."""
        shares, size = as_shares(self.integrated_gradients), len(self.words)
        shown = around(shares.index(top := max(shares)), size, most if self.place else size)
        found = excerpt(self.words, self.spaces, shown)
        return [(word, 0 if place is None else shares[place] / top) for place, word in found]


class Saliency(TunedExplanation):
    """How much of a prediction's saliency lies on the words that carry s and t."""

    method: Literal["saliency"] = "saliency"
    # Under gradient_norm, integrated_gradients, and uniform: every word alike.
    shares: dict[str, Shares]
    sentences: list[SalientSentence]

    def report(self) -> Iterator[RenderableType]:
        rows = table("share by", *(f"on {feature} words" for feature in self.features))
        for name, shares in self.shares.items():
            found = (format_optional(getattr(shares, feature), ".0%") for feature in self.features)
            rows.add_row(SALIENCY_NAMES[name], *found)
        examples = table(
            "partition", "says", "integrated gradients, with the [strongest] word", text_columns=3
        )
        for row in first_of_each(self.sentences):
            examples.add_row(row.partition, self.label(row.prediction), _highlighted(row))
        yield from (rows, "", examples)

    def conclusion(self) -> list[str]:
        said = [
            f"In {pluralize(rows, 'test row')} with words of {FEATURE_NAMES[feature]}, those are "
            f"{getattr(self.shares['uniform'], feature):.0%} of the text and get "
            f"{getattr(self.shares['integrated_gradients'], feature):.0%} of the integrated gradients."
            for feature in self.features
            if (rows := sum(bool(getattr(row, f"{feature}_positions")) for row in self.sentences))
        ]
        meaning = "The further the second share is above the first, the more the model seems to lean on them."
        found = (
            " ".join([*said, meaning]) if said else "No word is known to carry a feature: see the examples."
        )
        return [found, f"Saliency is a hint. {self.basis(len(self.sentences))}"]

    def draw(self) -> Figure:
        rows = first_of_each(self.sentences)
        said = max(len(self.label(row.prediction)) for row in rows)
        openings = [f"{row.partition:<7} {self.label(row.prediction):<{said}}  " for row in rows]
        lines = [row.shaded(DRAWN_WORDS) for row in rows]
        width = width_of(openings, lines)
        figure = Figure((width, 2.9 + 0.28 * len(rows)))
        grid = figure.add_gridspec(2, height_ratios=[0.3 + 0.28 * len(rows), 2.3])
        text, shares = (figure.add_subfigure(grid[part]).subplots() for part in range(2))
        text.set_title("Partition, prediction, and integrated gradients by word")
        shade(text, width, openings, lines)
        found = [(share.s, share.t) for share in self.shares.values()]
        feature_bars(shares, [SALIENCY_NAMES[name] for name in self.shares], found, self.features)
        shares.set_xlabel("Share of a sentence's saliency")
        return figure


@takes_options(TunedOptions)
def saliency(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 20,
    **options: Unpack[TunedOptions],
) -> Saliency:
    """Fine-tune a model, and score how much each word matters to its predictions.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many test rows of each partition to use.

    Returns:
        Gradient norms and integrated gradients by word, and their shares on s and t.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad, or the model has no embedding table.
    """
    tuning = FineTuning(model, task, rows, options)
    return tuning.output.deliver(measure_saliency(tuning))


def measure_saliency(tuning: FineTuning) -> Saliency:
    sentences = tuning.sentences()
    baseline = mean_embedding(tuning.classifier, tuning.job.train.texts[:_BASELINE_ROWS])
    salient = [attribute(tuning.classifier, sentence, baseline) for sentence in sentences]
    scores = {
        "gradient_norm": [row.gradient_norm for row in salient],
        "integrated_gradients": [row.integrated_gradients for row in salient],
        "uniform": [[1.0] * len(row.words) for row in salient],
    }
    notes = tuning.notes(sentences)
    if unsettled := sum(row.completeness_gap > _TOLERATED_GAP for row in salient):
        notes.append(
            f"In {unsettled} of {len(salient)} rows the integrated gradients miss their sum "
            f"by over {_TOLERATED_GAP:.0%}, even with {_STEPS[-1]} steps."
        )
    shares = {name: shares_on(sentences, list(map(as_shares, found))) for name, found in scores.items()}
    return Saliency(**tuning.common_fields(notes), shares=shares, sentences=salient)


def mean_embedding(tuned: TunedClassifier, texts: Sequence[str]) -> Tensor:
    """Average the texts' embeddings, as the baseline.

    Zeros would not do: a model that normalises its input jumps as it leaves them.
    """
    return torch.cat([_embeddings(tuned, text)[1].flatten(0, -2) for text in texts]).mean(dim=0)


def attribute(tuned: TunedClassifier, sentence: Sentence, baseline_word: Tensor) -> SalientSentence:
    # Imported here, since it takes seconds to load and the other explanations do without it.
    from captum.attr import IntegratedGradients

    ids, embedded = _embeddings(tuned, sentence.text)
    # XLNet holds the batch second.
    batch_first, embedded = len(embedded) == 1, embedded.reshape(*ids.shape, -1)
    spans = tuned.word_spans(sentence.words, sentence.spaces)

    def margin(inputs: Tensor) -> Tensor:
        batch = ids.expand(len(inputs), -1)
        with tuned.editing_embeddings(lambda _: inputs if batch_first else inputs.transpose(0, 1)):
            logits: Tensor = tuned.classifier(batch, torch.ones_like(batch))
        return logits[:, sentence.prediction] - logits[:, 1 - sentence.prediction]

    baseline = embedded.clone()
    for span in spans:
        baseline[:, span] = baseline_word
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


def _embeddings(tuned: TunedClassifier, text: str) -> tuple[Tensor, Tensor]:
    """Return a text's ids, and their embeddings in the model's own layout."""
    ids, seen = torch.tensor(tuned.tokenize([text])), []

    def keep(embedded: Tensor) -> Tensor:
        seen.append(embedded.clone())
        return embedded

    with torch.no_grad(), tuned.editing_embeddings(keep):
        tuned.classifier(ids, torch.ones_like(ids))
    return ids, seen[0]


def _highlighted(row: SalientSentence) -> Text:
    parts = []
    for word, strength in row.shaded(_PRINTED_WORDS):
        style = f"black on rgb(255,{255 - round(90 * strength)},{255 - round(220 * strength)})"
        parts.append(Text(f"[{word}]" if strength == 1 else word, style))
    return Text(" ").join(parts)
