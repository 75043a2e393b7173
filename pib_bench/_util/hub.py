"""Timeouts and progress bars for the client of the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import constants, get_session
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars


@contextmanager
def hub_timeout(seconds: float | None = None) -> Iterator[None]:
    """Inside a `with` block, let no request wait for ever, as most of the client's would by default.

    Args:
        seconds: How long the Hub may stay silent on a request that has no timeout of its own. By default,
            the client's `HF_HUB_ETAG_TIMEOUT`.
    """

    def set_timeout(request: Any) -> None:
        default = seconds or constants.HF_HUB_ETAG_TIMEOUT
        timeouts = request.extensions["timeout"]
        request.extensions["timeout"] = {phase: limit or default for phase, limit in timeouts.items()}

    # A hook leaves the rest of the client as it is, such as a proxy that the user has configured.
    hooks = get_session().event_hooks["request"]
    hooks.append(set_timeout)
    try:
        yield
    finally:
        hooks.remove(set_timeout)


@contextmanager
def restoring_download_bars() -> Iterator[None]:
    """After a `with` block, show the progress bars of downloads only if they were shown before it."""
    were_hidden = are_progress_bars_disabled()
    try:
        yield
    finally:
        if were_hidden and not are_progress_bars_disabled():
            disable_progress_bars()
        elif not were_hidden and are_progress_bars_disabled():
            enable_progress_bars()


@contextmanager
def hidden_download_bars() -> Iterator[None]:
    """Hide the progress bars of downloads inside a `with` block."""
    with restoring_download_bars():
        disable_progress_bars()
        yield
