"""Count false alarms, and the coverage of 95% intervals, on made-up tables where the truth is known.

No table has a shortcut that matters: a made-up classifier is right on 80% of every partition. `scan` and
`check` run whole. `evaluate` and `fix` use their own folds and statistics, on that classifier's answers.
"""

import argparse
import logging
import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import pandas
from scan import words

import pib_bench
from pib_bench.data.own_rows import load_own
from pib_bench.data.source import table_source
from pib_bench.results.partitions import PARTITIONS, TRUTH
from pib_bench.results.parts import RunRecord
from pib_bench.runs.table_finding import accuracies
from pib_bench.shortcuts.fix.scoring import Held, Scorer, overall_shares
from pib_bench.shortcuts.links import Link
from pib_bench.shortcuts.shared_results import ShortcutLabels
from pib_bench.stats.gaps import Accuracies, find_gaps, judge

ROWS, ACCURACY = 1000, 0.8
# How often a row is right or wrong with the rest of its group.
TOGETHER = 0.8
# The size of a group, and what a command is told of it.
DESIGNS = {
    "independent rows": (1, {}),
    "groups of 5, named": (5, {"group_column": "group"}),
    "near copies in fives, unnamed": (5, {}),
}
SHORTCUT = {"spurious_column": "cue", "positive": 1}


def table(rng: random.Random, size: int, link: float) -> pandas.DataFrame:
    """Make rows in groups that share a label and a cue, with the marks of two classifiers of equal skill."""
    rows = []
    for group in range(ROWS // size):
        label, text = rng.randrange(2), words(rng)
        cue, usual = int(rng.random() < (link if label else 1 - link)), [rng.random() for _ in range(2)]
        for _ in range(size):
            first, second = ((draw if rng.random() < TOGETHER else rng.random()) < ACCURACY for draw in usual)
            rows.append(
                (f"{text} {words(rng, 1, 2)}", label, cue, group, label if first else 1 - label, second)
            )
    return pandas.DataFrame(rows, columns=["text", "label", "cue", "group", "guess", "second_right"])


def covers(interval: tuple[float, float], truth: float) -> bool:
    return interval[0] <= truth <= interval[1]


def judged(command: str, partitions: Accuracies) -> Iterator[tuple[str, str, bool]]:
    yield command, "false alarms", judge(partitions) in ("worse", "hard_rows")
    for found in partitions.values():
        if found.interval:
            yield command, "accuracies covered", covers(found.interval, ACCURACY)
    for gap in find_gaps(partitions).values():
        yield command, "differences covered", covers(gap.interval, 0)


def one_try(rng: random.Random, size: int, told: dict[str, str]) -> Iterator[tuple[str, str, bool]]:
    unlinked = table(rng, size, 0.5)[["text", "label", "cue", *told.values()]]
    yield "scan", "false alarms", bool(pib_bench.scan(unlinked, quiet=True, **told).candidates)

    data = table(rng, size, 0.7)
    checked = pib_bench.check(data=data, prediction_column="guess", quiet=True, **SHORTCUT, **told)
    yield from judged("check", checked.partitions)

    own = load_own(table_source(data, SHORTCUT | told))
    test = [placed for placed in own.placed if placed.fold == "test"]
    guesses, second = data["guess"].tolist(), data["second_right"].tolist()
    said = {
        part: "".join(str(guesses[one.row.place.number - 1]) for one in test if one.partition == part)
        for part in PARTITIONS
    }
    confusion = {part: (digits.count("0"), digits.count("1")) for part, digits in said.items()}
    run = RunRecord.model_construct(confusion=confusion, predictions=said)
    yield from judged("evaluate", accuracies([run], own.rows.task.table))

    right = [guesses[one.row.place.number - 1] == TRUTH[one.partition].t for one in test]
    others = [second[one.row.place.number - 1] for one in test]
    links = [
        Link(0, frozenset("1"), ShortcutLabels(feature="cue", positive="1", negative="0", classes=["1"]))
    ]
    scorer = Scorer(
        Held([], [], links, 0), Held(test, [], links, len(test)), overall_shares(test, own.placed)
    )
    found = scorer.method([], others)
    found.worst_change, found.accuracy_change = scorer.changes(right, others)
    yield "fix", "false alarms", found.worst_change.interval[0] > 0
    yield "fix", "accuracies covered", covers(found.interval, ACCURACY)
    for change in (found.worst_change, found.accuracy_change):
        yield "fix", "differences covered", covers(change.interval, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=200)
    tries = parser.parse_args().tries
    logging.disable(logging.WARNING)
    measures = ("false alarms", "accuracies covered", "differences covered")
    print("| Table | Command |", " | ".join(measure.capitalize() for measure in measures), "|")
    for design, (size, told) in DESIGNS.items():
        found = defaultdict(lambda: defaultdict(list))
        for seed in range(tries):
            for command, measure, holds in one_try(random.Random(f"{design} {seed}"), size, told):
                found[command][measure].append(holds)
        for command, shares in found.items():
            cells = (f"{fmean(shares[measure]):.1%}" if shares[measure] else "" for measure in measures)
            print(f"| {design} | `{command}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
