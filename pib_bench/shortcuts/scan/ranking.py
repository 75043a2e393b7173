"""Test every cue (such as a word) against every label, and keep the most significant, non-redundant cues.

The test is Fisher's exact test, one-sided, with Bonferroni correction at the significance level
`SIGNIFICANCE_LEVEL`. A cue is also dropped, however significant, if it multiplies the label's odds by less
than `LEAST_ODDS_RATIO`. Much-repeated texts are scaled down for the test, and a cue must raise the odds both
with and without that.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import hypergeom

from pib_bench.data.positive_label import raises_odds
from pib_bench.shortcuts.scan.cues import Candidates, Cue, Rows, as_mask, as_matrix, number_texts
from pib_bench.shortcuts.scan.sample import Mask, Sample
from pib_bench.stats.association import (
    Weights,
    contingency_tables,
    design_effect,
    fisher_log_p,
    repeat_weights,
    round_counts,
)

SIGNIFICANCE_LEVEL = 0.01
_SAME_ROWS = 0.7  # The least correlation at which two cues count as the same.
_ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Finding:
    """A cue that is significantly correlated with a label.

    Attributes:
        cue: The cue.
        label: The label, as the user spells it.
        has_cue: A mask of the rows that have the cue.
        has_label: A mask of the rows that have the label.
        log_p_adjusted: The natural log of the p-value, after the correction for multiple comparisons.
        similar: Weaker cues that were left out because they are redundant with this one.
    """

    cue: Cue
    label: str
    has_cue: Mask
    has_label: Mask
    log_p_adjusted: float
    similar: list[Cue] = field(default_factory=list)


def rank(sample: Sample, cues: Candidates, classes: dict[str, Rows], top: int) -> tuple[list[Finding], bool]:
    """Find the cues that are most significantly correlated with a label, skipping redundant ones.

    Args:
        sample: The table's rows.
        cues: Each cue, with the indices of its rows.
        classes: The indices of the rows of each label to test.
        top: The maximum number of findings.

    Returns:
        The findings, most significant first, and whether `top` cut off any more.
    """
    # Bonferroni's correction, which holds however much the cues depend on each other.
    penalty, size = math.log(max(1, len(cues) * len(classes))), len(sample.rows)
    weights = repeat_weights(number_texts(zip(*sample.texts.values(), strict=True)))

    def strength(
        has_cue: Mask, has_label: Mask, groups: Rows | None = None, among: Mask | slice = _ALL_ROWS
    ) -> float | None:
        """Return the log of the adjusted p-value, or None if the association is weak or not significant."""
        has_cue, has_label = has_cue[among], has_label[among]
        row_weights = None if weights is None else weights[among]
        (table,) = contingency_tables(has_cue, has_label)
        (weighted,) = contingency_tables(has_cue, has_label, weights=row_weights)
        if not (_is_strong(table) and _is_strong(weighted)):
            return None
        chance = fisher_log_p(weighted[1, 1], weighted[1].sum(), weighted[:, 1].sum(), weighted.sum())
        adjusted = chance / design_effect(has_cue, has_label, groups, weights=row_weights) + penalty
        return adjusted if adjusted < math.log(SIGNIFICANCE_LEVEL) else None

    listed: list[tuple[Finding, Mask]] = []
    more = False
    for cue, rows, label in _promising(
        cues, classes, sample, weights, math.log(SIGNIFICANCE_LEVEL) - penalty
    ):
        has_cue, has_label = as_mask(rows, size), as_mask(classes[label], size)
        for stronger, mask in listed:
            if _repeats(cue, label, has_cue, has_label, stronger, mask, len(classes), strength):
                if label == stronger.label:
                    stronger.similar.append(cue)
                break
        else:
            exact = cue.holds(sample)
            adjusted = strength(exact, has_label, sample.groups)
            if adjusted is None:
                continue
            more = len(listed) == top
            if more:
                break
            listed.append((Finding(cue, label, exact, has_label, adjusted), has_cue))
    return sorted((found for found, _ in listed), key=lambda found: round(found.log_p_adjusted, 6)), more


def _is_strong(table: np.ndarray) -> bool:
    """Return whether a cue raises a label's odds enough, given the counts of rows by cue and by label."""
    rows_without_cue, rows_with_cue = table.sum(axis=1)
    if not rows_without_cue or not rows_with_cue:
        return False
    return raises_odds(table[1, 1] / rows_with_cue, table[0, 1] / rows_without_cue)


def _promising(
    cues: Candidates, classes: dict[str, Rows], sample: Sample, weights: Weights, limit: float
) -> Iterator[tuple[Cue, Rows, str]]:
    """Yield each cue that may be significant, with its rows and its best label, most promising first.

    This is a fast filter, which compares a lower bound on the log p-value with `limit`.
    """
    size = len(sample.rows)
    names, class_rows = list(classes), list(classes.values())
    if weights is None:
        weights = np.ones(size)
    class_matrix = as_matrix(class_rows, size).multiply(weights).T.tocsr()
    class_sizes = class_matrix.sum(axis=0)
    # For each promising cue, its lowest bound and the index of the label that gives it.
    best: dict[int, tuple[float, int]] = {}
    for first, chunk in cues.chunks(len(classes)):
        cells = (chunk @ class_matrix).tocoo()
        cue_sizes, label_sizes = (chunk @ weights)[cells.row], class_sizes[cells.col]
        hits, misses, other_hits, other_misses = round_counts(
            np.array(
                [
                    cells.data,
                    cue_sizes - cells.data,
                    label_sizes - cells.data,
                    weights.sum() - cue_sizes - label_sizes + cells.data,
                ]
            )
        )
        rows, other_rows = hits + misses, other_hits + other_misses
        # The probability of exactly this count is fast to compute, and is a lower bound on the p-value.
        bounds = hypergeom.logpmf(hits, rows + other_rows, hits + other_hits, rows).round(6)
        share_with_cue, share_without_cue = hits / rows.clip(1), other_hits / other_rows.clip(1)
        for place in np.flatnonzero((bounds < limit) & (share_with_cue > share_without_cue)):
            if not raises_odds(share_with_cue[place], share_without_cue[place]):
                continue
            number, label, bound = int(first + cells.row[place]), int(cells.col[place]), bounds[place]
            if sample.groups is not None:
                masks = as_mask(cues.rows(number), size), as_mask(class_rows[label], size)
                bound = round(bound / design_effect(*masks, sample.groups, weights=weights), 6)
            if bound < limit:
                best[number] = min(best.get(number, (bound, label)), (bound, label))
    for number in sorted(best, key=lambda number: (best[number][0], number)):
        yield *cues[number], names[best[number][1]]


def _repeats(
    cue: Cue,
    label: str,
    has_cue: Mask,
    has_label: Mask,
    stronger: Finding,
    has_stronger: Mask,
    classes: int,
    strength: Callable[..., float | None],
) -> bool:
    """Return whether a cue is redundant with a `stronger` finding that is already listed.

    It is if both mark nearly the same rows (or, with two classes, nearly opposite rows). It also is if both
    are about one column's length, in which case more than two classes need the same direction and label too.
    Lastly, it is if they share a column, a label and a word or tag, and the cue is weak or not significant in
    the rows that lack the stronger one. A cue in the text and one in a non-text column are never redundant.
    """
    other = stronger.cue
    # A model sees only the text, so a cue in another column never makes a cue in the text redundant.
    if (cue.kind == "column") != (other.kind == "column"):
        return False
    correlation = _correlation(has_cue, has_stronger)
    # With over two classes, the opposite of a cue may predict a third class, so it is not redundant.
    if correlation >= _SAME_ROWS or (classes == 2 and correlation <= -_SAME_ROWS):
        return True
    if cue.column != other.column:
        return False
    if cue.kind == other.kind == "length":
        return classes == 2 or (cue.parts == other.parts and label == stronger.label)
    related = bool({*cue.parts} & {*other.parts}) and label == stronger.label
    return related and strength(has_cue, has_label, among=~has_stronger) is None


def _correlation(first: Mask, second: Mask) -> float:
    """Return the Pearson correlation (the phi coefficient) of two boolean masks."""
    one, other, both = (float(np.count_nonzero(mask)) / len(mask) for mask in (first, second, first & second))
    return (both - one * other) / math.sqrt(one * (1 - one) * other * (1 - other))
