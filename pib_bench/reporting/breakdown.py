"""A model's results by kind of shortcut and by grammar, and its curve of error against counterexamples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from statistics import fmean

from pib_bench.reporting.charts import Axis, Chart, Series
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.ladder_figures import doublings, from_doublings, rung_at, rungs_of, s_only_error
from pib_bench.runs.sweep import run_result
from pib_bench.schema.base import CounterexamplesNeeded
from pib_bench.schema.entry import Entry
from pib_bench.schema.parts import TaskResult
from pib_bench.schema.scoring import score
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
BREAKDOWN_NOTE = (
    "Each cell is the counterexamples needed, as the geometric mean of the tasks with that shortcut or "
    "grammar. A group has few tasks, so take small differences for noise. In the filler-gap and "
    "polarity tasks the words' places can give the right feature away, so a low count need not show syntax."
)


def needed_by_group(tasks: Mapping[str, TaskResult], version: str) -> dict[str, CounterexamplesNeeded]:
    """Join the ranked tasks' counts by their kind of shortcut, and then by their grammar."""
    release = release_of(version)
    needed = {
        name: found for name, task in tasks.items() if task.climbed and (found := task.counterexamples_needed)
    }
    ranked = [name for name in release.ranked_tasks() if name in needed]
    groups = {
        f"Shortcut: {title}": [name for name in ranked if name.endswith(f"-{kind}")]
        for kind, title in _SHORTCUTS.items()
    } | {
        f"Grammar: {title}": [name for name in ranked if release.family_of(name) == family]
        for family, title in release.families.items()
    }
    return {title: _joined([needed[name] for name in names]) for title, names in groups.items() if names}


def _joined(tasks: Sequence[CounterexamplesNeeded]) -> CounterexamplesNeeded:
    """Give the geometric mean alone, as a lower bound if no rung solved one of the tasks."""
    mean = round(from_doublings(fmean(doublings(task.fewest()) for task in tasks)))
    solved = None if any(task.most is None for task in tasks) else mean
    return CounterexamplesNeeded(count=solved, least=mean, most=solved)


def error_curve(entry: Entry, tasks: Iterable[str] | None = None) -> Curve:
    """Average the `s_only` error over tasks and seeds, at each number of counterexamples.

    A run that did not learn counts as all wrong, and a rung that was not run as the nearest below it.
    """
    names, settings = (
        set(tasks or entry.dataset.grammar_tasks(entry.tasks)),
        entry.protocol.settings_for(entry.model.kind),
    )
    counts = {
        (name, rate.rate): rate.counterexamples or 0 for name in names for rate in entry.tasks[name].rates
    }
    errors = defaultdict(list)
    for run in entry.runs:
        if run.task in names and run.kind == LADDER.name:
            rungs = rungs_of(run, settings)
            for count in settings.rungs:
                errors[count].append(s_only_error(rung_at(rungs, count)))
        elif run.task in names and run.rate is not None:
            found = {"s_only": 1.0} if run_result(run).verdict == "unlearned" else score(run.confusion).errors
            errors[counts[run.task, run.rate]] += [found["s_only"]] if "s_only" in found else []
    return [(count, round(fmean(found), 6)) for count, found in sorted(errors.items()) if found]


def curves_chart(curves: Mapping[str, Curve]) -> Chart:
    """Draw each model's curve, with the counterexamples on a log scale."""
    counts = sorted({count for curve in curves.values() for count, _ in curve})
    across = Axis(
        -0.2,
        doublings(max(counts, default=0)) + 0.2,
        [(doublings(n), str(n)) for n in counts],
        "Counterexamples in training",
    )
    up = Axis(-0.04, 1.04, [(0, "0%"), (0.5, "50%"), (1, "100%")], "Error where the shortcut misleads")
    chart = Chart(
        "", across, up, "Error where the shortcut misleads, by the counterexamples in training", 420, 190
    )
    styles = cycle([*_COLOURS, *(f"{colour} dashed" for colour in _COLOURS)])
    for (label, curve), style in zip(curves.items(), styles, strict=False):
        points = [(doublings(count), error) for count, error in curve]
        chart.series.append(Series(label, style, points, points))
        chart.description += f". {label}: " + ", ".join(f"{error:.0%} at {count}" for count, error in curve)
    return chart
