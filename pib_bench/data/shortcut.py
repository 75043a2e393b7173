"""In which rows the shortcut holds."""

import re
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from pib_bench.data import regex_search
from pib_bench.data.source import Source
from pib_bench.data.table import Place, Table
from pib_bench.data.values import are_yes_and_no, as_label, as_truth, as_value, plainly_typed
from pib_bench.data.words import WORD
from pib_bench.errors import PibBenchError, option_name, summarize_error


class Candidate(NamedTuple):
    """A row with its texts and label. `mark` is its cell in the shortcut's column, if there is one."""

    texts: tuple[str, ...]
    label: str
    mark: object
    place: Place


def find_shortcut(rows: Sequence[Candidate], table: Table, source: Source) -> list[bool]:
    """Say of each row whether the shortcut holds. Where the source names none, it holds nowhere."""
    classes = table.classes.get(source.mark_column or "", [])
    if source.options["spurious_overlap"]:
        return [overlaps(*row.texts) for row in rows]
    if source.options["spurious_regex"] is not None:
        searched = [
            row.texts if source.options["spurious_in"] is None else [as_value(row.mark, classes)]
            for row in rows
        ]
        return matches(source.options["spurious_regex"], searched)
    if source.options["spurious_function"] is not None:
        return [_called(source.options["spurious_function"], row) for row in rows]
    if source.options["spurious_column"] is None:
        return [False] * len(rows)
    # Such names say more than their order, which may put yes first.
    names = {str(n): as_label(name) for n, name in enumerate(classes)} if are_yes_and_no(classes) else {}
    return [_marked(row, names) for row in rows]


def overlaps(first: str, second: str) -> bool:
    """Has the second text no word that the first lacks? That is the lexical overlap heuristic of HANS."""
    return set(WORD.findall(second.casefold())) <= set(WORD.findall(first.casefold()))


def matches(expression: str, rows: Sequence[Sequence[str]]) -> list[bool]:
    """Say of each row whether a regular expression is in any of its texts, as written or plainly typed."""
    try:
        pattern = re.compile(expression)
    except (re.error, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise PibBenchError(
            f"{option_name('spurious_regex')} is not a regular expression: {error}."
        ) from error
    try:
        return regex_search.search(pattern, [list({*texts, *map(plainly_typed, texts)}) for texts in rows])
    except TimeoutError as error:
        raise PibBenchError(
            f"{option_name('spurious_regex', expression)} was stopped after {regex_search.SECONDS:g} s. "
            "Avoid a repeat inside a repeat, such as (a+)+, and a leading .*, which a search does not need."
        ) from error


def _called(function: Callable[..., Any], row: Candidate) -> bool:
    try:
        answer = function(*row.texts)
        holds = bool(answer)
    except Exception as error:  # It is the user's code.
        raise PibBenchError(
            f"{row.place}: {option_name('spurious_function')} failed with "
            f"{type(error).__name__}: {summarize_error(error)}"
        ) from error
    # NaN, and the -1 of `str.find`, would count as true.
    if isinstance(answer, Real) and not float(answer) >= 0:
        raise PibBenchError(
            f"{row.place}: {option_name('spurious_function')} returned {answer}, not True or False."
        )
    return holds


def _marked(row: Candidate, names: dict[str, str]) -> bool:
    mark = as_label(row.mark, decimal_comma=True)
    if (truth := as_truth(names.get(mark, mark))) is None:
        found = repr(mark[:40]) if mark else "an empty cell"
        raise PibBenchError(
            f"{row.place}: the shortcut's column holds 1 or 0, true or false, or yes or no, not {found}."
        )
    return truth
