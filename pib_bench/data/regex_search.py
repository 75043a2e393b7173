"""Search texts for a user's regular expression, in a process that ends itself if the search runs away.

`re` cannot be interrupted on every platform, and the `regex` package, which can, matches other texts.
This file is also that process's script, so it imports the standard library alone.
"""

import faulthandler
import json
import re
import subprocess
import sys

SECONDS = 5.0
_CHARACTERS = 100_000


def search(pattern: re.Pattern[str], rows: list[list[str]]) -> list[bool]:
    """Say of each row whether the pattern is in any of its texts.

    Raises:
        TimeoutError: It took over `SECONDS` for 100,000 characters. A sound pattern takes milliseconds.
    """
    request = json.dumps([pattern.pattern, pattern.flags, rows, SECONDS]).encode()
    done = subprocess.run([sys.executable, "-I", "-S", __file__], input=request, capture_output=True)
    if b"Timeout (" in done.stderr:
        raise TimeoutError
    done.check_returncode()
    return list(map(bool, done.stdout))


def _serve() -> None:
    expression, flags, rows, seconds = json.load(sys.stdin.buffer)
    pattern = re.compile(expression, flags)
    found, allowance = bytearray(), 0
    for texts in rows:
        if allowance <= 0:
            faulthandler.dump_traceback_later(seconds, exit=True)
            allowance = _CHARACTERS
        allowance -= sum(map(len, texts))
        found.append(any(map(pattern.search, texts)))
    faulthandler.cancel_dump_traceback_later()
    sys.stdout.buffer.write(found)


if __name__ == "__main__":
    _serve()
