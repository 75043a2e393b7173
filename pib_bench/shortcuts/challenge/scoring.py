"""Score predictions on challenge sets (extra test tables), whose labels are matched to the main table's."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import Self

from pib_bench._util.formatting import pluralize
from pib_bench.data.loading import LoadedTable
from pib_bench.data.observations import Observation
from pib_bench.data.table import Place
from pib_bench.data.values import likeness
from pib_bench.errors import PibBenchError
from pib_bench.results.notes import Note, TableWarning, log_table_warnings
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.challenge.reading import ChallengeTable, Texts
from pib_bench.shortcuts.challenge.related import edit_pairs, shared_with
from pib_bench.shortcuts.label_map import label_key, listed
from pib_bench.shortcuts.links import Link
from pib_bench.shortcuts.shared_results import Challenge, ChallengeSet
from pib_bench.stats.group_accuracy import (
    estimate_accuracy,
    estimate_group_accuracies,
    estimate_partition_accuracies,
)


class Challenges:
    """The rows of all challenge sets (extra test tables) in one list, with the main table's labels.

    Attributes:
        tables: The challenge sets.
        names: The user's spelling of each normalised label, including those that only a challenge set has.
        rows: The rows of each set in turn.
        groups: For each row, the index of its set and its group of related rows.
        notes: Messages for the user on how the sets were read.
    """

    def __init__(
        self,
        tables: Sequence[ChallengeTable],
        names: Mapping[str, str],
        test: LoadedTable,
        edit_column: str | None,
    ) -> None:
        self.tables, self.names = tables, dict(names)
        self.rows: list[Observation] = []
        self.groups: list[tuple[int, str]] = []
        self.notes: list[Note] = []
        for number, table in enumerate(tables):
            labels = self._labels(table, names, test)
            self.rows += [row._replace(label=labels[row.label]) for row in table.loaded.rows]
            self.groups += [(number, group) for group in table.loaded.groups]
            self.notes += table.loaded.notes
        log_table_warnings(self.notes)
        self._edits = None if edit_column is None else edit_pairs(tables, test.source, edit_column)

    def by_set(self) -> list[tuple[LoadedTable, list[Observation]]]:
        """Return each challenge set's table, together with those of `rows` that come from it."""
        placed = list(zip(self.rows, self.groups, strict=True))
        return [
            (table.loaded, [row for row, (number, _) in placed if number == own])
            for own, table in enumerate(self.tables)
        ]

    def without(self, places: Collection[Place]) -> Self:
        """Return a copy without the rows at `places`, which have leaked into the model's training data.

        Raises:
            PibBenchError: A challenge set would have no row left.
        """
        kept = [n for n, row in enumerate(self.rows) if row.place not in places]
        fewer = copy(self)
        fewer.rows, fewer.groups = [self.rows[n] for n in kept], [self.groups[n] for n in kept]
        fewer.notes = [*self.notes]
        for number, table in enumerate(self.tables):
            fewer._require_unseen(table, sum(own == number for own, _ in fewer.groups))
        log_table_warnings(fewer.notes[len(self.notes) :])
        return fewer

    def with_an_edit(self, rows: Iterable[Observation]) -> set[Place]:
        """Return the locations of those `rows` that the edit column pairs with a challenge row."""
        paired: set[Texts] = set().union(*self._edits or ())
        return {row.place for row in rows if tuple(map(likeness, row.texts)) in paired}

    def score(
        self, predicted: Sequence[str], links: Sequence[Link], tested: Mapping[Texts, bool]
    ) -> Challenge | None:
        """Compute the accuracy on the challenge sets, or return None if there are none.

        Args:
            predicted: The predicted label of each of `rows`, as the user spells it.
            links: The shortcuts, by whose partitions the accuracy is broken down.
            tested: Whether each row of the main test split was classified correctly, by its texts. It is
                needed for pairs whose original is in that split.
        """
        if not self.tables:
            return None
        right = [guess == self.names[row.label] for row, guess in zip(self.rows, predicted, strict=True)]

        def scored(numbers: Collection[int]) -> ChallengeSet:
            some = [n for n, (number, _) in enumerate(self.groups) if number in numbers]
            marks, groups = [right[n] for n in some], [self.groups[n] for n in some]
            labels = [self.names[self.rows[n].label] for n in some]
            shortcuts = {
                link.names.feature: estimate_partition_accuracies(
                    [link.partition(self.rows[n]) for n in some], marks, groups
                )
                for link in links
                if all(self.tables[number].marked for number in numbers)
            }
            return ChallengeSet(
                **dict(estimate_accuracy(marks, groups)),
                classes=estimate_group_accuracies(labels, sorted(set(labels)), marks, groups),
                partitions=next(iter(shortcuts.values()), None),
                shortcuts=shortcuts,
            )

        every = {**tested, **{row.texts: mark for row, mark in zip(self.rows, right, strict=True)}}
        return Challenge(
            **dict(scored(range(len(self.tables)))),
            sets={table.name: scored([number]) for number, table in enumerate(self.tables)},
            pairs=self._pairs(every),
        )

    def _labels(self, table: ChallengeTable, names: Mapping[str, str], test: LoadedTable) -> dict[str, str]:
        """Map one challenge set's labels to the main table's, by name or else by declared class number.

        A label that the main table lacks is added to `names`, with a warning. If the set shares no label with
        the main table, that is usually an error instead.
        """
        theirs, labels = table.loaded.column, dict[str, str]()
        for label in table.loaded.label_counts:
            known = {label_key(name): own for own, name in self.names.items()}
            numbered = label if label in test.column.names and not theirs.names else None
            labels[label] = known.get(label_key(theirs.name(label))) or numbered or theirs.name(label)
            self.names.setdefault(
                labels[label], test.column.name(numbered) if numbered else theirs.name(label)
            )
        new = [self.names[label] for label in labels.values() if label not in names]
        if (
            len(new) == len(labels)
            and len(set(names.values())) > 1
            and not test.column.names.keys() & labels.values()
        ):
            raise PibBenchError(
                f"{table.name} has the labels {listed(new)}, and your table has {listed(names.values())}. "
                "Label both alike."
            )
        if new:
            message = f"{table.name} has labels that your table lacks: {listed(new)}."
            self.notes.append(TableWarning(kind="labels", message=message))
        return labels

    def _require_unseen(self, table: ChallengeTable, kept: int) -> None:
        """Warn if a challenge set lost rows to leakage, and raise `PibBenchError` if it `kept` none."""
        reason = shared_with("training", self._edits is not None)
        if not kept:
            raise PibBenchError(f"Each row of {table.name} has {reason}.")
        if lost := len(table.loaded.rows) - kept:
            message = f"Left out {pluralize(lost, 'row')} of {table.name} with {reason}."
            self.notes.append(TableWarning(kind="splits", message=message))

    def _pairs(self, right: Mapping[Texts, bool]) -> PartitionAccuracy | None:
        """Return the accuracy on pairs of a text and its edited copy. Both must be right to count."""
        if self._edits is None:
            return None
        alike = {tuple(map(likeness, texts)): mark for texts, mark in right.items()}
        scored = [texts & alike.keys() for texts in self._edits]
        return estimate_accuracy([all(alike[one] for one in texts) for texts in scored if len(texts) > 1])
