"""A table's usable rows, each with its label and whether the shortcut holds."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pib_bench.data.own.source import Source
from pib_bench.data.own.tables import Table
from pib_bench.data.own.values import as_label, as_text, as_truth, plainly_typed
from pib_bench.errors import PibBenchError, option

_WORD = re.compile(r"\w+")


class Observation(NamedTuple):
    texts: tuple[str, ...]
    label: str
    shortcut: bool
    number: int


@dataclass(frozen=True)
class Observations:
    """All but `kept` were left out."""

    kept: list[Observation]
    incomplete: list[int]
    repeats: list[Observation]
    conflicts: list[Observation]


def observe(table: Table, source: Source) -> Observations:
    holds = _shortcut_test(source)
    text_columns = 1 if source.pair_column is None else 2
    alike: dict[tuple[str, ...], list[Observation]] = defaultdict(list)
    incomplete = []
    for number, cells in table.records:
        place = table.place(number)
        texts = tuple(as_text(cell, place) for cell in cells[:text_columns])
        label, *marks = map(as_label, cells[text_columns:])
        # The Hub's datasets give a row with no label the class -1.
        if table.label_names and label == "-1":
            label = ""
        if all(texts) and label:
            shortcut = bool(holds(*texts)) if holds else _marked(marks[0], place)
            alike[tuple(map(likeness, texts))].append(Observation(texts, label, shortcut, number))
        elif any((*texts, label)):
            incomplete.append(number)
    kept, repeats, conflicts = [], [], []
    for rows in alike.values():
        first, *rest = sorted(rows)
        if len({(row.label, not holds and row.shortcut) for row in rows}) > 1:
            conflicts += rows
        else:
            kept.append(first)
            repeats += rest
    return Observations(kept, incomplete, repeats, conflicts)


def likeness(text: str) -> str:
    """Return one key for texts that differ in case, spacing and the shape of their quotes alone."""
    return " ".join(plainly_typed(text).casefold().split())


def _shortcut_test(source: Source) -> Callable[..., object] | None:
    if source.spurious_overlap:
        return _overlaps
    if source.spurious_regex is None:
        return source.spurious_function
    try:
        pattern = re.compile(source.spurious_regex)
    except re.error as error:
        raise PibBenchError(f"{option('spurious_regex')} is not a regular expression: {error}.") from error
    return lambda *texts: any(pattern.search(text) or pattern.search(plainly_typed(text)) for text in texts)


def _overlaps(first: str, second: str) -> bool:
    """Has the second text no word that the first lacks? That is the lexical overlap heuristic of HANS."""
    return set(_WORD.findall(second.casefold())) <= set(_WORD.findall(first.casefold()))


def _marked(mark: str, place: str) -> bool:
    if (truth := as_truth(mark)) is None:
        found = repr(mark[:40]) if mark else "an empty cell"
        raise PibBenchError(
            f"{place}: the shortcut's column holds 1 or 0, true or false, or yes or no, not {found}."
        )
    return truth
