"""Shapes: trees whose structure is settled and whose words are still open."""

from random import Random

from pib_bench.tasks.grammar.forest import Node
from pib_bench.tasks.grammar.rules import Category, WordClass


class Shape:
    def __init__(self, node: Node, children: tuple["Shape | WordClass", ...]) -> None:
        self.node = node
        self.category = node.category
        self.children = children
        self.slots: tuple[WordClass, ...] = tuple(slot for child in children for slot in slots_of(child))
        self.length: int = sum(child.length for child in children)
        inner = (child.brackets if isinstance(child, Shape) else "{}" for child in children)
        self.brackets: str = f"({' '.join((self.category, *inner))})"


def slots_of(part: Shape | WordClass) -> tuple[WordClass, ...]:
    return part.slots if isinstance(part, Shape) else (part,)


class Shapes:
    """Keeps one object for each shape, so that work on a shape is done once for all its sentences."""

    def __init__(self) -> None:
        self._known: dict[tuple[Node, tuple[Shape | WordClass, ...]], Shape] = {}

    def get(self, node: Node, children: tuple[Shape | WordClass, ...]) -> Shape:
        shape = self._known.get((node, children))
        if shape is None:
            shape = self._known[node, children] = Shape(node, children)
        return shape

    def draw(self, node: Node, rng: Random) -> Shape:
        children = node.choice_of_ways.draw(rng)
        return self.get(node, tuple([self.draw(c, rng) if isinstance(c, Node) else c for c in children]))


class Finder:
    """Finds the phrases that match any of some categories, such as `N[NUM=pl]`."""

    def __init__(self, patterns: list[Category]) -> None:
        self._patterns = patterns
        self._matches: dict[Node, bool] = {}
        self._spans: dict[Shape, list[range]] = {}

    def spans(self, shape: Shape) -> list[range]:
        """List the word positions of each matching phrase, nested ones included."""
        if shape not in self._spans:
            found = [range(shape.length)] if self._match(shape.node) else []
            offset = 0
            for child in shape.children:
                if isinstance(child, Shape):
                    found += [range(span.start + offset, span.stop + offset) for span in self.spans(child)]
                offset += child.length
            self._spans[shape] = found
        return self._spans[shape]

    def positions(self, shape: Shape) -> list[int]:
        return sorted({position for span in self.spans(shape) for position in span})

    def _match(self, node: Node) -> bool:
        if node not in self._matches:
            self._matches[node] = any(
                all(node.label.get(feature) == value for feature, value in pattern.items())
                for pattern in self._patterns
            )
        return self._matches[node]
