"""The exception for problems that the user can fix, and helpers for writing its messages."""

import difflib
import re
import shlex
from collections.abc import Iterable
from contextvars import ContextVar

from pydantic import ValidationError

# Whether pib-bench was called from the command line, and not from Python. It decides how options are named.
ON_COMMAND_LINE = ContextVar("ON_COMMAND_LINE", default=False)
_MAX_SUMMARY_CHARACTERS = 1500
# Terminal control codes, bidirectional overrides, and characters that XML forbids. Not tab or newline.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_controls(text: str) -> str:
    r"""Replace control characters with escapes such as `\x1b`, so that untrusted text is safe to display.

    Tabs and newlines are kept.
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class PibBenchError(Exception):
    """A problem that the user can fix, such as an invalid option, an unreadable file or a missing model.

    The message names the cause. The command line prints it without a traceback.
    """

    def __str__(self) -> str:
        return escape_controls(super().__str__())


def option_name(keyword: str, value: object = None) -> str:
    """Return an option as the user would type it, for use in a message.

    Args:
        keyword: The option's name in Python, such as `task_dir`.
        value: A value to show with it, if any.

    Returns:
        A flag such as `--task-dir mine` on the command line, or a keyword such as `task_dir='mine'` in
        Python.
    """
    if not ON_COMMAND_LINE.get():
        if value is None:
            return f"`{keyword}`"
        return f"{keyword}={value!r}"
    flag = "--" + keyword.replace("_", "-")
    if value is None or value is True:
        return flag
    return f"{flag} {shlex.quote(str(value))}"


def require_positive(number: int | None, noun: str) -> None:
    """Raise `PibBenchError` if a count is below 1. `noun` is the plural of what it counts. None passes."""
    if number is not None and number < 1:
        raise PibBenchError(f"The number of {noun} is 1 or more, not {number}.")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return ` Did you mean 'x'?` for the known name that is closest to `name`, or "" if none is close."""
    closest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{closest[0]}'?" if closest else ""


def summarize_error(error: BaseException) -> str:
    """Condense another library's exception into one line, to quote in an error message.

    A message of several lines is joined and not cut at the first, because later lines often hold the fix.
    It is cut after 1,500 characters. Of a pydantic `ValidationError`, only the first error is kept.
    """
    if isinstance(error, ValidationError):
        first_error = error.errors()[0]
        field = ".".join(str(part) for part in first_error["loc"])
        reason = first_error["msg"].removeprefix("Value error, ")
        return f"{field}: {reason}" if field else reason
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = " ".join(str(error).split()) or type(error).__name__
    if len(text) > _MAX_SUMMARY_CHARACTERS:
        return f"{text[:_MAX_SUMMARY_CHARACTERS]} ..."
    return text


def hub_outage(error: BaseException) -> str | None:
    """Explain an exception that was caused by the Hugging Face Hub being unavailable.

    Returns:
        The end of a sentence that names the cause: rate limiting, a server error, offline mode or a failed
        connection. None if nothing in the exception's chain of causes is one of those.
    """
    from huggingface_hub import constants

    cause: BaseException | None = error
    while cause is not None:
        response = getattr(cause, "response", None)
        status = getattr(response, "status_code", 0)
        if status == 429:
            return "the Hub is limiting your requests (429). Wait a few minutes, or run `hf auth login`."
        if status >= 500:
            return f"the Hub is out of service ({status}). Try again later."
        # Classes are matched by name, because versions of the Hub's client use different HTTP libraries.
        class_names = {base.__name__ for base in type(cause).__mro__}
        connection_failed = "ConnectionError" in class_names or "TransportError" in class_names
        if constants.HF_HUB_OFFLINE and (connection_failed or "LocalEntryNotFoundError" in class_names):
            return "HF_HUB_OFFLINE is set, so the Hub was not asked."
        if connection_failed:
            return f"the Hub cannot be reached ({summarize_error(cause)}). Check your connection."
        cause = cause.__cause__ or cause.__context__
    return None
