"""A classifier's answers beside the true classes, and the tests of whether its errors go with some rows."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pib_bench.shortcuts.check.result import PredictedRow
from pib_bench.shortcuts.scan.cues import as_matrix
from pib_bench.stats.strata import Excess, Mask, Numbers, excess_of, z_scores

FALSE_ALARM = 0.05
_ONE_TEST = math.log(0.025)


class Harm(NamedTuple):
    """How far errors are commoner where a cue is, or go toward some `classes`.

    It `leans` if that direction is beyond chance, and is `hard` if errors toward other classes rise too.
    """

    classes: list[str]
    rows: float
    log_p_adjusted: float
    leans: bool
    hard: bool

    @property
    def is_clear(self) -> bool:
        return self.log_p_adjusted < math.log(FALSE_ALARM)


class Answers:
    """Has an outcome for each test: that a row is given a class, that it is given it wrongly, or is wrong."""

    def __init__(self, rows: Sequence[PredictedRow], groups: Numbers | None) -> None:
        self.classes = sorted({name for row in rows for name in (row.label, row.predicted)})
        numbers = {name: number for number, name in enumerate(self.classes)}
        self._truths, self._guesses = np.array(
            [(numbers[row.label], numbers[row.predicted]) for row in rows]
        ).T
        self._wrong, self._groups = self._truths != self._guesses, groups
        self.tests = 2 * len(self.classes) + 1

    def outcome(self, test: int) -> Mask:
        wrongly, number = divmod(test, len(self.classes))
        marks: Mask = (
            self._wrong if wrongly == 2 else (self._guesses == number) & (self._wrong | (not wrongly))
        )
        return marks

    @cached_property
    def _outcomes(self) -> sparse.csr_array:
        return as_matrix(
            [np.flatnonzero(self.outcome(test)) for test in range(self.tests)], len(self._truths)
        )

    def scores(self, chosen: sparse.csr_array) -> np.ndarray:
        """Approximate every test of each set of rows, as a z-score."""
        return z_scores(chosen, self._outcomes, self._truths).round(6)

    def direction(self, scores: np.ndarray) -> list[str]:
        """Return the class that one cue's answers go toward most clearly."""
        return [self.classes[int(scores[:-1].reshape(2, -1).sum(axis=0).argmax())]]

    def test(self, has_cue: Mask, outcome: Mask, beside: Iterable[Mask] = ()) -> Excess:
        """Compare rows of one class that agree in the cues `beside` this one."""
        strata = self._truths
        for other in beside:
            strata = np.unique(2 * strata + other, return_inverse=True)[1]
        return excess_of(has_cue, outcome, strata, self._groups)

    def harm(self, has_cue: Mask, classes: list[str], penalty: float) -> Harm:
        """Test a cue by itself. `penalty` is the log of the number of comparisons."""
        toward = np.isin(self._guesses, [n for n, name in enumerate(self.classes) if name in classes])
        given, wrongly, wrong, away = (
            self.test(has_cue, outcome)
            for outcome in (toward, toward & self._wrong, self._wrong, ~toward & self._wrong)
        )
        best = min(given, wrongly, wrong, key=lambda excess: excess.log_p)
        bar = math.log(FALSE_ALARM) - penalty
        hard = away.log_p < _ONE_TEST and wrong.log_p < _ONE_TEST and wrongly.rows > 0
        leans = given.log_p < bar or (wrongly.log_p < bar and given.log_p < _ONE_TEST and not hard)
        # A model that leans also errs where the cue is missing.
        missing = self.test(~has_cue, ~toward & self._wrong).rows if leans else 0
        return Harm(
            classes, max(wrong.rows, wrongly.rows + missing), min(0, best.log_p + penalty), leans, hard
        )
