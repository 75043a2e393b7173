"""Phrases that repeat the words of an earlier one, as a hypothesis repeats those of its premise."""

from collections.abc import Collection

from pib_bench.tasks.grammar.rules import GrammarError
from pib_bench.tasks.grammar.shapes import Shape, slots_of


def find_copies(shape: Shape, categories: Collection[str]) -> dict[int, int]:
    """Return, for each slot in a later phrase of one of the categories, that slot of the first phrase."""
    firsts: dict[str, range] = {}
    copies: dict[int, int] = {}

    def visit(part: Shape, start: int) -> None:
        if part.category in categories:
            own = range(start, start + len(part.slots))
            first = firsts.setdefault(part.category, own)
            if len(first) != len(own):
                raise GrammarError(f"{part.category} is copied, but its phrases differ in length.")
            copies.update((slot, source) for slot, source in zip(own, first, strict=True) if slot != source)
            return
        for child in part.children:
            if isinstance(child, Shape):
                visit(child, start)
            start += len(slots_of(child))

    if categories:
        visit(shape, 0)
    return copies
