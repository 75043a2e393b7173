"""Which attention and feed-forward blocks a prediction needs, found by skipping and swapping them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Literal, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from pydantic import BaseModel
from rich.console import RenderableType
from torch import Tensor

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench._util.keywords import takes_options
from pib_bench.config import Patterns, TunedOptions
from pib_bench.errors import option_name
from pib_bench.explain.effects import Effect, effect_of, errors_of
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.methods.sublayers_blocks import Block, disturbing, find_blocks, skipping, swapped
from pib_bench.explain.taps import Edits, tapped, trial_encoder
from pib_bench.models.backbone import Backbone
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import BLUE, GREY
from pib_bench.results.partitions import Partition
from pib_bench.tasks.task import Task

_NOISE_SEEDS = (1, 2, 3)
# A block, or an order, is needed if over this share of predictions change without it, at 95%.
_NEEDED = 0.05
_NAMED = 6


class Sublayer(BaseModel):
    """What skipping one block does, and swapping it with the next. Blocks of each kind count from 1.

    `noise_changed` is the control: the share of predictions that change when the block stays, and noise of
    the size of its output is added. `swapped` is null for the last block, and for one beside the next.
    """

    name: str
    skipped: Effect
    noise_changed: float
    swapped: Effect | None


class Sublayers(TunedExplanation):
    """What skipping each block, and swapping it with the next, does to the predictions."""

    method: Literal["sublayers"] = "sublayers"
    rows: int
    # With every block in its place, on the rows that were used.
    errors: dict[Partition, float]
    blocks: list[Sublayer]

    def report(self) -> Iterator[RenderableType]:
        rows = table("block", *self.errors, "margin shift", "skipped", "noise", "swapped with next")
        for block in self.blocks:
            skipped, swap = block.skipped, block.swapped.changed.value if block.swapped else None
            changes = (f"{100 * (skipped.errors[part] - error):+.0f}" for part, error in self.errors.items())
            shares = (
                format_optional(share, ".0%") for share in (skipped.changed.value, block.noise_changed, swap)
            )
            rows.add_row(block.name, *changes, f"{skipped.mean_margin_shift:.2f}", *shares)
        yield rows
        yield (
            "\nThe change in error, in points, and in the scores, without each block. Then the share of "
            "predictions that change: without it, with noise as large as its output, and in the other order."
        )

    def conclusion(self) -> list[str]:
        needed = [block for block in self.blocks if block.skipped.changed.low > _NEEDED]
        spare = [block for block in self.blocks if block.skipped.changed.high < _NEEDED]
        spare.sort(key=lambda block: block.skipped.mean_margin_shift)
        most = max(self.blocks, key=lambda block: block.skipped.mean_margin_shift)
        said = [
            f"Of its {len(self.blocks)} blocks, the model clearly needs {_listed(needed)}.",
            f"Skipping {most.name} moves the scores most.",
        ]
        if needed:
            own = [block for block in needed if block.skipped.changed.low > block.noise_changed]
            said.append(f"Skipping does more harm than noise of the same size for {_listed(own)}.")
        if spare:
            said.append(
                f"On this task it can do without {_listed(spare)}, one at a time, and most easily without "
                f"{spare[0].name}."
            )
        if unsure := len(self.blocks) - len(needed) - len(spare):
            said.append(f"For {pluralize(unsure, 'block')}, it takes more {option_name('rows')} to tell.")
        pairs = pairwise(self.blocks)
        if swaps := [(one.swapped.changed, one.name, other.name) for one, other in pairs if one.swapped]:
            changed, first, second = max(swaps, key=lambda swap: swap[0].value)
            matter = sum(changed.low > _NEEDED for changed, _, _ in swaps)
            said.append(
                f"Order clearly matters in {matter} of {len(swaps)} swaps. The worst, of {first} and "
                f"{second}, changes {changed.written('.0%')} of the predictions."
                if changed.value
                else "No swap of two neighbours changes a prediction."
            )
        meaning = f"Needed means that over {_NEEDED:.0%} of the predictions change, at 95% confidence."
        return [" ".join(said), f"{meaning} {self.basis(self.rows)}"]

    def draw(self) -> Figure:
        figure = Figure((9, 1.7 + 0.27 * len(self.blocks)))
        shifts, skips, swaps = figure.subplots(1, 3, sharey=True)
        swaps.sharex(skips)
        places = range(len(self.blocks))
        # A confident model's scores move long before its predictions do.
        shifts.barh(places, [block.skipped.mean_margin_shift for block in self.blocks], color=GREY)
        shifts.set(title="Skipped", xlabel="Mean shift in the scores")
        _changed_bars(skips, [block.skipped for block in self.blocks], "Skipped")
        _changed_bars(swaps, [block.swapped for block in self.blocks], "Swapped with the next")
        noise = [block.noise_changed for block in self.blocks]
        skips.plot(noise, places, "D", color="black", fillstyle="none", label="noise of the same size")
        skips.set_yticks(places, [block.name for block in self.blocks])
        skips.set(ylim=(len(places) - 0.4, -0.6), xlim=(0, max(0.2, skips.get_xlim()[1])))
        figure.legend(loc="outside lower center")
        return figure


def _listed(blocks: Sequence[Sublayer]) -> str:
    if len(blocks) > _NAMED:
        return f"{len(blocks)} of them"
    return ", ".join(block.name for block in blocks) or "none"


def _changed_bars(axes: Axes, effects: Sequence[Effect | None], title: str) -> None:
    found = {place: effect.changed for place, effect in enumerate(effects) if effect}
    values, lows, highs = np.reshape([[one.value, one.low, one.high] for one in found.values()], (-1, 3)).T
    axes.barh(list(found), values, color=BLUE)
    axes.hlines(list(found), lows, highs, color=GREY)
    axes.set(title=title, xlabel="Predictions that change,\nwith 95% intervals")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


@takes_options(TunedOptions)
def sublayers(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 25,
    **options: Unpack[TunedOptions],
) -> Sublayers:
    """Fine-tune a model, skip each attention and feed-forward block, and swap it with the next.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many test rows of each partition to use.

    Returns:
        What each skip and swap does to the errors and predictions, beside noise of the same size.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad, or the model has no such blocks.
    """
    tuning = FineTuning(model, task, rows, options, require_blocks)
    return tuning.output.deliver(measure_sublayers(tuning))


def require_blocks(_: Task, backbone: Backbone) -> None:
    find_blocks(backbone.info.name, *trial_encoder(backbone))


def measure_sublayers(tuning: FineTuning) -> Sublayers:
    tuned, sentences = tuning.classifier, tuning.sentences()
    texts, trial = [sentence.text for sentence in sentences], tuned.trial_ids()
    margins, classifier = tuned.margins(texts), tuned.classifier
    blocks = find_blocks(tuned.backbone.info.name, classifier.encoder, trial)

    def under(edits: Edits) -> Effect:
        with tapped(classifier.encoder, edits):
            return effect_of(sentences, margins, tuned.margins(texts))

    def in_other_order(first: Block, second: Block | None) -> Effect | None:
        if second is None or second.start == first.start:
            return None

        def forward(ids: Tensor, mask: Tensor) -> Tensor:
            return swapped(classifier.encoder, partial(classifier, ids, mask), first, second)

        return effect_of(sentences, margins, tuned.margins(texts, forward))

    found = [
        Sublayer(
            name=block.name,
            skipped=under(skipping(block)),
            noise_changed=fmean(under(disturbing(block, seed)).changed.value for seed in _NOISE_SEEDS),
            swapped=in_other_order(block, following),
        )
        for block, following in zip(blocks, [*blocks[1:], None], strict=True)
    ]
    side_by_side = any(block.swapped is None for block in found[:-1])
    notes = ["The two blocks of a layer run side by side, and so have no order to swap."] * side_by_side
    notes += tuning.notes(sentences) if tuning.selection.own else []
    return Sublayers(
        **tuning.common_fields(notes), rows=len(sentences), errors=errors_of(sentences, margins), blocks=found
    )
