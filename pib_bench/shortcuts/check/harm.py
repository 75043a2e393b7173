"""Test every cue against a classifier's answers, and keep those that each explain errors of their own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.stats import norm

from pib_bench.shortcuts.scan.cues import Cue, Rows, as_mask, as_matrix, find_cues
from pib_bench.shortcuts.scan.sample import Mask, Sample
from pib_bench.stats.strata import Excess, Numbers, excess_of, z_scores

FALSE_ALARM = 0.05
# A rarer cue does little harm, and would only raise the bar for the others.
LEAST_ROWS, _LEAST_SHARE = 20, 0.002
_ONE_TEST = math.log(0.025)
_SAME_ROWS = 0.3  # The correlation from which a cue is named beside the one that explains it.
MOST_FINDINGS = 50
_CHUNK_CELLS = 5_000_000


@dataclass(frozen=True)
class Harm:
    """A cue at which errors are commoner, or go toward `label`, by more than chance.

    It `leans` if that direction is beyond chance, and is `hard` if errors toward other labels rise too.
    """

    cue: Cue
    has_cue: Mask
    label: int
    rows: float
    log_p_adjusted: float
    leans: bool
    hard: bool
    similar: list[Cue] = field(default_factory=list)


class Harms:
    """The cues of a table, against each row's true and predicted class."""

    def __init__(self, sample: Sample, truths: Numbers, guesses: Numbers) -> None:
        self._sample, self._truths, self._guesses = sample, truths, guesses
        least, size = max(LEAST_ROWS, _LEAST_SHARE * len(truths)), len(truths)
        self.cues = [(cue, rows) for cue, rows in find_cues(sample) if least <= len(rows) <= size - least]
        self._classes = int(max(truths.max(), guesses.max())) + 1
        # Bonferroni's correction, over a test for each class and one for errors of any kind.
        self.comparisons = len(self.cues) * (self._classes + 1)
        self._penalty = math.log(max(1, self.comparisons))

    def found(self) -> list[Harm]:
        """Return them, the most harmful first."""
        found: list[Harm] = []
        for cue, rows, scores in self._promising():
            has_cue = as_mask(rows, len(self._truths))
            outcome = self._outcome(int(scores.argmax()))
            # A model reads the text alone, so a column never hides the words that it mirrors.
            rivals = [harm for harm in found if (harm.cue.kind == "column") == (cue.kind == "column")]
            if self._is_clear(self._test(has_cue, outcome, rivals)):
                if harm := self._harm(cue, int(scores[:-1].argmax())):
                    found.append(harm)
                if len(found) == MOST_FINDINGS:
                    break
            elif rivals:
                links = [np.corrcoef(has_cue, harm.has_cue)[0, 1] for harm in rivals]
                if max(links) >= _SAME_ROWS:
                    rivals[int(np.argmax(links))].similar.append(cue)
        return sorted(found, key=lambda harm: -round(harm.rows, 6))

    def _outcome(self, number: int) -> Mask:
        """Mark the rows that were given a class or, one past the last, those that are wrong."""
        marks: Mask = self._guesses == number if number < self._classes else self._guesses != self._truths
        return marks

    def _promising(self) -> Iterator[tuple[Cue, Rows, np.ndarray]]:
        """Yield the cues that may pass a test, with their score on each, the likeliest first."""
        size, tests = len(self._truths), self._classes + 1
        outcomes = as_matrix([np.flatnonzero(self._outcome(number)) for number in range(tests)], size)
        step, bar = max(1, _CHUNK_CELLS // tests), norm.isf(FALSE_ALARM / max(1, self.comparisons))
        kept = []
        for start in range(0, len(self.cues), step):
            some = self.cues[start : start + step]
            chosen: sparse.csr_array = as_matrix([rows for _, rows in some], size)
            scores = z_scores(chosen, outcomes, self._truths).round(6)
            # Less a margin, since the exact test may be the stronger one.
            kept += [
                (*some[place], scores[place].copy()) for place in np.flatnonzero(scores.max(axis=1) > bar - 1)
            ]
        yield from sorted(kept, key=lambda one: -one[2].max())

    def _test(self, has_cue: Mask, outcome: Mask, beside: list[Harm] | None = None) -> Excess:
        """Compare rows of one class that agree in the cues `beside` this one."""
        strata = self._truths
        for harm in beside or ():
            strata = np.unique(2 * strata + harm.has_cue, return_inverse=True)[1]
        return excess_of(has_cue, outcome, strata, self._sample.groups)

    def _is_clear(self, excess: Excess) -> bool:
        return excess.log_p + self._penalty < math.log(FALSE_ALARM)

    def _harm(self, cue: Cue, label: int) -> Harm | None:
        """Test a cue by itself, on the very rows that its options would mark."""
        has_cue, wrong, toward = cue.holds(self._sample), self._outcome(self._classes), self._outcome(label)
        lean, errors = self._test(has_cue, toward), self._test(has_cue, wrong)
        if not self._is_clear(best := min(lean, errors, key=lambda excess: excess.log_p)):
            return None
        hard = self._test(has_cue, wrong & ~toward).log_p < _ONE_TEST
        return Harm(cue, has_cue, label, best.rows, best.log_p + self._penalty, self._is_clear(lean), hard)
