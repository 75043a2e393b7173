"""Test whether a classifier's predictions or errors are associated with a cue, such as a word.

Each test compares rows with and without the cue that have the same true class (a Cochran-Mantel-Haenszel
test). So a cue is not blamed just for being common in a hard class.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pib_bench.data.table import Row
from pib_bench.shortcuts.check.result import PredictedRow
from pib_bench.shortcuts.scan.cues import as_matrix, number_texts
from pib_bench.stats.association import (
    Excess,
    Indices,
    Mask,
    Weights,
    cmh_z_scores,
    cochran_mantel_haenszel,
    repeat_weights,
)

SIGNIFICANCE_LEVEL = 0.05
_ONE_TEST = math.log(0.025)
# Errors need a cue's absence if they are this many times as common without it.
_ABSENCE_FACTOR = 10


class Answer(NamedTuple):
    """A row with its true and its predicted label, as the user spells them.

    Every row has one, so it is far smaller than the `PredictedRow` that results store for a few.
    """

    row: Row
    label: str
    predicted: str

    def to_result(self) -> PredictedRow:
        """Return the form in which a result stores it."""
        return PredictedRow.of(self.row, self.label, predicted=self.predicted)


class Harm(NamedTuple):
    """The effect of one cue on a classifier's predictions.

    Attributes:
        classes: The classes toward which the cue was tested for shifting the predictions.
        log_p_adjusted: The natural log of the smallest of three p-values, after the correction for multiple
            comparisons. They test whether rows with the cue are more often given one of `classes`, given one
            wrongly, or misclassified at all.
        leans: Whether the cue significantly shifts the predictions toward `classes`.
        hard: Whether errors toward other classes rise too, which suggests that the cue marks harder rows.
            This test is not corrected for multiple comparisons.
        directed: Whether `leans` is set, and the cue also favours `classes` among the wrong predictions
            alone, which harder rows do not explain. This test is not corrected either.
    """

    classes: list[str]
    log_p_adjusted: float
    leans: bool
    hard: bool
    directed: bool

    @property
    def is_clear(self) -> bool:
        """Whether the effect is significant after the correction for multiple comparisons."""
        return self.log_p_adjusted < math.log(SIGNIFICANCE_LEVEL)


class Answers:
    """A classifier's predictions and the true classes, with the outcomes that a cue is tested against.

    With K classes there are 2K + 1 outcomes, in this order: for each class, that it is predicted; for each
    class, that it is predicted wrongly; and that the prediction is wrong at all.

    Attributes:
        classes: The sorted names of all true and predicted classes.
        tests: The number of outcomes.
        weights: The fraction of a row that each row counts as in a test, which is low for a repeated text.
    """

    def __init__(self, rows: Sequence[Answer], groups: Indices | None) -> None:
        self.classes = sorted({name for row in rows for name in (row.label, row.predicted)})
        numbers = {name: number for number, name in enumerate(self.classes)}
        self._truths, self._guesses = np.array(
            [(numbers[row.label], numbers[row.predicted]) for row in rows]
        ).T
        self._wrong, self._groups = self._truths != self._guesses, groups
        self.tests = 2 * len(self.classes) + 1
        self.weights: Weights = None
        if groups is not None:
            self.weights = repeat_weights(number_texts(answer.row.texts for answer in rows))

    def outcome(self, test: int) -> Mask:
        """Return a mask of the rows that have the outcome with the index `test`."""
        wrongly, number = divmod(test, len(self.classes))
        marks: Mask = (
            self._wrong if wrongly == 2 else (self._guesses == number) & (self._wrong | (not wrongly))
        )
        return marks

    @cached_property
    def _outcomes(self) -> sparse.csr_array:
        """A sparse 0/1 matrix with a row for each outcome and a column for each row of the table."""
        return as_matrix(
            [np.flatnonzero(self.outcome(test)) for test in range(self.tests)], len(self._truths)
        )

    def scores(self, chosen: sparse.csr_array) -> np.ndarray:
        """Return an approximate z-score for each cue and outcome. `chosen` has a 0/1 row for each cue."""
        return cmh_z_scores(chosen, self._outcomes, self._truths, self.weights).round(6)

    def direction(self, scores: np.ndarray) -> list[str]:
        """Given a cue's z-scores, return the class toward which it most shifts predictions, in a list."""
        return [self.classes[int(scores[:-1].reshape(2, -1).sum(axis=0).argmax())]]

    def test(self, has_cue: Mask, outcome: Mask, beside: Iterable[Mask] = ()) -> Excess:
        """Test whether an outcome is more common in rows with a cue, controlling for the true class.

        `beside` holds the masks of other cues to control for as well.
        """
        strata = self._truths
        for other in beside:
            strata = np.unique(2 * strata + other, return_inverse=True)[1]
        return cochran_mantel_haenszel(has_cue, outcome, strata, self._groups, self.weights)

    def _directs_errors(self, has_cue: Mask, classes: list[str]) -> bool:
        """Test whether wrong predictions are more often one of `classes` in rows with a cue than in others.

        A cue that only makes rows harder adds errors, but does not change which wrong class they get. With
        two classes there is only one wrong class, so this is never true.
        """
        return self.test(has_cue, self._predicts(classes), [self._wrong]).log_p < _ONE_TEST

    def _predicts(self, classes: list[str]) -> Mask:
        """Return a mask of the rows whose prediction is one of `classes`."""
        return np.isin(self._guesses, [number for number, name in enumerate(self.classes) if name in classes])

    def harm(self, has_cue: Mask, classes: list[str], penalty: float) -> Harm:
        """Test whether a cue shifts predictions toward `classes` or marks harder rows.

        `penalty` is the natural log of the Bonferroni factor by which p-values are multiplied.
        """
        toward = self._predicts(classes)
        given, wrongly, wrong, away = (
            self.test(has_cue, outcome)
            for outcome in (toward, toward & self._wrong, self._wrong, ~toward & self._wrong)
        )
        best = min(given, wrongly, wrong, key=lambda excess: excess.log_p)
        bar = math.log(SIGNIFICANCE_LEVEL) - penalty
        hard = away.log_p < _ONE_TEST and wrong.log_p < _ONE_TEST and wrongly.rows > 0
        leans = given.log_p < bar or (wrongly.log_p < bar and given.log_p < _ONE_TEST and not hard)
        directed = leans and self._directs_errors(has_cue, classes)
        return Harm(classes, min(0, best.log_p + penalty), leans, hard, directed)

    def attribute_errors(self, cues: Sequence[tuple[Mask, list[str]]], ranks: Sequence[int]) -> list[Excess]:
        """Share the errors among some cues, so that each error counts for at most one of them.

        The cue with the most excess errors takes its rows first. Each further cue is measured on the rows
        that are left.

        Args:
            cues: For each cue, a mask of its rows, and the classes toward which it shifts the predictions.
            ranks: A cue takes its rows after every cue of a lower rank, whatever its errors.

        Returns:
            Each cue's excess errors, and the log p-value of that excess, without any correction.
        """
        is_free = np.ones(len(self._truths), bool)
        excesses: dict[int, Excess] = {}
        while len(excesses) < len(cues):
            waiting = [number for number in range(len(cues)) if number not in excesses]
            rank = min(ranks[number] for number in waiting)
            claims = {n: self._excess_errors(*cues[n], is_free) for n in waiting if ranks[n] == rank}
            number = max(claims, key=lambda number: round(claims[number][0].rows, 6))
            excesses[number], taken = claims[number]
            if excesses[number].rows or self.fails_only_without(cues[number][0], cues[number][1][0]):
                is_free &= ~taken
        return [excesses[number] for number in range(len(cues))]

    def _excess_errors(self, has_cue: Mask, classes: list[str], is_free: Mask) -> tuple[Excess, Mask]:
        """Count the excess errors among a cue's free rows, and return a mask of the rows that it takes.

        A cue that shifts predictions toward a class also prevents errors in that class. So the errors toward
        `classes` count on their own, unless the excess of all errors is larger.
        """
        rows = has_cue & is_free
        directed = self.test(rows, self._predicts(classes) & self._wrong, [is_free])
        undirected = self.test(rows, self._wrong, [is_free])
        log_p = min(directed.log_p, undirected.log_p)
        if undirected.rows > directed.rows or len(classes) > 1:
            return Excess(max(directed.rows, undirected.rows), log_p), rows
        has_label = self._has_label(classes[0])
        taken = rows & ~has_label
        if self.fails_only_without(has_cue, classes[0]):
            taken |= has_label & ~has_cue
        return Excess(directed.rows, log_p), taken

    def _has_label(self, label: str) -> Mask:
        has_label: Mask = np.array(self.classes)[self._truths] == label
        return has_label

    def fails_only_without(self, has_cue: Mask, label: str) -> bool:
        """Return whether most rows of a label have a cue, and the errors on that label need its absence.

        Those errors are then the other side of the same shortcut. Other words that happen to be in their rows
        are not findings of their own.
        """
        has_label = self._has_label(label)
        with_cue, without_cue = self._wrong[has_label & has_cue], self._wrong[has_label & ~has_cue]
        if not 0 < len(without_cue) < len(with_cue):
            return False
        return bool(with_cue.mean() < without_cue.mean() / _ABSENCE_FACTOR)


def is_significant_excess(excess: Excess) -> bool:
    """Return whether a cue has excess errors of its own, by a test that is not corrected."""
    return excess.rows >= 1 and excess.log_p < _ONE_TEST
