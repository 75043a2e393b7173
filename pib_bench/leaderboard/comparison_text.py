"""A comparison in words and cells, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from operator import itemgetter

from rich.console import Group, RenderableType

from pib_bench._util.terminal import count, figure
from pib_bench.leaderboard.comparison import COMPARED, WORST, Comparison, EntryPair, TaskFigures
from pib_bench.reporting.breakdown import BREAKDOWN_NOTE
from pib_bench.reporting.columns import Column, Columns, as_latex, as_terminal
from pib_bench.reporting.tables import VERDICTS, difference_text, needed_text
from pib_bench.reporting.terms import legend
from pib_bench.runs.paired import Difference
from pib_bench.schema.base import CounterexamplesNeeded
from pib_bench.schema.protocol import is_superseded

# Five differences of one sign still have a two-sided p of 0.06.
_FEWEST_TASKS = 6
_TERMS = (
    "Partition",
    "s_only",
    "Counterexample",
    "Verdict",
    "Worst partition",
    "Counterexamples needed",
    "Mean F",
    "MDL",
    "Ratio",
    "Kept",
    "Predictability",
)
_Line = tuple[str, Difference]
_TaskLine = tuple[str, dict[str, TaskFigures]]


def _side(heading: str, field: str) -> Column[_Line]:
    return Column(heading, lambda line: _side_text(line[1], field, COMPARED[line[0]].style), "s")


def _side_text(found: Difference, field: str, style: str) -> str:
    return format(getattr(found, field), style) + " or more" * (field in found.lower_bounds)


def _lead(measure: str, found: Difference) -> int:
    return found.sign * COMPARED[measure].better


DIFFERENCE_COLUMNS: tuple[Column[_Line], ...] = (
    Column("Measure", lambda line: COMPARED[line[0]].heading),
    _side("A", "a"),
    _side("B", "b"),
    Column("A against B (95% interval)", lambda line: difference_text(line[1], COMPARED[line[0]].style), "s"),
    Column("p", lambda line: line[1].p_adjusted, ".2g"),
    Column("Tasks", lambda line: line[1].tasks, "d"),
    Column("Better", lambda line: {1: "A", -1: "B", 0: "unclear"}[_lead(*line)]),
)


def tasks_title(comparison: Comparison) -> str:
    if comparison.pairs[0].ladders:
        return "The counterexamples that each task takes, and the verdict at that count"
    return "Each task's worst partition, verdict, mean F and counterexamples needed"


def task_columns(comparison: Comparison) -> Columns:
    """List a column for each entry, with its worst partition and verdict over its mean F and count."""

    def column(label: str) -> Column[_TaskLine]:
        def text(line: _TaskLine) -> str:
            task = line[1][label]
            return f"{figure(task.worst_accuracy, '.0%')}, {VERDICTS[task.verdict or 'unlearned']}"

        def detail(line: _TaskLine) -> str:
            task = line[1][label]
            return f"F {figure(task.mean_f, '.3f')}, needs {needed_text(task.counterexamples_needed)}"

        def needed(line: _TaskLine) -> str:
            return needed_text(line[1][label].counterexamples_needed)

        if comparison.pairs[0].ladders:
            return Column(
                label,
                needed,
                "s",
                detail=lambda line: f"then {VERDICTS[line[1][label].verdict or 'unlearned']}",
            )
        return Column(label, lambda line: line[1][label].worst_accuracy, text=text, detail=detail)

    return [Column("Task", itemgetter(0)), *map(column, comparison.seeds)]


def conclusion(pair: EntryPair) -> str:
    """Say which entry is the better by the measure that ranks and, without ladders, in any other."""
    if counts := pair.ladders:
        return _ladder_conclusion(pair, counts)

    def named(measure: str, tasks: int) -> str:
        most = max(found.tasks for found in pair.differences.values())
        return COMPARED[measure].heading + f" (over just {tasks} of {most} tasks)" * (tasks < most)

    def ahead(label: str, other: str, side: int) -> Iterator[str]:
        won = [
            named(name, found.tasks) for name, found in pair.differences.items() if _lead(name, found) == side
        ]
        if won:
            measures = ", ".join(word[0].lower() + word[1:] for word in won)
            yield f"{label} does better than {other} in: {measures}."

    if all(found.p is None or found.tasks < _FEWEST_TASKS for found in pair.differences.values()):
        return f"There are too few tasks to test whether {pair.a} and {pair.b} differ by more than chance."
    tie = f"These tasks cannot tell {pair.a} and {pair.b} apart"
    if not (wins := [*ahead(pair.a, pair.b, 1), *ahead(pair.b, pair.a, -1)]):
        return f"{tie}."
    if (worst := pair.differences.get(WORST)) and worst.sign:
        return " ".join(wins if worst.sign > 0 else reversed(wins))
    return f"{tie} in the worst partition, which ranks. Of the other measures, {' '.join(wins)}"


def _ladder_conclusion(pair: EntryPair, counts: Difference) -> str:
    a, b = (_side_text(counts, side, ".0f") for side in "ab")
    how = "which at face value is" if counts.lower_bounds else "or"
    figures = f"{a} against {b}, {how} {difference_text(counts, '')} as many"
    if counts.p is None or counts.tasks < _FEWEST_TASKS:
        return f"There are too few tasks to test whether {pair.a} and {pair.b} need more or fewer: {figures}."
    if not counts.sign:
        return (
            f"These tasks cannot tell {pair.a} and {pair.b} apart in the counterexamples needed: {figures}."
            + _despite_interval(counts)
        )
    return (
        f"{pair.a} needs {'more' if counts.sign > 0 else 'fewer'} counterexamples than {pair.b}: {figures}."
    )


def _despite_interval(counts: Difference) -> str:
    """Say why a difference is unclear though its interval leaves out no change."""
    if not counts.interval or counts.interval[0] <= 0 <= counts.interval[1]:
        return ""
    allowing = ", allowing for the number of pairs" * (counts.p_adjusted != counts.p)
    return f" That interval leaves out 1, but the paired test gives p = {counts.p_adjusted:.2g}{allowing}."


def unlearned_note(runs: Mapping[str, int]) -> list[str]:
    """Warn of the models, given by their labels, that have runs which did not learn."""
    listed = ", ".join(f"{number} of {label}" for label, number in runs.items() if number)
    return [
        f"Runs that did not learn: {listed}. Such a run's counterexamples never count as enough. On the "
        "benchmark it gets 0% of its worst partition and of its s_only rows and, in tests between models, at "
        "most the shortcut's F. Predictability takes it as it is, so failing the hardest tasks can raise "
        "that."
    ] * bool(listed)


def method_note(comparison: Comparison, pairs: int) -> str:
    adjusted = f" p is adjusted for {count(pairs, 'pair')}." if pairs > 1 else ""
    if comparison.pairs[0].ladders:
        return (
            "The counterexamples needed decide which model is the better. They are geometric means, compared "
            "on a log scale with the tasks paired. A task that no rung solved counts as one more than the "
            "last, so a model with such tasks needs at least its figure. One is added to each count, in "
            "means and ratios alike. The other figures are plain means, and do not rank. In them a rung that "
            "did not learn has all of its s_only rows wrong. Each task has its own seed, so the intervals "
            f"include the noise between seeds.{adjusted}"
        )
    single = [label for label, seeds in comparison.seeds.items() if seeds == 1]
    who = "Each entry has" if len(single) == len(comparison.seeds) else f"{', '.join(single)}: only"
    unlearned = {
        label: sum(task[label].unlearned_runs for task in comparison.tasks.values())
        for label in comparison.seeds
    }
    method = (
        "Figures are means over the seeds and the tasks on which both have them, and tests pair the tasks. "
        "So the counterexamples needed differ from the board's, which is a median. "
        "The s_only error is the share of such test rows that are wrong, averaged over the rates. "
        "A task that no count of counterexamples was enough for counts as one more than the most tried."
        + adjusted
        + f" {who} one seed, so the intervals cover the choice of tasks and not a new seed." * bool(single)
        + " Two or three seeds understate the noise between seeds."
        * bool({2, 3} & {*comparison.seeds.values()})
    )
    return " ".join([method, *unlearned_note(unlearned)])


def group_columns(comparison: Comparison) -> Columns:
    def column(label: str) -> Column[tuple[str, dict[str, CounterexamplesNeeded]]]:
        return Column(label, lambda line: needed_text(line[1][label]), "s")

    return [Column("Tasks", itemgetter(0)), *map(column, comparison.seeds)]


def comparison_latex(comparison: Comparison) -> str:
    """Write the differences of each pair, any groups, and the tasks, as three kinds of table."""
    pairs = [
        as_latex(DIFFERENCE_COLUMNS, pair.differences.items(), f"A: {pair.a}. B: {pair.b}.")
        for pair in comparison.pairs
    ]
    groups = (
        [as_latex(group_columns(comparison), comparison.needed_by_group.items())]
        if comparison.needed_by_group
        else []
    )
    return "\n".join([*pairs, *groups, as_latex(task_columns(comparison), comparison.tasks.items())])


def comparison_report(comparison: Comparison) -> Group:
    parts: list[RenderableType] = list(map(conclusion, comparison.pairs))
    if is_superseded(comparison.protocol, comparison.protocol_version):
        parts.append("This version of the protocol is superseded, and does not compare with the current one.")
    for pair in comparison.pairs:
        table = as_terminal(DIFFERENCE_COLUMNS, pair.differences.items())
        parts += ["", f"A: {pair.a}", f"B: {pair.b}", "", table]
    if groups := comparison.needed_by_group:
        parts += ["", as_terminal(group_columns(comparison), groups.items()), "", BREAKDOWN_NOTE]
    title = f"{tasks_title(comparison)}, under {comparison.protocol}@{comparison.protocol_version}"
    parts += ["", title, "", as_terminal(task_columns(comparison), comparison.tasks.items())]
    notes = [method_note(comparison, len(comparison.pairs)), *comparison.notes]
    return Group(*parts, "", *notes, "", legend(*_TERMS))
