"""Generate the rows of a declared grammar task."""

import itertools
import math
from fractions import Fraction
from random import Random
from typing import Any

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.errors import PibBenchError, did_you_mean
from pib_bench.results.partitions import CORE_PARTITIONS, FOLDS, TRUTH, Fold, Partition, Truth
from pib_bench.tasks.declaration import Case, Declaration, Feature
from pib_bench.tasks.grammar import Grammar, GrammarError, Sentence, read_category
from pib_bench.tasks.grammar.rules import name_of
from pib_bench.tasks.grammar.sampler import Goal
from pib_bench.tasks.grammar.shapes import Finder

_MAX_MISSES_IN_A_ROW = 2000
Row = dict[str, Any]


class TooFewSentencesError(GrammarError):
    """A grammar cannot fill the rows that its task declares."""


class RowGenerator:
    """Draws rows so that no text occurs twice, and no row or twin occurs in two folds."""

    def __init__(self, declaration: Declaration, grammar: Grammar) -> None:
        self._task = declaration
        self._grammar = grammar
        for name in (*declaration.distinct, *declaration.copied):
            self._require_category(name)
        self._sampler = declaration.sampler(grammar)
        self._t_words = self._finder(declaration.target.words)
        self._s_words = self._finder(declaration.spurious.words)
        self._depth = self._finder(declaration.depth)
        self._texts: set[str] = set()
        self._homes: dict[str, tuple[Fold, bool]] = {}

    def rows(self) -> list[Row]:
        self._require_exclusive("target", self._task.target)
        self._require_exclusive("spurious", self._task.spurious)
        by_fold: dict[Fold, list[Row]] = {fold: [] for fold in FOLDS}
        for partition, truth in TRUTH.items():
            cases = [case for case in self._task.cases(truth) if case.share]
            if not cases and partition in CORE_PARTITIONS:
                raise PibBenchError(
                    f"The constraints of t and s leave no case for the partition {partition}."
                )
            if cases:
                goals = [self._sampler.goal(case.features) for case in cases]
                self._require_capacity(partition, goals)
                twin_goals = self._twin_goals(truth)
                for fold in FOLDS:
                    rng = seeded_random(self._task.name, fold, partition)
                    counts = apportion(getattr(self._task.rows, fold), [case.share for case in cases])
                    drawn = (goal for goal, count in zip(goals, counts, strict=True) for _ in range(count))
                    by_fold[fold] += [self._row(fold, partition, goal, twin_goals, rng) for goal in drawn]
        return [
            row for fold in FOLDS for row in shuffled(by_fold[fold], seeded_random(self._task.name, fold))
        ]

    def most_rows(self) -> dict[Partition, int]:
        """Bound each partition's rows by the case that runs out first, since cases keep their shares."""
        bounds = {}
        for partition, truth in TRUTH.items():
            if cases := [case for case in self._task.cases(truth) if case.share]:
                whole = sum(case.share for case in cases)
                bounds[partition] = min(
                    math.floor(_derivations(self._sampler.goal(case.features)) * whole / case.share)
                    for case in cases
                )
        return bounds

    def _twin_goals(self, truth: Truth) -> list[Goal]:
        """List what a row's twin may be. It flips t and keeps s, unless no sentence can."""
        cases: list[Case] = self._task.cases(Truth(not truth.t, truth.s))
        cases = cases or self._task.cases(Truth(not truth.t, not truth.s))
        return [self._sampler.goal(case.features) for case in cases]

    def _row(self, fold: Fold, partition: Partition, goal: Goal, twin_goals: list[Goal], rng: Random) -> Row:
        label = TRUTH[partition].t
        for _ in range(_MAX_MISSES_IN_A_ROW):
            sentence = self._sampler.sample(rng, goal)
            text = self._punctuated(sentence)
            if text in self._texts:
                continue
            twin = self._punctuated(self._sampler.closest(sentence, twin_goals, rng))
            if all([self._claim(text, fold, label), self._claim(twin, fold, not label)]):
                self._texts.add(text)
                return {
                    "fold": fold,
                    "text": text,
                    "label": int(label),
                    "partition": partition,
                    "twin": twin,
                    "tree": sentence.brackets,
                    "t_positions": self._t_words.positions(sentence.shape),
                    "s_positions": self._s_words.positions(sentence.shape),
                    "depth": len(self._depth.spans(sentence.shape)),
                }
        raise TooFewSentencesError(
            f"The grammar ran out of distinct sentences for {partition} in the {fold} fold. "
            "Add words, or lower `rows`."
        )

    def _claim(self, text: str, fold: Fold, label: bool) -> bool:
        """Reserve a text for a fold. False if another fold has it."""
        home, known_label = self._homes.setdefault(text, (fold, label))
        if known_label != label:
            raise GrammarError(f'The grammar derives "{text}" both where t holds and where it fails.')
        return home == fold

    def _require_exclusive(self, name: str, feature: Feature) -> None:
        for holds, fails in itertools.product(feature.cases(holds=True), feature.cases(holds=False)):
            together = holds.features | fails.features
            if together == fails.features | holds.features and self._sampler.derives(together):
                raise PibBenchError(f"{name}.holds and {name}.fails overlap: both admit {together}.")

    def _require_capacity(self, partition: Partition, goals: list[Goal]) -> None:
        available = sum(map(_derivations, goals))
        needed = self._task.rows.total
        if available < needed:
            raise TooFewSentencesError(
                f"The grammar has at most {available:,} distinct sentences for {partition}, "
                f"and {needed:,} are needed. Add words, or lower `rows`."
            )

    def _punctuated(self, sentence: Sentence) -> str:
        return self._task.written(sentence.text, sentence.shape)

    def _finder(self, patterns: list[str]) -> Finder:
        categories = [read_category(pattern) for pattern in patterns]
        for category in categories:
            name = name_of(category)
            self._require_category(name)
            known = self._grammar.features_of(name)
            if unknown := [
                feature for feature in category if isinstance(feature, str) and feature not in known
            ]:
                raise GrammarError(f"No rule gives {name} the feature '{unknown[0]}'.")
        return Finder(categories)

    def _require_category(self, name: str) -> None:
        if name not in self._grammar.rules:
            raise GrammarError(f"No rule defines '{name}'.{did_you_mean(name, self._grammar.rules)}")


def _derivations(goal: Goal) -> int:
    return sum(node.derivations for node in goal.items)


def apportion(total: int, shares: list[Fraction]) -> list[int]:
    """Return whole counts that sum to `total`, each within 1 of its exact share."""
    whole = sum(shares)
    running = Fraction()
    counts: list[int] = []
    for share in shares:
        before, running = running, running + share * total / whole
        counts.append(math.floor(running) - math.floor(before))
    return counts
