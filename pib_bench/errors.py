"""The exception for faults that the user can mend, and the wording of its messages."""

import difflib
import re
import shlex
from collections.abc import Iterable
from contextvars import ContextVar

from pydantic import ValidationError

ON_COMMAND_LINE = ContextVar("ON_COMMAND_LINE", default=False)
_SUMMARY_CHARACTERS = 1500
# What a terminal obeys, XML cannot hold, or turns the reading direction. Tabs and line ends stay.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_controls(text: str) -> str:
    """Spell out control characters, so that a text from a file is only ever read."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


class PibBenchError(Exception):
    """Bad input. The message names the cause, and the command line prints nothing else."""

    def __str__(self) -> str:
        return escape_controls(super().__str__())


def option_name(keyword: str, value: object = None) -> str:
    """Spell an option as its reader would type it: a flag on the command line, a keyword in Python."""
    if not ON_COMMAND_LINE.get():
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    flag = f"--{keyword.replace('_', '-')}"
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def require_positive(number: int | None, noun: str) -> None:
    if number is not None and number < 1:
        raise PibBenchError(f"The number of {noun} is 1 or more, not {number}.")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known name, or nothing."""
    closest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{closest[0]}'?" if closest else ""


def summarize_error(error: BaseException) -> str:
    """Put a library's exception into one line. Its later lines often hold the remedy, so they stay."""
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        place = ".".join(str(part) for part in fault["loc"])
        reason = fault["msg"].removeprefix("Value error, ")
        return f"{place}: {reason}" if place else reason
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= _SUMMARY_CHARACTERS else f"{text[:_SUMMARY_CHARACTERS]} ..."


def hub_outage(error: BaseException) -> str | None:
    """Say why the Hugging Face Hub gave no answer, if that is what lies behind an exception."""
    from huggingface_hub import constants

    cause: BaseException | None = error
    while cause is not None:
        status = getattr(getattr(cause, "response", None), "status_code", 0)
        if status == 429:
            return "the Hub is limiting your requests (429). Wait a few minutes, or run `hf auth login`."
        if status >= 500:
            return f"the Hub is out of service ({status}). Try again later."
        # By name, since versions of the Hub's client use different HTTP libraries.
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        lost = kinds & {"ConnectionError", "TransportError"}
        if constants.HF_HUB_OFFLINE and (lost or "LocalEntryNotFoundError" in kinds):
            return "HF_HUB_OFFLINE is set, so the Hub was not asked."
        if lost:
            return f"the Hub cannot be reached ({summarize_error(cause)}). Check your connection."
        cause = cause.__cause__ or cause.__context__
    return None
