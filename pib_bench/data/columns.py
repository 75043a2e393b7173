"""Find columns in a table's header by name, tolerating differences in case and spacing."""

import re
from collections.abc import Sequence

from pib_bench.data.limits import MAX_COLUMNS
from pib_bench.errors import PibBenchError, option_name

TITLE_LINES = 20
_SHOWN_NAMES = 12


def plain_name(name: object) -> str:
    """Normalise a column's name: lower case, with each run of spaces, `_` and `-` as one space."""
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


def count_named(wanted: Sequence[str], names: Sequence[object]) -> int:
    """Count how many of the `wanted` column names occur in a candidate header, after normalising both."""
    return len(set(map(plain_name, wanted)) & set(map(plain_name, names)))


def find_column(column: str, names: Sequence[object], origin: str) -> int | None:
    """Return the index of a column in the header `names`, or None if it is absent.

    An exact match is preferred. Otherwise case and spacing are ignored.

    Raises:
        PibBenchError: Several columns match. The message names the table by `origin`.
    """
    found = [place for place, name in enumerate(names) if name == column] or [
        place for place, name in enumerate(names) if plain_name(name) == plain_name(column)
    ]
    if len(found) > 1:
        raise PibBenchError(f"{origin} has {len(found)} columns named '{column}'. Rename all but one.")
    return found[0] if found else None


def find_columns(wanted: Sequence[str], names: Sequence[object], origin: str) -> list[int]:
    """Return the index of each `wanted` column in the header `names`.

    Raises:
        PibBenchError: A column is absent or ambiguous, or the table has too many columns. The message names
            the table by `origin`.
    """
    if sum(name != "" for name in names) > MAX_COLUMNS:
        raise PibBenchError(
            f"{origin} has more than {MAX_COLUMNS:,} columns, the limit. Keep those you need."
        )
    places = []
    for column in wanted:
        if (place := find_column(column, names, origin)) is None:
            shown = ", ".join(repr(str(name)[:40]) for name in names[:_SHOWN_NAMES]) or "none"
            raise PibBenchError(
                f"{origin} has no column '{column}'. It has {shown}. "
                f"Name yours with {option_name('text_column')}, {option_name('label_column')} and the like."
            )
        places.append(place)
    return places
