"""Syntax trees whose words have not been chosen yet, and searches within them.

Such a tree is called a *shape*. Each of its leaves is a *slot*: a class of interchangeable words, of which a
sentence uses one. "The king sleeps" and "The nun swims" have the same shape. Many sentences share a shape, so
whatever depends only on the shape is computed once.
"""

from collections.abc import Collection
from random import Random

from pib_bench.tasks.grammar.forest import Node
from pib_bench.tasks.grammar.rules import Category, GrammarError, WordClass


class Shape:
    """A syntax tree, or a subtree, whose leaves are word classes instead of words.

    Attributes:
        node: The category at its root, with resolved features.
        category: The name of that category, such as `NP`.
        children: Its subtrees and leaves, from left to right.
        slots: All the leaves below it, from left to right.
        length: Its number of words. That exceeds the number of slots if a slot holds a fixed phrase.
        brackets: The tree in Penn Treebank notation with `{}` for each slot, such as `(NP {} (N {}))`.
    """

    def __init__(self, node: Node, children: tuple["Shape | WordClass", ...]) -> None:
        self.node = node
        self.category = node.category
        self.children = children
        slots: list[WordClass] = []
        bracket_parts = [self.category]
        for child in children:
            slots += slots_of(child)
            bracket_parts.append(child.brackets if isinstance(child, Shape) else "{}")
        self.slots: tuple[WordClass, ...] = tuple(slots)
        self.length: int = sum(child.length for child in children)
        self.brackets: str = f"({' '.join(bracket_parts)})"


# A child of a shape: a smaller shape, or a leaf.
Subtree = Shape | WordClass


def slots_of(subtree: Subtree) -> tuple[WordClass, ...]:
    """Return the leaves (word classes) of a subtree, which may itself be a single leaf."""
    return subtree.slots if isinstance(subtree, Shape) else (subtree,)


class ShapeCache:
    """Creates shapes, and returns the same object for equal ones, so that shapes can be cache keys."""

    def __init__(self) -> None:
        self._shapes: dict[tuple[Node, tuple[Subtree, ...]], Shape] = {}

    def get(self, node: Node, children: tuple[Subtree, ...]) -> Shape:
        """Return the shape with this root and these children, and create it if it is new."""
        shape = self._shapes.get((node, children))
        if shape is None:
            shape = Shape(node, children)
            self._shapes[node, children] = shape
        return shape

    def draw(self, node: Node, rng: Random) -> Shape:
        """Draw a random shape with this root, choosing each expansion by its probability."""
        children = node.expansion_choice.draw(rng)
        subtrees = [self.draw(child, rng) if isinstance(child, Node) else child for child in children]
        return self.get(node, tuple(subtrees))


class PhraseFinder:
    """Finds the phrases of a syntax tree that match any of some patterns.

    Args:
        patterns: Categories such as `N[NUM=pl]`. A phrase matches one if it has the same name and each of
            the pattern's features. It may have further features.
    """

    def __init__(self, patterns: list[Category]) -> None:
        self._patterns = patterns
        self._match_cache: dict[Node, bool] = {}
        self._span_cache: dict[Shape, list[range]] = {}

    def spans(self, shape: Shape) -> list[range]:
        """Return the range of word positions of each matching phrase, including nested ones."""
        if shape not in self._span_cache:
            spans = []
            if self._matches(shape.node):
                spans.append(range(shape.length))
            offset = 0
            for child in shape.children:
                if isinstance(child, Shape):
                    spans += [range(span.start + offset, span.stop + offset) for span in self.spans(child)]
                offset += child.length
            self._span_cache[shape] = spans
        return self._span_cache[shape]

    def positions(self, shape: Shape) -> list[int]:
        """Return the sorted positions, counted from 0, of the words that are inside any matching phrase."""
        positions: set[int] = set()
        for span in self.spans(shape):
            positions.update(span)
        return sorted(positions)

    def _matches(self, node: Node) -> bool:
        if node not in self._match_cache:
            self._match_cache[node] = any(_has_features(node.label, pattern) for pattern in self._patterns)
        return self._match_cache[node]


def _has_features(label: Category, pattern: Category) -> bool:
    """Return whether a category has every feature of a pattern. NLTK stores the name as a feature too."""
    return all(label.get(feature) == value for feature, value in pattern.items())


def find_copied_slots(shape: Shape, copied_categories: Collection[str]) -> dict[int, int]:
    """Find the slots that must repeat an earlier word, as a hypothesis repeats the nouns of its premise.

    Args:
        shape: The syntax tree of a whole text.
        copied_categories: The names of categories in which every later phrase repeats the first one.

    Returns:
        For the index of each slot in a later phrase, the index of the matching slot in the first phrase.

    Raises:
        GrammarError: Two phrases of one copied category have different numbers of slots.
    """
    first_phrase_slots: dict[str, range] = {}
    originals: dict[int, int] = {}

    def visit(phrase: Shape, start: int) -> None:
        if phrase.category in copied_categories:
            slots = range(start, start + len(phrase.slots))
            first_slots = first_phrase_slots.setdefault(phrase.category, slots)
            if len(first_slots) != len(slots):
                raise GrammarError(f"{phrase.category} is copied, but its phrases differ in length.")
            if slots != first_slots:
                originals.update(zip(slots, first_slots, strict=True))
            return
        for child in phrase.children:
            if isinstance(child, Shape):
                visit(child, start)
            start += len(slots_of(child))

    if copied_categories:
        visit(shape, 0)
    return originals
