"""The `pib-bench` command: thin wrappers over the Python API.

This module imports next to nothing, so that Ctrl-C is handled before the slow imports begin.
"""

import atexit
import os
import signal
from types import FrameType

# The exit code by which shells recognise a command that Ctrl-C stopped.
_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    """Run the command line. Ctrl-C ends it without a traceback."""
    previous_handler = signal.getsignal(signal.SIGINT)
    try:
        # A shell's background job ignores Ctrl-C, and must go on doing so.
        if previous_handler != signal.SIG_IGN:
            signal.signal(signal.SIGINT, _interrupt)
        from pib_bench.cli.commands import run

        run()
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        # This runs before the libraries' own exit handlers, which would print a traceback if interrupted.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Raise `KeyboardInterrupt`, or exit at once if a module is being imported.

    A library that is interrupted while it loads may swallow the exception, raise another, or crash.
    """
    while frame is not None:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            os._exit(_INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
