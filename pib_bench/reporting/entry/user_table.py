"""Describe an entry that was evaluated on a user's own table, in terms of the user's labels.

A *mix* is a training set with a given fraction of counterexamples. By default, `evaluate` trains on the
table's own mix, on one without counterexamples, and on mixes with more. A *gap* is the test error on one
group of counterexamples minus the error on the other rows with the same label.
"""

from typing import Self

from pib_bench._util.formatting import percent, pluralize
from pib_bench.data.table_mix import TableMixes
from pib_bench.errors import option_name
from pib_bench.leaderboard.user_table import corrected_verdict, diagnose_unclear, oversampled_partitions
from pib_bench.reporting.document import Block, Column, Table
from pib_bench.reporting.metric_text import format_needed, format_verdict
from pib_bench.reporting.terms import count_goal, legend
from pib_bench.results.entry import Entry
from pib_bench.results.metrics import (
    CounterexamplesNeeded,
    RateResult,
    SweepResult,
    TableFinding,
    TableVerdict,
    TaskResult,
)
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.records import RunRecord
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.runs.table_sweep import (
    HARD_TASK_ERROR,
    opposite_gaps,
    rows_to_reach_rate,
    shows_only_opposite_gaps,
)
from pib_bench.stats.estimates import format_interval
from pib_bench.stats.group_accuracy import SMALL_GAP, is_significant_gap

# Each follows the words "the model".
_VERDICT_TEXTS: dict[TableVerdict, str] = {
    "shortcut": "takes the shortcut",
    "hard_rows": "finds the counterexamples harder, but not through the shortcut",
    "no_shortcut": "does not take the shortcut",
    "unclear": "may or may not take the shortcut",
}
_OPPOSITE_TEXT = "does better on counterexamples, the opposite of taking the shortcut"


def mix_name(rate: float, mixes: TableMixes) -> str:
    """Name a training set by its fraction of counterexamples, as in `12.5%, as it is` or `0.0%, none`."""
    name = f"{rate:.1%}"
    if rate == mixes.own_rate:
        return f"{name}, as it is"
    if rate == 0:
        return f"{name}, none"
    if rate == mixes.balanced_rate:
        return f"{name}, balanced" if mixes.can_balance else f"{name}, the most"
    return name


class UserTableReport:
    """The error table, conclusion and advice for a user's table that was evaluated in its own proportions.

    Args:
        entry: The entry.
        task: The entry's result on the table.
        mixes: The training sets that were drawn from the table.
    """

    def __init__(self, entry: Entry, task: SweepResult, mixes: TableMixes) -> None:
        self._entry = entry
        self._task = task
        self._mixes = mixes
        self._table = mixes.table
        self._labels = mixes.table.labels

    @classmethod
    def from_entry(cls, entry: Entry) -> Self | None:
        """Make the report of an entry. None for benchmark tasks, or for a table under `--mix paper`."""
        train_rows = entry.protocol.settings_for(entry.model.kind).train_rows
        for name, task in entry.tasks.items():
            table = entry.dataset.tasks[name].table
            if table and isinstance(task, SweepResult):
                return cls(entry, task, TableMixes(table, train_rows))
        return None

    def to_blocks(self) -> list[Block]:
        """Return the whole report, in the order in which the terminal shows it."""
        return [
            self.error_table_title(),
            "",
            self.error_table(),
            "",
            *self.footnotes(),
            "",
            *self.conclusions(),
        ]

    def error_table_title(self) -> str:
        """Return the title of the error table, which says how the model was trained."""
        settings = self._entry.protocol.settings_for(self._entry.model.kind)
        if self._entry.model.prompted:
            training = "a prompt of"
        elif self._entry.model.is_estimator:
            training = "fitting on"
        else:
            epochs = pluralize(settings.passes, "epoch")
            if settings.fit_bits > 0:
                epochs = f"up to {epochs}"
            training = f"{epochs} at a learning rate of {self._entry.learning_rate or 0:g} over"
        return f"Errors on test rows (95% interval), after {training} {settings.train_rows:,} of your rows"

    def error_table(self) -> Table:
        """Tabulate each partition's test error, with a row for each training set."""
        columns: list[Column[RateResult]] = [Column("counterexamples\nin training", self._mix_cell)]
        columns += [self._error_column(partition) for partition in PARTITIONS if self._table.test[partition]]
        return Table(columns, self._task.rates)

    def _mix_cell(self, result: RateResult) -> str:
        """Name a training set, with a star that points to a footnote if rows were repeated in it."""
        name = mix_name(result.rate, self._mixes)
        return f"{name} *" if oversampled_partitions(result, self._table) else name

    def _error_column(self, partition: Partition) -> Column[RateResult]:
        def text(result: RateResult) -> str:
            if partition not in result.intervals:
                return "-"
            return (
                f"{result.errors[partition]:.0%} ({format_interval(result.intervals[partition], '.0f', 100)})"
            )

        heading = f"{partition}:\n" + self._labels.meaning(partition).replace(" the shortcut", " it")
        return Column(heading, lambda result: result.errors.get(partition), ".0%", text=text)

    def footnotes(self) -> list[str]:
        """Return the notes under the error table, which explain its headings and any repeated rows."""
        counterexamples = " or ".join(self._labels.meaning(partition) for partition in COUNTERPARTS)
        definition = (
            f'"It" is the shortcut. A counterexample goes against it: {counterexamples}. '
            "The labels keep their shares throughout."
        )
        if self._mixes.can_balance:
            definition += " When balanced, the shortcut is of no use."

        oversampled = []
        for result in self._task.rates:
            oversampled += oversampled_partitions(result, self._table)
        if not oversampled:
            return [definition]
        available = ", ".join(
            f"{self._table.train[partition]:,} of {partition}" for partition in dict.fromkeys(oversampled)
        )
        return [
            definition,
            f"* Rows were repeated, since there are only {available} to train on. New ones would teach more.",
        ]

    def verdict_text(self, tests: int = 1) -> str | None:
        """Put the finding in words that follow "the model", or return None if there is no finding.

        Args:
            tests: The number of findings that are reported together, for Bonferroni correction.
        """
        finding = self._task.finding
        if finding is None:
            return None
        if shows_only_opposite_gaps(self._runs_behind(finding), self._table, tests):
            return _OPPOSITE_TEXT
        return _VERDICT_TEXTS[corrected_verdict(finding, tests)]

    def _runs_behind(self, finding: TableFinding) -> list[RunRecord]:
        return [run for run in self._entry.runs if run.rate == finding.rate]

    def conclusions(self) -> list[str]:
        """Say whether the model relies on the shortcut, what the evidence is, and what to do about it."""
        finding = self._task.finding
        if finding is None:
            return ["Training diverged. Try a protocol file with a lower learning rate."]
        training = "Prompted with" if self._entry.model.prompted else "Trained on"
        lines = [f"{training} your data as it is, the model {self.verdict_text()}."]
        lines += [self._gap_sentence(partition, finding) for partition in finding.gaps]
        for partition in COUNTERPARTS:
            if partition not in finding.gaps:
                lines.append(f"  No test row is {self._labels.meaning(partition)}, so that side is unknown.")
        lines += self._advice(finding)
        if finding.hard_task:
            lines.append(
                f"The task is hard for this model: it errs on over {HARD_TASK_ERROR:.0%} of rows "
                "even when the "
                "counterexamples are at their most. More rows of every kind, or a stronger model, "
                "may matter more."
            )
        if not self._mixes.stands_for_table:
            lines.append(
                f"This holds for {self._mixes.size:,} of your rows, so it cannot say how many to add to all "
                f"of them. {option_name('protocol', 'standard')} trains on up to 20,000, and `pib-bench fix` "
                "on all."
            )
        return lines

    def _gap_sentence(self, partition: Partition, finding: TableFinding) -> str:
        """Compare the error on one group of counterexamples with that on the other rows of its label."""
        gap = finding.gaps[partition]
        errors = next(result.errors for result in self._task.rates if result.rate == finding.rate)
        other_rows = "without" if partition == "s_only" else "with"
        if is_significant_gap(gap):
            significance = "beyond chance"
        elif partition in opposite_gaps(self._runs_behind(finding), self._table):
            significance = "beyond chance, in the opposite direction"
        else:
            significance = "not beyond chance"
        return (
            f"  Of the rows that are {self._labels.meaning(partition)}, "
            f"it gets {errors[partition]:.0%} wrong, against {errors[gap.against]:.0%} "
            f"of those {other_rows} it. "
            f"The gap is {format_interval(gap.interval, 'z.0f', 100)} points (95% interval), "
            f"which is {significance}."
        )

    def _advice(self, finding: TableFinding) -> list[str]:
        if shows_only_opposite_gaps(self._runs_behind(finding), self._table):
            return [
                f"The model may take the shortcut as a sign of {self._labels.quoted(False)} instead. "
                f"To measure that, give {option_name('positive')} the label that the shortcut goes with."
            ]
        if finding.verdict == "unclear":
            return [self._advice_if_unclear(finding)]
        if finding.verdict == "hard_rows":
            return [
                "Those rows stay hard without the shortcut's pull, so read them for vague or wrong labels."
            ]
        if finding.verdict == "shortcut" and not self._mixes.stands_for_table:
            return [
                "Add counterexamples of the kinds with a gap, or let `pib-bench fix` rebalance your rows."
            ]
        small_gap = f"{100 * SMALL_GAP:.0f} points"
        if not finding.rows_to_add:
            return [f"No clear gap is over {small_gap}, so there is little to gain from adding rows."]
        lines = [f"To bring the gap down to {small_gap}:"]
        for partition, needed in finding.rows_to_add.items():
            lines.append(f"  {self._rows_to_add_sentence(partition, needed)}")
        lines.append("Or let `pib-bench fix` rebalance the rows that you have.")
        return lines

    def _advice_if_unclear(self, finding: TableFinding) -> str:
        reason = diagnose_unclear(self._entry, self._table, finding)
        if reason.cause == "guessing":
            return (
                "Even where the shortcut gives the right label, it cannot be told from guessing, so it "
                "shows no preference. Give it more rows, or try a stronger model."
            )
        if reason.cause == "seeds_disagree":
            return "The seeds disagree: not every one shows the gap. To settle it, add more seeds."
        groups = " or ".join(self._labels.meaning(partition) for partition in reason.partitions)
        return f"To settle it, label more rows that are {groups}."

    def _rows_to_add_sentence(self, partition: Partition, needed: CounterexamplesNeeded) -> str:
        """Say how many new rows of a partition should bring its gap down to 10 points, if that is known."""
        which_rows = f"that are {self._labels.meaning(partition)}"
        if needed.count is not None:
            bounds = f"{needed.least:,} to {needed.most:,}" if needed.most else f"at least {needed.least:,}"
            return f"Add about {pluralize(needed.count, 'row')} {which_rows} ({bounds})."
        was_oversampled = partition in oversampled_partitions(self._task.rates[-1], self._table)
        if was_oversampled or not self._table.train[partition]:
            return (
                f"Add new rows {which_rows}, and measure again. "
                f"The {self._table.train[partition]:,} to train on are too few to say how many."
            )
        highest_rate = max(result.rate for result in self._task.rates if result.errors)
        most_tried = rows_to_reach_rate(partition, self._mixes, highest_rate)
        if most_tried:
            return (
                f"Add rows {which_rows}. A share like {most_tried:,} more was the most tried, and not enough."
            )
        return f"Rows {which_rows} are common already, so more of them alone will not do it."


def describe_paper_mix(task: TaskResult) -> list[Block]:
    """Describe a user's table under `--mix paper`, which trains without `t_only` rows, as the paper does."""
    finished = [result for result in task.rates if result.errors]
    if not finished:
        return ["Every fine-tuning run diverged. Try a protocol file with a lower learning rate."]

    def error_column(partition: Partition) -> Column[RateResult]:
        return Column(f"{partition} error", lambda result: result.errors[partition], ".0%")

    columns: list[Column[RateResult]] = [
        Column("rate", lambda result: percent(result.rate), "s"),
        *(error_column(partition) for partition in finished[0].errors),
        Column("F", "f", ".3f"),
        Column("verdict", lambda result: format_verdict(result.verdict)),
    ]
    if task.counterexamples_needed:
        needed = format_needed(task.counterexamples_needed)
        count_sentence = f"Counterexamples needed until it {count_goal(two_sided=False)}: {needed}."
    else:
        count_sentence = (
            "The counterexamples needed are unknown, since the runs that would show them did not learn."
        )
    return [
        Table(columns, finished),
        "",
        legend("Partition", "Counterexample", "Verdict", "Counterexamples needed", "Range"),
        _summarize_s_only_gap(finished),
        count_sentence,
    ]


def _summarize_s_only_gap(results: list[RateResult]) -> str:
    """Compare the `s_only` and `neither` errors, at the lowest and highest rate that was learned."""
    learned = [result for result in results if result.verdict != "unlearned"]
    if not learned:
        return "No run learned, so none shows a preference."
    sentences = [
        f"At a rate of {percent(result.rate)}, the model gets {result.errors['s_only']:.0%} "
        f"of the s_only rows wrong and {result.errors['neither']:.0%} of the neither rows."
        for result in (learned[0], learned[-1])
    ]
    sentences.append(
        "Both have the negative label, so more errors on s_only show the pull of the shortcut, "
        "and fewer a pull in the opposite direction."
    )
    return " ".join(dict.fromkeys(sentences))
