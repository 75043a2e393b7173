"""Turn the options that `config` declares into a function's keyword arguments, defaults and documentation."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping
from functools import cache, wraps
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_type_hints

Options = TypeVar("Options", bound=Mapping[str, object])
Function = TypeVar("Function", bound=Callable[..., Any])
REQUIRED = inspect.Parameter.empty
_DOCSTRING_WIDTH = 106


class Option(NamedTuple):
    """One option, as both a Python keyword and a command-line flag.

    Attributes:
        help: Its description in `--help` and in the function's docstring.
        metavar: The placeholder for its value in `--help`.
        default: Its value if it is not given, or `REQUIRED`.
        cli_type: The type that the command line parses. None for an option that only Python has.
        flags: Its names on the command line. By default, the keyword with hyphens.
    """

    help: str
    metavar: str | None = None
    default: Any = None
    cli_type: Any = str
    flags: tuple[str, ...] = ()


def flag(help_text: str) -> Option:
    """Declare a boolean option that is off by default."""
    return Option(help_text, default=False, cli_type=bool)


def options_of(declaration: type | Mapping[str, Option], without: Collection[str] = ()) -> dict[str, Option]:
    """Return each `Option` by its keyword.

    Args:
        declaration: A `TypedDict` whose fields are `Annotated[type, Option(...)]`, or a mapping that this
            function returned.
        without: Keywords to leave out.
    """
    options = _annotated_options(declaration) if isinstance(declaration, type) else declaration
    return {name: option for name, option in options.items() if name not in without}


@cache
def _annotated_options(declaration: type) -> dict[str, Option]:
    hints = get_type_hints(declaration, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}


def with_defaults(declaration: type[Options], given: Mapping[str, object]) -> Options:
    """Return a value for every key of a `TypedDict`, using the default where `given` has none or None.

    Keys of `given` that the `TypedDict` does not declare are dropped.
    """
    return cast(Options, _fill_defaults(options_of(cast(type, declaration)), given))


def _fill_defaults(options: Mapping[str, Option], given: Mapping[str, object]) -> dict[str, object]:
    values = {}
    for name, option in options.items():
        value = given.get(name)
        values[name] = option.default if value is None else value
    return values


def takes_options(declaration: type | Mapping[str, Option]) -> Callable[[Function], Function]:
    """Decorate a public function whose last parameter is `**options: Unpack[SomeOptions]`.

    The decorated function lists each option in its signature and, if its docstring has a `Returns` section,
    under `Args`. It raises `TypeError` for an unknown keyword. It receives every option, with the default in
    place of one that is missing or None. With the option `quiet`, its downloads show no progress bar.

    Args:
        declaration: That `TypedDict`, or a subset of its options from `options_of`.
    """
    options = options_of(declaration)

    def decorate(function: Function) -> Function:
        signature = _expanded_signature(function, options)

        @wraps(function)
        def call_with_defaults(*arguments: Any, **keywords: Any) -> Any:
            signature.bind(*arguments, **keywords)
            keywords |= _fill_defaults(options, keywords)
            if not keywords.get("quiet"):
                return function(*arguments, **keywords)
            # Imported here, so that `--help` does not load the Hub's client.
            from pib_bench._util.hub import hidden_download_bars

            with hidden_download_bars():
                return function(*arguments, **keywords)

        call_with_defaults.__doc__ = _expanded_docstring(function.__doc__, options)
        vars(call_with_defaults)["__signature__"] = signature
        return cast(Function, call_with_defaults)

    return decorate


def _expanded_signature(function: Callable[..., Any], options: Mapping[str, Option]) -> inspect.Signature:
    """Replace `**options` in a function's signature with one keyword-only parameter for each option."""
    signature = inspect.signature(function)
    *parameters, variadic = signature.parameters.values()
    (typed_dict,) = get_args(variadic.annotation)
    types = get_type_hints(typed_dict)
    for name, option in options.items():
        parameters.append(
            inspect.Parameter(name, variadic.KEYWORD_ONLY, default=option.default, annotation=types[name])
        )
    return signature.replace(parameters=parameters)


def _expanded_docstring(docstring: str | None, options: Mapping[str, Option]) -> str | None:
    """Replace the `**options` entry of a docstring's `Args` section with an entry for each option.

    A docstring without a `Returns` section is left unchanged.
    """
    head, returns_heading, tail = inspect.cleandoc(docstring or "").partition("\n\nReturns:")
    if not returns_heading:
        return docstring
    lines = [head.partition("\n    **options:")[0]]
    for name, option in options.items():
        entry = f"{name}: {option.help}"
        lines.append(
            textwrap.fill(entry, _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
        )
    return "\n".join(lines) + returns_heading + tail
