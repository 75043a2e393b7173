"""Turn the options that `config` declares into Typer flags, and adjust how Typer reads them."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from pib_bench._util.keywords import REQUIRED, Option, options_of
from pib_bench.config import ReadingOptions
from pib_bench.errors import PibBenchError

Command = TypeVar("Command", bound=Callable[..., None])

# The panels of `--help`, in order, with their keywords. A required option, or one that is not listed here,
# comes first, under "Options".
_HELP_GROUPS = {
    "Training": [
        "learning_rate",
        "passes",
        "seed",
        "seeds",
        "train_rows",
        "test_rows",
        "rate",
        "counterexamples",
        "lora",
        "mode",
        "precision",
    ],
    "Model loading": ["revision", "random_init", "vectors", "label_map", "trust_remote_code"],
    "Hardware": ["device", "workers", "executor", "shard"],
    "Your own data": ["data", "mix", *options_of(ReadingOptions), "ignore_column"],
    "Challenge sets": [
        "challenge_data",
        "challenge_text_column",
        "challenge_pair_column",
        "challenge_label_column",
        "challenge_label_map",
        "edit_column",
    ],
    "Shortcut": [
        "spurious_regex",
        "spurious_column",
        "spurious_in",
        "spurious_overlap",
        "positive",
        "shortcuts",
        "pick",
    ],
    "Output": ["output", "overwrite", "figure", "wrong_rows", "predictions", "balanced_table", "export"],
}
_GROUP_OF = {keyword: group for group, keywords in _HELP_GROUPS.items() for keyword in keywords}
_QUOTED_KEYWORD = re.compile(r"`(\w+_\w+)`")
_NUMBERS = re.compile(r"-?[\d.]+(,-?[\d.]+)*,?")


def required(option: Option) -> Option:
    """Return a copy of an option that has no default."""
    return option._replace(default=REQUIRED)


def with_options(
    declaration: type | Mapping[str, Option] | None = None, /, **extra: Option
) -> Callable[[Command], Command]:
    """Decorate a command, so that Typer sees one flag for each option in place of its `**options`.

    An option whose `cli_type` is None is for Python only, and gets no flag.

    Args:
        declaration: The options of the command's Python function, as `takes_options` gets them.
        **extra: Further options, or replacements. They come first in their panels of `--help`.
    """
    options = dict(extra)
    for keyword, option in options_of(declaration or {}).items():
        options.setdefault(keyword, option)
    keywords = [keyword for keyword, option in options.items() if option.cli_type is not None]
    # Typer shows the panels in the order of their first options.
    groups = [None, *_HELP_GROUPS]
    keywords.sort(key=lambda keyword: groups.index(_help_group(keyword, options[keyword])))

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        parameters += [_typer_parameter(keyword, options) for keyword in keywords]
        vars(command)["__signature__"] = signature.replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _help_group(keyword: str, option: Option) -> str | None:
    return None if option.default is REQUIRED else _GROUP_OF.get(keyword)


def _typer_parameter(keyword: str, options: Mapping[str, Option]) -> inspect.Parameter:
    """Make the annotated parameter from which Typer builds one flag."""
    option = options[keyword]
    help_text = _QUOTED_KEYWORD.sub(
        lambda quoted: _flag_name(quoted[1]) if quoted[1] in options else quoted[0], option.help
    )
    typer_option = typer.Option(
        *(option.flags or [_flag_name(keyword)]),
        # Without an empty placeholder, Typer would show `<bool>` as if the flag took a value.
        metavar="" if option.cli_type is bool else option.metavar,
        help=help_text.replace("`", ""),
        rich_help_panel=_help_group(keyword, option),
    )
    value_type: Any = option.cli_type
    if option.default is None:
        value_type = value_type | None
    annotation = Annotated[value_type, typer_option]
    return inspect.Parameter(
        keyword, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation
    )


def _flag_name(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def expand_number_lists(arguments: Iterable[str], *flags: str) -> Iterator[str]:
    """Rewrite `--seeds 1 2` and `--seeds=1,2` as `--seeds 1 --seeds 2`, the only form that Typer reads.

    Args:
        arguments: The command line.
        *flags: The flags that take lists of numbers.
    """
    list_flag = None
    has_value = False
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if equals and name in flags:
            yield name
            list_flag, has_value, argument = name, False, value
        if list_flag and _NUMBERS.fullmatch(argument):
            for number in argument.rstrip(",").split(","):
                if has_value:
                    yield list_flag
                yield number
                has_value = True
        else:
            list_flag = argument if argument in flags else None
            has_value = False
            yield argument


def _without_placeholder(help_option: Any) -> Any:
    """Show `--help` itself as a flag, without `<bool>`."""
    if help_option is not None:
        help_option.metavar = ""
    return help_option


class CommandGroup(TyperGroup):
    """A command that has subcommands."""

    def get_help_option(self, ctx: Any) -> Any:
        return _without_placeholder(super().get_help_option(ctx))


class StrictCommand(TyperCommand):
    """A command that refuses a single-valued option given twice, where Typer would keep the last value."""

    def get_help_option(self, ctx: Any) -> Any:
        return _without_placeholder(super().get_help_option(ctx))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        # Typer has no setting that hides an argument's Python type, such as `<list[Path]>`.
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                vars(parameter)["display_type_rich"] = lambda ctx: None
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        remaining = super().parse_args(ctx, args)
        for parameter, times in Counter(given).items():
            is_single = isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag)
            if is_single and times > 1:
                raise PibBenchError(f"{parameter.opts[0]} takes one value, and was given {times} times.")
        return remaining
