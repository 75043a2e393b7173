"""A comparison in words and cells, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from operator import itemgetter

from rich.console import Group, RenderableType

from pib_bench._util.formatting import format_optional
from pib_bench.leaderboard.comparison import COMPARED, WORST, Comparison, EntryPair, TaskFigures
from pib_bench.reporting.breakdown import BREAKDOWN_NOTE, group_text
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.legacy import as_latex, as_terminal
from pib_bench.reporting.tables import NO_COUNT, VERDICTS, difference_text, learning_rate_text, needed_text
from pib_bench.reporting.terms import count_goal, count_note, count_terms, legend
from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.protocol import is_superseded
from pib_bench.runs.paired import Difference

# Five differences of one sign still have a two-sided p of 0.06.
_FEWEST_CLUSTERS = 6
_FURTHER_TERMS = ("Verdict", "Worst partition", "Mean F", "MDL", "Ratio", "Kept", "Predictability")
_CLUSTERS = (
    "A base task and its hard variant share their right feature and their shortcut, so intervals and tests "
    "take them as one cluster."
)
_Line = tuple[str, Difference]
_TaskLine = tuple[str, dict[str, TaskFigures]]


def _side(heading: str, field: str) -> Column[_Line]:
    return Column(heading, lambda line: _side_text(line[1], field, COMPARED[line[0]].style), "s")


def _side_text(found: Difference, field: str, style: str) -> str:
    if field in found.unlearned:
        return NO_COUNT
    return format(getattr(found, field), style) + " or more" * (field in found.lower_bounds)


def _lead(measure: str, found: Difference) -> int:
    """Return 1 if the pair's own test finds A better, -1 for B, and otherwise 0."""
    return found.unadjusted_sign * COMPARED[measure].better


def _better(line: _Line) -> str:
    if not (lead := _lead(*line)):
        return "unclear"
    remarks = ["A" if lead > 0 else "B"]
    if line[1].smaller_is_a_bound:
        remarks.append("by a lower bound")
    if _lost_to_correction(line[1]):
        remarks.append("but not after correction")
    return ", ".join(remarks)


def _lost_to_correction(found: Difference) -> bool:
    return bool(found.unadjusted_sign) and not found.sign


def _is_testable(found: Difference) -> bool:
    return found.p is not None and (found.clusters or found.tasks) >= _FEWEST_CLUSTERS


def difference_columns(pairs: int) -> Columns:
    """List the columns of one pair's differences. `pairs` is the number of all pairs that were compared."""
    corrected = Column[_Line](f"p, Holm-corrected for {pairs} pairs", lambda line: line[1].p_adjusted, ".2g")
    return [
        Column[_Line]("Measure", lambda line: COMPARED[line[0]].heading),
        _side("A", "a"),
        _side("B", "b"),
        Column[_Line](
            "A against B (95% interval)", lambda line: difference_text(line[1], COMPARED[line[0]].style), "s"
        ),
        Column[_Line]("p", lambda line: line[1].p, ".2g"),
        *([corrected] if pairs > 1 else []),
        Column[_Line]("Tasks", lambda line: line[1].tasks, "d"),
        Column[_Line]("Better", _better),
    ]


def described(comparison: Comparison, label: str) -> str:
    """Name an entry with its learning rate, unless its label has that."""
    rate = comparison.learning_rates.get(label)
    if rate is None or rate.origin == "user":
        return label
    return f"{label}, at the learning rate {learning_rate_text(rate)}"


def tasks_title(comparison: Comparison) -> str:
    if comparison.pairs[0].ladders:
        return f"The counterexamples that each task takes until the model {count_goal(comparison.two_sided)}"
    return "Each task's worst partition, verdict, mean F and counterexamples needed"


def _needed_text(task: TaskFigures) -> str:
    return NO_COUNT if task.imputed_count is not None else needed_text(task.counterexamples_needed)


def task_columns(comparison: Comparison) -> Columns:
    """List a column for each entry, with its worst partition and verdict over its mean F and count."""

    def column(label: str) -> Column[_TaskLine]:
        def text(line: _TaskLine) -> str:
            task = line[1][label]
            return f"{format_optional(task.worst_accuracy, '.0%')}, {VERDICTS[task.verdict or 'unlearned']}"

        def detail(line: _TaskLine) -> str:
            task = line[1][label]
            return f"F {format_optional(task.mean_f, '.3f')}, count {_needed_text(task)}"

        def needed(line: _TaskLine) -> str:
            task = line[1][label]
            if task.t_only_error is None:
                return _needed_text(task)
            return f"{_needed_text(task)}; t_only error {task.t_only_error:.0%}"

        if comparison.pairs[0].ladders:
            return Column(
                label,
                needed,
                "s",
                detail=lambda line: f"then {VERDICTS[line[1][label].verdict or 'unlearned']}",
            )
        return Column(label, lambda line: line[1][label].worst_accuracy, text=text, detail=detail)

    return [Column("Task", itemgetter(0)), *map(column, comparison.seeds)]


def conclusion(pair: EntryPair, two_sided: bool = False, pairs: int = 1) -> str:
    """Say which entry is the better by the measure that ranks and, without ladders, in any other.

    The verdict is that of the pair's own test, so it is the same among any other entries. Where it does not
    survive the correction for all `pairs` that were compared, the text says so.
    """
    if counts := pair.ladders:
        return _ladder_conclusion(pair, counts, two_sided) + _correction(counts, pairs)

    def named(measure: str, found: Difference) -> str:
        most = max(other.tasks for other in pair.differences.values())
        name = COMPARED[measure].heading + f" (over just {found.tasks} of {most} tasks)" * (
            found.tasks < most
        )
        lost = f" (not after Holm's correction for {pairs} pairs)" if _lost_to_correction(found) else ""
        bound = " (going by a lower bound)" if found.smaller_is_a_bound else ""
        return name[0].lower() + name[1:] + bound + lost

    def ahead(label: str, other: str, side: int) -> Iterator[str]:
        if won := [named(*line) for line in pair.differences.items() if _lead(*line) == side]:
            yield f"{label} does better than {other} in: {', '.join(won)}."

    if not any(map(_is_testable, pair.differences.values())):
        return f"There are too few tasks to test whether {pair.a} and {pair.b} differ by more than chance."
    tie = f"These tasks cannot tell {pair.a} and {pair.b} apart"
    if not (wins := [*ahead(pair.a, pair.b, 1), *ahead(pair.b, pair.a, -1)]):
        return f"{tie}."
    if (worst := pair.differences.get(WORST)) and worst.unadjusted_sign:
        return " ".join(wins if worst.unadjusted_sign > 0 else reversed(wins))
    return f"{tie} in the worst partition, which ranks. Of the other measures, {' '.join(wins)}"


def _ladder_conclusion(pair: EntryPair, counts: Difference, two_sided: bool) -> str:
    if counts.unlearned:
        labels = " or ".join(getattr(pair, side) for side in counts.unlearned)
        return f"The counts of {pair.a} and {pair.b} do not compare, since no run of {labels} learned."
    a, b = (_side_text(counts, side, ".0f") for side in "ab")
    how = "which at face value is" if counts.lower_bounds else "or"
    figures = f"{a} against {b}, {how} {difference_text(counts, '')} as many"
    counted = "two-sided counterexamples" if two_sided else "counterexamples"
    goal = "" if two_sided else " to stop accepting the shortcut alone"
    if not _is_testable(counts):
        return (
            f"There are too few tasks to test whether {pair.a} needs more or fewer {counted} than "
            f"{pair.b}{goal}: {figures}."
        )
    if not counts.unadjusted_sign:
        return (
            f"These tasks cannot tell {pair.a} and {pair.b} apart in the {counted} needed{goal}: {figures}."
            + _despite_interval(counts)
        )
    if counts.smaller_is_a_bound:
        ahead, behind = (pair.a, pair.b) if counts.difference < 0 else (pair.b, pair.a)
        return (
            f"{ahead} ranks ahead of {behind} in the {counted} needed{goal}, but its count is only a lower "
            f"bound, so it may not need fewer. {pair.a} has {figures}."
        )
    more = "more" if counts.unadjusted_sign > 0 else "fewer"
    return f"{pair.a} needs {more} {counted} than {pair.b}{goal}: {figures}."


def _despite_interval(counts: Difference) -> str:
    """Say why a difference is unclear though its interval leaves out no change."""
    if not counts.interval or counts.interval[0] <= 0 <= counts.interval[1]:
        return ""
    return f" That interval leaves out 1, but the paired test gives p = {counts.p:.2g}."


def _correction(counts: Difference, pairs: int) -> str:
    if counts.unlearned or not _lost_to_correction(counts):
        return ""
    return (
        f" That holds for this pair alone (p = {counts.p:.2g}), but not after Holm's correction for the "
        f"{pairs} pairs compared here (p = {counts.p_adjusted:.2g})."
    )


def unlearned_note(runs: Mapping[str, int]) -> list[str]:
    """Warn of the models, given by their labels, that have runs which did not learn."""
    listed = ", ".join(f"{number} of {label}" for label, number in runs.items() if number)
    return [
        f"Runs that did not learn: {listed}. Such a run's counterexamples never count as enough. On the "
        "benchmark it gets 0% of its worst partition and of its s_only rows and, in tests between models, at "
        "most the shortcut's F. Predictability takes it as it is, so failing the hardest tasks can raise "
        "that."
    ] * bool(listed)


def method_note(comparison: Comparison) -> str:
    if comparison.pairs[0].ladders:
        return (
            f"{count_note(comparison.two_sided)} The counts decide which model is the better. They are "
            "geometric means, compared on a log scale with the tasks paired, and one is added to each. A "
            "task that no rung solved counts as one more than the last, so a model with such tasks needs at "
            "least its count. The other measures are plain means, and do not rank. In them a rung that did "
            "not learn has all of its s_only rows wrong. Each task has its own seed, so the intervals "
            f"include the noise between seeds. {_CLUSTERS}"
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
        "A task that no count of counterexamples was enough for counts as one more than the most tried. "
        + _CLUSTERS
        + f" {who} one seed, so the intervals cover the choice of tasks and not a new seed." * bool(single)
        + " Two or three seeds understate the noise between seeds."
        * bool({2, 3} & {*comparison.seeds.values()})
    )
    return " ".join([method, *unlearned_note(unlearned)])


def group_columns(comparison: Comparison) -> Columns:
    def column(label: str) -> Column[tuple[str, dict[str, CounterexamplesNeeded | None]]]:
        return Column(label, lambda line: group_text(line[1][label]), "s")

    return [Column("Tasks", itemgetter(0)), *map(column, comparison.seeds)]


def comparison_latex(comparison: Comparison) -> str:
    """Write the differences of each pair, any groups, and the tasks, as three kinds of table."""
    columns, definition = difference_columns(len(comparison.pairs)), count_note(comparison.two_sided)
    tables = []
    for pair in comparison.pairs:
        sides = f"A: {described(comparison, pair.a)}. B: {described(comparison, pair.b)}."
        tables.append(as_latex(columns, pair.differences.items(), f"{sides} {definition}"))
    if groups := comparison.needed_by_group:
        goal = f"Counterexamples needed until the model {count_goal(comparison.two_sided)}."
        tables.append(as_latex(group_columns(comparison), groups.items(), goal))
    tables.append(as_latex(task_columns(comparison), comparison.tasks.items(), definition))
    return "\n".join(tables)


def comparison_report(comparison: Comparison) -> Group:
    pairs = len(comparison.pairs)
    parts: list[RenderableType] = [conclusion(pair, comparison.two_sided, pairs) for pair in comparison.pairs]
    if is_superseded(comparison.protocol, comparison.protocol_version):
        parts.append("This version of the protocol is superseded, and does not compare with the current one.")
    for pair in comparison.pairs:
        table = as_terminal(difference_columns(pairs), pair.differences.items())
        parts += ["", f"A: {described(comparison, pair.a)}", f"B: {described(comparison, pair.b)}", "", table]
    if groups := comparison.needed_by_group:
        parts += ["", as_terminal(group_columns(comparison), groups.items()), "", BREAKDOWN_NOTE]
    title = f"{tasks_title(comparison)}, under {comparison.protocol}@{comparison.protocol_version}"
    parts += ["", title, "", as_terminal(task_columns(comparison), comparison.tasks.items())]
    terms = ("Partition", "s_only", *count_terms(comparison.two_sided), *_FURTHER_TERMS, "Learning rate")
    return Group(*parts, "", method_note(comparison), *comparison.notes, "", legend(*terms))
