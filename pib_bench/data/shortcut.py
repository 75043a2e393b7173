"""Find the rows in which a user's suspected shortcut is present.

The user defines the shortcut by a regular expression, a yes/no column, a Python function, or word overlap
between the two texts of a pair.
"""

import re
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from pib_bench.data import regex_search
from pib_bench.data.raw_table import Place, RawTable
from pib_bench.data.source import Shortcut
from pib_bench.data.values import are_yes_and_no, as_truth, as_value, searchable
from pib_bench.data.words import WORD
from pib_bench.errors import PibBenchError, option_name, summarize_error


def find_shortcut(
    shortcut: Shortcut, texts: Sequence[tuple[str, ...]], cells: Sequence[str], places: Sequence[Place]
) -> list[bool]:
    """Return whether a shortcut holds in each row.

    Args:
        shortcut: The shortcut.
        texts: Each row's text, or the two texts of a pair.
        cells: Each row's value in the shortcut's column, from `shortcut_cells`.
        places: Each row's location, for messages.
    """
    keywords = shortcut.keywords
    if "spurious_regex" in keywords:
        searched = texts if shortcut.column is None else [(cell,) for cell in cells]
        return matches(keywords["spurious_regex"], searched)
    if "spurious_function" in keywords:
        function = keywords["spurious_function"]
        return [_call(function, row, place) for row, place in zip(texts, places, strict=True)]
    if "spurious_column" in keywords:
        return [_read_flag(cell, place) for cell, place in zip(cells, places, strict=True)]
    return [overlaps(*row) for row in texts]


def shortcut_cells(shortcut: Shortcut, table: RawTable) -> list[str]:
    """Return each row's value in a shortcut's column. All are empty if the shortcut has no column."""
    if shortcut.column is None:
        return [""] * len(table.places)
    # Declared classes flag the shortcut by their numbers, unless they are named yes and no.
    if "spurious_column" in shortcut.keywords and not are_yes_and_no(table.classes.get(shortcut.column, ())):
        return list(map(as_value, table.columns[shortcut.column]))
    return table.values(shortcut.column)


def overlaps(first: str, second: str) -> bool:
    """Return whether every word of the second text is in the first: the lexical overlap heuristic of HANS."""
    first_words, second_words = (set(WORD.findall(searchable(text).casefold())) for text in (first, second))
    return second_words <= first_words


def matches(expression: str, rows: Sequence[Sequence[str]]) -> list[bool]:
    """Return for each row whether a regular expression occurs in any of its texts.

    Each text is searched as it is written, and also in its `searchable` form.

    Raises:
        PibBenchError: The expression is invalid, or the search takes too long.
    """
    try:
        pattern = re.compile(expression)
    except (re.error, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise PibBenchError(
            f"{option_name('spurious_regex')} is not a regular expression: {error}."
        ) from error
    try:
        return regex_search.search(pattern, (list({*texts, *map(searchable, texts)}) for texts in rows))
    except TimeoutError as error:
        raise PibBenchError(
            f"{option_name('spurious_regex', expression)} was stopped after {regex_search.SECONDS:g} s. "
            "Avoid a repeat inside a repeat, such as (a+)+, and a leading .*, which a search does not need."
        ) from error


def _call(function: Callable[..., Any], texts: tuple[str, ...], place: Place) -> bool:
    """Call the user's shortcut function on a row's texts, and turn a failure into a `PibBenchError`."""
    try:
        answer = function(*texts)
        holds = bool(answer)
    except Exception as error:  # It is the user's code.
        raise PibBenchError(
            f"{place}: {option_name('spurious_function')} failed with "
            f"{type(error).__name__}: {summarize_error(error)}"
        ) from error
    # NaN, and the -1 of `str.find`, would count as true.
    if isinstance(answer, Real) and not float(answer) >= 0:
        raise PibBenchError(
            f"{place}: {option_name('spurious_function')} returned {answer}, not True or False."
        )
    return holds


def _read_flag(cell: str, place: Place) -> bool:
    """Read a row's cell in the shortcut's column as True or False."""
    truth = as_truth(cell)
    if truth is None:
        found = repr(cell[:40]) if cell.strip() else "an empty cell"
        raise PibBenchError(
            f"{place}: the shortcut's column holds 1 or 0, true or false, or yes or no, not {found}."
        )
    return truth
