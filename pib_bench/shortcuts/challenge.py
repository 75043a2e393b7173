"""Challenge sets: extra test tables, such as HANS or counterfactual edits, that are scored separately.

Unlike the main table, a challenge set may have only one label, or have the shortcut in every row. Training on
a row that is related to one of its rows would be leakage.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

from pib_bench.config import ClassifierOptions
from pib_bench.data.labels import Labels, list_names
from pib_bench.data.leakage import related_to
from pib_bench.data.loading import ExtraColumns, load_test_table
from pib_bench.data.multi_label import label_text
from pib_bench.data.positive_label import Positive
from pib_bench.data.raw_table import Place, find_column, plain_name
from pib_bench.data.related_rows import find_groups
from pib_bench.data.source import Source, as_list
from pib_bench.data.table import Row, Table
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning
from pib_bench.results.partitions import SPLIT_NAMES
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.metrics import Averaging, ScoredRows, Scores
from pib_bench.shortcuts.shared_results import Challenge, ChallengeSet
from pib_bench.stats.group_accuracy import (
    estimate_accuracy,
    estimate_group_accuracies,
    estimate_partition_accuracies,
)


def read_challenge_sets(options: ClassifierOptions, source: Source, extra: ExtraColumns) -> dict[str, Table]:
    """Read each table of the option `challenge_data`, by its path or a name such as `challenge set 1`."""
    given = as_list(options["challenge_data"])
    columns = _own_column_names(options, len(given), source)
    sets: dict[str, Table] = {}
    for index, data in enumerate(given):
        name = str(data) if isinstance(data, str | PathLike) else f"challenge set {index + 1}"
        if name in sets:
            raise PibBenchError(f"{option_name('challenge_data')} names {name} twice.")
        own_source = _with_columns(source, {keyword: names[index] for keyword, names in columns.items()})
        sets[name] = load_test_table(data, name, own_source, extra._replace(others=False, ignored=()))
        sets[name].require_labels(1)
        sets[name].require_single_labels()
    sets = _with_mapped_labels(sets, options["challenge_label_map"])
    if extra.edit is not None:
        if not sets:
            raise PibBenchError(f"{option_name('edit_column')} goes with {option_name('challenge_data')}.")
        if all(find_column(extra.edit, table.header, name) is None for name, table in sets.items()):
            raise PibBenchError(f"No challenge set has the column {extra.edit!r}.")
    return sets


def _own_column_names(options: ClassifierOptions, set_count: int, source: Source) -> dict[str, list[str]]:
    """For each option such as `text_column` that the challenge sets override, list its value for each set."""
    overrides = {
        "text_column": as_list(options["challenge_text_column"]),
        "pair_column": as_list(options["challenge_pair_column"]),
        "label_column": as_list(options["challenge_label_column"]),
    }
    for keyword, names in overrides.items():
        option = option_name(f"challenge_{keyword}")
        if names and not set_count:
            raise PibBenchError(f"{option} goes with {option_name('challenge_data')}.")
        if len(names) not in (0, 1, set_count):
            raise PibBenchError(f"Give {option} once, or once for each of the {set_count} challenge sets.")
    if overrides["pair_column"] and len(source.text_columns) == 1:
        raise PibBenchError(f"{option_name('challenge_pair_column')} goes with {option_name('pair_column')}.")
    return {keyword: names * (set_count // len(names)) for keyword, names in overrides.items() if names}


def _with_columns(source: Source, columns: Mapping[str, Any]) -> Source:
    """Return the options for a set with its own column names. A shortcut in a text column follows that."""
    changed = source.changed(**columns)
    new_names = dict(zip(map(plain_name, source.text_columns), changed.text_columns, strict=True))
    shortcuts = []
    for shortcut in source.shortcuts:
        column = new_names.get(plain_name(shortcut.keywords.get("spurious_in", "")))
        keywords = shortcut.keywords | {"spurious_in": column} if column else shortcut.keywords
        shortcuts.append(shortcut._replace(keywords=keywords))
    return replace(changed, shortcuts=tuple(shortcuts))


def _with_mapped_labels(sets: dict[str, Table], label_map: Mapping[Any, Any] | None) -> dict[str, Table]:
    """Rename the sets' labels as the option `challenge_label_map` says."""
    option = option_name("challenge_label_map")
    if not isinstance(label_map or {}, Mapping):
        raise PibBenchError(f"{option} is a dict, not a {type(label_map).__name__}.")
    new_names: dict[str, dict[str, str]] = {name: {} for name in sets}
    for label, target in (label_map or {}).items():
        keys = {name: table.labels.find(label) for name, table in sets.items()}
        if not any(keys.values()) or not label_text(target):
            raise PibBenchError(f"{option} takes a label of a challenge set and one of yours, not {label!r}.")
        for name, key in keys.items():
            if key:
                new_names[name][key] = label_text(target)
    return {
        name: replace(table, labels=replace(table.labels, names=table.labels.names | new_names[name]))
        for name, table in sets.items()
    }


@dataclass(frozen=True)
class Challenges:
    """The challenge sets, with their labels matched to the main table's.

    Attributes:
        sets: Each set, by its name. Its rows have the keys of `labels`.
        labels: The main table's classes, and any that only a challenge set has.
        related: For each challenge row, the main table's rows that are its duplicates or near-duplicates,
            share its group, or are the originals of which it is an edit.
        originals: The main table's rows by their value in the edit column, or None without that column.
    """

    sets: dict[str, Table]
    labels: Labels
    related: dict[Place, list[Row]]
    originals: dict[str, list[Row]] | None

    @classmethod
    def of(cls, sets: Mapping[str, Table], main: Table, has_edits: bool) -> Self:
        """Match some challenge sets to the main table, which still has all of its splits."""
        labels, matched = main.labels, {}
        for name, table in sets.items():
            matched[name], labels = _match_labels(name, table, labels, main)
        originals = _originals(main) if has_edits else None
        return cls(matched, labels, _related_rows(matched, main, originals or {}), originals)

    @property
    def rows(self) -> list[Row]:
        """The rows of each set in turn."""
        return [row for table in self.sets.values() for row in table.rows]

    @property
    def groups(self) -> list[tuple[str, str]]:
        """For each of `rows`, the name of its set and of its group of related rows."""
        return [(name, row.group) for name, table in self.sets.items() for row in table.rows]

    @property
    def notes(self) -> list[Note]:
        """Messages for the user on how the sets were read."""
        notes: list[Note] = []
        for name, table in self.sets.items():
            left_out = [row._replace(reason=f"of {name} {row.reason}") for row in table.left_out]
            notes += replace(table, left_out=left_out).all_notes
        return notes

    @property
    def left_out_counts(self) -> dict[str, int]:
        """The number of rows that are not used, by their set and the reason."""
        return {
            f"of {name} {reason}": count
            for name, table in self.sets.items()
            for reason, count in table.left_out_counts.items()
        }

    @property
    def related_places(self) -> set[Place]:
        """The locations of the main table's rows that are related to any challenge row."""
        # Rows of one group share a list, which is visited once.
        lists = {id(rows): rows for rows in self.related.values()}
        return {row.place for rows in lists.values() for row in rows}

    def related_to(self, kind: str) -> str:
        """Return the reason for leaving out rows that are related to some kind, such as `training` rows."""
        edits = "" if self.originals is None else f", or its value in {option_name('edit_column')}"
        return related_to(kind) + edits

    def without_leakage(self) -> Self:
        """Return a copy without the rows that are related to a row of the user's training split.

        Raises:
            PibBenchError: A challenge set would have no row left.
        """
        sets, reason = {}, self.related_to("training")
        for name, table in self.sets.items():
            leaks = [
                row for row in table.rows if any(other.split == "train" for other in self.related[row.place])
            ]
            sets[name] = table.without(leaks, reason)
            if not sets[name].rows:
                raise PibBenchError(f"Each row of {name} is one {reason}.")
        return replace(self, sets=sets)

    def score(
        self,
        predicted: Sequence[str],
        scores: Scores,
        averaging: Averaging,
        positives: Sequence[Positive],
        tested: Mapping[Place, bool],
    ) -> Challenge | None:
        """Compute the metrics on the challenge sets, or return None if there are none.

        Args:
            predicted: The predicted label of each of `rows`, as the user spells it.
            scores: The probabilities of each of `rows`.
            averaging: Which labels the metrics are about.
            positives: The shortcuts' labels, by whose partitions the accuracy is broken down.
            tested: Whether each row of the main test split was classified correctly. It is needed for pairs
                whose original is in that split.
        """
        if not self.sets:
            return None
        rows, groups = self.rows, self.groups
        truths = [self.labels.name(row.label) for row in rows]
        right = [truth == name for truth, name in zip(truths, predicted, strict=True)]
        scored = ScoredRows.of(truths, predicted, groups, scores)

        def score_sets(names: Collection[str]) -> ChallengeSet:
            indices = [index for index, (name, _) in enumerate(groups) if name in names]
            own_right, own_groups = [right[index] for index in indices], [groups[index] for index in indices]
            classes, own_scored = [truths[index] for index in indices], scored.subset(indices)
            shortcuts = {}
            if all(self.sets[name].source.shortcuts for name in names):
                for positive in positives:
                    partitions = [positive.partition(rows[index]) for index in indices]
                    accuracies = estimate_partition_accuracies(partitions, own_right, own_groups)
                    shortcuts[positive.names.feature] = accuracies
            return ChallengeSet(
                **dict(estimate_accuracy(own_right, own_groups)),
                classes=estimate_group_accuracies(classes, sorted(set(classes)), own_right, own_groups),
                partitions=next(iter(shortcuts.values()), None),
                shortcuts=shortcuts,
                metrics=own_scored.metrics(averaging),
                by=own_scored.breakdown([rows[index] for index in indices], averaging),
            )

        return Challenge(
            **dict(score_sets(self.sets)),
            sets={name: score_sets([name]) for name in self.sets},
            pairs=self._score_pairs(right, tested),
        )

    def _score_pairs(self, right: Sequence[bool], tested: Mapping[Place, bool]) -> PartitionAccuracy | None:
        """Return the accuracy on pairs of a text and its edited copies, which must all be right to count.

        If a value of the edit column has only one text in a challenge set, its original is in the main table.
        """
        if self.originals is None:
            return None
        versions = defaultdict(list)
        for (name, _), row, is_right in zip(self.groups, self.rows, right, strict=True):
            if row.edit_id:
                versions[name, row.edit_id].append((row.texts, is_right))
        pairs = []
        for (_, edit_id), scored in sorted(versions.items()):
            if len(dict(scored)) == 1:
                originals = self.originals.get(edit_id, [])
                scored += [(row.texts, tested[row.place]) for row in originals if row.place in tested]
            if len(dict(scored)) > 1:
                pairs.append(all(is_right for _, is_right in scored))
        return estimate_accuracy(pairs)


def _match_labels(name: str, table: Table, labels: Labels, main: Table) -> tuple[Table, Labels]:
    """Give a challenge set's rows the keys of the main table's labels, by name or by declared class number.

    Returns:
        The set, and `labels` with any class that only this set has.
    """
    keys, new = {}, []
    for key in table.label_counts:
        label = table.labels.name(key)
        keys[key] = labels.find(label) or ""
        if not keys[key]:
            new.append(label)
            keys[key] = label
    if len(new) == len(keys) and len(main.label_counts) > 1:
        raise PibBenchError(
            f"{name} has the labels {list_names(new)}, and your table has "
            f"{list_names(main.labels.names.values())}. Match them with {option_name('challenge_label_map')}."
        )
    notes = [*table.notes]
    if new:
        message = f"{name} has labels that your table lacks: {list_names(new)}."
        notes.append(TableWarning(kind="labels", message=message))
    labels = replace(labels, names=labels.names | {label: label for label in new})
    rows = [row._replace(label=keys[row.label]) for row in table.rows]
    return replace(table, rows=rows, labels=labels, notes=notes), labels


def _originals(main: Table) -> dict[str, list[Row]]:
    """Map each value of the edit column to the main table's rows that have it.

    Ids may restart in each split. So if a value occurs in several splits, only the last of train, validation
    and test counts.
    """
    originals: dict[str, list[Row]] = {}
    for split in ("", *SPLIT_NAMES):
        in_split = defaultdict(list)
        for row in main.rows:
            if row.split == split and row.edit_id:
                in_split[row.edit_id].append(row)
        originals |= in_split
    return originals


def _related_rows(
    sets: Mapping[str, Table], main: Table, originals: Mapping[str, list[Row]]
) -> dict[Place, list[Row]]:
    """Map the location of each challenge row to the main table's rows that are related to it."""
    rows = [row for table in sets.values() for row in table.rows]
    if not rows:
        return {}
    groups = find_groups([*rows, *main.rows], main.source).names
    members = defaultdict(list)
    for row, group in zip(main.rows, groups[len(rows) :], strict=True):
        members[group].append(row)
    related = {row.place: members[group] for row, group in zip(rows, groups, strict=False)}
    for table in sets.values():
        versions = defaultdict(list)
        for row in table.rows:
            if row.edit_id:
                versions[row.edit_id].append(row.place)
        for edit_id, places in versions.items():
            shared = [*originals.get(edit_id, []), *(row for place in places for row in related[place])]
            related |= dict.fromkeys(places, shared)
    return related
