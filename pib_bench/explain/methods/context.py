"""How far back a model looks, found by dropping and shuffling distant words (Khandelwal et al. 2018)."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, Literal, Unpack

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter
from pydantic import BaseModel
from rich.console import RenderableType
from torch import Tensor

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench._util.keywords import takes_options
from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import PibBenchError
from pib_bench.explain.bars import WIDTH
from pib_bench.explain.carriers import FEATURE_NAMES, Sentence, Shares, even_shares, shares_on
from pib_bench.explain.effects import Effect, effect_of
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.methods.context_windows import Versions, versions, window_sizes
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import FEATURE_STYLES, GREEN
from pib_bench.stats.shares import share_in

# A window is enough if at most this share of the predictions change, with it and with every larger one.
_TOLERATED = 0.05
_EDITS = {"dropped": ("black", "o"), "shuffled": (GREEN, "^")}


class Window(BaseModel):
    """What happens when all but the last `words` are edited. As a control, as many words are, anywhere."""

    words: int
    dropped: Effect
    shuffled: Effect
    dropped_at_random: Effect
    shuffled_at_random: Effect


class Context(TunedExplanation):
    """How many of a text's last words a prediction needs, and how many of them in their order."""

    method: Literal["context"] = "context"
    rows: int
    # The fewest last words that are enough, where the rest are dropped and where they are shuffled.
    reach: int
    order_reach: int
    # The mean number of last words that hold every word of a feature.
    distances: Shares
    # The rows that have a feature's words, and in which dropping ever changes the prediction. A word settles
    # it if no wider window changes it again. Then how often that word is the feature's, beside chance.
    settled_rows: dict[str, int]
    settled_by: Shares
    by_chance: Shares
    windows: list[Window]

    def report(self) -> Iterator[RenderableType]:
        headings = ("rest dropped", "as many at random", "rest shuffled", "as many at random")
        rows = table("last words kept", *headings, text_columns=0)
        for window in self.windows:
            effects = (window.dropped, window.dropped_at_random, window.shuffled, window.shuffled_at_random)
            rows.add_row(str(window.words), *(f"{effect.changed.value:.0%}" for effect in effects))
        yield from (rows, "\nThe share of predictions that change.")
        if carried := [feature for feature, distance in self.distances if distance is not None]:
            rows = table("words of", "lie within the last", "settle the prediction", "would by chance")
            for feature in carried:
                shares = (
                    format_optional(getattr(found, feature), ".0%")
                    for found in (self.settled_by, self.by_chance)
                )
                rows.add_row(feature, f"{getattr(self.distances, feature):.1f} words", *shares)
            yield from ("", rows)
            yield "\nA word settles a prediction that dropping changes, if no wider window changes it again."

    def conclusion(self) -> list[str]:
        longest = self.windows[-1].words
        said = [
            f"The model looks back {pluralize(self.reach, 'word')} from the end, in texts of up to {longest}. "
            + (
                f"Cutting off the words before those changes at most {_TOLERATED:.0%} of its answers."
                if self.reach < longest
                else "Do not cut off the start of its texts."
            ),
            f"Shuffling the words before the last {self.order_reach} changes at most {_TOLERATED:.0%}."
            if self.order_reach > 1
            else "Shuffling all but the last word changes next to nothing, so it hardly uses word order.",
        ]
        for feature, share in self.settled_by:
            if share is not None:
                chance, rows = getattr(self.by_chance, feature), self.settled_rows[feature]
                relies = share_in(share, rows).low > chance
                said.append(
                    f"A word of {FEATURE_NAMES[feature]} settles {share:.0%} of {pluralize(rows, 'answer')} that "
                    f"dropping changes, against {chance:.0%} by chance"
                    + (", so the model seems to rely on it." if relies else ".")
                )
        caveat = "Cut and shuffled texts are new to the model, which alone may upset it."
        return [" ".join(said), f"{self.basis(self.rows)} {caveat}"]

    def draw(self) -> Figure:
        figure = Figure((WIDTH + 0.8, 3.4))
        axes, sizes = figure.subplots(), [window.words for window in self.windows]
        for edit, (colour, marker) in _EDITS.items():
            found, control = (
                [getattr(window, field).changed for window in self.windows]
                for field in (edit, f"{edit}_at_random")
            )
            style: dict[str, Any] = {"color": colour, "marker": marker}
            axes.plot(sizes, [share.value for share in found], label=f"the rest {edit}", **style)
            lows, highs = [share.low for share in found], [share.high for share in found]
            axes.fill_between(sizes, lows, highs, color=colour, alpha=0.12, linewidth=0)
            shares, label = [share.value for share in control], f"as many {edit} at random"
            axes.plot(sizes, shares, linestyle="--", fillstyle="none", label=label, **style)
        for feature, distance in self.distances:
            if distance is not None:
                colour = FEATURE_STYLES[feature]["color"]
                axes.axvline(distance, color=colour, linestyle=":", label=f"{feature} words begin")
        if len(sizes) < sizes[-1]:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter(ScalarFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Last words kept", ylabel="Predictions that change", ylim=(0, None))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.legend(loc="outside right center")
        return figure


@takes_options(TunedOptions)
def context(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 25,
    **options: Unpack[TunedOptions],
) -> Context:
    """Fine-tune a model, and drop or shuffle all but the last words of each text.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many test rows of each partition to use.

    Returns:
        The predictions that change with each number of words kept, and whose words settle them.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad.
    """
    tuning = FineTuning(model, task, rows, options)
    return tuning.output.deliver(measure_context(tuning))


def measure_context(tuning: FineTuning) -> Context:
    sentences = tuning.sentences()
    fields = look_back(tuning.classifier.margins, sentences, tuning.task.punctuation)
    return Context(**tuning.common_fields(tuning.notes(sentences)), **fields)


def look_back(
    margins: Callable[[Sequence[str]], Tensor], sentences: Sequence[Sentence], punctuation: str
) -> dict[str, Any]:
    """Return the fields that `Context` adds, for any scorer of texts."""
    sizes = window_sizes(max(len(row.words) for row in sentences))
    if len(sizes) == 1:
        raise PibBenchError("Every text has one word, so there is no context to take away.")
    edited = {size: [versions(row, size, punctuation) for row in sentences] for size in sizes}
    every = (text for found in edited.values() for row in found for text in row)
    texts = list(dict.fromkeys([*(row.text for row in sentences), *every]))
    scores = dict(zip(texts, margins(texts).tolist(), strict=True))
    whole = torch.tensor([scores[row.text] for row in sentences])

    def effect(size: int, edit: str) -> Effect:
        return effect_of(sentences, whole, torch.tensor([scores[getattr(row, edit)] for row in edited[size]]))

    windows = [
        Window(words=size, **{edit: effect(size, edit) for edit in Versions._fields}) for size in sizes
    ]
    settled, weights = [], []
    for number, row in enumerate(sentences):
        changes = [(scores[edited[size][number].dropped] > 0) != (scores[row.text] > 0) for size in sizes]
        if enough := _after_last(changes):
            settled.append(row)
            weights.append(_added_words(row, sizes, enough))
    even, tossed = even_shares(settled), shares_on(settled, [_coin_tosses(row, sizes) for row in settled])
    return {
        "rows": len(sentences),
        "reach": sizes[_after_last([window.dropped.changed.value > _TOLERATED for window in windows])],
        "order_reach": sizes[_after_last([window.shuffled.changed.value > _TOLERATED for window in windows])],
        "distances": Shares(s=_distance(sentences, "s_positions"), t=_distance(sentences, "t_positions")),
        "settled_rows": {
            "s": sum(bool(row.s_positions) for row in settled),
            "t": sum(bool(row.t_positions) for row in settled),
        },
        "settled_by": shares_on(settled, weights),
        "by_chance": Shares(**{name: share and max(share, getattr(tossed, name)) for name, share in even}),
        "windows": windows,
    }


def _added_words(row: Sentence, sizes: Sequence[int], window: int) -> list[float]:
    """Share a weight of 1 among the words that a window has and the one before it lacks."""
    new = range(max(0, len(row.words) - sizes[window]), len(row.words) - sizes[window - 1])
    return [(place in new) / len(new) for place in range(len(row.words))]


def _coin_tosses(row: Sentence, sizes: Sequence[int]) -> list[float]:
    """Return how often each word would settle a prediction that every cut text gives at random."""
    windows = range(1, bisect_left(sizes, len(row.words)) + 1)
    added = [_added_words(row, sizes, window) for window in windows]
    shares: list[float] = np.average(added, axis=0, weights=[2.0**window for window in windows]).tolist()
    return shares


def _after_last(flags: Sequence[bool]) -> int:
    return max((place + 1 for place, flag in enumerate(flags) if flag), default=0)


def _distance(sentences: Sequence[Sentence], field: str) -> float | None:
    found = [len(row.words) - min(places) for row in sentences if (places := getattr(row, field))]
    return fmean(found) if found else None
