"""What `neurons` finds, and how it is shown."""

from collections.abc import Iterator
from statistics import fmean
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench.explain.carriers import FEATURE_NAMES, Sentence
from pib_bench.explain.effects import Effect
from pib_bench.explain.fine_tuning import TunedExplanation
from pib_bench.explain.shading import DRAWN_WORDS, Line, shade, width_of
from pib_bench.explain.words import around, excerpt
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import FEATURE_STYLES, GREY
from pib_bench.results.partitions import Partition
from pib_bench.stats.estimates import Estimate


class Unit(BaseModel):
    """One number of a layer's state. Layers count from 1, and `index` from 0, as in the tensor.

    `correlation` is that of its mean over a row's words with the feature, given the other feature.
    `on_words` is the share of its response that lies on the feature's words, if any carry it.
    """

    layer: int
    index: int
    correlation: Estimate
    on_words: float | None

    @property
    def name(self) -> str:
        return f"unit {self.index} of layer {self.layer}"


class Silencing(BaseModel):
    """What silencing each layer's best `units` does, and what each draw of as many random ones does."""

    units: int
    effect: Effect
    random_changed: list[float]
    random_margin_shifts: list[float]

    @property
    def beaten(self) -> int:
        """The number of random draws that move the scores less."""
        return sum(shift < self.effect.mean_margin_shift for shift in self.random_margin_shifts)


class TracedSentence(Sentence):
    """A unit's response at each word: its distance from its mean in rows without the feature."""

    responses: list[float]

    def shaded(self, scale: float) -> Line:
        strongest = max(range(len(self.words)), key=lambda place: abs(self.responses[place]))
        shown = around(strongest, len(self.words), DRAWN_WORDS if self.place else len(self.words))
        found = excerpt(self.words, self.spaces, shown)
        return [(word, 0 if place is None else self.responses[place] / scale) for place, word in found]


class FeatureUnits(BaseModel):
    """The units that track one feature, best first, on rows that had no part in choosing them."""

    feature: str
    units: list[Unit]
    # The controls: the median unit's correlation, unsigned, and the share of words that carry the feature.
    median_correlation: float
    even_share: float | None
    silenced: list[Silencing]
    # Of the best unit, signed so that it rises with the feature.
    sentences: list[TracedSentence]

    def finding(self) -> str:
        best, most, name = self.units[0], self.silenced[-1], FEATURE_NAMES[self.feature]
        found = best.correlation.written("+.2f")
        if best.correlation.low <= 0 <= best.correlation.high:
            said = (
                f"No single unit clearly tracks {name}: on new rows, the best has a correlation of {found}."
            )
        else:
            said = (
                f"The best unit for {name} is {best.name}, with a correlation of {found}, "
                f"where the median unit has {self.median_correlation:.2f}."
            )
        draws = len(most.random_margin_shifts)
        needs = "depend on them more" if most.beaten == draws else "do not clearly depend on them more"
        return (
            f"{said} Silencing each layer's best {most.units} changes {most.effect.changed.value:.0%} of the "
            f"predictions, against {fmean(most.random_changed):.0%} for random ones. It moves the scores "
            f"further than {most.beaten} of {draws} random choices, so they {needs} than on others."
        )


class Neurons(TunedExplanation):
    """The single units that track s and t, and what silencing them does."""

    method: Literal["neurons"] = "neurons"
    # The held-out rows, and the errors on them with no unit silenced.
    rows: int
    errors: dict[Partition, float]
    tracked: list[FeatureUnits]

    def report(self) -> Iterator[RenderableType]:
        units = table("tracks", "layer", "unit", "correlation (95% interval)", "on its words", "if even")
        silenced = table("silenced", "a layer", *self.errors, "changed", "random", "margin shift", "random")
        for found in self.tracked:
            for unit in found.units:
                shares = (format_optional(share, ".0%") for share in (unit.on_words, found.even_share))
                place = str(unit.layer), str(unit.index)
                units.add_row(found.feature, *place, unit.correlation.brief("+.2f"), *shares)
            for dose in found.silenced:
                effect = dose.effect
                silenced.add_row(
                    f"{found.feature} units",
                    str(dose.units),
                    *(f"{100 * (effect.errors[part] - error):+.0f}" for part, error in self.errors.items()),
                    *(f"{share:.0%}" for share in (effect.changed.value, fmean(dose.random_changed))),
                    *(
                        f"{shift:.2f}"
                        for shift in (effect.mean_margin_shift, fmean(dose.random_margin_shifts))
                    ),
                )
        yield units
        yield "\nThe best units, and the share of their response that lies on the feature's own words.\n"
        yield silenced
        yield (
            "\nThe change in error, in points, with each layer's best units held at their means. Then the "
            "predictions that change and the shift in the scores, each beside that of as many random units."
        )

    def conclusion(self) -> list[str]:
        said = [found.finding() for found in self.tracked]
        if (shortcut := next((found for found in self.tracked if found.feature == "s"), None)) is not None:
            before = fmean(self.errors.values())
            after = min(fmean(dose.effect.errors.values()) for dose in shortcut.silenced)
            said.append(
                f"The mean error of the partitions is {before:.0%}, and at best {after:.0%} with the "
                "shortcut's units silenced. To be rid of a shortcut, train on counterexamples, as `fix` does."
            )
        draws = len(self.tracked[0].silenced[-1].random_margin_shifts)
        luck = f"Units that are not special beat all {pluralize(draws, 'random choice')} once in {draws + 1} times."
        return [*said, f"{self.basis(self.rows)} {luck}"]

    def draw(self) -> Figure:
        openings = [f"{row.partition:<7}  " for row in self.tracked[0].sentences]
        texts = []
        for found in self.tracked:
            scale = max(abs(value) for row in found.sentences for value in row.responses) or 1
            texts.append([row.shaded(scale) for row in found.sentences])
        width, height = (
            width_of(openings, [line for lines in texts for line in lines]),
            0.4 + 0.27 * len(openings),
        )
        figure = Figure((width, 3 + height * len(texts)))
        grid = figure.add_gridspec(len(texts) + 1, height_ratios=[*[height] * len(texts), 2.6])
        for place, (found, lines) in enumerate(zip(self.tracked, texts, strict=True)):
            axes = figure.add_subfigure(grid[place]).subplots()
            axes.set_title(
                f"Best for {found.feature}: {found.units[0].name} (orange: towards {found.feature})"
            )
            shade(axes, width, openings, lines)
        panels = figure.add_subfigure(grid[-1]).subplots(1, len(texts), sharey=True, squeeze=False)[0]
        for axes, found in zip(panels, self.tracked, strict=True):
            _draw_silencing(axes, found)
        panels[0].set(ylabel="Mean shift in the scores", ylim=(0, None))
        return figure


def _draw_silencing(axes: Axes, found: FeatureUnits) -> None:
    doses = found.silenced
    draws = [(place, shift) for place, dose in enumerate(doses) for shift in dose.random_margin_shifts]
    shifts = [dose.effect.mean_margin_shift for dose in doses]
    axes.plot(shifts, label=f"best for {found.feature}", **FEATURE_STYLES[found.feature])
    axes.plot(*zip(*draws, strict=True), "x", color=GREY, label="random")
    axes.set_xticks(range(len(doses)), [str(dose.units) for dose in doses])
    axes.set_xlabel("Units silenced in each layer")
    axes.legend(loc="upper left")
