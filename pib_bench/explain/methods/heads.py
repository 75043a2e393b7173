"""What each attention head does for a prediction, found by switching it off."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType
from torch import Tensor

from pib_bench._util.formatting import format_optional
from pib_bench._util.keywords import takes_options
from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import PibBenchError
from pib_bench.explain.attention import Attention
from pib_bench.explain.carriers import Sentence, Shares, shares_on
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.effects import errors_of
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.taps import trial_encoder
from pib_bench.explain.words import joined
from pib_bench.models.backbone import Backbone
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table
from pib_bench.results.partitions import Partition
from pib_bench.tasks.task import Task

_HEADS_SHOWN = 12


class Head(BaseModel):
    """What one head does. Layers and heads count from 1, and the margin is logit 1 less logit 0."""

    layer: int
    head: int
    error_change: dict[Partition, float]
    mean_margin_shift: float
    attention: Shares


class Heads(TunedExplanation):
    """What switching off each attention head does to the predictions."""

    method: Literal["heads"] = "heads"
    # With every head on, on the rows that were used.
    errors: dict[Partition, float]
    # What a head would pay if it attended evenly to every token that it may see.
    even_attention: Shares
    heads: list[Head]

    def report(self) -> Iterator[RenderableType]:
        attends = ("attends to s", "to t")[: len(self.features)]
        rows = table("layer", "head", *self.errors, "margin shift", *attends, text_columns=0)
        shown = sorted(self.heads, key=lambda head: -head.mean_margin_shift)[:_HEADS_SHOWN]
        for head in shown:
            changes = (f"{100 * change:+.0f}" for change in head.error_change.values())
            paid = (format_optional(getattr(head.attention, feature), ".0%") for feature in self.features)
            rows.add_row(str(head.layer), str(head.head), *changes, f"{head.mean_margin_shift:.2f}", *paid)
        even = " and ".join(
            f"{share:.0%} to {feature} words" for feature, share in self.even_attention if share is not None
        )
        yield rows
        yield (
            f"\nThe change in error, in points, without each of the {len(shown)} heads "
            f"of {len(self.heads)} that move the scores most."
            + (even and f" A head that attended evenly would pay {even}.")
        )

    def conclusion(self) -> list[str]:
        top = max(self.heads, key=lambda head: head.mean_margin_shift)
        most = max(abs(change) for head in self.heads for change in head.error_change.values())
        errors = (
            f"Without any one head, an error changes by at most {100 * most:.0f} points."
            if most
            else "No single head changes an error."
        )
        return [
            f"Head {top.head} of layer {top.layer} moves the scores most. {errors}",
            "Heads can stand in for each other, so a small change does not show that one is idle. "
            "This is one fine-tuning: another seed may differ.",
        ]

    def draw(self) -> Figure:
        figure = Figure((9, 5.2))
        changes = {
            f"{partition} error, head off": [100 * head.error_change[partition] for head in self.heads]
            for partition in self.errors
        }
        paid = {
            f"attention to {feature} words": [100 * getattr(head.attention, feature) for head in self.heads]
            for feature in "st"
            if getattr(self.heads[0].attention, feature) is not None
        }
        reach = max(10, *(abs(value) for values in changes.values() for value in values))
        panels = list(figure.subplots(2, 3).flat)
        shape = max(head.layer for head in self.heads), max(head.head for head in self.heads)
        for axes, (title, values) in zip(panels, (changes | paid).items(), strict=False):
            grid = np.full(shape, math.nan)
            for head, value in zip(self.heads, values, strict=True):
                grid[head.layer - 1, head.head - 1] = value
            scale: dict[str, Any] = (
                {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
                if title in changes
                else {"cmap": "Greys", "vmin": 0}
            )
            image = axes.imshow(
                grid, origin="lower", extent=(0.5, shape[1] + 0.5, 0.5, shape[0] + 0.5), **scale
            )
            figure.colorbar(image, ax=axes, label="change in points" if title in changes else "%", shrink=0.8)
            axes.set(title=title, xlabel="Head", ylabel="Layer", aspect="auto")
            axes.locator_params(integer=True)
        for unused in panels[len(changes | paid) :]:
            unused.remove()
        return figure


@takes_options(TunedOptions)
def heads(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 25,
    **options: Unpack[TunedOptions],
) -> Heads:
    """Fine-tune a model, and switch off each of its attention heads in turn.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many test rows of each partition to use.

    Returns:
        Each head's effect on the errors and scores, and its attention to the words of s and t.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad, or the model has no attention.
    """
    tuning = FineTuning(model, task, rows, options, require_attention)
    return tuning.output.deliver(measure_heads(tuning))


def measure_heads(tuning: FineTuning) -> Heads:
    tuned, sentences = tuning.classifier, tuning.sentences()
    texts = [sentence.text for sentence in sentences]
    margins = tuned.margins(texts)
    errors = errors_of(sentences, margins)
    paid = [attention_by_word(tuned, sentence.words, sentence.spaces) for sentence in sentences]
    even = shares_on(sentences, [_even_attention(tuned, sentence) for sentence in sentences])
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
                        part: error - errors[part] for part, error in errors_of(sentences, ablated).items()
                    },
                    mean_margin_shift=float((ablated - margins).abs().mean()),
                    attention=shares_on(sentences, [row[layer][head].tolist() for row in paid]),
                )
            )
    if not any(head.mean_margin_shift for head in found):
        model = tuned.backbone.info.name
        raise PibBenchError(f"Switching off heads changes no score of {model}, so there is nothing to show.")
    fields = tuning.common_fields(tuning.notes(sentences))
    return Heads(**fields, errors=errors, even_attention=even, heads=found)


def attention_by_word(
    tuned: TunedClassifier, words: Sequence[str], spaces: Sequence[str] = ()
) -> list[Tensor]:
    """Return for each layer, as (heads, words), the attention that a word gets, averaged over all tokens."""
    spans = tuned.word_spans(words, spaces)
    with Attention(tuned.classifier.encoder) as attention:
        tuned.margins([joined(words, spaces)])
    return [
        torch.stack([layer[0, :, :, span].sum(dim=2).mean(dim=1) for span in spans], dim=1)
        for layer in attention.weights
    ]


def _even_attention(tuned: TunedClassifier, sentence: Sentence) -> list[float]:
    """Return what each word would get from a head that attends evenly. A decoder's early words get more."""
    (tokens,) = map(len, tuned.tokenize([sentence.text]))
    visible = torch.ones(tokens, tokens)
    visible = visible.tril() if tuned.backbone.info.kind == "decoder" else visible
    paid = (visible / visible.sum(dim=1, keepdim=True)).mean(dim=0)
    return [float(paid[span].sum()) for span in tuned.word_spans(sentence.words, sentence.spaces)]


def require_attention(_: Task, backbone: Backbone) -> None:
    encoder, ids = trial_encoder(backbone)
    with torch.no_grad(), Attention(encoder) as attention:
        encoder(ids, torch.ones_like(ids))
    if not attention.weights:
        raise PibBenchError(
            f"Head ablation does not apply: {backbone.info.name} has no attention over a whole text."
        )
