"""The exception for faults that the user can mend."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class PibBenchError(Exception):
    """Bad input. The message names the cause, and the command line prints nothing else."""


def require_keywords(given: Iterable[str], known: Iterable[str]) -> None:
    """A misspelt keyword would otherwise be dropped without a word."""
    if unknown := set(given) - set(known):
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")


def require_positive(number: int | None, noun: str) -> None:
    if number is not None and number < 1:
        raise PibBenchError(f"The number of {noun} is 1 or more, not {number}.")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or nothing."""
    closest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{closest[0]}'?" if closest else ""


def summarize(error: Exception) -> str:
    """One line for a library's exception."""
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        place = ".".join(str(part) for part in fault["loc"])
        reason = fault["msg"].removeprefix("Value error, ")
        return f"{place}: {reason}" if place else reason
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
