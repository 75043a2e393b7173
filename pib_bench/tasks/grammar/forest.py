"""Unify a grammar once into a forest of its derivations, so that sampling never backtracks."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from nltk.featstruct import unify
from nltk.sem.logic import Variable

from pib_bench._util.hashing import WeightedChoice
from pib_bench.tasks.grammar.rules import Category, Grammar, GrammarError, Rule, WordClass, name_of

MAX_DEPTH = 100
MAX_UNIFICATIONS = 200_000
Bindings = dict[Variable, Any]


@dataclass(eq=False)
class Node:
    """A category with its features resolved, and every way to rewrite it."""

    label: Category
    ways: list[tuple["Children", Fraction]] = field(default_factory=list)

    @cached_property
    def category(self) -> str:
        return name_of(self.label)

    @cached_property
    def chance(self) -> Fraction:
        """How often its goal resolves to this node."""
        return sum((chance for _, chance in self.ways), Fraction())

    @cached_property
    def choice_of_ways(self) -> WeightedChoice["Children"]:
        return WeightedChoice(self.ways)

    @cached_property
    def derivations(self) -> int:
        """An upper bound on its distinct sentences."""
        return sum(
            math.prod(
                child.derivations if isinstance(child, Node) else len(child.by_text) for child in children
            )
            for children, _ in self.ways
        )


Children = tuple[Node | WordClass, ...]
_Completion = tuple[Children, Bindings, Fraction]


class Forest:
    """Solves goals top down and left to right, and remembers each answer.

    A choice is made by weight among the options that can still complete the sentence.
    """

    def __init__(self, grammar: Grammar, max_depth: int) -> None:
        if not 1 <= max_depth <= MAX_DEPTH:
            raise GrammarError(f"The depth bound must be from 1 to {MAX_DEPTH}, not {max_depth}.")
        self._grammar = grammar
        self._max_depth = max_depth
        self._solved: dict[tuple[str, int], list[Node]] = {}
        self._unifications = 0

    def solve(self, goal: Category) -> list[Node]:
        """Return one node for each way that the goal's open features can come out."""
        return self._solve(goal, self._max_depth)

    def _solve(self, goal: Category, depth: int) -> list[Node]:
        if depth == 0:
            return []
        goal = _renamed(goal, "goal")
        key = (repr(goal), depth)
        if key not in self._solved:
            self._solved[key] = self._rewrite(goal, depth)
        return self._solved[key]

    def _rewrite(self, goal: Category, depth: int) -> list[Node]:
        viable: list[tuple[Rule, Category, list[_Completion]]] = []
        for rule in self._grammar.rules.get(name_of(goal), []):
            parent, bindings = self._unify(rule.parent, goal, {})
            if parent is not None and (completions := list(self._complete(rule, 0, bindings, depth))):
                viable.append((rule, parent, completions))
        total = sum(rule.weight for rule, _, _ in viable)
        nodes: dict[str, Node] = {}
        for rule, parent, completions in viable:
            for children, bindings, chance in completions:
                label = _renamed(parent.substitute_bindings(bindings), "open")
                nodes.setdefault(repr(label), Node(label)).ways.append(
                    (children, chance * rule.weight / total)
                )
        return list(nodes.values())

    def _complete(self, rule: Rule, index: int, bindings: Bindings, depth: int) -> Iterator[_Completion]:
        """Yield every way to resolve the rule's children from `index` on. The chances sum to 1."""
        if index == len(rule.children):
            yield (), bindings, Fraction(1)
            return
        viable = [
            (child, chance, rest)
            for child, bound, chance in self._options(rule.children[index], index, bindings, depth)
            if (rest := list(self._complete(rule, index + 1, bound, depth)))
        ]
        total = sum(chance for _, chance, _ in viable)
        for child, chance, rest in viable:
            for others, bound, rest_chance in rest:
                self._count_step()
                yield (child, *others), bound, chance * rest_chance / total

    def _options(
        self, child: Category | WordClass, index: int, bindings: Bindings, depth: int
    ) -> Iterator[tuple[Node | WordClass, Bindings, Fraction]]:
        if isinstance(child, WordClass):
            yield child, bindings, Fraction(1)
            return
        for node in self._solve(child.substitute_bindings(bindings), depth - 1):
            merged, bound = self._unify(child, _renamed(node.label, f"child{index}_"), bindings)
            if merged is not None:
                yield node, bound, node.chance

    def _unify(self, left: Category, right: Category, bindings: Bindings) -> tuple[Category | None, Bindings]:
        self._count_step()
        bound = dict(bindings)
        return unify(left, right, bound, rename_vars=False), bound

    def _count_step(self) -> None:
        self._unifications += 1
        if self._unifications > MAX_UNIFICATIONS:
            raise GrammarError(
                f"The grammar's features combine in too many ways (over {MAX_UNIFICATIONS:,} steps). "
                "Lower max_depth, split long rules, or pass fewer features through them."
            )


def _renamed(category: Category, prefix: str) -> Category:
    """Number the open variables, so that equal goals look equal and no rule's variable is captured."""
    names = dict.fromkeys(re.findall(r"\?\w+", repr(category)))
    if not names:
        return category
    fresh = {Variable(name): Variable(f"?_{prefix}{number}") for number, name in enumerate(names)}
    return category.rename_variables(vars=(), new_vars=fresh)
