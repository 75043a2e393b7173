"""Let an option take several numbers in a row, as in `--seeds 1 2 3`, which Typer does not."""

import re
from collections.abc import Iterable, Iterator

_NUMBERS = re.compile(r"-?[\d.]+(,-?[\d.]+)*,?")


def repeated(arguments: Iterable[str], *flags: str) -> Iterator[str]:
    """Write each of these flags before each of the numbers that follow it. Commas separate them too."""
    flag, inside = None, False
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if equals and name in flags:
            yield name
            flag, inside, argument = name, False, value
        if flag and _NUMBERS.fullmatch(argument):
            for number in argument.rstrip(",").split(","):
                yield from (flag, number) if inside else (number,)
                inside = True
        else:
            flag, inside = argument if argument in flags else None, False
            yield argument
