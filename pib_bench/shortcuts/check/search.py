"""Build the findings of `check`, from a search over all of a table's cues or from several named shortcuts."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pib_bench._util.hashing import digest
from pib_bench.data.positive_label import Positive, named_labels
from pib_bench.data.table import Table, group_numbers
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PARTITION_OF, Truth
from pib_bench.results.user_table import GapVerdict
from pib_bench.shortcuts.check.answers import SIGNIFICANCE_LEVEL, Answer, Answers, Harm
from pib_bench.shortcuts.check.harm import SET_KINDS, Cues, Harms
from pib_bench.shortcuts.check.result import CheckFinding
from pib_bench.shortcuts.named import storable
from pib_bench.shortcuts.scan.cues import as_arguments, as_matrix
from pib_bench.shortcuts.scan.sample import Mask, reading_options
from pib_bench.stats.group_accuracy import (
    estimate_group_accuracies,
    estimate_partition_accuracies,
    judge_gaps,
)

_EXAMPLES = 3
_SIMILAR = 5
_DIRECTED_TESTS = 3


def search(cues: Cues, rows: Sequence[Answer]) -> tuple[list[CheckFinding], int]:
    """Return the cues that are associated with the errors in `rows`, and the number of tests made."""
    sample = cues.sample
    harms = Harms(cues, Answers(rows, sample.groups))
    findings = []
    for one in harms.found():
        finding = _finding(
            one.cue.feature, one.cue.keywords(sample), one.has_cue, one.harm, sample.table, rows
        )
        finding.kind = one.cue.kind
        finding.harm = one.errors
        finding.words = list(one.cue.parts) if one.cue.kind in SET_KINDS else []
        finding.similar = [cue.feature for cue in one.similar[:_SIMILAR]]
        findings.append(finding)
    return findings, harms.comparisons


def judge_each(table: Table, rows: Sequence[Answer]) -> tuple[list[CheckFinding], int, list[Positive]]:
    """Test each named shortcut, correcting for their number.

    If none of a shortcut's labels is among the true or predicted classes, it is tested for the label toward
    which it most shifts the predictions.

    Returns:
        A finding for every shortcut, significant ones first and then by their excess errors; the
        number of tests; and each shortcut with the labels that were tested, in the order in which they were
        named.
    """
    answers, findings, positives = Answers(rows, group_numbers(table.rows)), [], []
    cues = []
    shortcuts = table.source.shortcuts
    named_classes = []
    for shortcut in shortcuts:
        # A stored cue may name a label that these rows are only ever wrongly given.
        names = [*map(table.labels.name, named_labels(shortcut, table)), *shortcut.labels]
        named_classes.append([name for name in dict.fromkeys(names) if name in answers.classes])
    comparisons = sum(_DIRECTED_TESTS if classes else answers.tests for classes in named_classes)
    for number, (shortcut, classes) in enumerate(zip(shortcuts, named_classes, strict=True)):
        has_cue = np.array([row.cues[number] for row in table.rows])
        if not (shortcut.is_stored or has_cue.any()):
            raise PibBenchError(f"The shortcut {shortcut.name} holds in no row.")
        scores = answers.scores(as_matrix([np.flatnonzero(has_cue)], len(rows)))[0]
        harm = answers.harm(has_cue, classes or answers.direction(scores), math.log(comparisons))
        findings.append(_finding(shortcut.name, shortcut.keywords, has_cue, harm, table, rows))
        cues.append((has_cue, harm.classes))
        positives.append(
            Positive.of(table, [table.labels.find(name) or name for name in harm.classes], number)
        )
    ranks = [finding.p_adjusted >= SIGNIFICANCE_LEVEL for finding in findings]
    for finding, excess in zip(findings, answers.attribute_errors(cues, ranks), strict=True):
        finding.harm = excess.rows
    findings.sort(key=lambda one: (one.p_adjusted >= SIGNIFICANCE_LEVEL, -round(one.harm, 6)))
    return findings, comparisons, positives


def _finding(
    feature: str,
    way: Mapping[str, Any],
    has_cue: Mask,
    harm: Harm,
    table: Table,
    rows: Sequence[Answer],
) -> CheckFinding:
    """Build a cue's public finding, with its accuracies, verdict and examples.

    `way` holds the `spurious_*` options that define the cue. The caller fills in the finding's `harm`,
    which depends on the other findings, and a search also replaces its kind.
    """
    groups, cued, classes = table.groups, has_cue.tolist(), harm.classes
    right = [row.predicted == row.label for row in rows]
    places = [PARTITION_OF[Truth(t=row.label in classes, s=has)] for row, has in zip(rows, cued, strict=True)]
    partitions = estimate_partition_accuracies(places, right, groups)
    verdict = _verdict(harm, judge_gaps(partitions))
    with_cue, without = estimate_group_accuracies(cued, (True, False), right, groups).values()
    wrong = [row for row, has, is_right in zip(rows, cued, right, strict=True) if has and not is_right]
    shown = [row for row in wrong if verdict != "worse" or row.predicted in classes]
    # Sorting by hash gives a random sample that does not depend on the table's order.
    shown.sort(key=lambda answer: digest(answer.row.texts))
    # `positive` must be a label of the table, unless the table has only one label.
    labels = Counter(row.label for row in rows)
    positive = classes[0] if classes[0] in labels or len(labels) == 1 else labels.most_common(1)[0][0]
    keywords: dict[str, Any] = storable(way)
    keywords |= {"positive": classes if classes[1:] else positive} | reading_options(table.source)
    return CheckFinding(
        feature=feature,
        kind="named",
        rows=with_cue.rows,
        verdict=verdict,
        label=classes[0],
        labels=classes,
        harm=0,
        errors=len(wrong),
        p_adjusted=math.exp(harm.log_p_adjusted),
        with_cue=with_cue,
        without_cue=without,
        partitions=partitions,
        examples=[answer.to_result() for answer in shown[:_EXAMPLES]],
        similar=[],
        options=as_arguments(keywords),
        keywords=keywords,
    )


def _verdict(harm: Harm, of_partitions: GapVerdict) -> GapVerdict:
    """Combine the test within classes (`harm`) with the verdict from the four partitions' accuracies.

    The verdict is `worse`, meaning that the cue goes with errors toward its label, only if both show that.
    """
    if not harm.is_clear:
        return "even" if of_partitions == "even" else "unclear"
    return "worse" if harm.leans and of_partitions == "worse" else "hard_rows" if harm.hard else "unclear"
