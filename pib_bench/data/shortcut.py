"""Find the rows in which a user's suspected shortcut is present.

The user defines the shortcut by a regular expression, a yes/no column, a Python function, or word overlap
between the two texts of a pair.
"""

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
    """A row that is about to be tested for the shortcut.

    Attributes:
        texts: Its text, or the two texts of a pair.
        label: Its normalised label.
        mark: Its cell in the column that flags the shortcut or is searched for it, if there is such a column.
        place: Where it is in the user's data.
    """

    texts: tuple[str, ...]
    label: str
    mark: object
    place: Place


def find_shortcut(rows: Sequence[Candidate], table: Table, source: Source) -> list[bool]:
    """Return whether the shortcut that `source` defines holds in each row (never, if it defines none)."""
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
    # If the classes are named yes and no, use the names, since class 0 may be the one that means yes.
    names = {str(n): as_label(name) for n, name in enumerate(classes)} if are_yes_and_no(classes) else {}
    return [_marked(row, names) for row in rows]


def overlaps(first: str, second: str) -> bool:
    """Return whether every word of the second text is in the first: the lexical overlap heuristic of HANS."""
    return set(WORD.findall(second.casefold())) <= set(WORD.findall(first.casefold()))


def matches(expression: str, rows: Sequence[Sequence[str]]) -> list[bool]:
    """Return for each row whether a regular expression occurs in any of its texts.

    Each text is searched as it is, and also with its curly quotes and non-breaking spaces made plain.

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
        return regex_search.search(pattern, [list({*texts, *map(plainly_typed, texts)}) for texts in rows])
    except TimeoutError as error:
        raise PibBenchError(
            f"{option_name('spurious_regex', expression)} was stopped after {regex_search.SECONDS:g} s. "
            "Avoid a repeat inside a repeat, such as (a+)+, and a leading .*, which a search does not need."
        ) from error


def _called(function: Callable[..., Any], row: Candidate) -> bool:
    """Call the user's shortcut function on a row's texts, and turn a failure into a `PibBenchError`."""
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
    """Read a row's cell in the shortcut's column as True or False. `names` maps class numbers to words."""
    mark = as_label(row.mark, decimal_comma=True)
    if (truth := as_truth(names.get(mark, mark))) is None:
        found = repr(mark[:40]) if mark else "an empty cell"
        raise PibBenchError(
            f"{row.place}: the shortcut's column holds 1 or 0, true or false, or yes or no, not {found}."
        )
    return truth
