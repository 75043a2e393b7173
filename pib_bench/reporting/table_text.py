"""What an evaluation found on a user's table, in the words of their own labels."""

from collections.abc import Iterator

from rich.console import Group

from pib_bench._util.formatting import pluralize
from pib_bench.data.table_mix import TableMixes
from pib_bench.errors import option_name
from pib_bench.reporting.document import Column
from pib_bench.reporting.legacy import as_terminal
from pib_bench.results.accuracy import COUNTERPARTS
from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.entry import Entry
from pib_bench.results.own_table import TableFinding, TableVerdict
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.parts import RateResult, SweepResult
from pib_bench.runs.table_finding import HARD_ERROR, accuracies, added_rows, is_guessing
from pib_bench.stats.estimates import span
from pib_bench.stats.gaps import SMALL_GAP, is_clear, judge, negligible_gap

TABLE_VERDICTS: dict[TableVerdict, str] = {
    "shortcut": "takes the shortcut",
    "hard_rows": "finds the counterexamples harder, but not through the shortcut",
    "no_shortcut": "does not take the shortcut",
    "unclear": "may or may not take the shortcut",
}


def mix_name(rate: float, mixes: TableMixes) -> str:
    """Say what a training set stands for, with its share of counterexamples."""
    highest = "balanced" if mixes.can_balance else "the most"
    marks = {"as it is": mixes.own_rate, "none": 0, highest: mixes.balanced_rate}
    return f"{rate:.1%}" + next((f", {name}" for name, marked in marks.items() if rate == marked), "")


class TableText:
    """The table and the sentences of a finished task that was measured as it is."""

    def __init__(self, entry: Entry, task: SweepResult, mixes: TableMixes) -> None:
        self._entry, self._mixes, self._labels = entry, mixes, mixes.table.labels
        self.task = task

    @classmethod
    def of(cls, entry: Entry) -> "TableText | None":
        size = entry.protocol.settings_for(entry.model.kind).train_rows
        for name, task in entry.tasks.items():
            if (table := entry.dataset.tasks[name].table) and isinstance(task, SweepResult):
                return cls(entry, task, TableMixes(table, size))
        return None

    def report(self) -> Group:
        rows = as_terminal(self.columns(), self.task.rates)
        return Group(self.title(), "", rows, "", *self.footnotes(), "", *self.conclusions())

    def title(self) -> str:
        settings, table = self._entry.protocol.settings_for(self._entry.model.kind), self._mixes.table
        passes = f"{'up to ' * (settings.fit_bits > 0)}{settings.passes} pass{'es' * (settings.passes > 1)}"
        trained = f"{passes} at a learning rate of {self._entry.learning_rate or 0:g} over"
        how = "a prompt of" if self._entry.model.prompted else trained
        return (
            f"Errors on test rows (95% interval), after {how} "
            f"{settings.train_rows:,} of your {sum(table.rows.values()):,} rows"
        )

    def columns(self) -> list[Column[RateResult]]:
        def error(part: Partition) -> Column[RateResult]:
            def text(result: RateResult) -> str:
                if part not in result.intervals:
                    return "-"
                return f"{result.errors[part]:.0%} ({span(result.intervals[part], '.0f', 100)})"

            heading = f"{part}:\n" + self._labels.meaning(part).replace(" the shortcut", " it")
            return Column(heading, lambda result: result.errors.get(part), ".0%", text=text)

        def mix(result: RateResult) -> str:
            return mix_name(result.rate, self._mixes) + " *" * bool(self._repeated(result))

        tested = [part for part in PARTITIONS if self._mixes.table.test[part]]
        return [Column("counterexamples\nin training", mix), *map(error, tested)]

    def footnotes(self) -> Iterator[str]:
        yield (
            '"It" is the shortcut. A counterexample goes against it: '
            f"{' or '.join(map(self._labels.meaning, COUNTERPARTS))}. "
            "The labels keep their shares throughout."
            + " When balanced, the shortcut is of no use."
            * self._mixes.can_balance
        )
        if short := dict.fromkeys(part for result in self.task.rates for part in self._repeated(result)):
            have = ", ".join(f"{self._mixes.table.train[part]:,} of {part}" for part in short)
            yield f"* Rows were repeated, since there are only {have} to train on. New ones would teach more."

    def conclusions(self) -> Iterator[str]:
        if (finding := self.task.finding) is None:
            yield "Training diverged. Try a protocol file with a lower learning rate."
            return
        how = "Prompted with" if self._entry.model.prompted else "Trained on"
        yield f"{how} your data as it is, the model {TABLE_VERDICTS[finding.verdict]}."
        yield from (self._gap(kind, finding) for kind in finding.gaps)
        for kind in COUNTERPARTS.keys() - finding.gaps.keys():
            yield f"  No test row is {self._labels.meaning(kind)}, so that side is unknown."
        yield from self._advice(finding)
        if finding.hard_task:
            yield (
                f"The task is hard for this model: it errs on over {HARD_ERROR:.0%} of rows even when the "
                "counterexamples are at their most. More rows of every kind, or a stronger model, "
                "may matter more."
            )
        if not self._mixes.stands_for_table:
            yield (
                f"This holds for {self._mixes.size:,} of your rows, so it cannot say how many to add to all "
                f"of them. {option_name('protocol', 'standard')} trains on up to 20,000, and `pib-bench fix` on "
                "all."
            )

    def _gap(self, kind: Partition, finding: TableFinding) -> str:
        gap, result = finding.gaps[kind], next(one for one in self.task.rates if one.rate == finding.rate)
        other = "without" if kind == "s_only" else "with"
        return (
            f"  Of the rows that are {self._labels.meaning(kind)}, it gets {result.errors[kind]:.0%} wrong, "
            f"against {result.errors[gap.against]:.0%} of those {other} it. "
            f"The gap is {span(gap.interval, 'z.0f', 100)} points (95% interval), "
            f"which is {'beyond' if is_clear(gap) else 'not beyond'} chance."
        )

    def _advice(self, finding: TableFinding) -> Iterator[str]:
        small = f"{100 * SMALL_GAP:.0f} points"
        if finding.verdict == "unclear":
            yield self._to_settle(finding)
        elif finding.verdict == "hard_rows":
            yield "Those rows stay hard without the shortcut's pull, so read them for vague or wrong labels."
        elif finding.verdict == "shortcut" and not self._mixes.stands_for_table:
            yield "Add counterexamples of the kinds with a gap, or let `pib-bench fix` rebalance your rows."
        elif not finding.rows_to_add:
            yield f"No clear gap is over {small}, so there is little to gain from adding rows."
        else:
            yield f"To bring the gap down to {small}:"
            yield from (f"  {self._to_add(kind, need)}" for kind, need in finding.rows_to_add.items())
            yield "Or let `pib-bench fix` rebalance the rows that you have."

    def _to_settle(self, finding: TableFinding) -> str:
        runs = [run for run in self._entry.runs if run.rate == finding.rate]
        found = accuracies(runs, self._mixes.table)
        if is_guessing(runs, self._mixes.table):
            return (
                "Even where the shortcut gives the right label, it cannot be told from guessing, so it "
                "shows no preference. Give it more rows, or try a stronger model."
            )
        if judge(found) in ("worse", "hard_rows"):
            return "The seeds disagree: not every one shows the gap. To settle it, add more seeds."
        open_kinds = [
            kind
            for kind in COUNTERPARTS
            if kind not in finding.gaps or finding.gaps[kind].interval[1] >= negligible_gap(found)
        ]
        return f"To settle it, label more rows that are {' or '.join(map(self._labels.meaning, open_kinds))}."

    def _to_add(self, kind: Partition, need: CounterexamplesNeeded) -> str:
        rows = f"that are {self._labels.meaning(kind)}"
        if need.count is not None:
            ends = f"{need.least:,} to {need.most:,}" if need.most else f"at least {need.least:,}"
            return f"Add about {pluralize(need.count, 'row')} {rows} ({ends})."
        if kind in self._repeated(self.task.rates[-1]) or not self._mixes.table.train[kind]:
            have = self._mixes.table.rows[kind]
            return f"Add new rows {rows}, and measure again. Your {have:,} are too few to say how many."
        highest = max(result.rate for result in self.task.rates if result.errors)
        if tried := added_rows(kind, self._mixes, highest):
            return f"Add rows {rows}. A share like {tried:,} more was the most tried, and not enough."
        return f"Rows {rows} are common already, so more of them alone will not do it."

    def _repeated(self, result: RateResult) -> list[Partition]:
        # A row or two over comes from rounding.
        return [part for part, rows in result.train_rows.items() if rows > self._mixes.table.train[part] + 2]
