"""Find the shape of another goal that is closest to a given one: the basis of minimal pairs."""

from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from pib_bench.tasks.grammar.forest import Children, Node
from pib_bench.tasks.grammar.rules import WordClass
from pib_bench.tasks.grammar.shapes import Shape, Shapes, slots_of

# Adding, dropping or inflecting a word is a smaller change than swapping it for an unrelated one.
_SMALL_EDIT = 2
_SWAP = 3
Part = Shape | WordClass


class _Plan(NamedTuple):
    cost: int
    child_costs: tuple[int, ...]
    children: Children
    partners: tuple[int | None, ...]


class Editor:
    """Top-down tree edit distance against a forest. Of equal edits it takes the later in the sentence."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._plans: dict[tuple[Node, Shape | None], _Plan] = {}
        self._word_costs: dict[tuple[WordClass, WordClass], int] = {}
        self._closest: dict[tuple[tuple[Node, ...], Shape], tuple[Shape, list[int | None]]] = {}

    def closest(self, goals: tuple[Node, ...], old: Shape) -> tuple[Shape, list[int | None]]:
        """Return the closest shape, and for each of its slots the old slot that it continues, if any."""
        if (goals, old) not in self._closest:
            goal = min(goals, key=lambda node: self._plan(node, old)[:2])
            sources: list[int | None] = []
            self._closest[goals, old] = self._build(goal, old, 0, sources), sources
        return self._closest[goals, old]

    def _build(self, node: Node, old: Shape | None, offset: int, sources: list[int | None]) -> Shape:
        plan = self._plan(node, old)
        old_children = old.children if old else ()
        built: list[Part] = []
        for child, index in zip(plan.children, plan.partners, strict=True):
            start = offset + sum(len(slots_of(part)) for part in old_children[:index])
            partner = None if index is None else old_children[index]
            if isinstance(child, WordClass):
                sources.append(None if partner is None else start)
                built.append(child)
            elif isinstance(partner, Shape) and partner.node is child:
                sources.extend(range(start, start + len(partner.slots)))
                built.append(partner)
            else:
                built.append(
                    self._build(child, partner if isinstance(partner, Shape) else None, start, sources)
                )
        return self._shapes.get(node, tuple(built))

    def _plan(self, node: Node, old: Shape | None) -> _Plan:
        plan = self._plans.get((node, old))
        if plan is None:
            old_children = old.children if old else ()
            old_names = _names(old_children)
            plans = (self._try(children, old_children, old_names) for children, _ in node.ways)
            plan = self._plans[node, old] = min(plans, key=lambda option: option[:2])
        return plan

    def _try(self, children: Children, old: tuple[Part, ...], old_names: tuple[str, ...]) -> _Plan:
        partners, dropped = _align(_names(children), old_names)
        costs = tuple(
            [self._cost(c, None if i is None else old[i]) for c, i in zip(children, partners, strict=True)]
        )
        return _Plan(
            sum(costs) + _SMALL_EDIT * sum([old[i].length for i in dropped]), costs, children, partners
        )

    def _cost(self, new: Node | WordClass, old: Part | None) -> int:
        if isinstance(new, Node):
            partner = old if isinstance(old, Shape) else None
            return 0 if partner and partner.node is new else self._plan(new, partner).cost
        if not isinstance(old, WordClass):
            return _SMALL_EDIT * new.length
        if (new, old) not in self._word_costs:
            self._word_costs[new, old] = _word_cost(new, old)
        return self._word_costs[new, old]


def _word_cost(new: WordClass, old: WordClass) -> int:
    if old.by_text.keys() <= new.by_text.keys():
        return 0
    inflects = old.by_lemma.keys() <= new.by_lemma.keys()
    return _SMALL_EDIT if inflects or len(new.by_text) == 1 else _SWAP


def _names(parts: Children | tuple[Part, ...]) -> tuple[str, ...]:
    return tuple(
        [f"word {part.category}" if isinstance(part, WordClass) else part.category for part in parts]
    )


@cache
def _align(new: tuple[str, ...], old: tuple[str, ...]) -> tuple[tuple[int | None, ...], tuple[int, ...]]:
    """Return for each new child the old one of its category, and the old children left over."""
    blocks = SequenceMatcher(a=new, b=old, autojunk=False).get_matching_blocks()
    partner = {block.a + step: block.b + step for block in blocks for step in range(block.size)}
    dropped = tuple(index for index in range(len(old)) if index not in partner.values())
    return tuple(partner.get(index) for index in range(len(new))), dropped
