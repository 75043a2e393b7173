"""Test a classifier for one named shortcut, by comparing its accuracy on the shortcut's four partitions.

They are `both`, `neither`, `s_only` (the shortcut without its label) and `t_only` (the label without the
shortcut). A classifier that relies on the shortcut does worse on the last two.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pib_bench.data.positive_label import Positive, choose_positive, named_labels
from pib_bench.data.table import Table, group_numbers
from pib_bench.errors import option_name
from pib_bench.results.partitions import PARTITIONS, Partition
from pib_bench.results.user_table import GapVerdict, PartitionAccuracy
from pib_bench.shortcuts.check.answers import Answer, Answers
from pib_bench.shortcuts.check.result import Check, WrongRow
from pib_bench.shortcuts.scan.cues import as_matrix
from pib_bench.shortcuts.table_row import in_file_order
from pib_bench.stats.group_accuracy import (
    estimate_group_accuracies,
    estimate_partition_accuracies,
    find_gaps,
    judge_gaps,
)

_BOTH_SIDES = math.log(2)


def positive_for_check(table: Table) -> Positive:
    """Choose the labels that the shortcut predicts in this table.

    If the user named a label, the table may have only one label or the shortcut in every row, as a challenge
    set does.
    """
    keys = named_labels(table.source.shortcuts[0], table)
    if keys and (len(table.label_counts) == 1 or all(row.shortcut for row in table.rows)):
        return Positive.of(table, keys)
    return choose_positive(table, table.rows)


def turned_to_errors(positive: Positive, table: Table, rows: Sequence[Answer]) -> Positive:
    """Switch to the labels toward which the shortcut shifts the predictions, if those reveal reliance on it.

    This applies only if the user named no label, and those of `positive` show no reliance. In a table that
    was built to contradict the shortcut, the correlated labels are the wrong ones to test. Pooling several
    classes can also hide reliance.
    """
    if table.source.shortcuts[0].labels or _verdict(positive, table, rows) == "worse":
        return positive
    toward = _pull(table, rows)
    key = next((key for key in table.label_counts if table.labels.name(key) == toward), None)
    if key is None:
        return positive
    others = [other for other in table.label_counts if other not in positive.keys]
    for keys in [others, [key]] if key in others else [[key]]:
        turned = Positive.of(table, keys)
        if _verdict(turned, table, rows) == "worse":
            note = (
                f"The shortcut shifts the predictions toward {turned.names.quoted(True)}, so that is tested "
                f"in place of {positive.names.quoted(True)}. {option_name('positive')} names the labels "
                "to test."
            )
            return replace(turned, notes=[note])
    return positive


def _pull(table: Table, rows: Sequence[Answer]) -> str | None:
    """Return the label toward which the shortcut significantly shifts the predictions, or None.

    The test is corrected for trying every label.
    """
    answers = Answers(rows, group_numbers(table.rows))
    has_cue = np.array([row.shortcut for row in table.rows])
    classes = answers.direction(answers.scores(as_matrix([np.flatnonzero(has_cue)], len(rows)))[0])
    return classes[0] if answers.harm(has_cue, classes, math.log(answers.tests)).leans else None


def _verdict(positive: Positive, table: Table, rows: Sequence[Answer]) -> GapVerdict:
    """Judge whether the classifier relies on the shortcut, from its accuracy on the four partitions.

    With more than two classes a partition pools several, so the effect must also hold within classes.
    """
    answers = Answers(rows, group_numbers(table.rows))
    has_cue = np.array([row.shortcut for row in table.rows])
    harm = answers.harm(has_cue, positive.names.classes, _BOTH_SIDES)
    verdict = judge_gaps(_partitions(positive, table, rows), harm.directed)
    if len(table.label_counts) <= 2 or verdict not in ("worse", "hard_rows"):
        return verdict
    if verdict == "worse" and harm.leans:
        return "worse"
    harder = (answers.harm(side, positive.names.classes, _BOTH_SIDES) for side in (has_cue, ~has_cue))
    return "hard_rows" if any(one.is_clear and one.hard for one in harder) else "unclear"


def _partitions(
    positive: Positive, table: Table, rows: Sequence[Answer]
) -> dict[Partition, PartitionAccuracy]:
    """Return the classifier's accuracy on each of the shortcut's four partitions."""
    return estimate_partition_accuracies(
        list(map(positive.partition, table.rows)), [row.predicted == row.label for row in rows], table.groups
    )


def one_shortcut(positive: Positive, table: Table, rows: Sequence[Answer], **fields: Any) -> Check:
    """Build the result for one shortcut, from rows with predictions and the result's other `fields`."""
    partitions = _partitions(positive, table, rows)
    # Of two partitions with equal accuracy, the smaller counts as worse, since it is less certain.
    order = sorted(
        (name for name in PARTITIONS if partitions[name].rows),
        key=lambda name: (partitions[name].accuracy, partitions[name].rows),
    )
    pairs, classes = list(zip(rows, table.rows, strict=True)), fields["classes"]
    wrong = [
        WrongRow(**dict(row.to_result()), partition=positive.partition(seen))
        for row, seen in in_file_order(table, pairs)
        if row.predicted != row.label
    ]
    cells = estimate_group_accuracies(
        [(row.label, seen.shortcut) for row, seen in pairs],
        [(name, cued) for name in classes for cued in (True, False)],
        [row.predicted == row.label for row in rows],
        table.groups,
    )
    verdict = _verdict(positive, table, rows)
    toward = None if verdict in ("worse", "hard_rows") else _pull(table, rows)
    return Check(
        leans_toward=toward,
        label=positive.names.positive,
        shortcut=positive.names,
        classes_with_cue={name: cells[name, True] for name in classes},
        classes_without_cue={name: cells[name, False] for name in classes},
        partitions=partitions,
        worst=order[0],
        gaps=find_gaps(partitions),
        verdict="unclear" if toward else verdict,
        wrong=sorted(wrong, key=lambda row: order.index(row.partition)),
        **fields,
    )
