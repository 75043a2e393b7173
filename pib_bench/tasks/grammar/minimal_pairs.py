"""Find the syntax tree for a sentence's minimal pair.

A *minimal pair* is two sentences that differ as little as possible, except in one property, such as "The king
sleeps" and "The king sleep". This module takes one sentence's shape (its syntax tree without words), and
finds the shape that needs the cheapest edits among those that have the other property. Trees are aligned from
the top down, and children by their category names, so the cost can exceed the true tree edit distance.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import NamedTuple

from pib_bench.tasks.grammar.forest import Children, Node
from pib_bench.tasks.grammar.rules import WordClass
from pib_bench.tasks.grammar.shapes import Shape, ShapeCache, Subtree, slots_of

# Inserting, deleting or inflecting a word is a smaller change than replacing it with an unrelated one.
# A replacement also counts as small if the new word is the only one in its class.
_SMALL_EDIT_COST = 2
_REPLACEMENT_COST = 3
# For each slot (leaf) of a new shape, the index of the old slot that it corresponds to, or None if it is new.
SourceSlots = list[int | None]


class _EditPlan(NamedTuple):
    """How to turn the children of an old subtree into one expansion of a node.

    Attributes:
        cost: The total edit cost, including that of deleted children.
        child_costs: The edit cost of each new child.
        children: The new children.
        old_indices: For each new child, the index of the old child that it is aligned with, if any.
    """

    cost: int
    child_costs: tuple[int, ...]
    children: Children
    old_indices: tuple[int | None, ...]

    def sort_key(self) -> tuple[int, tuple[int, ...]]:
        """Order plans by cost. Of two that cost the same, the one that edits later children comes first."""
        return self.cost, self.child_costs


class TreeEditor:
    """Finds the derivable syntax tree that is closest to a given one, by top-down tree edit distance.

    If several edits cost the same, it chooses the one that is later in the sentence. All results are cached.
    """

    def __init__(self, shapes: ShapeCache) -> None:
        self._shapes = shapes
        self._plan_cache: dict[tuple[Node, Shape | None], _EditPlan] = {}
        self._word_cost_cache: dict[tuple[WordClass, WordClass], int] = {}
        self._closest_cache: dict[tuple[tuple[Node, ...], Shape], tuple[Shape, SourceSlots]] = {}

    def closest(self, roots: tuple[Node, ...], old_shape: Shape) -> tuple[Shape, SourceSlots]:
        """Find the tree that needs the cheapest edits to `old_shape`, among those with any of these roots.

        Returns:
            That tree and, for each of its leaves, the index of the old leaf that it corresponds to, or None
            if the leaf was inserted.
        """
        key = (roots, old_shape)
        if key not in self._closest_cache:
            best_root = min(roots, key=lambda root: self._best_plan(root, old_shape).sort_key())
            source_slots: SourceSlots = []
            new_shape = self._build_shape(best_root, old_shape, 0, source_slots)
            self._closest_cache[key] = (new_shape, source_slots)
        return self._closest_cache[key]

    def _build_shape(
        self, node: Node, old_shape: Shape | None, slot_offset: int, source_slots: SourceSlots
    ) -> Shape:
        """Carry out the cheapest edits, and return the new subtree.

        Args:
            node: The root of the new subtree.
            old_shape: The subtree that it replaces, or None if it is inserted.
            slot_offset: The index of the first leaf of `old_shape` in the whole old tree.
            source_slots: For each new leaf, the index of its old leaf, or None, is appended to this list.
        """
        plan = self._best_plan(node, old_shape)
        old_children = old_shape.children if old_shape else ()
        new_children: list[Subtree] = []
        for child, old_index in zip(plan.children, plan.old_indices, strict=True):
            old_child = None
            first_slot = slot_offset
            if old_index is not None:
                old_child = old_children[old_index]
                first_slot += sum(len(slots_of(sibling)) for sibling in old_children[:old_index])

            if isinstance(child, WordClass):
                source_slots.append(None if old_child is None else first_slot)
                new_children.append(child)
            elif not isinstance(old_child, Shape):
                new_children.append(self._build_shape(child, None, first_slot, source_slots))
            elif old_child.node is child:
                # The old subtree has the right features already, and is kept whole.
                source_slots.extend(range(first_slot, first_slot + len(old_child.slots)))
                new_children.append(old_child)
            else:
                new_children.append(self._build_shape(child, old_child, first_slot, source_slots))
        return self._shapes.get(node, tuple(new_children))

    def _best_plan(self, node: Node, old_shape: Shape | None) -> _EditPlan:
        """Return the plan for the expansion of `node` that is cheapest to make from `old_shape`."""
        plan = self._plan_cache.get((node, old_shape))
        if plan is None:
            old_children = old_shape.children if old_shape else ()
            old_names = _alignment_names(old_children)
            plans = (self._plan_edits(children, old_children, old_names) for children, _ in node.expansions)
            plan = min(plans, key=_EditPlan.sort_key)
            self._plan_cache[node, old_shape] = plan
        return plan

    def _plan_edits(
        self, children: Children, old_children: tuple[Subtree, ...], old_names: tuple[str, ...]
    ) -> _EditPlan:
        """Align new children with the old ones by their category names, and add up the edit costs."""
        old_indices, deleted_indices = _align(_alignment_names(children), old_names)
        child_costs = []
        for child, old_index in zip(children, old_indices, strict=True):
            old_child = None if old_index is None else old_children[old_index]
            child_costs.append(self._child_cost(child, old_child))
        deleted_words = sum([old_children[index].length for index in deleted_indices])
        cost = sum(child_costs) + _SMALL_EDIT_COST * deleted_words
        return _EditPlan(cost, tuple(child_costs), children, old_indices)

    def _child_cost(self, new: Node | WordClass, old: Subtree | None) -> int:
        """Return the cost of turning an old child into a new one, or of inserting it if `old` is None."""
        if isinstance(new, Node):
            if not isinstance(old, Shape):
                return self._best_plan(new, None).cost
            if old.node is new:
                return 0
            return self._best_plan(new, old).cost
        if not isinstance(old, WordClass):
            return _SMALL_EDIT_COST * new.length
        if (new, old) not in self._word_cost_cache:
            self._word_cost_cache[new, old] = _word_change_cost(new, old)
        return self._word_cost_cache[new, old]


def _word_change_cost(new: WordClass, old: WordClass) -> int:
    """Return the cost of changing a leaf from the word class `old` to the word class `new`."""
    word_can_stay = old.by_text.keys() <= new.by_text.keys()
    if word_can_stay:
        return 0
    is_inflection = old.by_lemma.keys() <= new.by_lemma.keys()
    is_fixed_word = len(new.by_text) == 1
    if is_inflection or is_fixed_word:
        return _SMALL_EDIT_COST
    return _REPLACEMENT_COST


def _alignment_names(children: Sequence[Node | Subtree]) -> tuple[str, ...]:
    """Return each child's category name. Leaves get a prefix, so that they never align with a phrase."""
    return tuple(
        [f"word {child.category}" if isinstance(child, WordClass) else child.category for child in children]
    )


@cache
def _align(
    new_names: tuple[str, ...], old_names: tuple[str, ...]
) -> tuple[tuple[int | None, ...], tuple[int, ...]]:
    """Match equal names in two sequences, in order, as a diff does.

    Returns:
        For each new name, the index of the matching old one or None; and the indices of unmatched old names.
    """
    old_indices: list[int | None] = [None] * len(new_names)
    matcher = SequenceMatcher(a=new_names, b=old_names, autojunk=False)
    for new_start, old_start, size in matcher.get_matching_blocks():
        for step in range(size):
            old_indices[new_start + step] = old_start + step
    deleted_indices = tuple(index for index in range(len(old_names)) if index not in old_indices)
    return tuple(old_indices), deleted_indices
