"""The options for a user's own data, which three commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])
# Each with its placeholder and its help. One with no placeholder is a flag.
_OPTIONS = {
    "data": ("FILE_OR_ID", "A CSV, TSV, JSON Lines or Parquet file, or a Hub dataset."),
    "spurious_column": ("NAME", "A column that says where the shortcut holds."),
    "spurious_regex": ("REGEX", "The shortcut holds where this is found in the text."),
    "spurious_overlap": (
        None,
        "The shortcut holds where a pair's second text has no word that the first lacks.",
    ),
    "positive": ("LABEL", "The label that the shortcut goes with. By default 1, true or yes."),
    "text_column": ("NAME", "By default, text."),
    "pair_column": ("NAME", "The second text of a pair, such as a hypothesis."),
    "label_column": ("NAME", "By default, label."),
    "encoding": ("NAME", "The file's encoding, such as cp1252. By default, UTF-8."),
    "data_config": ("NAME", "The Hub dataset's config."),
    "data_split": ("NAME", "The Hub dataset's split. By default, train."),
}


def with_own_data(command: Command) -> Command:
    """Shows Typer these options in place of the command's `**data`."""
    signature = inspect.signature(command)
    parameters = [found for found in signature.parameters.values() if found.kind != found.VAR_KEYWORD]
    for name, (placeholder, text) in _OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        option = typer.Option(flag, metavar=placeholder, help=text, rich_help_panel="Your own data")
        annotation: Any = Annotated[str | None, option] if placeholder else Annotated[bool, option]
        default = None if placeholder else False
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    vars(command)["__signature__"] = signature.replace(parameters=parameters)
    # Typer reads these first, where `**data` would hide the option of that name.
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
