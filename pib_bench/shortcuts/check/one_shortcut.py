"""Test a classifier for one named shortcut, by comparing its accuracy on the shortcut's four partitions.

They are `both`, `neither`, `s_only` (the shortcut without its label) and `t_only` (the label without the
shortcut). A classifier that relies on the shortcut does worse on the last two.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pib_bench.data.labels import choose_positive, require_one_spelling
from pib_bench.data.loading import LoadedTable
from pib_bench.errors import option_name
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.user_table import GapVerdict, PartitionAccuracy
from pib_bench.shortcuts.check.answers import Answers
from pib_bench.shortcuts.check.result import Check, PredictedRow, WrongRow
from pib_bench.shortcuts.links import Link, find_link, link_of
from pib_bench.shortcuts.named import Named
from pib_bench.shortcuts.scan.cues import as_matrix
from pib_bench.shortcuts.scan.sample import group_numbers
from pib_bench.stats.group_accuracy import (
    estimate_group_accuracies,
    estimate_partition_accuracies,
    find_gaps,
    judge_gaps,
)

_BOTH_SIDES = math.log(2)


def one_link(named: Named, loaded: LoadedTable) -> Link:
    """Choose the labels that the shortcut predicts in this table.

    If the user named a label, the table may have only one label or the shortcut in every row, as a challenge
    set does.
    """
    wanted, counts = loaded.column.wanted, loaded.label_counts
    everywhere = all(row.shortcut for row in loaded.rows)
    if wanted is not None and (len(counts) == 1 or (everywhere and wanted in counts)):
        return link_of(named, 0, loaded, [wanted])
    link = find_link(named, 0, loaded, loaded.rows)
    if not named.labels and len(counts) == 2:
        require_one_spelling(counts, loaded.column, loaded.table)
        if link.unlinked:
            chosen = choose_positive(loaded)
            return link_of(named, 0, loaded, [chosen.label], notes=chosen.notes)
    return link


def turned_to_errors(link: Link, named: Named, loaded: LoadedTable, rows: Sequence[PredictedRow]) -> Link:
    """Switch to the labels toward which the shortcut shifts the predictions, if those reveal reliance on it.

    This applies only if the user named no label, and the labels of `link` show no reliance. In a table that
    was built to contradict the shortcut, the correlated labels are the wrong ones to test. Pooling several
    classes can also hide reliance.
    """
    if named.labels or _verdict(link, loaded, rows) == "worse" or (toward := _pull(loaded, rows)) is None:
        return link
    others = sorted(loaded.label_counts.keys() - link.labels)
    own = [seen.label for seen, row in zip(loaded.rows, rows, strict=True) if row.label == toward][:1]
    for labels in ([others] if {*own} <= {*others} else []) + [own] if own else []:
        if _verdict(other := link_of(named, 0, loaded, labels), loaded, rows) == "worse":
            note = (
                f"In these rows the shortcut goes with {link.names.quoted(True)}, but the classifier leans "
                f"toward {other.names.quoted(True)}, so that is tested. {option_name('positive')} names the "
                "labels to test."
            )
            return replace(other, notes=[note])
    return link


def _pull(loaded: LoadedTable, rows: Sequence[PredictedRow]) -> str | None:
    """Return the label toward which the shortcut significantly shifts the predictions, or None.

    The test is corrected for trying every label.
    """
    answers, has_cue = Answers(rows, group_numbers(loaded)), np.array([row.shortcut for row in loaded.rows])
    classes = answers.direction(answers.scores(as_matrix([np.flatnonzero(has_cue)], len(rows)))[0])
    return classes[0] if answers.harm(has_cue, classes, math.log(answers.tests)).leans else None


def _verdict(link: Link, loaded: LoadedTable, rows: Sequence[PredictedRow]) -> GapVerdict:
    """Judge whether the classifier relies on the shortcut, from its accuracy on the four partitions.

    With more than two classes a partition pools several, so the effect must also hold within classes.
    """
    verdict = judge_gaps(_partitions(link, loaded, rows))
    if len(loaded.label_counts) <= 2 or verdict not in ("worse", "hard_rows"):
        return verdict
    answers, has_cue = Answers(rows, group_numbers(loaded)), np.array([row.shortcut for row in loaded.rows])
    harm = answers.harm(has_cue, link.names.classes, _BOTH_SIDES)
    if verdict == "worse" and harm.leans:
        return "worse"
    harder = (answers.harm(side, link.names.classes, _BOTH_SIDES) for side in (has_cue, ~has_cue))
    return "hard_rows" if any(one.is_clear and one.hard for one in harder) else "unclear"


def _partitions(
    link: Link, loaded: LoadedTable, rows: Sequence[PredictedRow]
) -> dict[Partition, PartitionAccuracy]:
    """Return the classifier's accuracy on each of the shortcut's four partitions."""
    return estimate_partition_accuracies(
        list(map(link.partition, loaded.rows)), [row.predicted == row.label for row in rows], loaded.groups
    )


def one_shortcut(link: Link, loaded: LoadedTable, rows: Sequence[PredictedRow], **fields: Any) -> Check:
    """Build the result for one shortcut, from rows with predictions and the result's other `fields`."""
    partitions = _partitions(link, loaded, rows)
    # Of two partitions with equal accuracy, the smaller counts as worse, since it is less certain.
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
    cells = estimate_group_accuracies(
        [(row.label, seen.shortcut) for row, seen in pairs],
        [(name, cued) for name in classes for cued in (True, False)],
        [row.predicted == row.label for row in rows],
        loaded.groups,
    )
    verdict = _verdict(link, loaded, rows)
    toward = None if verdict in ("worse", "hard_rows") else _pull(loaded, rows)
    return Check(
        leans_toward=toward,
        label=link.names.positive,
        shortcut=link.names,
        classes_with_cue={name: cells[name, True] for name in classes},
        classes_without_cue={name: cells[name, False] for name in classes},
        partitions=partitions,
        worst=order[0],
        gaps=find_gaps(partitions),
        verdict="unclear" if toward else verdict,
        wrong=sorted(wrong, key=lambda row: order.index(row.partition)),
        **fields,
    )
