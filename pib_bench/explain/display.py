"""Explanations in words and tables."""

from collections.abc import Iterator, Sequence
from functools import singledispatch
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from pib_bench.data.partitions import PARTITIONS
from pib_bench.explain.carriers import as_shares
from pib_bench.explain.results import (
    Explanation,
    Heads,
    Layers,
    Pairs,
    Perturbation,
    Reduction,
    Saliency,
    Sentence,
    TunedExplanation,
)
from pib_bench.terminal import figure, percent, table

Row = TypeVar("Row", bound=Sentence)
Parts = Iterator[RenderableType]
SALIENCY_NAMES = {
    "gradient_norm": "gradient norm",
    "integrated_gradients": "integrated gradients",
    "uniform": "all words alike",
}
_HEADS_SHOWN = 12


def title_of(result: Explanation) -> str:
    title = f"{result.model}{' (random)' if result.random_init else ''} on {result.source}"
    if not isinstance(result, TunedExplanation):
        return title
    return f"{title}, rate {percent(result.tuning.rate)}{', with LoRA' if result.tuning.lora_rank else ''}"


def first_of_each(sentences: Sequence[Row], count: int = 2) -> list[Row]:
    return [row for part in PARTITIONS for row in [row for row in sentences if row.partition == part][:count]]


def report_of(result: Explanation) -> Group:
    opening = [title_of(result)]
    if isinstance(result, TunedExplanation):
        errors = ", ".join(f"{partition} {error:.0%}" for partition, error in result.tuning.errors.items())
        opening.append(f"Fine-tuned at a learning rate of {result.tuning.learning_rate:g}. Errors: {errors}.")
    return Group(*opening, "", *_body(result), *result.notes)


@singledispatch
def _body(result: Explanation) -> Parts:
    raise TypeError(result.method)


@_body.register
def _pairs(result: Pairs) -> Parts:
    rows = table("task", "depth", "pairs", "accuracy", text_columns=2)
    for group in result.accuracies:
        names = (group.task, "all") if group.depth is None else ("", str(group.depth))
        rows.add_row(*names, f"{group.pairs:,}", f"{group.accuracy:.1%}")
    yield rows
    yield f"\nBy {result.scoring}, it prefers the acceptable sentence in {result.accuracy:.1%} of the pairs."


@_body.register
def _layers(result: Layers) -> Parts:
    columns = ("MDL(s)", "MDL(t)", "control")
    models = [layers for layers in (result.layers, result.random_layers) if layers]
    rows = table("layer", *columns, *(f"random: {name}" for name in columns if result.random_layers))
    for codes in zip(*models, strict=True):
        bits = (value for code in codes for value in (code.mdl_s_bits, code.mdl_t_bits, code.control_bits))
        rows.add_row(str(codes[0].layer), *(f"{value:.0f}" for value in bits))
    yield rows
    yield f"\nIn bits, where guessing costs {result.uniform_bits}. Layer 0 is the embeddings."


@_body.register
def _saliency(result: Saliency) -> Parts:
    rows = table("share by", "on s words", "on t words")
    for name, shares in result.shares.items():
        rows.add_row(SALIENCY_NAMES[name], figure(shares.s, ".0%"), figure(shares.t, ".0%"))
    examples = table("partition", "says", "integrated gradients, with the [strongest] word", text_columns=3)
    for row in first_of_each(result.sentences):
        examples.add_row(
            row.partition, str(row.prediction), _highlighted(row.words, row.integrated_gradients)
        )
    yield from (rows, "", examples)


@_body.register
def _reduction(result: Reduction) -> Parts:
    rows = table("partition", "words left", "only s words", "only t words")
    for left in result.remains:
        rows.add_row(
            left.partition,
            f"{left.mean_words_left:.1f}",
            figure(left.only_s, ".0%"),
            figure(left.only_t, ".0%"),
        )
    examples = table("partition", "says", "the words [left]", text_columns=3)
    for row in first_of_each(result.sentences):
        words = (f"[{word}]" if place in row.left_positions else word for place, word in enumerate(row.words))
        examples.add_row(row.partition, str(row.prediction), " ".join(words))
    yield from (rows, "", examples)


@_body.register
def _perturbation(result: Perturbation) -> Parts:
    rows = table("test", "prediction should", "cases", "failures", text_columns=2)
    examples = table("failed", "says", "of", text_columns=3)
    for test in result.tests:
        rows.add_row(test.name, test.expected, str(test.cases), figure(test.failure_rate, ".0%"))
        for failure in test.examples[:1]:
            examples.add_row(test.name, str(failure.prediction_before), failure.before)
            examples.add_row("", str(failure.prediction_after), failure.after)
    yield from (rows, "", examples) if examples.rows else (rows,)


@_body.register
def _heads(result: Heads) -> Parts:
    rows = table("layer", "head", *result.errors, "margin shift", "attends to s", "to t", text_columns=0)
    shown = sorted(result.heads, key=lambda head: -head.mean_margin_shift)[:_HEADS_SHOWN]
    for head in shown:
        changes = (f"{100 * change:+.0f}" for change in head.error_change.values())
        paid = (figure(share, ".0%") for share in (head.attention.s, head.attention.t))
        rows.add_row(str(head.layer), str(head.head), *changes, f"{head.mean_margin_shift:.2f}", *paid)
    s, t = (figure(share, ".0%") for share in (result.even_attention.s, result.even_attention.t))
    yield rows
    yield (
        f"\nThe change in error, in points, without each of the {len(shown)} heads "
        f"of {len(result.heads)} that move the scores most. "
        f"A head that attended evenly would pay {s} to s words and {t} to t words."
    )


def _highlighted(words: Sequence[str], scores: Sequence[float]) -> Text:
    shares = as_shares(scores)
    parts = []
    for word, share in zip(words, shares, strict=True):
        strength = share / max(shares)
        style = f"black on rgb(255,{255 - round(90 * strength)},{255 - round(220 * strength)})"
        parts.append(Text(f"[{word}]" if strength == 1 else word, style))
    return Text(" ").join(parts)
