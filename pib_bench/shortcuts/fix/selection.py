"""Judge candidate models on the validation split, and select the one to save.

The *reference* is the user's own classifier, or else the model from ordinary fine-tuning. A candidate is
*allowed* if it loses at most `max_loss` of the reference's overall accuracy, with 95% confidence. Of the
allowed ones, that with the least harm is selected. It must also be likely to beat the user's classifier.

Validation rows cannot show the harm if a class always has a shortcut there, or never has it. The selection is
then *blind*, and takes the strongest mitigation that is allowed.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import betainc
from scipy.stats import norm

from pib_bench.shortcuts.fix.held_out import Gap, Held
from pib_bench.shortcuts.fix.result import MITIGATIONS, Method, Reduce
from pib_bench.shortcuts.fix.scoring import draw_harm_reductions
from pib_bench.stats.association import Mask
from pib_bench.stats.classification import Floats
from pib_bench.stats.group_accuracy import count_effective_rows
from pib_bench.stats.proportions import paired_upper_bound

_GRID = (np.arange(1000) + 0.5) / 1000
# How sure the validation split must be that a candidate has less harm than the user's classifier.
_CONFIDENCE_TO_REPLACE = 0.9
# A class's lack of rows on one side of a shortcut is telling if chance would have put this many there.
_EXPECTED_ROWS = 3
_TOLERANCE = 1e-9


class Candidate(NamedTuple):
    """A model, as it does on the validation split.

    Attributes:
        method: How it was trained.
        strength: How far its weights lie from the reference's toward the fully mitigated model's, up to 1.
        answers: Its predicted class indices.
        flips: For some rows, whether its prediction changes when a shortcut's word is added or removed. They
            are measured only for a blind selection.
    """

    method: Method
    strength: float
    answers: list[int]
    flips: Sequence[bool] = ()


def unseen_groups(held: Held) -> list[tuple[int, int, bool]]:
    """List the groups that have no rows, although the class and the shortcut are common enough for some.

    Each is the shortcut's index, the class's index, and whether the group has the shortcut.
    """
    class_sizes = np.bincount(held.outputs, minlength=len(held.classes))
    unseen = []
    for shortcut, has_cue in enumerate(held.cues if held.rows else []):
        for side in (True, False):
            sizes = np.bincount(held.outputs[has_cue == side], minlength=len(held.classes))
            is_unseen = (sizes == 0) & (class_sizes * (has_cue == side).mean() >= _EXPECTED_ROWS)
            unseen += [(shortcut, output, side) for output in np.flatnonzero(is_unseen).tolist()]
    return unseen


class Judge:
    """Compares candidates with the reference on the validation split.

    Args:
        held: The validation split.
        reduce: The harm to reduce.
        reference: The reference.
        confidence: The level of the two-sided interval whose upper end bounds a model's loss.

    Attributes:
        is_blind: Whether the split cannot show the harm.
    """

    def __init__(self, held: Held, reduce: Reduce, reference: Candidate, confidence: float = 0.95) -> None:
        self._z = float(norm.ppf((1 + confidence) / 2))
        self.held = held
        self.reduce = reduce
        self.gaps = held.gaps(reduce)
        self.is_blind = is_blind(held, reduce)
        self._reference = reference
        self._reference_marks = held.marks(reference.answers)[: held.own_rows]

    def stricter(self) -> "Judge":
        """Return a judge for a search that shifts each group on its own, and so can exploit more luck."""
        return Judge(self.held, self.reduce, self._reference, confidence=0.99)

    def loss_bound(self, marks: Mask) -> float:
        """Return an upper confidence bound on the overall accuracy that a model loses against the reference.

        It is the end of a two-sided interval, which leaves room for picking the best of many models.
        Related rows count for less, by the design effect of the two models' differences.
        """
        losses = self._reference_marks.astype(int) - marks[: self.held.own_rows]
        lost, gained = int((losses > 0).sum()), int((losses < 0).sum())
        cluster_squares = np.square(np.bincount(self.held.clusters[: len(losses)], losses)).sum()
        design_effect = max(1, cluster_squares / max(1, lost + gained))
        return paired_upper_bound(
            lost / design_effect, gained / design_effect, len(losses) / design_effect, self._z
        )

    def excess_loss(self, marks: Mask, max_loss: float) -> float:
        """Return by how much a model's loss may exceed `max_loss`. It is 0 for an allowed model.

        A model that loses no row at all is allowed, even where the rows are too few to prove the bound.
        """
        if not (self._reference_marks & ~marks[: self.held.own_rows]).any():
            return 0
        return max(0, self.loss_bound(marks) - max_loss - _TOLERANCE)

    def score(self, answers: Sequence[int]) -> float | None:
        """Rate a model's predictions, so that less harm is higher. Return None if no row can show any."""
        held, marks = self.held, self.held.marks(answers)
        if self.reduce != "worst-group":
            side_marks = [held.side_marks(answers, gap.side).astype(float) for gap in self.gaps]
            return self.gap_score(side_marks, held.overall(marks) or 0) if self.gaps else None
        if not held.has_counterexamples:
            return None
        return expected_lowest(
            count_effective_rows(held.accuracy(marks, rows)) for rows in held.groups.values()
        )

    def gap_score(self, side_marks: Sequence[Floats], accuracy: float) -> float:
        """Rate a model by its accuracy minus its largest gap, given how right it is about each gap's side.

        Predicting one label for every row would close any gap. So the accuracy is averaged with the balanced
        accuracy, and any rise in the overall rate of the named error is subtracted too.
        """
        return min(
            self._score_one_gap(gap, marks, accuracy)
            for gap, marks in zip(self.gaps, side_marks, strict=True)
        )

    def _score_one_gap(self, gap: Gap, marks: Floats, accuracy: float) -> float:
        is_exposed = np.zeros(len(marks), bool)
        is_exposed[[*gap.with_cue, *gap.without_cue]] = True
        exposed_accuracy = marks[is_exposed].mean()
        balanced_accuracy = (exposed_accuracy + marks[~is_exposed].mean()) / 2 if not is_exposed.all() else 0
        rise = self.held.side_marks(self._reference.answers, gap.side)[is_exposed].mean() - exposed_accuracy
        size = abs(marks[gap.without_cue].mean() - marks[gap.with_cue].mean())
        return float((accuracy + balanced_accuracy) / 2 - size - max(0, rise))

    def choose(self, candidates: Mapping[Method, Candidate], max_loss: float) -> Method:
        """Select one of some candidates. If none is allowed, it is the one that comes closest."""

        def merit(method: Method) -> tuple[float, bool, float]:
            candidate = candidates[method]
            if method == "original":
                return 0, True, -math.inf
            excess = self.excess_loss(self.held.marks(candidate.answers), max_loss)
            return -excess, self._beats_original(candidate), self._merit(candidate)

        return max(candidates, key=merit)

    def _merit(self, candidate: Candidate) -> float:
        """Rate a candidate by its score or, in a blind selection, by how strongly it is mitigated."""
        if not self.is_blind:
            return self.score(candidate.answers) or 0
        if candidate.method not in MITIGATIONS:
            return -1
        if candidate.flips:
            return 1 - fmean(candidate.flips)
        # A classifier that already fits its training rows learns little from them, except by distillation.
        return candidate.strength + _TOLERANCE * (candidate.method == "distill")

    def _beats_original(self, candidate: Candidate) -> bool:
        """Return whether a candidate is likely to have less harm than the user's classifier, if any."""
        original = self._reference
        if original.method != "original":
            return True
        if not self.is_blind:
            draws = draw_harm_reductions(self.held, self.reduce, original.answers, candidate.answers)
            return bool((draws > 0).mean() >= _CONFIDENCE_TO_REPLACE)
        if not candidate.flips:
            return candidate.method in MITIGATIONS
        gains = np.array(original.flips, int) - candidate.flips
        return bool(gains.sum() > norm.ppf(_CONFIDENCE_TO_REPLACE) * math.sqrt(gains @ gains + 1))


def is_blind(held: Held, reduce: Reduce) -> bool:
    """Return whether a split lacks the rows that would show some of a model's harm."""
    if reduce != "worst-group":
        return not held.gaps(reduce)
    return not held.has_counterexamples or bool(unseen_groups(held))


def expected_lowest(counts: Iterable[tuple[float, float]]) -> float:
    """Return the posterior expectation of the lowest of several accuracies, each with a uniform prior.

    Unlike the lowest observed accuracy, this does not let a group of one or two rows decide the result.

    Args:
        counts: Each group's number of correct rows and its number of rows.
    """
    return float(np.prod([_above(round(float(hits), 2), rows) for hits, rows in counts], axis=0).mean())


@lru_cache(maxsize=4096)
def _above(hits: float, rows: float) -> np.ndarray:
    """Return the posterior probability that an accuracy exceeds each point of a grid from 0 to 1."""
    chances: np.ndarray = 1 - betainc(hits + 1, max(0, rows - hits) + 1, _GRID)
    return chances
