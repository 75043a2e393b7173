"""Search a table's common cues for those that are associated with a classifier's errors.

A cue is a yes/no property of a row. Three families are tested, which share the significance level: single
cues such as one word, sets of related words, and pools of rare words that each attract the same wrong
prediction. Cues are then selected greedily, and one is kept only if it is still significant after controlling
for those before it. Cues in the text and cues in other columns are not controlled for each other. A lead is a
single cue that is not significant but has an adjusted p-value below `LEAD`, and is reported only if nothing
else is found. Last, the cues are ranked by the excess errors in their own rows.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from pib_bench.shortcuts.check.answers import SIGNIFICANCE_LEVEL, Answers, Harm, is_significant_excess
from pib_bench.shortcuts.check.word_sets import LEAST_WORDS, MOST_WORDS, Words
from pib_bench.shortcuts.scan.cues import Candidates, Cue, CueFinder, Rows, as_mask, as_matrix, matrix_chunks
from pib_bench.shortcuts.scan.sample import Mask, Sample
from pib_bench.stats.association import Excess

# A rarer cue can do little harm, and testing it would only make the correction stricter for the others.
LEAST_ROWS, _LEAST_SHARE = 20, 0.002
MOST_FINDINGS = 50
SET_KINDS = ("words", "topic")
# Such a cue may only mark the rows that lack a true sign of the label, so it is controlled for those signs.
_SHAPE_KINDS = ("length", "case", "punctuation")
# The fractions of the significance level for single cues, sets of words, and pools of rare words.
_SINGLE, _SETS, _POOLS = 0.8, 0.1, 0.1
_SAME_ROWS = 0.3  # The least correlation at which a cue is listed as similar to a finding.
# A cue's weight in the Bonferroni correction stops growing at this fraction of the rows.
_COMMON_SHARE = 0.1
# A single cue that is not significant is still a lead if its adjusted p-value is below `LEAD`.
LEAD, _MOST_LEADS = 0.2, 3
_RARE_ROWS, _RARE_SHARE = 50, 0.01
# A word with a lower z-score cannot join a pool, so its exact test is skipped.
_POOL_SCORE = 3
_ACTS_AS_ONE = math.log(0.001)


class Tried(NamedTuple):
    """A cue to test, with its correction for multiple comparisons.

    Attributes:
        cue: The cue.
        rows: The indices of the rows that have it.
        penalty: The natural log of the factor by which its p-values are multiplied.
        floor: A lower bound on its adjusted log p-value, for a cue whose words were chosen by the errors.
    """

    cue: Cue
    rows: Rows
    penalty: float
    floor: float = -math.inf


@dataclass(frozen=True)
class HarmfulCue:
    """A cue that is associated with the classifier's errors.

    Attributes:
        cue: The cue.
        has_cue: A mask of the rows that have it.
        harm: Its effect on the predictions, and the significance of that.
        similar: Cues that were left out as redundant: phrases that contain this word, and cues in similar
            rows that are not significant after controlling for the findings.
        errors: The excess errors among its rows that count for no earlier finding.
    """

    cue: Cue
    has_cue: Mask
    harm: Harm
    similar: list[Cue] = field(default_factory=list)
    errors: float = 0


class Cues:
    """All the cues of a table that are common enough to test. They do not depend on any predictions.

    Attributes:
        sample: The table's rows.
        size: The number of rows.
        text_count: The number of different texts, or pairs of texts.
        words: The vocabulary of each text column.
        single: The cues that `scan` tests, such as one word, each with the indices of its rows.
        sets: The cues that are sets of words or topics, each with the indices of its rows.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, self.size = sample, len(sample.rows)
        finder = CueFinder(sample)
        self.text_count = finder.text_count
        min_texts = math.ceil(max(LEAST_ROWS, _LEAST_SHARE * self.text_count))
        self.words = {column.name: Words(column, finder) for column in finder.columns}
        set_lists = []
        for words in self.words.values():
            distinct_sets = {cue.regex: cue for cue in words.sets()}
            sets_with_rows = ((cue, words.rows_of(cue.parts)) for cue in distinct_sets.values())
            set_lists.append(finder.keep_common(sets_with_rows, min_texts))
        self.sets = Candidates(set_lists)
        self.single = finder.single_cues(min_texts)


class _Family(NamedTuple):
    """Cues that share a part of the significance level.

    Attributes:
        cues: The cues.
        factors: For each cue, the factor by which its p-values are multiplied.
    """

    cues: Candidates
    factors: np.ndarray

    def tried(self, number: int) -> Tried:
        """Return one of the cues, ready to test."""
        return Tried(*self.cues[number], math.log(self.factors[number]))


class Harms:
    """Tests a table's cues against one classifier's predictions.

    Attributes:
        comparisons: The number of statistical tests: the single cues and word sets, times the outcomes.
    """

    def __init__(self, cues: Cues, answers: Answers) -> None:
        self._cues, self._answers = cues, answers
        self._families = [self._weighted(cues.single, _SINGLE), self._weighted(cues.sets, _SETS)]
        self.comparisons = (len(cues.single) + len(cues.sets)) * answers.tests

    def _weighted(self, cues: Candidates, share: float) -> _Family:
        """Apply a weighted Bonferroni correction to a family of cues, which gets `share` of the total alpha.

        A cue's weight is the number of rows that have it or that lack it, whichever is smaller, up to a cap.
        A cue that divides the rows more evenly can do more harm.
        """
        row_weights = self._answers.weights
        if row_weights is None:
            row_weights = np.ones(self._cues.size)
        size, row_counts = row_weights.sum(), cues.row_counts(row_weights)
        weights = np.minimum(np.minimum(row_counts, size - row_counts), _COMMON_SHARE * size)
        return _Family(cues, sum(weights) * self._answers.tests / share / weights)

    def found(self) -> list[HarmfulCue]:
        """Return the significant cues, those with the most excess errors in their rows first.

        Redundant cues are left out, and the search stops at `MOST_FINDINGS`. If none is significant, return
        up to three whose adjusted p-value is below `LEAD`.
        """
        found, leads = list[HarmfulCue](), list[HarmfulCue]()
        true_signs: list[Mask] = []
        for tried, scores in self._promising():
            cue, has_cue, test = tried.cue, as_mask(tried.rows, self._cues.size), int(scores.argmax())
            # A model sees only the text, so a cue in another column never makes a cue in the text redundant.
            rivals = [one for one in found if (one.cue.kind == "column") == (cue.kind == "column")]
            controls = [one.has_cue for one in rivals] + (true_signs if cue.kind in _SHAPE_KINDS else [])
            beside = self._answers.test(has_cue, self._answers.outcome(test), controls).log_p
            classes, chance = self._answers.direction(scores), math.exp(min(0, beside + tried.penalty))
            if cue.kind in SET_KINDS:
                kin = [n for n, one in enumerate(found) if _is_part_of(one, cue, classes)]
                if kin and beside < _ACTS_AS_ONE:
                    found[kin[0]] = self._joined(found[kin[0]], tried)
                elif chance < SIGNIFICANCE_LEVEL and self._acts_as_one(cue, has_cue, test):
                    found += self._tested(tried, classes, SIGNIFICANCE_LEVEL)
            elif wider := [one for one in rivals if cue.kind == "phrase" and _has_word_of(one.cue, cue)]:
                wider[0].similar.append(cue)
            elif chance < SIGNIFICANCE_LEVEL:
                harmful = self._tested(tried, classes, SIGNIFICANCE_LEVEL)
                found += harmful
                if not harmful and cue.kind == "word" and len(true_signs) < MOST_FINDINGS:
                    true_signs.append(has_cue)
            elif like := _alike(has_cue, rivals or leads):
                like.similar.append(cue)
            elif chance < LEAD and not found and len(leads) < _MOST_LEADS:
                leads += self._tested(tried, classes, LEAD)
            if len(found) == MOST_FINDINGS:
                break
        return self._ranked(found) or self._ranked(leads)

    def _ranked(self, cues: list[HarmfulCue]) -> list[HarmfulCue]:
        """Rank cues by their excess errors, and leave out those that have none of their own.

        A cue whose errors all lie in the rows of a more harmful one is listed as similar to that.
        """
        excesses = self._answers.attribute_errors(
            [(one.has_cue, one.harm.classes) for one in cues], [one.cue.kind == "column" for one in cues]
        )
        kept, dropped = [], []
        for one, excess in zip(cues, excesses, strict=True):
            if self._is_harmful(one, excess):
                kept.append(replace(one, errors=excess.rows))
            else:
                dropped.append(one)
        for one in dropped:
            like = _alike(one.has_cue, kept)
            if like:
                like.similar.append(one.cue)
        return sorted(kept, key=lambda one: (not one.harm.is_clear, -round(one.errors, 6)))

    def _tested(self, tried: Tried, classes: list[str], bar: float) -> list[HarmfulCue]:
        """Test a cue on exactly the rows that its regular expression matches, without controlling for others.

        Return a list with the result if its adjusted p-value is below `bar` and the cue is harmful, and
        otherwise an empty list. A true sign of a label shifts the predictions without causing errors.
        """
        exact = tried.cue.holds(self._cues.sample)
        harm = self._answers.harm(exact, classes, tried.penalty)
        harm = harm._replace(log_p_adjusted=max(tried.floor, harm.log_p_adjusted))
        (excess,) = self._answers.attribute_errors([(exact, classes)], [0])
        tested = HarmfulCue(tried.cue, exact, harm)
        return [tested] if harm.log_p_adjusted < math.log(bar) and self._is_harmful(tested, excess) else []

    def _is_harmful(self, one: HarmfulCue, excess: Excess) -> bool:
        """Return whether a cue has excess errors, or is a word that the classifier needs for a label."""
        is_needed = one.cue.kind == "word" and self._answers.fails_only_without(
            one.has_cue, one.harm.classes[0]
        )
        return is_significant_excess(excess) or (is_needed and one.harm.leans)

    def _joined(self, first: HarmfulCue, more: Tried) -> HarmfulCue:
        """Extend a finding's set of words by those of another set, if the union is still significant.

        The union is cut to `MOST_WORDS`. The errors guided this choice, so its p-value is floored at the
        finding's.
        """
        words = list(dict.fromkeys([*first.cue.parts, *more.cue.parts]))[:MOST_WORDS]
        cue = self._cues.words[first.cue.column].cue(more.cue.kind, words)
        joined = self._tested(
            more._replace(cue=cue, floor=first.harm.log_p_adjusted), first.harm.classes, SIGNIFICANCE_LEVEL
        )
        return replace(joined[0], similar=first.similar) if joined else first

    def _promising(self) -> Iterator[tuple[Tried, np.ndarray]]:
        """Yield the cues whose z-scores come near significance, with those z-scores, highest first."""
        answers = self._answers
        promising: list[tuple[np.ndarray, Callable[[int], Tried], int]] = []
        for family in self._families:
            for first, chunk in family.cues.chunks(answers.tests):
                scores = answers.scores(chunk)
                for place in _near_significance(scores, family.factors[first : first + len(scores)]):
                    promising.append((scores[place].copy(), family.tried, first + place))
        pools = list(self._pools())
        scores = answers.scores(as_matrix([pool.rows for pool in pools], self._cues.size))
        for place in _near_significance(scores, np.exp([pool.penalty for pool in pools])):
            promising.append((scores[place], pools.__getitem__, place))
        promising.sort(key=lambda entry: -entry[0].max())
        for scores, build, number in promising:
            yield build(number), scores

    def _acts_as_one(self, cue: Cue, has_cue: Mask, test: int) -> bool:
        """Return whether a set of words stays significant after controlling for its two strongest words.

        The level is 0.001, without correction. If it does not, those two words may account for the errors.
        """
        words, size = self._cues.words[cue.column], self._cues.size
        members = [words.rows_of([word]) for word in cue.parts]
        strongest = np.argsort(-self._answers.scores(as_matrix(members, size))[:, test], kind="stable")[:2]
        beside = [as_mask(members[number], size) for number in strongest]
        return self._answers.test(has_cue, self._answers.outcome(test), beside).log_p < _ACTS_AS_ONE

    def _pools(self) -> Iterator[Tried]:
        """For each class, yield a cue that pools the rare words whose rows are wrongly given that class.

        The words are selected by the Benjamini-Hochberg procedure. Since the errors select them, the pool's
        p-value comes from Simes' test over all rare words. A class gets no cue if that is not significant, or
        if fewer than `LEAST_WORDS` words are selected.
        """
        answers, size = self._answers, self._cues.size
        classes = len(answers.classes)
        penalty = math.log(classes * len(self._cues.words) / _POOLS)
        for words in self._cues.words.values():
            rare = np.flatnonzero(words.text_counts < max(_RARE_ROWS, _RARE_SHARE * self._cues.text_count))
            doubts = defaultdict(list)
            for first, chunk in matrix_chunks(words.matrix[rare], answers.tests):
                for place, number in np.argwhere(answers.scores(chunk)[:, classes:-1] > _POOL_SCORE):
                    doubts[number].append(words.words[rare[first + place]])
            for number, doubted in doubts.items():
                outcome = answers.outcome(classes + number)
                # Most of these words have only one or two errors, and those are not tested.
                tests = sorted(
                    (answers.test(as_mask(rows, size), outcome).log_p, word)
                    for word in doubted
                    if outcome[rows := words.rows_of([word])].sum() > 2
                )
                adjusted = [
                    log_p + math.log(len(rare) / rank) for rank, (log_p, _) in enumerate(tests, start=1)
                ]
                last = max(
                    (
                        rank
                        for rank, one in enumerate(adjusted, start=1)
                        if one < math.log(SIGNIFICANCE_LEVEL)
                    ),
                    default=0,
                )
                if last >= LEAST_WORDS and (simes := min(adjusted) + penalty) < math.log(SIGNIFICANCE_LEVEL):
                    pooled = [word for _, word in tests[: min(last, MOST_WORDS)]]
                    # When other findings are controlled for, a pool must be as significant as a single cue.
                    beside = math.log(max(1, self.comparisons) / _POOLS)
                    yield Tried(words.cue("words", pooled), words.rows_of(pooled), beside, simes)


def _near_significance(scores: np.ndarray, factors: np.ndarray) -> Rows:
    """Return the indices of the cues that may be at least leads, from their z-scores and corrections."""
    # Subtract a margin, since the exact test may give a smaller p-value than the z-score does.
    return np.flatnonzero(scores.max(axis=1) > norm.isf(LEAD / factors) - 1)


def _is_part_of(found: HarmfulCue, cue: Cue, classes: list[str]) -> bool:
    """Return whether a finding and a new cue are overlapping word sets that shift predictions the same way.

    They overlap if they share at least half of the smaller set's words.
    """
    own = found.cue
    shared = {*own.parts} & {*cue.parts} if own.kind in SET_KINDS and own.column == cue.column else set()
    return (
        found.harm.classes == classes
        and bool(shared)
        and 2 * len(shared) >= min(len(own.parts), len(cue.parts))
    )


def _has_word_of(found: Cue, phrase: Cue) -> bool:
    """Return whether the cue `found` is one word of `phrase`, and so holds wherever the phrase does."""
    return found.kind == "word" and found.column == phrase.column and {*found.parts} <= {*phrase.parts}


def _alike(has_cue: Mask, others: list[HarmfulCue]) -> HarmfulCue | None:
    """Return the finding whose rows correlate most with `has_cue`, or None if none correlates enough."""
    links = [np.corrcoef(has_cue, one.has_cue)[0, 1] for one in others]
    return others[int(np.argmax(links))] if max(links, default=0) >= _SAME_ROWS else None
