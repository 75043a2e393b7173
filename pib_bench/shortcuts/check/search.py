"""With no shortcut named, find the cues at which a classifier fails."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pib_bench._util.stable import digest
from pib_bench.errors import option
from pib_bench.schema.accuracy import GapVerdict
from pib_bench.schema.partitions import PARTITION_OF, Truth
from pib_bench.shortcuts.check.harm import Harm, Harms
from pib_bench.shortcuts.check.result import CheckFinding, PredictedRow
from pib_bench.shortcuts.scan.cues import as_arguments
from pib_bench.shortcuts.scan.sample import Sample
from pib_bench.stats.gaps import accuracy_by, by_partition, judge

_EXAMPLES = 3
_SIMILAR = 5


def search(sample: Sample, rows: Sequence[PredictedRow]) -> tuple[list[CheckFinding], int]:
    """Return the findings, and the number of comparisons."""
    classes = sorted({name for row in rows for name in (row.label, row.predicted)})
    numbers = {name: number for number, name in enumerate(classes)}
    truths, guesses = np.array([(numbers[row.label], numbers[row.predicted]) for row in rows]).T
    harms = Harms(sample, truths, guesses)
    return [_finding(harm, classes[harm.label], sample, rows) for harm in harms.found()], harms.comparisons


def drop_copied_answers(sample: Sample, rows: Sequence[PredictedRow]) -> list[str]:
    """Take out the columns that only repeat each prediction, or whether it is right, and say so."""

    def settles(cells: Sequence[str | None], answers: Sequence[object]) -> bool:
        return 1 < len(set(answers)) == len(set(cells)) == len(set(zip(cells, answers, strict=True)))

    both = [row.predicted for row in rows], [row.predicted == row.label for row in rows]
    copies = [name for name, cells in sample.others.items() if any(settles(cells, one) for one in both)]
    for name in copies:
        del sample.others[name]
    return [
        f"The column {name[:40]!r} mirrors the predictions or their errors exactly, and is not tried. If it "
        f"was not made from them, it is the cue: test it with {option('spurious_in')}."
        for name in copies
    ]


def _finding(harm: Harm, label: str, sample: Sample, rows: Sequence[PredictedRow]) -> CheckFinding:
    groups, cued = sample.loaded.groups, harm.has_cue.tolist()
    right = [row.predicted == row.label for row in rows]
    places = [PARTITION_OF[Truth(t=row.label == label, s=has)] for row, has in zip(rows, cued, strict=True)]
    partitions = by_partition(places, right, groups)
    verdict: GapVerdict = (
        "worse" if harm.leans and judge(partitions) == "worse" else "hard_rows" if harm.hard else "unclear"
    )
    with_cue, without = accuracy_by(cued, (True, False), right, groups).values()
    wrong = [row for row, has, is_right in zip(rows, cued, right, strict=True) if has and not is_right]
    shown = [row for row in wrong if verdict != "worse" or row.predicted == label]
    # A named shortcut goes with one of the table's labels, unless that has only one.
    labels = Counter(row.label for row in rows)
    positive = label if label in labels or len(labels) == 1 else labels.most_common(1)[0][0]
    keywords = harm.cue.keywords(sample) | {"positive": positive} | sample.reading()
    return CheckFinding(
        feature=harm.cue.feature,
        kind=harm.cue.kind,
        rows=with_cue.rows,
        verdict=verdict,
        label=label,
        harm=harm.rows,
        p_adjusted=math.exp(harm.log_p_adjusted),
        with_cue=with_cue,
        without_cue=without,
        partitions=partitions,
        # By a hash, so that they are a fair draw whatever the table's order.
        examples=sorted(shown, key=lambda row: digest([row.text, row.pair]))[:_EXAMPLES],
        similar=[cue.feature for cue in harm.similar[:_SIMILAR]],
        options=as_arguments(keywords),
        keywords=keywords,
    )
