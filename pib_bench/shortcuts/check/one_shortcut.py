"""The check of one named shortcut: its labels, its four partitions and a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pib_bench.errors import option
from pib_bench.schema.accuracy import PartitionAccuracy
from pib_bench.schema.partitions import PARTITIONS, Partition
from pib_bench.shortcuts.check.result import Check, PredictedRow, WordFlips, WrongRow
from pib_bench.shortcuts.links import Link, find_link, link_of
from pib_bench.shortcuts.named import Named
from pib_bench.stats.gaps import accuracy_by, by_partition, find_gaps, judge
from pib_bench.tables.labels import choose_positive
from pib_bench.tables.loading import LoadedTable


def one_link(named: Named, loaded: LoadedTable) -> Link:
    """Choose the shortcut's labels. A challenge set may lack them, or have the shortcut in every row."""
    wanted, counts = loaded.column.wanted, loaded.label_counts
    everywhere = all(row.shortcut for row in loaded.rows)
    if wanted is not None and (len(counts) == 1 or (everywhere and wanted in counts)):
        return link_of(named, 0, loaded, [wanted])
    if not named.labels and len(counts) <= 2:
        chosen = choose_positive(loaded)
        return link_of(named, 0, loaded, [chosen.label], notes=chosen.notes)
    return find_link(named, 0, loaded, loaded.rows)


def turned_to_errors(link: Link, named: Named, loaded: LoadedTable, rows: Sequence[PredictedRow]) -> Link:
    """Take the other labels, if the user named none and the classifier leans toward those.

    In rows that were made to go against the shortcut, it goes with the wrong ones.
    """
    if named.labels or judge(_partitions(link, loaded, rows)) in ("worse", "hard_rows"):
        return link
    other = link_of(named, 0, loaded, sorted(loaded.label_counts.keys() - link.labels))
    if judge(_partitions(other, loaded, rows)) != "worse":
        return link
    note = (
        f"In these rows the shortcut goes with {link.names.quoted(True)}, but the classifier's errors go "
        f"toward {other.names.quoted(True)}, so that side is tested. {option('positive')} names a side."
    )
    return replace(other, notes=[note])


def turned(flips: dict[str, WordFlips]) -> dict[str, WordFlips]:
    """Count the flips for the other labels."""
    return {
        edit: one.model_copy(update={"to_label": one.from_label, "from_label": one.to_label})
        for edit, one in flips.items()
    }


def _partitions(
    link: Link, loaded: LoadedTable, rows: Sequence[PredictedRow]
) -> dict[Partition, PartitionAccuracy]:
    return by_partition(
        list(map(link.partition, loaded.rows)), [row.predicted == row.label for row in rows], loaded.groups
    )


def one_shortcut(link: Link, loaded: LoadedTable, rows: Sequence[PredictedRow], **fields: Any) -> Check:
    partitions = _partitions(link, loaded, rows)
    # Of partitions that tie, the smaller is the less surely good.
    order = sorted(
        (name for name in PARTITIONS if partitions[name].rows),
        key=lambda name: (partitions[name].accuracy, partitions[name].rows),
    )
    pairs, classes = list(zip(rows, loaded.rows, strict=True)), fields["classes"]
    wrong = [
        WrongRow(**dict(row), partition=link.partition(seen))
        for row, seen in pairs
        if row.predicted != row.label
    ]
    cells = accuracy_by(
        [(row.label, seen.shortcut) for row, seen in pairs],
        [(name, cued) for name in classes for cued in (True, False)],
        [row.predicted == row.label for row in rows],
        loaded.groups,
    )
    return Check(
        label=link.names.positive,
        shortcut=link.names,
        classes_with_cue={name: cells[name, True] for name in classes},
        classes_without_cue={name: cells[name, False] for name in classes},
        partitions=partitions,
        worst=order[0],
        gaps=find_gaps(partitions),
        verdict=judge(partitions),
        wrong=sorted(wrong, key=lambda row: order.index(row.partition)),
        **fields,
    )
