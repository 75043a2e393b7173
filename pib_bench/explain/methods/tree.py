"""How much of the parse tree each layer holds, before and after fine-tuning."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Literal, Unpack

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pydantic import BaseModel
from rich.console import RenderableType

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench._util.keywords import takes_options
from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.bars import WIDTH
from pib_bench.explain.fine_tuning import OWN_CONTROL, FineTuning, TunedExplanation
from pib_bench.explain.methods.tree_probe import agreement, fit_probe, probe_scores
from pib_bench.explain.methods.tree_rows import LEAST_ROWS, named_trees, parsed, usual_trees
from pib_bench.explain.states import seeded_encoder, word_states
from pib_bench.models.backbone import Backbone
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import BLUE, GREY, VERMILION
from pib_bench.stats.estimates import Estimate, difference
from pib_bench.tasks.rows import TaskRows

# A smaller change in the correlation is called none, however sure it is.
_NEGLIGIBLE = 0.01


class LayerTree(BaseModel):
    """A probe's mean Spearman correlation with the trees' distances. Layer 0 is the embeddings."""

    layer: int
    before: float
    after: float
    change: Estimate
    random: float | None


class Tree(TunedExplanation):
    """How well each layer gives the distances in parse trees, before and after fine-tuning."""

    method: Literal["tree"] = "tree"
    # The task whose sentences were probed, and how many were scored.
    trees: str
    sentences: int
    # What the distance along the sentence scores, with no model.
    word_order: float
    # The best layer before fine-tuning, less the random model's best.
    over_random: Estimate | None
    # That layer, less word order.
    over_word_order: Estimate | None = None
    layers: list[LayerTree]

    def report(self) -> Iterator[RenderableType]:
        rows = table("layer", "random model", "before", "after", "change (95% interval)", text_columns=0)
        for found in self.layers:
            scores = (format_optional(score, ".2f") for score in (found.random, found.before, found.after))
            rows.add_row(str(found.layer), *scores, found.change.brief("+.3f"))
        yield rows
        yield (
            "\nHow well a linear map of each layer orders a sentence's pairs of words by their distance in "
            "its parse tree, before and after fine-tuning: Spearman's correlation, from 0 by chance up to 1. "
            f"Word order alone gives {self.word_order:.2f}. Layer 0 is the embeddings."
        )

    def conclusion(self) -> list[str]:
        best, last = max(self.layers, key=lambda found: found.before), self.layers[-1]
        held = f"Before fine-tuning, layer {best.layer} gives the parse trees best, at {best.before:.2f}."
        if best.before <= self.word_order:
            held += (
                f" Word order alone gives {self.word_order:.2f}, so the probe shows no syntax. "
                f"More {option_name('rows')} may let it."
            )
        elif gains := [gain for gain in (self.over_random, self.over_word_order) if gain]:
            # Pretraining also teaches word order, which a random model may lack, so the closer control
            # counts.
            gain = min(gains, key=lambda gain: gain.low)
            control = "random weights" if gain is self.over_random else "that"
            source = "pretraining put some syntax there" if self.over_random else "it holds some syntax"
            meaning = source if gain.low > _NEGLIGIBLE else f"it is not shown to add {_NEGLIGIBLE} or more"
            held += f" Word order alone gives {self.word_order:.2f}."
            held += f" Against {control} the layer gains {gain.written('+.3f')}, so {meaning}."
        change = f"the last layer's score changes by {last.change.written('+.3f')}"
        if last.change.high < -_NEGLIGIBLE:
            worn = (
                f"Fine-tuning wears some of it away: {change}. If you need the syntax later, start from the "
                f"pretrained weights again. Try a higher {option_name('rate')} to see if the shortcut is to blame."
            )
        elif last.change.high < 0:
            worn = (
                f"Fine-tuning lowers it, but perhaps by under {_NEGLIGIBLE}, too little to matter: {change}."
            )
        elif last.change.low > _NEGLIGIBLE:
            worn = f"Fine-tuning makes it easier to read: {change}."
        else:
            worn = f"There is no clear sign that fine-tuning wears it away: {change}."
        sure = (
            f"This rests on {pluralize(self.sentences, 'test sentence')} of {self.trees} and one fine-tuning. "
            "A probe shows what a layer holds, not what the model uses."
        )
        return [f"{held} {worn}", sure]

    def draw(self) -> Figure:
        figure = Figure((WIDTH, 3.2))
        axes, numbers = figure.subplots(), [found.layer for found in self.layers]
        series = {
            "before fine-tuning": ("before", BLUE, "o-"),
            "after fine-tuning": ("after", VERMILION, "s-"),
            "random model": ("random", GREY, "^--"),
        }
        for name, (field, colour, style) in series.items():
            if None not in (scores := [getattr(found, field) for found in self.layers]):
                axes.plot(numbers, scores, style, color=colour, label=name)
        axes.axhline(self.word_order, color="black", linestyle=":", label="word order alone")
        axes.set(xlabel="Layer", ylabel="Correlation with tree distance", ylim=(None, 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside right center")
        return figure


@takes_options(TunedOptions)
def tree(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 100,
    trees: str | None = None,
    **options: Unpack[TunedOptions],
) -> Tree:
    """Fine-tune a model, and probe each layer for the distances in parse trees, before and after.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many rows of each partition to fit the probe on, and how many to score it on.
        trees: The task whose sentences are probed. By default the one that is trained on, or
            `gap-base-lexical` if that has no trees, pairs, or one tree for each length.

    Returns:
        Each layer's correlation with the trees, beside those of a random model and of word order.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad.
    """
    if rows < LEAST_ROWS:
        raise PibBenchError(f"A probe takes at least {LEAST_ROWS} rows a partition, not {rows}.")
    chosen = None if trees is None else named_trees(trees, options["task_dir"])
    tuning = FineTuning(model, task, rows, options, trees=trees)
    return tuning.output.deliver(measure_tree(tuning, chosen))


def measure_tree(tuning: FineTuning, chosen: TaskRows | None = None) -> Tree:
    source, notes = (chosen, []) if chosen else usual_trees(tuning.rows)
    fitted, tested = parsed(source, "validation", tuning.size), parsed(source, "test", tuning.size)
    if min(len(fitted), len(tested)) < LEAST_ROWS:
        raise PibBenchError(f"Too few of these trees have more than one level. Raise {option_name('rows')}.")
    tuned, texts = tuning.classifier, [row.text for row in (*fitted, *tested)]
    rows = tuned.tokenize(texts)
    if cut := tuned.backbone.count_too_long(texts):
        raise PibBenchError(f"{cut} sentences of {source.task.name} are too long for {tuning.spec.name}.")
    spans = [tuned.word_spans(text.split(), punctuation=source.task.punctuation) for text in texts]

    def scores(backbone: Backbone, encoder: Any) -> dict[int, list[float]]:
        """Fit a probe to each layer, and score it on each test sentence."""
        states, found = dict(word_states(backbone, encoder, rows, spans)), {}
        for layer in states[0]:
            words = [states[row][layer] for row in range(len(rows))]
            probe = fit_probe(words[: len(fitted)], [row.distances for row in fitted])
            found[layer] = probe_scores(probe, words[len(fitted) :], [row.distances for row in tested])
        return found

    after = scores(tuned.backbone, tuned.classifier.encoder)
    with tuned.before_tuning():
        before = scores(tuned.backbone, tuned.classifier.encoder)
    random = scores(copy, seeded_encoder(copy, rows)) if (copy := tuning.untrained) else {}
    word_order = [agreement(_along(len(row.distances)), row.distances) for row in tested]
    return Tree(
        **tuning.common_fields(notes + [OWN_CONTROL] * (not random)),
        trees=source.task.name,
        sentences=len(tested),
        word_order=fmean(word_order),
        over_word_order=difference(_best(before), word_order),
        over_random=difference(_best(before), _best(random)) if random else None,
        layers=[
            LayerTree(
                layer=layer,
                before=fmean(before[layer]),
                after=fmean(after[layer]),
                change=difference(after[layer], before[layer]),
                random=fmean(random[layer]) if layer in random else None,
            )
            for layer in before
        ],
    )


def _along(words: int) -> torch.Tensor:
    places = torch.arange(words)
    return (places[:, None] - places).abs()


def _best(by_layer: dict[int, list[float]]) -> Sequence[float]:
    return max(by_layer.values(), key=fmean)
