"""The exception for faults that the user can mend, and the wording of its messages."""

import difflib
import shlex
from collections.abc import Iterable
from contextvars import ContextVar

from pydantic import ValidationError

ON_COMMAND_LINE = ContextVar("ON_COMMAND_LINE", default=False)


class PibBenchError(Exception):
    """Bad input. The message names the cause, and the command line prints nothing else."""


def option(keyword: str, value: object = None) -> str:
    """Spell an option as its reader would type it: a flag on the command line, a keyword in Python."""
    if not ON_COMMAND_LINE.get():
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    flag = f"--{keyword.replace('_', '-')}"
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def require_positive(number: int | None, noun: str) -> None:
    if number is not None and number < 1:
        raise PibBenchError(f"The number of {noun} is 1 or more, not {number}.")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known name, or nothing."""
    closest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{closest[0]}'?" if closest else ""


def summarize(error: Exception) -> str:
    """Put a library's exception into one line."""
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        place = ".".join(str(part) for part in fault["loc"])
        reason = fault["msg"].removeprefix("Value error, ")
        return f"{place}: {reason}" if place else reason
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
