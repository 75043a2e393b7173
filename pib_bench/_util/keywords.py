"""Keywords that a `TypedDict` declares once, for every function and command that takes them."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_type_hints

Options = TypeVar("Options", bound=Mapping[str, object])
Function = TypeVar("Function", bound=Callable[..., Any])
REQUIRED = inspect.Parameter.empty


class Option(NamedTuple):
    """What a keyword means. `typed` is what the command line reads: `bool` for a flag, None for no option."""

    meaning: str
    metavar: str | None = None
    default: Any = None
    typed: Any = str
    # In place of the one that the keyword gives it.
    flags: tuple[str, ...] = ()


def flag(meaning: str) -> Option:
    return Option(meaning, default=False, typed=bool)


@cache
def declared(kind: type) -> dict[str, Option]:
    """Return what a `TypedDict` says of each keyword, in its `Annotated` types."""
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(kind, include_extras=True).items()}


def completed(kind: type[Options], given: Mapping[str, object]) -> Options:
    """Pick one kind's keywords out of any options. One that is missing or None gets its default."""
    defaults = {name: option.default for name, option in declared(cast(type, kind)).items()}
    return cast(Options, defaults | {name: given[name] for name in defaults if given.get(name) is not None})


def takes_options(function: Function) -> Function:
    """Spell out a function's `**options: Unpack[Kind]` for `help()`, refuse others, and fill in defaults."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    (kind,) = get_args(rest.annotation)
    options, hints = declared(kind), get_type_hints(kind)
    shared = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default, annotation=hints[name])
        for name, option in options.items()
    ]
    whole = signature.replace(parameters=[*own, *shared])

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        whole.bind(*arguments, **keywords)
        return function(*arguments, **keywords | completed(kind, keywords))

    lines = (
        textwrap.fill(f"{name}: {option.meaning}", 106, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, option in options.items()
    )
    above, returns, below = inspect.cleandoc(function.__doc__ or "").partition("\n\nReturns:")
    checked.__doc__ = "\n".join([above, *lines]) + returns + below if returns else function.__doc__
    vars(checked)["__signature__"] = whole
    return cast(Function, checked)
