"""Search texts for a user's regular expression in a subprocess, which exits if the search takes too long.

That guards against catastrophic backtracking. `re` cannot be interrupted on every platform, and the `regex`
package, which can, does not match exactly the same texts. This file is also the subprocess's script, so it
imports only the standard library.
"""

import faulthandler
import json
import re
import subprocess
import sys
from collections.abc import Iterable

SECONDS = 5.0
_CHARACTERS = 100_000


def search(pattern: re.Pattern[str], rows: Iterable[list[str]]) -> list[bool]:
    """Return for each row whether the pattern occurs in any of its texts.

    Raises:
        TimeoutError: Searching 100,000 characters took over `SECONDS`. A normal pattern takes milliseconds.
    """
    request = bytearray(json.dumps([pattern.pattern, pattern.flags, SECONDS]).encode())
    for texts in rows:
        request += b"\n" + json.dumps(texts, ensure_ascii=False).encode()
    done = subprocess.run([sys.executable, "-I", "-S", __file__], input=request, capture_output=True)
    if b"Timeout (" in done.stderr:
        raise TimeoutError
    done.check_returncode()
    return list(map(bool, done.stdout))


def _serve() -> None:
    """In the subprocess, read the pattern and the rows as JSON Lines, and write one byte for each row."""
    rows = map(json.loads, sys.stdin.buffer)
    expression, flags, seconds = next(rows)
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
