"""Compute the metrics that `fix` reports, from each method's predictions."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from pib_bench.results.partitions import PARTITION_OF, PARTITIONS, TRUTH, Partition, Truth
from pib_bench.results.user_table import PartitionAccuracy
from pib_bench.shortcuts.fix.held_out import Group, Held
from pib_bench.shortcuts.fix.methods import Answers, Trained
from pib_bench.shortcuts.fix.result import (
    MITIGATIONS,
    FixChange,
    FixGroup,
    FixMethod,
    FixTrade,
    FlipRate,
    Method,
)
from pib_bench.shortcuts.fix.scoring import (
    accuracy_change,
    harm_reduction,
    measure_harm,
    overall_shares,
    row_weights,
    worst_group,
)
from pib_bench.shortcuts.fix.selection import unseen_groups
from pib_bench.shortcuts.fix.table import FixTable
from pib_bench.shortcuts.metrics import Averaging, ScoredRows
from pib_bench.shortcuts.shared_results import Metrics
from pib_bench.stats.association import Mask, cochran_mantel_haenszel
from pib_bench.stats.classification import weighted_proportion
from pib_bench.stats.proportions import estimate_proportion, paired_proportion_difference

_ALPHA = 0.025
# What a prediction is called if it is a class of the user's model that the table lacks.
FOREIGN_CLASS = "(not yours)"


class Summary:
    """Scores every method on the test split, and compares it with plain fine-tuning and the user's model."""

    def __init__(self, table: FixTable, trained: Trained, max_loss: float) -> None:
        self._max_loss = max_loss
        self._table = table
        self._trained = trained
        self._reduce = trained.judge.reduce
        self._validation, self._test = table.held_out
        self._shares = overall_shares(
            self._test.rows, self._test.rows if table.own.given_splits else table.own.placed
        )
        self._weights = row_weights(self._test, self._shares)
        self._names = [*table.names.values(), FOREIGN_CLASS]
        self._reference: Method = "original" if "original" in trained.answers else "plain"
        self._averaging = Averaging(tuple(table.names[key] for key in table.positive), bool(table.positive))

    def fields(self) -> dict[str, Any]:
        """Return the fields of `Fix` that hold metrics, by their names."""
        trained, table = self._trained, self._table
        methods = {method: self._method(answers) for method, answers in trained.answers.items()}
        chosen = trained.answers[trained.chosen]
        over_control = reduction_over_control = None
        if trained.chosen in MITIGATIONS:
            control = trained.answers["control"].test
            over_control = harm_reduction(self._test, "worst-group", control, chosen.test)
            reduction_over_control = harm_reduction(self._test, self._reduce, control, chosen.test)
        gains = (reduction_over_control, methods[trained.chosen].harm_reduction)
        # `last_layer` is fitted on validation rows that the control does not train on.
        is_comparable = trained.chosen != "last_layer" and self._reference_is_shifted()
        unseen = unseen_groups(self._validation) if self._reduce == "worst-group" else []
        return {
            "dataset": self._test.rows[0].row.place.origin,
            "shares": self._shares,
            "left_out": table.own.table.left_out_counts | table.challenges.left_out_counts,
            "methods": methods,
            "baseline": self._method(trained.baseline),
            "chosen": trained.chosen,
            "overruled": trained.overruled,
            "is_blind": trained.judge.is_blind,
            "unseen_groups": [
                self._class_group(*group, np.zeros(0, bool), self._validation) for group in unseen
            ],
            "over_control": over_control,
            "reduction_over_control": reduction_over_control,
            "credited": is_comparable and all(gain and gain.interval[0] > 0 for gain in gains),
            "challenge_change": self._challenge_change(),
            "trade": [self._trade(bound, answers) for bound, answers in trained.trade.items()],
        }

    def _method(self, answers: Answers) -> FixMethod:
        """Compute one model's results, and their changes from those of `plain` and the user's model."""
        test, validation, links = self._test, self._validation, self._table.links
        marks, validation_marks = test.marks(answers.test), validation.marks(answers.candidate.answers)
        worst = worst_group(test, answers.test)
        worst_result = self._group(worst, test.accuracy(marks, test.groups[worst]))
        scored = self._scored(answers)
        accuracy = weighted_proportion(marks, test.clusters, self._weights)
        tested = {placed.row.place: mark for placed, mark in zip(test.rows, marks.tolist(), strict=True)}
        challenge_names = [self._names[output] for output in answers.challenge]
        result = FixMethod(
            worst=worst.partition,
            worst_shortcut=worst_result.shortcut,
            worst_accuracy=worst_result.correct / worst_result.rows,
            worst_group=worst_result,
            groups=[
                self._class_group(link.number, output, has_cue, marks, test)
                for link in links
                for output in range(len(test.classes))
                for has_cue in (True, False)
            ],
            accuracy=accuracy.value,
            interval=accuracy.interval,
            metrics=scored.metrics(self._averaging),
            by=scored.breakdown([placed.row for placed in test.rows], self._averaging),
            with_cue=self._metrics_by_shortcut(scored, True),
            without_cue=self._metrics_by_shortcut(scored, False),
            harm=measure_harm(test, self._reduce, answers.test),
            flips=self._flip_rate(answers),
            strength=answers.candidate.strength,
            partitions=_partition_accuracies(test, marks, worst.shortcut),
            shortcuts={link.names.feature: _partition_accuracies(test, marks, link.number) for link in links},
            worst_change=None,
            accuracy_change=None,
            validation=_partition_accuracies(validation, validation_marks, worst.shortcut),
            validation_score=self._trained.judge.score(answers.candidate.answers),
            validation_accuracy=validation.overall(validation_marks),
            challenge=self._table.challenges.score(challenge_names, {}, self._averaging, links, tested),
        )
        self._add_changes(result, answers)
        return result

    def _add_changes(self, result: FixMethod, answers: Answers) -> None:
        """Fill in a model's comparisons with `plain`, with the user's model and with the reference."""
        others, judge = self._trained.answers, self._trained.judge

        def changes(method: Method) -> tuple[FixChange | None, FixChange | None]:
            if method not in others or others[method] is answers:
                return None, None
            before = others[method].test
            return (
                harm_reduction(self._test, "worst-group", before, answers.test),
                accuracy_change(self._test, self._shares, before, answers.test),
            )

        result.worst_change, result.accuracy_change = changes("plain")
        result.worst_over_original, result.accuracy_over_original = changes("original")
        reference = others[self._reference]
        if answers is not reference:
            result.harm_reduction = harm_reduction(self._test, self._reduce, reference.test, answers.test)
            if self._validation.own_rows:
                marks = self._validation.marks(answers.candidate.answers)
                result.loss_bound = judge.loss_bound(marks)
                result.is_allowed = not judge.excess_loss(marks, self._max_loss)

    def _scored(self, answers: Answers) -> ScoredRows:
        truths, predictions = (
            [self._names[n] for n in outputs] for outputs in (self._test.outputs, answers.test)
        )
        return ScoredRows.of(truths, predictions, self._test.clusters.tolist(), {}, self._weights)

    def _metrics_by_shortcut(self, scored: ScoredRows, has_cue: bool) -> dict[str, Metrics]:
        """Compute the metrics on the rows with each shortcut, or on the others."""
        metrics = {}
        for link, cue in zip(self._table.links, self._test.cues, strict=True):
            indices = np.flatnonzero(cue == has_cue).tolist()
            if indices:
                averaging = Averaging(self._averaging.positive or tuple(link.names.classes), is_binary=True)
                metrics[link.names.feature] = scored.subset(indices).metrics(averaging)
        return metrics

    def _class_group(self, shortcut: int, output: int, has_cue: bool, marks: Mask, held: Held) -> FixGroup:
        """Return the accuracy on one class with or without a shortcut, however few rows that has."""
        indices = np.flatnonzero((held.outputs == output) & (held.cues[shortcut] == has_cue)).tolist()
        partition = PARTITION_OF[Truth(t=output in held.sides[shortcut], s=has_cue)]
        return self._group(Group(shortcut, partition, output), held.accuracy(marks, indices))

    def _group(self, group: Group, accuracy: PartitionAccuracy) -> FixGroup:
        return FixGroup(
            **dict(accuracy),
            shortcut=self._table.links[group.shortcut].names.feature,
            label=None if group.output is None else self._names[group.output],
            has_cue=TRUTH[group.partition].s,
        )

    def _flip_rate(self, answers: Answers) -> FlipRate | None:
        if not answers.flips:
            return None
        clusters = self._test.clusters[self._trained.test_copies.indices].tolist()
        rate = estimate_proportion(answers.flips, clusters)
        return FlipRate(rows=len(answers.flips), rate=rate.value, interval=rate.interval)

    def _reference_is_shifted(self) -> bool:
        """Test whether a shortcut shifts the reference's predictions, controlling for the true class."""
        test, answers = self._test, self._trained.answers[self._reference].test
        log_p = min(
            cochran_mantel_haenszel(cue, np.isin(answers, side), test.outputs, test.clusters).log_p
            for cue, side in zip(test.cues, test.sides, strict=True)
        )
        return math.exp(log_p) * len(test.sides) < _ALPHA

    def _challenge_marks(self, predictions: Sequence[int]) -> list[bool]:
        challenges = self._table.challenges
        pairs = zip(predictions, challenges.rows, strict=True)
        return [self._names[output] == challenges.labels.name(row.label) for output, row in pairs]

    def _challenge_change(self) -> FixChange | None:
        """Return the saved model's change in accuracy on the challenge sets, from that of the reference."""
        trained, challenges = self._trained, self._table.challenges
        if not challenges.rows or trained.chosen == self._reference:
            return None
        after, before = (
            self._challenge_marks(trained.answers[method].challenge)
            for method in (trained.chosen, self._reference)
        )
        gain = paired_proportion_difference(after, before, challenges.groups)
        return FixChange(difference=gain.value, interval=gain.interval)

    def _trade(self, bound: float, answers: Answers) -> FixTrade:
        test = self._test
        marks, challenge_marks = test.marks(answers.test), self._challenge_marks(answers.challenge)
        return FixTrade(
            max_loss=bound,
            method=answers.candidate.method,
            worst_accuracy=marks[test.groups[worst_group(test, answers.test)]].mean(),
            accuracy=round(float(np.average(marks, weights=self._weights)), 12),
            harm=measure_harm(test, self._reduce, answers.test),
            flip_rate=fmean(answers.flips) if answers.flips else None,
            challenge_accuracy=fmean(challenge_marks) if challenge_marks else None,
        )


def _partition_accuracies(held: Held, marks: Mask, shortcut: int) -> dict[Partition, PartitionAccuracy]:
    return {partition: held.accuracy(marks, held.partitions[shortcut, partition]) for partition in PARTITIONS}
