"""Give a command the options of its Python function, under the same names."""

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from pib_bench._util.keywords import REQUIRED, Option, declared
from pib_bench.errors import PibBenchError
from pib_bench.options import TableOptions

Command = TypeVar("Command", bound=Callable[..., None])
JSON_OUTPUT = Option("Also write the result as JSON.", "FILE")
LABEL_MAP = Option("Your label for one of the model's. Repeat it for each.", "ITS=YOURS", typed=list[str])
_KEYWORD = re.compile(r"`(\w+_\w+)`")


def read_label_map(items: list[str] | None) -> dict[str, str] | None:
    pairs = [item.partition("=") for item in items or ()]
    label_map = {theirs: yours for theirs, equals, yours in pairs if equals}
    if len(label_map) < len(pairs):
        raise PibBenchError("--label-map takes each of the model's labels once, as in LABEL_0=ham.")
    return label_map or None


def required(option: Option) -> Option:
    return option._replace(default=REQUIRED)


def with_options(kind: type | None = None, /, **own: Option) -> Callable[[Command], Command]:
    """Show Typer a command's own options, and those that `kind` declares, in place of its `**options`."""
    options = own | (declared(kind) if kind else {}) | own

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [found for found in signature.parameters.values() if found.kind != found.VAR_KEYWORD]
        parameters += [_parameter(name, option) for name, option in options.items() if option.typed]
        vars(command)["__signature__"] = signature.replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _parameter(keyword: str, option: Option) -> inspect.Parameter:
    of_tables = declared(TableOptions)
    text = _KEYWORD.sub(lambda found: _flag(found[1]) if found[1] in of_tables else found[0], option.meaning)
    shown = typer.Option(
        *option.flags or [_flag(keyword)],
        metavar=option.metavar,
        help=text.replace("`", ""),
        rich_help_panel="Your own data" if keyword in of_tables else None,
    )
    kind: Any = option.typed | None if option.default is None else option.typed
    return inspect.Parameter(
        keyword, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=Annotated[kind, shown]
    )


def _flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"
