"""Challenge sets: further test rows, with whatever labels and partitions they hold."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

from pib_bench._util.terminal import count
from pib_bench.errors import PibBenchError, option
from pib_bench.schema.accuracy import PartitionAccuracy
from pib_bench.schema.notes import Note, TableWarning, logged
from pib_bench.schema.partitions import FOLDS
from pib_bench.shortcuts.label_map import label_key, listed
from pib_bench.shortcuts.links import Link
from pib_bench.shortcuts.named import as_list
from pib_bench.shortcuts.shared_results import Challenge, ChallengeSet
from pib_bench.stats.estimates import span
from pib_bench.stats.gaps import accuracy_by, accuracy_of, by_partition
from pib_bench.tables.columns import find_column
from pib_bench.tables.groups import grouped
from pib_bench.tables.held_out import RELATED
from pib_bench.tables.loading import LoadedTable
from pib_bench.tables.observations import Observation
from pib_bench.tables.source import Source
from pib_bench.tables.splits import read_table, read_test_data, renamed
from pib_bench.tables.table import Place, Table
from pib_bench.tables.values import as_label, as_text, label_items, likeness

Texts = tuple[str, ...]


@dataclass(frozen=True)
class ChallengeTable:
    """One challenge set. It is `marked` if it says where each shortcut holds."""

    name: str
    loaded: LoadedTable
    marked: bool


def read_challenges(
    given: object, source: Source, prediction_column: str | None = None
) -> list[ChallengeTable]:
    """Read each set as the table itself is read. It need not have the shortcut's or the groups' column."""
    found: list[ChallengeTable] = []
    for number, data in enumerate(as_list(given), start=1):
        name = str(data) if isinstance(data, str | PathLike) else f"challenge set {number}"
        if name in (one.name for one in found):
            raise PibBenchError(f"{option('challenge_data')} names {name} twice.")
        bare = _bare(source, data)
        header = read_test_data(bare).header
        marked = all(_has(header, one.mark_column) for one in source.shortcuts if one.mark_column)
        own = source.changed(test_data=data, split_column=None, positive=None) if marked else bare
        own = replace(own, other_columns=own.other_columns if own.several else ())
        group = source.options["group_column"]
        own = own.changed(group_column=group if group and _has(header, group) else None)
        last = () if prediction_column is None else (prediction_column,)
        table = renamed(read_test_data(replace(own, other_columns=(*own.other_columns, *last))), name)
        loaded = LoadedTable.of(grouped(table, own), own)
        if not loaded.rows:
            raise PibBenchError(f"{name} has no row with a text and a label.")
        if several := next(filter(label_items, loaded.label_counts), None):
            raise PibBenchError(
                f"A challenge set needs one label for each row, and {name} has {several[:80]}."
            )
        found.append(ChallengeTable(name, loaded, marked and bool(source.names_shortcut or source.several)))
    return found


def _bare(source: Source, data: object) -> Source:
    ways: Any = dict.fromkeys(name for name in source.options if name.startswith("spurious_"))
    plain = Source(source.options | ways).changed(spurious_overlap=False, positive=None)
    return plain.changed(test_data=data, split_column=None, group_column=None)


def _has(header: Sequence[str], column: str) -> bool:
    return find_column(column, header, "A challenge set") is not None


def related_places(
    table: Table, source: Source, challenges: Sequence[ChallengeTable], edit_column: str | None
) -> dict[Place, set[Place]]:
    """Map each challenge row to the table's rows that would give it away, or of which it is an edit."""
    related = defaultdict(set, _alike(table, source, challenges) if challenges else {})
    if edit_column is None:
        return related
    originals = _originals(table, source, edit_column)
    for one in challenges:
        theirs, values = (
            _by_text(one.loaded.table, source),
            _bare(source, one.loaded.source.options["test_data"]),
        )
        for name, texts in _by_value(values, edit_column).items():
            places = [place for text in texts for place in theirs[text]]
            rows = originals.get(name, set()).union(*(related[place] for place in places))
            related.update(dict.fromkeys(places, rows))
    return related


def _originals(table: Table, source: Source, column: str) -> dict[str, set[Place]]:
    """Find the table's rows by their value. Ids may start anew in each split, so the held-out rows' lead."""
    values = _by_value(_bare(source, None), column, read_table)
    if (test_data := source.options["test_data"]) is not None:
        for name, texts in _by_value(_bare(source, test_data), column).items():
            values[name] |= texts
    ours, originals = _by_text(table, source), {}
    for name, texts in values.items():
        folds = {
            place: FOLDS.index(table.folds.get(place, "train")) for text in texts for place in ours[text]
        }
        last = max(folds.values(), default=0)
        originals[name] = {place for place, fold in folds.items() if fold == last}
    return originals


def shared_with(kind: str, edits: bool) -> str:
    """Say what a row that is left out shares with a row of another `kind`."""
    return RELATED.format(kind) + f", or its value in {option('edit_column')}" * edits


def trained_on(table: Table, related: Mapping[Place, set[Place]]) -> set[Place]:
    """Find the challenge rows that are `related` to a row of the user's training split."""
    return {place for place, rows in related.items() if any(table.folds.get(row) == "train" for row in rows)}


def _alike(table: Table, source: Source, challenges: Sequence[ChallengeTable]) -> dict[Place, set[Place]]:
    """Map each challenge row to the table's rows that share its text, a near copy of it, or their group."""
    theirs = [record for one in challenges for record in one.loaded.table.records]
    # Under other places, since a challenge set may be a file of the table itself.
    apart = [(Place("", "", number), cells) for number, (_, cells) in enumerate(theirs)]
    known = {name: table.groups[place] for place, name in table.given_groups.items() if place in table.groups}
    given = {place: name for one in challenges for place, name in one.loaded.table.given_groups.items()}
    shared = {
        key: known[name]
        for (place, _), (key, _) in zip(theirs, apart, strict=True)
        if (name := given.get(place)) in known
    }
    groups = grouped(
        replace(table, records=[*table.records, *apart], groups=table.groups | shared), source
    ).groups
    members = defaultdict(set)
    for place, _ in table.records:
        if place in groups:
            members[groups[place]].add(place)
    pairs = zip(theirs, apart, strict=True)
    return {place: members[groups[key]] for (place, _), (key, _) in pairs if key in groups}


class Challenges:
    """The challenge sets' rows in one list, labelled as the table's are.

    Attributes:
        names: The table's name for each label, and those that only a challenge set has.
        rows: Every set's rows in turn.
        notes: How they were read.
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
        logged(self.notes)
        if edit_column is not None and not tables:
            raise PibBenchError(f"{option('edit_column')} goes with {option('challenge_data')}.")
        self._edits = None if edit_column is None else self._edit_names(test.source, edit_column)

    def by_set(self) -> list[tuple[LoadedTable, list[Observation]]]:
        placed = list(zip(self.rows, self.groups, strict=True))
        return [
            (table.loaded, [row for row, (number, _) in placed if number == own])
            for own, table in enumerate(self.tables)
        ]

    def without(self, places: Collection[Place]) -> Self:
        """Leave out the rows that a model may know from its training."""
        kept = [n for n, row in enumerate(self.rows) if row.place not in places]
        fewer = copy(self)
        fewer.rows, fewer.groups = [self.rows[n] for n in kept], [self.groups[n] for n in kept]
        fewer.notes = [*self.notes]
        for number, table in enumerate(self.tables):
            fewer._require_unseen(table, sum(own == number for own, _ in fewer.groups))
        logged(fewer.notes[len(self.notes) :])
        return fewer

    def with_an_edit(self, rows: Iterable[Observation]) -> set[Place]:
        """Find the rows that the edit column pairs with a challenge row."""
        paired: set[Texts] = set().union(*self._edits or ())
        return {row.place for row in rows if tuple(map(likeness, row.texts)) in paired}

    def score(
        self, predicted: Sequence[str], links: Sequence[Link], tested: Mapping[Texts, bool]
    ) -> Challenge | None:
        """Score the rows' predicted names. `tested` says whether each test row was right, by its texts."""
        if not self.tables:
            return None
        right = [guess == self.names[row.label] for row, guess in zip(self.rows, predicted, strict=True)]

        def scored(numbers: Collection[int]) -> ChallengeSet:
            some = [n for n, (number, _) in enumerate(self.groups) if number in numbers]
            marks, groups = [right[n] for n in some], [self.groups[n] for n in some]
            labels = [self.names[self.rows[n].label] for n in some]
            shortcuts = {
                link.names.feature: by_partition([link.partition(self.rows[n]) for n in some], marks, groups)
                for link in links
                if all(self.tables[number].marked for number in numbers)
            }
            return ChallengeSet(
                **dict(accuracy_of(marks, groups)),
                classes=accuracy_by(labels, sorted(set(labels)), marks, groups),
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
        """Match a set's labels to the table's by name or, if the table declares its classes, by number."""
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
        reason = shared_with("training", self._edits is not None)
        if not kept:
            raise PibBenchError(f"Each row of {table.name} has {reason}.")
        if lost := len(table.loaded.rows) - kept:
            message = f"Left out {count(lost, 'row')} of {table.name} with {reason}."
            self.notes.append(TableWarning(kind="splits", message=message))

    def _edit_names(self, source: Source, column: str) -> list[set[Texts]]:
        """Pair the rows of a set that share a value of the column. A lone one is paired with test rows."""
        if not any(_has(one.loaded.table.header, column) for one in self.tables):
            raise PibBenchError(f"No challenge set has the column {column!r}.")
        tested = (
            source.options["data"] if source.options["test_data"] is None else source.options["test_data"]
        )
        originals, *sets = (
            _by_value(_bare(source, data), column)
            for data in (tested, *(one.loaded.source.options["test_data"] for one in self.tables))
        )
        return [
            texts if len(texts) > 1 else texts | originals[name]
            for one in sets
            for name, texts in one.items()
        ]

    def _pairs(self, right: Mapping[Texts, bool]) -> PartitionAccuracy | None:
        if self._edits is None:
            return None
        alike = {tuple(map(likeness, texts)): mark for texts, mark in right.items()}
        scored = [texts & alike.keys() for texts in self._edits]
        return accuracy_of([all(alike[one] for one in texts) for texts in scored if len(texts) > 1])


def _key(cells: Sequence[object], place: Place) -> Texts:
    return tuple(likeness(as_text(cell, str(place))) for cell in cells)


def _by_text(table: Table, source: Source) -> dict[Texts, set[Place]]:
    places = defaultdict(set)
    for place, cells in table.records:
        places[_key(cells[: source.text_columns], place)].add(place)
    return places


def _by_value(
    source: Source, column: str, read: Callable[[Source], Table] = read_test_data
) -> dict[str, set[Texts]]:
    texts = defaultdict(set)
    if _has(read(source).header, column):
        for place, cells in read(replace(source, other_columns=(column,))).records:
            if name := as_label(cells[-1]):
                texts[name].add(_key(cells[: source.text_columns], place))
    return texts


def challenge_lines(challenge: Challenge | None) -> list[str]:
    """Say how a classifier did on the challenge sets."""
    if challenge is None:
        return []
    lines = [f"On {name} it gets {right_of(found, 'row')}." for name, found in challenge.sets.items()]
    if challenge.pairs and challenge.pairs.rows:
        lines.append(f"Taking each text together with its edit, it gets {right_of(challenge.pairs, 'pair')}.")
    elif challenge.pairs:
        lines.append(f"No two rows that were scored share a value of {option('edit_column')}.")
    return lines


def right_of(found: PartitionAccuracy, noun: str) -> str:
    assert found.interval
    ends = span(found.interval, ".1%")
    return f"{found.accuracy:.1%} of {count(found.rows, noun)} right (95% interval {ends})"
