"""Describe a comparison of entries, for the terminal, the leaderboard's site and LaTeX.

The two entries of a pair are called A and B. A *count* is the number of counterexamples that a model needs
until it stops accepting the shortcut alone or, if two-sided, until it also accepts the right feature alone.
Entries with *ladders* (runs with 0, 2, 4, 8... counterexamples, each of them a *rung*) are judged by their
counts. Entries with *sweeps* (runs at a few fixed rates) are judged by worst-group accuracy.
"""

from collections.abc import Mapping
from operator import itemgetter
from typing import Literal, NamedTuple

from pib_bench._util.formatting import format_optional
from pib_bench._util.outputs import file_matching
from pib_bench.leaderboard.comparison import (
    COUNT_METRIC,
    PREDICTABILITY_METRIC,
    T_ONLY_METRIC,
    WORST_GROUP_METRIC,
    Comparison,
    EntryPair,
    TaskFigures,
    better_side,
    interval_excludes_zero,
    is_lost_to_correction,
    is_testable,
)
from pib_bench.reporting.document import Block, Column, Columns, Table
from pib_bench.reporting.entry.tables import WORST_GROUP_HEADING
from pib_bench.reporting.export import to_latex
from pib_bench.reporting.metric_text import (
    DID_NOT_LEARN,
    format_difference,
    format_learning_rate,
    format_mean_needed,
    format_needed,
    format_verdict,
)
from pib_bench.reporting.terms import count_goal, count_note, count_terms, group_title, legend
from pib_bench.results.metrics import CounterexamplesNeeded
from pib_bench.results.protocol import is_superseded
from pib_bench.runs.differences import Difference

# Recognises the LaTeX that any release wrote, so that it may be replaced. The column heading
# "A against B" must therefore stay as it is.
COMPARISON_LATEX_TYPE = file_matching(
    rb"^% Needs \\usepackage\{booktabs\}.*A against B", "a comparison's tables"
)
BREAKDOWN_NOTE = (
    "Each cell is the counterexamples needed, as the geometric mean of the tasks with that shortcut or "
    "grammar. A group has few tasks, so take small differences for noise. In the tasks on "
    '"ever" and "who", the positions of the words give the right feature away, so a low count need not show '
    "that a model knows the grammar."
)
_CLUSTER_NOTE = (
    "A base task and its hard variant share their right feature and their shortcut, so intervals and tests "
    "take them as one cluster."
)


class _MetricFormat(NamedTuple):
    heading: str
    style: str


_METRIC_FORMATS = {
    WORST_GROUP_METRIC: _MetricFormat(WORST_GROUP_HEADING, ".0%"),
    COUNT_METRIC: _MetricFormat("Counterexamples needed", ".0f"),
    T_ONLY_METRIC: _MetricFormat("t_only error at the count", ".0%"),
    "mean_f": _MetricFormat("Mean F", ".3f"),
    "s_only_error": _MetricFormat("s_only error", ".0%"),
    PREDICTABILITY_METRIC: _MetricFormat("Predictability", ".2f"),
}


def describe_comparison(comparison: Comparison) -> list[Block]:
    """Describe a comparison: which entry of each pair is better, if either, then the tables and notes."""
    pair_count = len(comparison.pairs)
    blocks: list[Block] = [
        summarize_pair(pair, comparison.two_sided, pair_count) for pair in comparison.pairs
    ]
    if is_superseded(comparison.protocol, comparison.protocol_version):
        blocks.append(
            "This version of the protocol is superseded, and does not compare with the current one."
        )
    for pair in comparison.pairs:
        blocks += [
            "",
            f"A: {label_with_learning_rate(comparison, pair.a)}",
            f"B: {label_with_learning_rate(comparison, pair.b)}",
            "",
            difference_table(pair, pair_count),
        ]
    if comparison.needed_by_group:
        blocks += ["", task_group_table(comparison), "", BREAKDOWN_NOTE]
    title = f"{task_table_title(comparison)}, under {comparison.protocol}@{comparison.protocol_version}"
    blocks += ["", title, "", task_table(comparison), "", method_note(comparison), *comparison.notes, ""]
    terms = ["Partition", "s_only", *count_terms(comparison.two_sided), "Verdict", WORST_GROUP_HEADING]
    terms += ["Mean F", "MDL", "Ratio", "Kept", "Predictability", "Learning rate"]
    return [*blocks, legend(*terms)]


def comparison_to_latex(comparison: Comparison) -> str:
    """Render a comparison as LaTeX tables: each pair's differences, any groups of tasks, and the tasks."""
    definition = count_note(comparison.two_sided)
    tables = []
    for pair in comparison.pairs:
        a = label_with_learning_rate(comparison, pair.a)
        b = label_with_learning_rate(comparison, pair.b)
        tables.append(
            to_latex(difference_table(pair, len(comparison.pairs)), f"A: {a}. B: {b}. {definition}")
        )
    if comparison.needed_by_group:
        note = f"Counterexamples needed until the model {count_goal(comparison.two_sided)}."
        tables.append(to_latex(task_group_table(comparison), note))
    tables.append(to_latex(task_table(comparison), definition))
    return "\n".join(tables)


def label_with_learning_rate(comparison: Comparison, label: str) -> str:
    """Add an entry's learning rate to its label, unless it has none or the label shows it already."""
    learning_rate = comparison.learning_rates.get(label)
    if learning_rate is None or learning_rate.origin == "user":
        return label
    return f"{label}, at the learning rate {format_learning_rate(learning_rate)}"


# Tables.


class _DifferenceRow(NamedTuple):
    metric: str
    difference: Difference

    @property
    def style(self) -> str:
        return _METRIC_FORMATS[self.metric].style


def difference_table(pair: EntryPair, pair_count: int) -> Table:
    """Tabulate two entries' difference in each metric, with its interval and p-value.

    Args:
        pair: The two entries.
        pair_count: The number of pairs that were compared. With several, corrected p-values get a column.
    """
    columns: list[Column[_DifferenceRow]] = [
        Column("Measure", lambda row: _METRIC_FORMATS[row.metric].heading),
        Column("A", lambda row: _format_side(row.difference, "a", row.style), "s"),
        Column("B", lambda row: _format_side(row.difference, "b", row.style), "s"),
        Column("A against B (95% interval)", lambda row: format_difference(row.difference, row.style), "s"),
        Column("p", lambda row: row.difference.p, ".2g"),
    ]
    if pair_count > 1:
        heading = f"p, Holm-corrected for {pair_count} pairs"
        columns.append(Column(heading, lambda row: row.difference.p_adjusted, ".2g"))
    columns.append(Column("Tasks", lambda row: row.difference.tasks, "d"))
    columns.append(Column("Better", _better_cell))
    return Table(columns, [_DifferenceRow(*item) for item in pair.differences.items()])


def _format_side(difference: Difference, side: Literal["a", "b"], style: str) -> str:
    """Format one of the two values that a difference compares, marking a lower bound with `or more`."""
    if side in difference.unlearned:
        return DID_NOT_LEARN
    text = format(getattr(difference, side), style)
    return f"{text} or more" if side in difference.lower_bounds else text


def _better_cell(row: _DifferenceRow) -> str:
    winner = better_side(row.metric, row.difference)
    if winner == 0:
        return "unclear"
    remarks = ["A" if winner > 0 else "B"]
    if row.difference.smaller_is_a_bound:
        remarks.append("by a lower bound")
    if is_lost_to_correction(row.difference):
        remarks.append("but not after correction")
    return ", ".join(remarks)


# A group's title or a task's name, with each entry's result by its label.
_GroupRow = tuple[str, dict[str, CounterexamplesNeeded | None]]
_TaskRow = tuple[str, dict[str, TaskFigures]]


def task_group_table(comparison: Comparison) -> Table:
    """Tabulate each entry's counterexamples needed, with a row for each type of shortcut and each grammar."""

    def entry_column(label: str) -> Column[_GroupRow]:
        return Column(label, lambda row: format_mean_needed(row[1][label]), "s")

    columns: Columns = [
        Column("Tasks", lambda row: group_title(row[0])),
        *map(entry_column, comparison.seeds),
    ]
    return Table(columns, comparison.needed_by_group.items())


def task_table_title(comparison: Comparison) -> str:
    """Return the title of the table that has a row for each task and a column for each entry."""
    if comparison.pairs[0].ladders:
        return f"The counterexamples that each task takes until the model {count_goal(comparison.two_sided)}"
    return "Each task's worst-group accuracy, verdict, mean F and counterexamples needed"


def task_table(comparison: Comparison) -> Table:
    """Tabulate the entries' results, with a row for each task and a column for each entry."""
    return Table(task_columns(comparison), comparison.tasks.items())


def task_columns(comparison: Comparison) -> Columns:
    """List the columns for the items of `comparison.tasks`: the task's name, and then each entry's result."""
    entry_column = _ladder_column if comparison.pairs[0].ladders else _sweep_column
    return [Column("Task", itemgetter(0)), *(entry_column(label) for label in comparison.seeds)]


def _ladder_column(label: str) -> Column[_TaskRow]:
    """Make a column of one entry's counterexamples needed and `t_only` error, above its verdict."""

    def text(row: _TaskRow) -> str:
        task = row[1][label]
        if task.t_only_error is None:
            return _format_task_count(task)
        return f"{_format_task_count(task)}; t_only error {task.t_only_error:.0%}"

    return Column(label, text, "s", detail=lambda row: f"then {format_verdict(row[1][label].verdict)}")


def _sweep_column(label: str) -> Column[_TaskRow]:
    """Make a column of one entry's worst-group accuracy and verdict, above its mean F and count."""

    def text(row: _TaskRow) -> str:
        task = row[1][label]
        return f"{format_optional(task.worst_accuracy, '.0%')}, {format_verdict(task.verdict)}"

    def detail(row: _TaskRow) -> str:
        task = row[1][label]
        return f"F {format_optional(task.mean_f, '.3f')}, count {_format_task_count(task)}"

    return Column(label, lambda row: row[1][label].worst_accuracy, text=text, detail=detail)


def _format_task_count(task: TaskFigures) -> str:
    return DID_NOT_LEARN if task.imputed_count is not None else format_needed(task.counterexamples_needed)


# Sentences.


def summarize_pair(pair: EntryPair, two_sided: bool = False, pairs: int = 1) -> str:
    """Say which of two entries is better in the metric that ranks them and, for sweeps, in any other.

    The text may instead say that the tasks cannot tell the two apart, or allow no test. The answer comes from
    the pair's own uncorrected test. If it does not survive Holm's correction, the text says so.

    Args:
        pair: The two entries.
        two_sided: Whether half of the counterexamples were `t_only` rows.
        pairs: The number of pairs that the correction covers.
    """
    counts = pair.ladders
    if counts is None:
        return _summarize_sweep_pair(pair, pairs)
    if counts.unlearned:
        labels = " or ".join(getattr(pair, side) for side in counts.unlearned)
        return f"The counts of {pair.a} and {pair.b} do not compare, since no run of {labels} learned."
    text = _summarize_counts(pair, counts, two_sided)
    if is_lost_to_correction(counts):
        text += (
            f" That holds for this pair alone (p = {counts.p:.2g}), but not after Holm's correction for the "
            f"{pairs} pairs compared here (p = {counts.p_adjusted:.2g})."
        )
    return text


def _summarize_counts(pair: EntryPair, counts: Difference, two_sided: bool) -> str:
    """Say which of two entries with ladders needs fewer counterexamples."""
    connective = "which at face value is" if counts.lower_bounds else "or"
    numbers = (
        f"{_format_side(counts, 'a', '.0f')} against {_format_side(counts, 'b', '.0f')}, "
        f"{connective} {format_difference(counts, '')} as many"
    )
    noun = "two-sided counterexamples" if two_sided else "counterexamples"
    goal = "" if two_sided else " to stop accepting the shortcut alone"
    if not is_testable(counts):
        return (
            f"There are too few tasks to test whether {pair.a} needs more or fewer {noun} than "
            f"{pair.b}{goal}: {numbers}."
        )
    if counts.unadjusted_sign == 0:
        text = f"These tasks cannot tell {pair.a} and {pair.b} apart in the {noun} needed{goal}: {numbers}."
        # The interval is shown as a factor, where no difference is 1.
        if interval_excludes_zero(counts):
            text += f" That interval leaves out 1, but the paired test gives p = {counts.p:.2g}."
        return text
    if counts.smaller_is_a_bound:
        ahead, behind = (pair.a, pair.b) if counts.difference < 0 else (pair.b, pair.a)
        return (
            f"{ahead} ranks ahead of {behind} in the {noun} needed{goal}, but its count is only a lower "
            f"bound, so it may not need fewer. {pair.a} has {numbers}."
        )
    more_or_fewer = "more" if counts.unadjusted_sign > 0 else "fewer"
    return f"{pair.a} needs {more_or_fewer} {noun} than {pair.b}{goal}: {numbers}."


def _summarize_sweep_pair(pair: EntryPair, pair_count: int) -> str:
    """List the metrics in which each of two entries is better, the winner in worst-group accuracy first."""
    if not any(is_testable(difference) for difference in pair.differences.values()):
        return f"There are too few tasks to test whether {pair.a} and {pair.b} differ by more than chance."
    sentences = []
    for side, winner, loser in ((1, pair.a, pair.b), (-1, pair.b, pair.a)):
        metrics = [
            _name_metric(pair, metric, pair_count)
            for metric, difference in pair.differences.items()
            if better_side(metric, difference) == side
        ]
        if metrics:
            sentences.append(f"{winner} does better than {loser} in: {', '.join(metrics)}.")

    tie = f"These tasks cannot tell {pair.a} and {pair.b} apart"
    if not sentences:
        return f"{tie}."
    worst_group = pair.differences.get(WORST_GROUP_METRIC)
    if worst_group is None or worst_group.unadjusted_sign == 0:
        return f"{tie} in worst-group accuracy, which ranks. Of the other measures, {' '.join(sentences)}"
    if worst_group.unadjusted_sign < 0:
        sentences.reverse()
    return " ".join(sentences)


def _name_metric(pair: EntryPair, metric: str, pair_count: int) -> str:
    """Name a metric in which one entry is better, with any reasons for doubt in brackets."""
    difference = pair.differences[metric]
    heading = _METRIC_FORMATS[metric].heading
    name = heading[0].lower() + heading[1:]
    all_tasks = max(other.tasks for other in pair.differences.values())
    if difference.tasks < all_tasks:
        name += f" (over just {difference.tasks} of {all_tasks} tasks)"
    if difference.smaller_is_a_bound:
        name += " (going by a lower bound)"
    if is_lost_to_correction(difference):
        name += f" (not after Holm's correction for {pair_count} pairs)"
    return name


def unlearned_runs_notes(runs_by_label: Mapping[str, int]) -> list[str]:
    """Return a note on how runs that did not learn are scored, or an empty list if there are no such runs.

    Args:
        runs_by_label: Each model's number of runs that did not learn.
    """
    tallies = [f"{runs} of {label}" for label, runs in runs_by_label.items() if runs]
    if not tallies:
        return []
    return [
        f"Runs that did not learn: {', '.join(tallies)}. Such a run's counterexamples never count as enough. "
        "On the benchmark it gets 0% of its worst group and of its s_only rows and, in tests between models, "
        "at most the shortcut's F. Predictability takes it as it is, so failing the hardest tasks can raise "
        "that."
    ]


def method_note(comparison: Comparison) -> str:
    """Explain how a comparison's means and tests were computed, and what its intervals cover."""
    if comparison.pairs[0].ladders:
        return (
            f"{count_note(comparison.two_sided)} The counts decide which model is the better. They are "
            "geometric means, compared on a log scale with the tasks paired, and one is added to each. A "
            "task that no rung solved counts as one more than the last, so a model with such tasks needs at "
            "least its count. The other measures are plain means, and do not rank. In them a rung that did "
            "not learn has all of its s_only rows wrong. Each task has its own seed, so the intervals "
            f"include the noise between seeds. {_CLUSTER_NOTE}"
        )
    sentences = [
        "Results are means over the seeds and the tasks on which both have them, and tests pair the tasks. "
        "So the counterexamples needed differ from the board's, which is a median. "
        "The s_only error is the share of such test rows that are wrong, averaged over the rates. "
        "A task that no count of counterexamples was enough for counts as one more than the most tried.",
        _CLUSTER_NOTE,
    ]
    single_seed = [label for label, seeds in comparison.seeds.items() if seeds == 1]
    if single_seed:
        all_single = len(single_seed) == len(comparison.seeds)
        subject = "Each entry has" if all_single else f"{', '.join(single_seed)}: only"
        sentences.append(
            f"{subject} one seed, so the intervals cover the choice of tasks and not a new seed."
        )
    if any(seeds in (2, 3) for seeds in comparison.seeds.values()):
        sentences.append("Two or three seeds understate the noise between seeds.")
    runs_by_label = {}
    for label in comparison.seeds:
        runs_by_label[label] = sum(task[label].unlearned_runs for task in comparison.tasks.values())
    return " ".join(sentences + unlearned_runs_notes(runs_by_label))
