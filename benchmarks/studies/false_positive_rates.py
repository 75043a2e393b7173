"""Measure each command's false positive rate, and the coverage of its 95% confidence intervals.

The tables are simulated, so the truth is known: a simulated classifier is right on 80% of every partition,
and so relies on no shortcut. The rows are independent, or come in correlated groups. `scan` and `check` run
in full. For `evaluate` and `fix`, nothing is trained: their splits and statistics are applied to the
simulated predictions.

docs/tables.md reports the results.
"""

import argparse
import logging
import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import pandas
from random_tables import random_text

import pib_bench
from pib_bench.data.own_rows import OwnRows, load_own
from pib_bench.data.positive_label import Positive, ShortcutLabels
from pib_bench.data.source import table_source
from pib_bench.results.partitions import PARTITIONS
from pib_bench.results.records import RunRecord
from pib_bench.runs.table_sweep import mean_partition_accuracies
from pib_bench.shortcuts.fix.held_out import Held
from pib_bench.shortcuts.fix.scoring import accuracy_change, harm_reduction, overall_shares, row_weights
from pib_bench.stats.classification import weighted_proportion
from pib_bench.stats.group_accuracy import Accuracies, find_gaps, judge_gaps

TABLE_ROWS = 1000
TRUE_ACCURACY = 0.8
# The probability that a row takes its group's shared outcome, right or wrong, instead of drawing its own.
GROUP_AGREEMENT = 0.8
# For each design, the size of a group and the options that tell a command about the groups.
# The names seed the tables, so changing one changes the results.
DESIGNS = {
    "independent rows": (1, {}),
    "groups of 5, named": (5, {"group_column": "group"}),
    "near copies in fives, unnamed": (5, {}),
}
SHORTCUT_OPTIONS = {"spurious_column": "cue", "positive": 1}

FALSE_POSITIVES = "False positives"
ACCURACIES_COVERED = "Accuracies covered"
DIFFERENCES_COVERED = "Differences covered"
METRICS = (FALSE_POSITIVES, ACCURACIES_COVERED, DIFFERENCES_COVERED)


class TrialEvent(NamedTuple):
    """Whether one test of a command gave a false positive, or one of its intervals covered the truth."""

    command: str
    metric: str
    happened: bool


def simulate_table(rng: random.Random, group_size: int, cue_agreement: float) -> pandas.DataFrame:
    """Simulate groups of near-duplicates that share a label and a cue, and two equally accurate classifiers.

    The cue equals the label with probability `cue_agreement`. The column `guess` has the first classifier's
    prediction, and `second_right` says whether the second one is right.
    """
    rows = []
    for group in range(TABLE_ROWS // group_size):
        label = rng.randrange(2)
        shared_text = random_text(rng)
        cue = int(rng.random() < (cue_agreement if label else 1 - cue_agreement))
        shared_draws = [rng.random() for _ in range(2)]
        for _ in range(group_size):
            is_right = []
            for shared_draw in shared_draws:
                draw = shared_draw if rng.random() < GROUP_AGREEMENT else rng.random()
                is_right.append(draw < TRUE_ACCURACY)
            prediction = label if is_right[0] else 1 - label
            rows.append(
                (f"{shared_text} {random_text(rng, 1, 2)}", label, cue, group, prediction, is_right[1])
            )
    return pandas.DataFrame(rows, columns=["text", "label", "cue", "group", "guess", "second_right"])


def covers(interval: tuple[float, float], truth: float) -> bool:
    return interval[0] <= truth <= interval[1]


def partition_events(command: str, partitions: Accuracies) -> Iterator[TrialEvent]:
    """Compare a verdict and its intervals with the truth, which is that all partitions are equally easy."""
    yield TrialEvent(command, FALSE_POSITIVES, judge_gaps(partitions) in ("worse", "hard_rows"))
    for measured in partitions.values():
        if measured.interval:
            yield TrialEvent(command, ACCURACIES_COVERED, covers(measured.interval, TRUE_ACCURACY))
    for gap in find_gaps(partitions).values():
        yield TrialEvent(command, DIFFERENCES_COVERED, covers(gap.interval, 0))


def column_on_test_split(data: pandas.DataFrame, table: OwnRows, column: str) -> list:
    """Return a column's values for the rows that pib-bench put in the test split, in its order."""
    values = data[column].tolist()
    return [values[placed.row.place.number - 1] for placed in table.placed if placed.fold == "test"]


def evaluate_events(data: pandas.DataFrame, table: OwnRows) -> Iterator[TrialEvent]:
    """Apply the statistics of `evaluate --data` to the first classifier's predictions."""
    test_rows = [placed for placed in table.placed if placed.fold == "test"]
    # A run stores each partition's predictions as a string of digits.
    predictions = dict.fromkeys(PARTITIONS, "")
    for placed, prediction in zip(test_rows, column_on_test_split(data, table, "guess"), strict=True):
        predictions[placed.partition] += str(prediction)
    confusion = {
        partition: (digits.count("0"), digits.count("1")) for partition, digits in predictions.items()
    }
    run = RunRecord.model_construct(confusion=confusion, predictions=predictions)
    yield from partition_events("evaluate", mean_partition_accuracies([run], table.rows.task.table))


def fix_events(data: pandas.DataFrame, table: OwnRows) -> Iterator[TrialEvent]:
    """Apply the statistics of `fix` to the second classifier, as if it were a mitigation of the first."""
    test_rows = [placed for placed in table.placed if placed.fold == "test"]
    names = ShortcutLabels(feature="cue", positive="1", negative="0", classes=["1"])
    test_split = Held(test_rows, ["0", "1"], [Positive(0, frozenset("1"), names)], len(test_rows))
    first = column_on_test_split(data, table, "guess")
    second_is_right = column_on_test_split(data, table, "second_right")
    second = [
        label ^ (not is_right) for label, is_right in zip(test_split.outputs, second_is_right, strict=True)
    ]
    shares = overall_shares(test_rows, table.placed)
    accuracy = weighted_proportion(
        test_split.marks(second), test_split.clusters, row_weights(test_split, shares)
    )
    worst_group_change = harm_reduction(test_split, "worst-group", first, second)
    overall_change = accuracy_change(test_split, shares, first, second)
    yield TrialEvent("fix", FALSE_POSITIVES, worst_group_change.interval[0] > 0)
    yield TrialEvent("fix", ACCURACIES_COVERED, covers(accuracy.interval, TRUE_ACCURACY))
    for change in (worst_group_change, overall_change):
        yield TrialEvent("fix", DIFFERENCES_COVERED, covers(change.interval, 0))


def run_trial(rng: random.Random, group_size: int, group_options: dict[str, str]) -> Iterator[TrialEvent]:
    """Simulate one table for `scan`, in which the cue is independent of the label, and one for the others."""
    without_correlation = simulate_table(rng, group_size, 0.5)[
        ["text", "label", "cue", *group_options.values()]
    ]
    candidates = pib_bench.scan(without_correlation, quiet=True, **group_options).candidates
    yield TrialEvent("scan", FALSE_POSITIVES, bool(candidates))

    data = simulate_table(rng, group_size, 0.7)
    options = SHORTCUT_OPTIONS | group_options
    checked = pib_bench.check(data=data, prediction_column="guess", quiet=True, **options)
    yield from partition_events("check", checked.partitions)

    table = load_own(table_source(data, options))
    yield from evaluate_events(data, table)
    yield from fix_events(data, table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=200, help="the number of trials for each design")
    trials = parser.parse_args().tries
    logging.disable(logging.WARNING)
    print("| Table | Command |", " | ".join(METRICS), "|")
    for design, (group_size, group_options) in DESIGNS.items():
        events_by_command = defaultdict(lambda: defaultdict(list))
        for seed in range(trials):
            for event in run_trial(random.Random(f"{design} {seed}"), group_size, group_options):
                events_by_command[event.command][event.metric].append(event.happened)
        for command, events in events_by_command.items():
            cells = [f"{fmean(events[metric]):.1%}" if events[metric] else "" for metric in METRICS]
            print(f"| {design} | `{command}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
