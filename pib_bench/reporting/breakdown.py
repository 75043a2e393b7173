"""A model's results by kind of shortcut and by grammar, and its curve of error against counterexamples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from statistics import fmean
from typing import NamedTuple

from pib_bench.reporting.charts import Axis, Chart, Series
from pib_bench.reporting.tables import NO_COUNT, needed_text
from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.entry import Entry
from pib_bench.results.parts import LadderResult, TaskResult
from pib_bench.results.scoring import score
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.ladder_figures import (
    counted_error,
    doublings,
    from_doublings,
    ladders_needed,
    rung_at,
    rungs_of,
    task_doublings,
)
from pib_bench.runs.verdicts import DROPPED_ERROR, Outcome
from pib_bench.tasks.release.manifest import release_of

Curve = list[tuple[int, float]]
# By the last part of a ranked task's name.
_SHORTCUTS = {
    "lexical": "a word",
    "length": "the sentence's length",
    "plural": "singular or plural",
    "tense": "the tense",
    "agreement": "the nearest noun",
    "none": "a simpler form of the rule",
}
_COLOURS = ("blue", "vermilion", "green", "pink", "grey")
_CURVE_NOTE = "Each curve is a mean over the tasks, in which a run that did not learn counts as 100%."
_LADDER_CURVE_NOTE = (
    "A solid marker was measured in every task. A faint one is partly filled in: tasks that did not run that "
    "rung count with their nearest one below. A dotted line is the model's count, the geometric mean of "
    f"where each task's own error falls to {DROPPED_ERROR:.0%}. The mean curve may do so elsewhere."
)
BREAKDOWN_NOTE = (
    "Each cell is the counterexamples needed, as the geometric mean of the tasks with that shortcut or "
    "grammar. A group has few tasks, so take small differences for noise. In the filler-gap and "
    "polarity tasks the words' places can give the right feature away, so a low count need not show syntax."
)


def needed_by_group(tasks: Mapping[str, TaskResult], version: str) -> dict[str, CounterexamplesNeeded | None]:
    """Join the ranked tasks' counts by their kind of shortcut, and then by their grammar."""
    release = release_of(version)
    ranked = [name for name in release.ranked_tasks() if isinstance(tasks.get(name), LadderResult)]
    groups = {
        f"Shortcut: {title}": [name for name in ranked if name.endswith(f"-{kind}")]
        for kind, title in _SHORTCUTS.items()
    } | {
        f"Grammar: {title}": [name for name in ranked if release.family_of(name) == family]
        for family, title in release.families.items()
    }
    return {title: _joined([tasks[name] for name in names]) for title, names in groups.items() if names}


def _joined(tasks: Sequence[TaskResult]) -> CounterexamplesNeeded | None:
    """Give the geometric mean alone: a lower bound if no rung solved a task, and None if no run learned."""
    if not any(task.counterexamples_needed for task in tasks):
        return None
    mean = round(from_doublings(fmean(task_doublings(task) or 0 for task in tasks)))
    solved = None if any(task.is_unsolved() for task in tasks) else mean
    return CounterexamplesNeeded(count=solved, least=mean, most=solved)


def group_text(needed: CounterexamplesNeeded | None) -> str:
    return needed_text(needed) if needed else NO_COUNT


class ErrorCurve(NamedTuple):
    """A model's mean error by the number of counterexamples.

    Attributes:
        points: Each number, with the mean over tasks and seeds of the error that gives the count.
        measured: At each, the share of those tasks and seeds that ran it. The others are filled in.
        needed: The geometric mean of those tasks' counts, if they have ladders.
    """

    points: Curve
    measured: list[float]
    needed: CounterexamplesNeeded | None


def error_curve(entry: Entry, tasks: Iterable[str] | None = None) -> ErrorCurve:
    """Average the error over tasks and seeds, at each number of counterexamples.

    A run that did not learn counts as all wrong, and a rung that was not run as the nearest below it.
    """
    results = {name: entry.tasks[name] for name in tasks or entry.dataset.grammar_tasks(entry.tasks)}
    settings = entry.protocol.settings_for(entry.model.kind)
    counts = {
        (name, rate.rate): rate.counterexamples or 0 for name in results for rate in results[name].rates
    }
    errors, filled_in = defaultdict(list), Counter[int]()
    for run in entry.runs:
        if run.task in results and run.kind == LADDER.name:
            rungs = rungs_of(run, settings)
            for count in settings.rungs:
                nearest = rung_at(rungs, count)
                errors[count].append(counted_error(nearest))
                filled_in[count] += nearest.counterexamples != count
        elif run.task in results and run.rate is not None:
            if Outcome.of_sweep(run).result().verdict == "unlearned":
                errors[counts[run.task, run.rate]].append(1)
            elif (error := score(run.confusion).errors.get("s_only")) is not None:
                errors[counts[run.task, run.rate]].append(error)
    has_ladders = all(isinstance(result, LadderResult) for result in results.values())
    return ErrorCurve(
        points=[(count, round(fmean(errors[count]), 6)) for count in sorted(errors)],
        measured=[round(1 - filled_in[count] / len(errors[count]), 6) for count in sorted(errors)],
        needed=ladders_needed(results) if has_ladders else None,
    )


def curves_chart(curves: Mapping[str, ErrorCurve], two_sided: bool, labels: Sequence[str] = ()) -> Chart:
    """Draw each model's curve and its count, with the counterexamples on a log scale.

    Colours go to `labels` first, so that a model keeps its colour in several charts.
    """
    counts = sorted({count for curve in curves.values() for count, _ in curve.points})
    ticks = [(doublings(count), str(count)) for count in counts]
    across = Axis(-0.2, doublings(max(counts, default=0)) + 0.2, ticks, "Counterexamples in training")
    name = "Mean of the worse error" if two_sided else "Mean s_only error"
    up = Axis(-0.04, 1.04, [(0, "0%"), (0.5, "50%"), (1, "100%")], name)
    chart = Chart("", across, up, f"{name}, by the counterexamples in training", 434, 216, solid_markers=True)
    styles = cycle([*_COLOURS, *(f"{colour} dashed" for colour in _COLOURS)])
    style_of = dict(zip(dict.fromkeys([*labels, *curves]), styles, strict=False))
    for label, curve in curves.items():
        chart.series.append(_series(label, style_of[label], curve))
        run = [point for point, share in zip(curve.points, curve.measured, strict=True) if share]
        chart.description += f". {label}: " + ", ".join(f"{error:.0%} at {count}" for count, error in run)
    has_counts = any(curve.needed for curve in curves.values())
    chart.note = f"{_CURVE_NOTE} {_LADDER_CURVE_NOTE}" if has_counts else _CURVE_NOTE
    return chart


def _series(label: str, style: str, curve: ErrorCurve) -> Series:
    """Lay out one curve. A number of counterexamples that no task ran is left out."""
    shares = {
        (doublings(count), error): share
        for (count, error), share in zip(curve.points, curve.measured, strict=True)
        if share
    }
    measured = [point for point, share in shares.items() if share == 1]
    filled_in = [point for point, share in shares.items() if share < 1]
    if (needed := curve.needed) is None:
        return Series(label, style, list(shares), measured, filled_in)
    bound = " or more" if needed.most is None and (needed.interval or needed.least) else ""
    label = f"{label} (count {needed.fewest():,}{bound})"
    return Series(label, style, list(shares), measured, filled_in, doublings(needed.fewest()))
