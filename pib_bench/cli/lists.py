"""Let an option take several numbers in a row, as in `--seeds 1 2 3`, which Typer does not."""

import re
from collections.abc import Iterable, Iterator

_NUMBERS = re.compile(r"-?\d+(,-?\d+)*,?")


def repeated(arguments: Iterable[str], flag: str) -> Iterator[str]:
    """Write the flag before each of the numbers that follow it. Commas separate them too."""
    previous, inside = "", False
    for argument in arguments:
        if argument.startswith(f"{flag}="):
            yield flag
            previous, argument = flag, argument.removeprefix(f"{flag}=")
        if (inside or previous == flag) and _NUMBERS.fullmatch(argument):
            for number in argument.rstrip(",").split(","):
                yield from (flag, number) if inside else (number,)
                inside = True
        else:
            inside = False
            yield argument
        previous = argument
