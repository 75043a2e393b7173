"""Find the groups of related rows in a user's table, such as near-duplicates.

A group stays within one split, to prevent leakage. Its rows are not independent, so it is also recorded for
the statistical tests that use an effective sample size.
"""

from collections import Counter
from dataclasses import replace

from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pib_bench._util.formatting import pluralize
from pib_bench.data.near_copies import near_copy_pairs
from pib_bench.data.source import Source
from pib_bench.data.table import Table
from pib_bench.data.values import as_text, likeness
from pib_bench.errors import PibBenchError, option_name

Key = tuple[str, ...]


def grouped(table: Table, source: Source) -> Table:
    """Return a copy of the table in which every row that has a text is assigned to a group of related rows.

    Two rows are related if the user's group column says so, if their texts differ only in case, spacing or
    style of quotes, or if they are near-duplicates (unless the option `near_copies` is `apart`). Two text
    pairs are also related if they share their first text, like an NLI premise, or if one is the other
    reversed. A group is a connected component of these relations, so two of its rows may be related only
    through others. The result does not depend on the order of the rows.
    """
    if (near := source.options["near_copies"]) not in ("group", "apart"):
        raise PibBenchError(f"{option_name('near_copies')} is group or apart, not {near!r}.")
    keys = {
        place: key
        for place, cells in table.records
        if all(
            key := tuple(
                likeness(as_text(cell, str(place))).casefold() for cell in cells[: source.text_columns]
            )
        )
    }
    distinct = sorted(set(keys.values()))
    numbers = {key: number for number, key in enumerate(distinct)}
    links = [
        (number, numbers[key[::-1]]) for key, number in numbers.items() if key[1:] and key[::-1] in numbers
    ]
    leaders: dict[tuple[bool, str], int] = {}
    for place, key in keys.items():
        shared = [(False, key[0])] if key[1:] else []
        shared += [(True, table.groups[place])] if place in table.groups else []
        links += [(numbers[key], leaders.setdefault(mark, numbers[key])) for mark in shared]
    groups, notes = _components(links, len(distinct)), []
    if (
        near == "group"
        and distinct
        and (pairs := near_copy_pairs([" ".join(key) for key in distinct]).tolist())
    ):
        known, groups = groups, _components([*links, *pairs], len(distinct))
        joined, sizes = Counter(dict(zip(known, groups, strict=True)).values()), Counter(groups)
        if found := [group for group, parts in joined.items() if parts > 1]:
            notes.append(
                f"Found near copies: {sum(map(sizes.__getitem__, found)):,} texts in "
                f"{pluralize(len(found), 'group')}. A group stays in one fold, and its rows count as less "
                "evidence."
            )
    names = {place: str(groups[numbers[key]]) for place, key in keys.items()}
    return replace(table, groups=names, given_groups=table.groups, notes=[*table.notes, *notes])


def _components(links: list[tuple[int, int]], size: int) -> list[int]:
    """Return the connected component of each of `size` nodes, given the graph's edges."""
    ends = tuple(zip(*links, strict=True)) or ((), ())
    found: list[int] = connected_components(sparse.coo_array(([1] * len(links), ends), (size, size)))[
        1
    ].tolist()
    return found
