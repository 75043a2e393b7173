"""Find the groups of related rows in a user's table, such as duplicates and near-duplicates.

A group stays within one split, to prevent leakage. Its rows are not independent, so every test and interval
uses an effective sample size.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pib_bench._util.formatting import pluralize
from pib_bench.data.labels import MISSING_VALUES
from pib_bench.data.near_copies import near_copy_pairs
from pib_bench.data.raw_table import Place
from pib_bench.data.source import Source
from pib_bench.data.table import Row
from pib_bench.data.values import canonical_number, duplicate_key
from pib_bench.errors import PibBenchError

# Above this, a float cannot tell one whole number from the next.
_LARGEST_EXACT_FLOAT = 2**53
_MIDNIGHT = re.compile(r"(?<=\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?$")


class Groups(NamedTuple):
    """The name of each row's group of related rows, and notes for the user on what made the groups."""

    names: list[str]
    notes: list[str]


def find_groups(rows: Sequence[Row], source: Source) -> Groups:
    """Group related rows. The result does not depend on their order.

    Two rows are related if they have the same `group_id` or `group`, if their texts differ only in case,
    spacing or style of quotes, or if they are near-duplicates (unless the option `near_copies` is `apart`).
    Two text pairs are also related if they share their first text, like an NLI premise, or if one is the
    other reversed. A group is a connected component of these relations, named after its first text.
    """
    keys = [tuple(map(duplicate_key, row.texts)) for row in rows]
    distinct = sorted(set(keys))
    numbers = {key: number for number, key in enumerate(distinct)}
    edges = []
    first_with: dict[Hashable, int] = {}
    for row, key in zip(rows, keys, strict=True):
        shared = {"id": row.group_id, "group": row.group, "first text": key[0] if len(key) > 1 else ""}
        for mark in shared.items():
            if mark[1]:
                edges.append((numbers[key], first_with.setdefault(mark, numbers[key])))
        if len(key) > 1 and key[::-1] in numbers:
            edges.append((numbers[key], numbers[key[::-1]]))
    components = _connected_components(edges, len(distinct))

    notes = []
    if len(distinct) < len(rows):
        repeats = pluralize(len(rows) - len(distinct), "row")
        notes.append(f"Found {repeats} with the text of another. They all count, but as less evidence.")
    if source.options["near_copies"] == "group" and distinct:
        edges += near_copy_pairs([" ".join(key) for key in distinct]).tolist()
        joined = _connected_components(edges, len(distinct))
        notes += _note_near_duplicates(components, joined)
        components = joined
    names: dict[int, str] = {}
    for key, component in zip(distinct, components, strict=True):
        # Pairs without a first text are not related by that, so the second text names them.
        names.setdefault(component, key[0] or "\n".join(["", *key]))
    return Groups([names[components[numbers[key]]] for key in keys], notes)


def _note_near_duplicates(before: list[int], after: list[int]) -> list[str]:
    """Say how many texts were joined, given each text's group before and after near-duplicates were added."""
    parts, sizes = Counter(dict(zip(before, after, strict=True)).values()), Counter(after)
    joined = [group for group, count in parts.items() if count > 1]
    if not joined:
        return []
    return [
        f"Found near-duplicates: {sum(sizes[group] for group in joined):,} texts in "
        f"{pluralize(len(joined), 'group')}. A group stays in one split, and its rows count as less evidence."
    ]


def _connected_components(edges: list[tuple[int, int]], size: int) -> list[int]:
    """Return the connected component of each of `size` nodes."""
    if not edges:
        return list(range(size))
    graph = sparse.coo_array((np.ones(len(edges), bool), np.array(edges).T), (size, size))
    components: list[int] = connected_components(graph)[1].tolist()
    return components


def normalize_ids(cells: Sequence[str], places: Sequence[Place]) -> list[str]:
    """Return keys that are equal for the same id in any type or file, such as `50`, `50.0` and `050`.

    A missing id gives the empty string. Where one file has both `007` and `7`, they are two ids.

    Raises:
        PibBenchError: A long id was stored as a float, which has rounded it.
    """
    # A date is written with its midnight in some formats, and without in others.
    values = [_MIDNIGHT.sub("", cell.strip()) for cell in cells]
    numbers = {value: canonical_number(value) for value in set(values)}
    present = [value for value in numbers if value and value.casefold() not in MISSING_VALUES]
    has_words = not all(numbers[value] for value in present)

    spellings = defaultdict(set)
    for value, place in zip(values, places, strict=True):
        number = numbers[value]
        is_float = "e+" in value.lower() or "." in value
        if number and is_float and not has_words and abs(float(number)) > _LARGEST_EXACT_FLOAT:
            raise PibBenchError(
                f"{place}: the id {value} was rounded when it was stored as a float, so it cannot be "
                "matched. Store the ids as text."
            )
        if number:
            spellings[place.origin, number].add(value.removesuffix(".0"))
    distinct = {number for (_, number), written in spellings.items() if len(written) > 1}

    keys = {}
    for value, number in numbers.items():
        if number:
            keys[value] = value.removesuffix(".0") if number in distinct else number
        elif has_words and value.casefold() not in ("nan", "<na>"):
            # Among words, `NA` may be an id.
            keys[value] = value
    return [keys.get(value, "") for value in values]
