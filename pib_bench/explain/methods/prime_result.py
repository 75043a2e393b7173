"""What `prime` found: each treated model's codelengths and adoption, and each treatment's effect."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType
from scipy import stats

from pib_bench._util.formatting import percent, pluralize
from pib_bench.explain.bars import WIDTH
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.methods.prime_runs import Action, Feature, Treatment
from pib_bench.reporting.document import Column
from pib_bench.reporting.legacy import as_terminal
from pib_bench.reporting.plotting import BLUE, GREY, VERMILION
from pib_bench.runs.task_clusters import cluster_of
from pib_bench.stats.estimates import mean_of, with_span

_COLORS = {"s": VERMILION, "t": BLUE, "control": GREY, None: "black"}
_MARKERS = {"none": "*", "prime": "o", "erase": "X"}
# A codelength can round to nothing once a feature is primed.
_LEAST_BITS = 1


class Treated(BaseModel):
    """A treatment: `dose` rows of priming on a feature, its erasure, or none."""

    action: Action
    feature: Feature | None
    dose: int

    @property
    def treatment(self) -> Treatment:
        return Treatment(self.action, self.feature, self.dose)


class Trial(Treated):
    """One treated model on one task. `adoption` is its mean F, and the errors are means over rates too.

    Attributes:
        primed_accuracy: How well the discarded head told its feature on test rows.
        probes_learned: Did both probes reach 90%? If not, a codelength is only a lower bound.
    """

    task: str
    seed: int
    primed_accuracy: float | None
    mdl_s_bits: float
    mdl_t_bits: float
    probes_learned: bool
    adoption: float
    s_only_error: float
    t_only_error: float | None
    unlearned_runs: int

    @property
    def ratio(self) -> float:
        return max(self.mdl_s_bits, _LEAST_BITS) / max(self.mdl_t_bits, _LEAST_BITS)


class Mean(BaseModel):
    """A mean with Student's 95% interval, over clusters of tasks or, on one task, over two or more seeds."""

    mean: float
    interval: tuple[float, float] | None

    @property
    def sign(self) -> int:
        """1 or -1 if the interval lies on that side of 0, and otherwise 0."""
        return (self.interval[0] > 0) - (self.interval[1] < 0) if self.interval else 0

    def text(self, style: str) -> str:
        return with_span(self.mean, self.interval, style)


class Effect(Treated):
    """A treatment less the same treatment of the control feature. The control's own is less no treatment.

    Attributes:
        ratio: In doublings of MDL(s) / MDL(t).
        unlearned_runs: The fine-tuning runs that did not learn, on both sides.
        probes_learned: Did every probe of both sides reach 90%?
    """

    ratio: Mean
    adoption: Mean
    s_only_error: Mean
    unlearned_runs: int
    probes_learned: bool


def estimate(values: Sequence[tuple[str, float]]) -> Mean:
    """Average values that each belong to a task. A task's seeds count once, unless it is the only task."""
    by_task = defaultdict(list)
    for task, value in values:
        by_task[task].append(value)
    units = list(map(fmean, by_task.values())) if len(by_task) > 1 else [value for _, value in values]
    clusters = list(map(cluster_of, by_task)) if len(by_task) > 1 else range(len(units))
    if len(set(clusters)) == 1:
        return Mean(mean=fmean(units), interval=None)
    found = mean_of(units, clusters)
    return Mean(mean=found.value, interval=(found.low, found.high))


def effects(trials: Sequence[Trial]) -> list[Effect]:
    """Set each treatment beside its control, on the same task and seed."""
    found = {(trial.task, trial.seed, trial.treatment): trial for trial in trials}
    results = []
    for treatment in dict.fromkeys(trial.treatment for trial in trials if trial.feature):
        base = Treatment("none") if treatment.feature == "control" else treatment.control()
        pairs = [
            (trial, other)
            for trial in trials
            if trial.treatment == treatment and (other := found.get((trial.task, trial.seed, base)))
        ]
        if pairs:
            effect = Effect(
                **treatment._asdict(),
                ratio=estimate([(a.task, math.log2(a.ratio / b.ratio)) for a, b in pairs]),
                adoption=estimate([(a.task, a.adoption - b.adoption) for a, b in pairs]),
                s_only_error=estimate([(a.task, a.s_only_error - b.s_only_error) for a, b in pairs]),
                unlearned_runs=sum(trial.unlearned_runs for pair in pairs for trial in pair),
                probes_learned=all(trial.probes_learned for pair in pairs for trial in pair),
            )
            results.append(effect)
    return results


def correlation_within(trials: Sequence[Trial]) -> Mean | None:
    """Average Spearman's rho of adoption with the ratio, each over the treatments of one task and seed."""
    cells = defaultdict(list)
    for trial in trials:
        cells[trial.task, trial.seed].append((trial.ratio, trial.adoption))
    columns = {cell: list(zip(*points, strict=True)) for cell, points in cells.items()}
    rhos = [
        (task, float(stats.spearmanr(*both).statistic))
        for (task, _), both in columns.items()
        if all(len(set(values)) > 1 for values in both)
    ]
    if not rhos:
        return None
    found = estimate(rhos)
    ends = found.interval and (max(found.interval[0], -1), min(found.interval[1], 1))
    return Mean(mean=found.mean, interval=ends)


class _Line(NamedTuple):
    """A row of the table: one treatment's trials."""

    trials: list[Trial]
    effect: Effect | None

    def mean(self, field: str) -> float | None:
        known = [value for trial in self.trials if (value := getattr(trial, field)) is not None]
        return fmean(known) if known else None


def _mean_column(heading: str, field: str, style: str) -> Column[_Line]:
    return Column(heading, lambda line: line.mean(field), style)


def _effect_column(heading: str, field: str, style: str) -> Column[_Line]:
    return Column(heading, lambda line: getattr(line.effect, field).text(style) if line.effect else "")


_COLUMNS = (
    Column[_Line]("treatment", lambda line: line.trials[0].treatment.name()),
    _mean_column("head right", "primed_accuracy", ".0%"),
    _mean_column("MDL(s)", "mdl_s_bits", ",.0f"),
    _mean_column("MDL(t)", "mdl_t_bits", ",.0f"),
    _mean_column("s_only error", "s_only_error", ".0%"),
    _mean_column("t_only error", "t_only_error", ".0%"),
    _mean_column("adoption", "adoption", ".3f"),
    _effect_column("change in ratio", "ratio", "+.1f"),
    _effect_column("change in adoption", "adoption", "+.3f"),
)
_AIMS = {
    Treatment("prime", "t"): ("Teaching it the right feature (t) first", 1),
    Treatment("prime", "s"): ("Teaching it the shortcut (s) first", -1),
    Treatment("erase", "s"): ("Erasing the shortcut", 1),
}


def conclusion(effect: Effect) -> str:
    """Say in words whether a treatment moved the ratio as it was meant to, and whether adoption followed."""
    opening, aim = _AIMS[effect.treatment._replace(dose=0)]
    opening += f", on {effect.dose:,} rows," * bool(effect.dose)
    if effect.ratio.interval is None:
        moved = f"{opening} moved adoption by {effect.adoption.mean:+.3f}."
        return f"{moved} One run cannot rule out chance, nor can a base task with its hard variant."
    if effect.ratio.sign != aim:
        return f"{opening} did not clearly move the ratio as meant, so it does not test the idea."
    moved = f"{opening} made t {'easier' if aim > 0 else 'harder'} beside s than the control did"
    moved += " (roughly, since a probe did not learn)" * (not effect.probes_learned)
    if not (side := effect.adoption.sign):
        return f"{moved}, but no clear change in adoption followed."
    changed = f"{moved}, and adoption {'rose' if side > 0 else 'fell'}"
    # Guessing scores below the shortcut, so F also moves where a model just learns more or less.
    if effect.unlearned_runs:
        runs = pluralize(effect.unlearned_runs, "run")
        return f"{changed}. But {runs} did not learn, so this may show learning and no preference."
    if effect.s_only_error.sign != -side:
        return (
            f"{changed}. But the s_only error did not clearly follow, so it may not be the shortcut's doing."
        )
    took = f"the model then took the shortcut {'less' if side > 0 else 'more'}"
    return f"{moved}, and {took}: {'as' if side == aim else 'against what'} the ratio predicts."


class Priming(Explanation):
    """Codelengths and adoption after each treatment, with each treatment's effect beside its control.

    Attributes:
        controls: Each task's unrelated feature, in words.
        correlation: Of adoption with the ratio, over the treatments of one task and seed.
    """

    method: Literal["prime"] = "prime"
    protocol: str
    protocol_version: int
    learning_rate: float
    seeds: list[int]
    rates: list[float]
    controls: dict[str, str]
    trials: list[Trial]
    effects: list[Effect]
    correlation: Mean | None

    def opening(self) -> list[str]:
        rates = ", ".join(percent(round(rate, 3)) for rate in self.rates)
        return [
            self.title(),
            f"{self.protocol}@{self.protocol_version} with {pluralize(len(self.seeds), 'seed')}, "
            f"counterexamples at {rates}, and a learning rate of {self.learning_rate:g}.",
        ]

    def report(self) -> Iterator[RenderableType]:
        grouped = defaultdict(list)
        for trial in self.trials:
            grouped[trial.treatment].append(trial)
        found = {effect.treatment: effect for effect in self.effects}
        yield as_terminal(_COLUMNS, [_Line(trials, found.get(key)) for key, trials in grouped.items()])
        over = "tasks" if len(self.controls) > 1 else "seeds"
        yield (
            "\nMDL is the bits that it costs to learn a feature, and the ratio is MDL(s) / MDL(t). "
            "Adoption is mean F: 1 if the model follows t, and 0.667 if it follows s. Changes are from the "
            "same treatment of an unrelated control feature, and the control's from no treatment. "
            f"The ratio's are in doublings. Brackets hold 95% intervals over {over}."
        )

    def conclusion(self) -> list[str]:
        said: list[str] = []
        for aimed in _AIMS:
            tried = [effect for effect in self.effects if effect.treatment._replace(dose=0) == aimed]
            said += map(conclusion, sorted(tried, key=lambda effect: effect.dose)[-1:])
        if self.correlation:
            link = {1: "rises with", 0: "has no clear link with", -1: "falls with"}[self.correlation.sign]
            said.append(f"Within a task, adoption {link} the ratio: rho is {self.correlation.text('.2f')}.")
        sure = (
            "The task and its rows stay fixed, so a clear change is caused by the treatment. Whether it acts "
            "through extractability alone is not shown: it may change the model in other ways too."
        )
        return ["\n".join(said), sure] if said else [sure]

    def draw(self) -> Figure:
        columns = min(2, len(self.controls))
        lines = math.ceil(len(self.controls) / columns)
        figure = Figure((WIDTH, 0.9 + 2.4 * lines))
        panels = figure.subplots(lines, columns, sharey=True, squeeze=False).ravel()
        doses = sorted({trial.dose for trial in self.trials})
        legend: dict[str, Any] = {}
        for axes, task in zip(panels, self.controls, strict=False):
            for trial in (trial for trial in self.trials if trial.task == task):
                size = (
                    5 if trial.action == "erase" else 2.5 + 1.5 * doses.index(trial.dose) if trial.dose else 9
                )
                style: dict[str, Any] = {"color": _COLORS[trial.feature], "marker": _MARKERS[trial.action]}
                (point,) = axes.plot(trial.ratio, trial.adoption, ls="", ms=size, alpha=0.7, **style)
                legend[trial.treatment._replace(dose=0).name()] = point
            axes.set(title=task, xscale="log")
            axes.tick_params(axis="x", which="minor", labelbottom=False)
            axes.xaxis.set_major_formatter("{x:g}")
        for axes in panels[len(self.controls) :]:
            axes.remove()
        figure.supxlabel("MDL(s) / MDL(t). A larger circle is a larger dose.", size="medium")
        figure.supylabel("Adoption (mean F)", size="medium")
        figure.legend(legend.values(), legend, loc="outside right center")
        return figure
