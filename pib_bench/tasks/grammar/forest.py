"""Work out a grammar's valid derivations up to a maximum depth, so that sampling never has to backtrack.

A *derivation* is one way to expand a category into words by applying rules. A *goal* is a category to derive,
with some of its features fixed, such as `S[NUM=pl]`. The result is a *packed forest*: a graph in which
derivations share their common parts. Every choice in that graph leads to a complete sentence.
"""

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
MAX_STEPS = 200_000
# The value that each of a rule's variables, such as `?n`, has taken so far.
Bindings = dict[Variable, Any]


@dataclass(eq=False)
class Node:
    """A node of the forest: a category with its features resolved, and every way to expand it.

    Attributes:
        label: The category with its features, such as `NP[NUM=pl]`.
        expansions: Each sequence of children that the node can have, with the probability that a derivation
            of the node's goal uses it.
    """

    label: Category
    expansions: list[tuple["Children", Fraction]] = field(default_factory=list)

    @cached_property
    def category(self) -> str:
        """The name of the node's category, such as `NP`."""
        return name_of(self.label)

    @cached_property
    def probability(self) -> Fraction:
        """The probability that the node's goal resolves to it, as `NP` may resolve to `NP[NUM=pl]`."""
        return sum((probability for _, probability in self.expansions), Fraction())

    @cached_property
    def expansion_choice(self) -> WeightedChoice["Children"]:
        """The node's expansions, ready to be drawn in proportion to their probabilities."""
        return WeightedChoice(self.expansions)

    @cached_property
    def derivation_count(self) -> int:
        """The number of derivations of the node, which is an upper bound on its distinct word sequences."""
        total = 0
        for children, _ in self.expansions:
            total += math.prod(
                child.derivation_count if isinstance(child, Node) else len(child.by_text)
                for child in children
            )
        return total


Children = tuple[Node | WordClass, ...]
# One way to resolve a rule's children: those children, the bindings that result, and its probability.
_Completion = tuple[Children, Bindings, Fraction]


class Forest:
    """Builds the nodes that derive a goal, top down and left to right, and caches them.

    A rule's probability is its weight, normalised over only the rules that can derive the goal within the
    remaining depth.

    Args:
        grammar: The grammar whose rules are applied.
        max_depth: The most levels that a tree may have. It is what ends recursive rules.
    """

    def __init__(self, grammar: Grammar, max_depth: int) -> None:
        if not 1 <= max_depth <= MAX_DEPTH:
            raise GrammarError(f"The depth bound must be from 1 to {MAX_DEPTH}, not {max_depth}.")
        self._grammar = grammar
        self._max_depth = max_depth
        self._nodes_by_goal_and_depth: dict[tuple[str, int], list[Node]] = {}
        self._steps = 0

    def solve(self, goal: Category) -> list[Node]:
        """Return one node for each combination of values that the goal's unspecified features can take.

        For example, `NP` may give `NP[NUM=sg]` and `NP[NUM=pl]`. The list is empty if the goal cannot be
        derived within the maximum depth.
        """
        return self._solve(goal, self._max_depth)

    def _solve(self, goal: Category, depth_left: int) -> list[Node]:
        """Return the nodes that derive a goal in at most `depth_left` levels, from the cache if possible."""
        if depth_left == 0:
            return []
        goal = _rename_variables(goal, "goal")
        key = (repr(goal), depth_left)
        if key not in self._nodes_by_goal_and_depth:
            self._nodes_by_goal_and_depth[key] = self._apply_rules(goal, depth_left)
        return self._nodes_by_goal_and_depth[key]

    def _apply_rules(self, goal: Category, depth_left: int) -> list[Node]:
        """Expand a goal with every rule that fits it, and group the expansions by their resolved features."""
        usable_rules: list[tuple[Rule, Category, list[_Completion]]] = []
        for rule in self._grammar.rules.get(name_of(goal), []):
            parent, bindings = self._unify(rule.parent, goal, {})
            if parent is None:
                continue
            completions = list(self._complete_rule(rule, 0, bindings, depth_left))
            if completions:
                usable_rules.append((rule, parent, completions))

        total_weight = sum(rule.weight for rule, _, _ in usable_rules)
        nodes_by_label: dict[str, Node] = {}
        for rule, parent, completions in usable_rules:
            for children, bindings, probability in completions:
                label = _rename_variables(parent.substitute_bindings(bindings), "open")
                node = nodes_by_label.setdefault(repr(label), Node(label))
                node.expansions.append((children, probability * rule.weight / total_weight))
        return list(nodes_by_label.values())

    def _complete_rule(
        self, rule: Rule, index: int, bindings: Bindings, depth_left: int
    ) -> Iterator[_Completion]:
        """Yield every way to resolve a rule's children from `index` on. The probabilities sum to 1."""
        if index == len(rule.children):
            yield (), bindings, Fraction(1)
            return

        # An option for this child counts only if the later children can be resolved after it.
        usable_options = []
        options = self._resolve_child(rule.children[index], index, bindings, depth_left)
        for child, child_bindings, probability in options:
            later_completions = list(self._complete_rule(rule, index + 1, child_bindings, depth_left))
            if later_completions:
                usable_options.append((child, probability, later_completions))

        total_probability = sum(probability for _, probability, _ in usable_options)
        for child, probability, later_completions in usable_options:
            for later_children, final_bindings, later_probability in later_completions:
                self._count_step()
                joint_probability = probability * later_probability / total_probability
                yield (child, *later_children), final_bindings, joint_probability

    def _resolve_child(
        self, child: Category | WordClass, index: int, bindings: Bindings, depth_left: int
    ) -> Iterator[tuple[Node | WordClass, Bindings, Fraction]]:
        """Yield each node that can be a rule's child at `index`, with its bindings and probability."""
        if isinstance(child, WordClass):
            yield child, bindings, Fraction(1)
            return
        for node in self._solve(child.substitute_bindings(bindings), depth_left - 1):
            label = _rename_variables(node.label, f"child{index}_")
            unified, new_bindings = self._unify(child, label, bindings)
            if unified is not None:
                yield node, new_bindings, node.probability

    def _unify(self, left: Category, right: Category, bindings: Bindings) -> tuple[Category | None, Bindings]:
        """Merge two categories' features. Return the result, or None if they conflict, and new bindings."""
        self._count_step()
        # NLTK updates the bindings in place.
        new_bindings = dict(bindings)
        return unify(left, right, new_bindings, rename_vars=False), new_bindings

    def _count_step(self) -> None:
        """Count one unit of work, and raise an error if the grammar needs too many."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise GrammarError(
                f"The grammar's features combine in too many ways (over {MAX_STEPS:,} steps). "
                "Lower max_depth, split long rules, or pass fewer features through them."
            )


def _rename_variables(category: Category, prefix: str) -> Category:
    """Rename a category's variables to `?_PREFIX0`, `?_PREFIX1` and so on.

    Goals that differ only in their variables' names then share a cache key, and no variable is confused with
    a rule's variable of the same name.
    """
    names = dict.fromkeys(re.findall(r"\?\w+", repr(category)))
    if not names:
        return category
    new_variables = {Variable(name): Variable(f"?_{prefix}{number}") for number, name in enumerate(names)}
    return category.rename_variables(vars=(), new_vars=new_variables)
