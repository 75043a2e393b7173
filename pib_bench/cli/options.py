"""The options that commands share. Each is the Python keyword of the same name."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])


class Option(NamedTuple):
    """A flag, if its `kind` is bool. `names` replaces the one that its keyword gives it."""

    kind: Any
    default: Any
    help: str
    metavar: str | None = None
    names: tuple[str, ...] = ()
    panel: str | None = None

    def parameter(self, keyword: str) -> inspect.Parameter:
        names = self.names or (f"--{keyword.replace('_', '-')}",)
        option = typer.Option(*names, metavar=self.metavar, help=self.help, rich_help_panel=self.panel)
        kind = self.kind | None if self.default is None else self.kind
        return inspect.Parameter(
            keyword, inspect.Parameter.KEYWORD_ONLY, default=self.default, annotation=Annotated[kind, option]
        )


def _own(text: str, metavar: str | None = None) -> Option:
    return Option(str if metavar else bool, None if metavar else False, text, metavar, panel="Your own data")


REQUIRED = inspect.Parameter.empty
OWN_DATA = {
    "data": _own("A CSV, TSV, JSON, xlsx or Parquet file, a folder, or a Hub dataset.", "FILE_OR_ID"),
    "spurious_column": _own("A column that says where the shortcut holds.", "NAME"),
    "spurious_regex": _own("The shortcut holds where this is found in the text.", "REGEX"),
    "spurious_in": _own("Search this column alone for the regex: one text of a pair, or any other.", "NAME"),
    "spurious_overlap": _own(
        "The shortcut holds where a pair's second text has no word that the first lacks."
    ),
    "positive": _own("The label that the shortcut goes with. By default 1, true or yes.", "LABEL"),
    "text_column": _own("By default, text.", "NAME"),
    "pair_column": _own("The second text of a pair, such as a hypothesis.", "NAME"),
    "label_column": _own("By default, label.", "NAME"),
    "encoding": _own("The file's encoding, such as cp1252. By default, UTF-8.", "NAME"),
    "data_config": _own("The config of a folder or Hub dataset.", "NAME"),
    "data_split": _own("The dataset's split, by default train, or a workbook's sheet.", "NAME"),
    "group_column": _own("Rows with the same value here stay in one fold.", "NAME"),
    "split_column": _own("A column that says train, validation or test for each row.", "NAME"),
    "test_data": _own("Your own test rows, in a second table.", "FILE_OR_ID"),
}
MIX = {"mix": _own("data, the default, keeps the table's own proportions. paper drops t_only rows.", "NAME")}
SEVERAL_SHORTCUTS = {
    name: OWN_DATA[name]._replace(kind=list[str], help=f"{OWN_DATA[name].help} Repeat it to test several.")
    for name in ("spurious_column", "spurious_regex")
}
SHARED = {
    "model": Option(str, REQUIRED, "A Hugging Face model id, a local folder, or lstm.", "ID_OR_DIR"),
    "revision": Option(str, None, "A branch, tag or commit of the model."),
    "protocol": Option(
        str,
        "quick",
        "smoke, demo, quick, standard or paper, with a version as in quick@1, or a TOML file.",
        "NAME_OR_FILE",
    ),
    "tasks": Option(
        list[str],
        None,
        "Task names, globs such as 'sva-*', or suites such as extended. Repeat it, or use commas.",
        "GLOB",
    ),
    "task_dir": Option(Path, None, "A folder of your own grammars and task declarations.", "DIR"),
    "overwrite": Option(bool, False, "Replace an output that holds other results."),
    "device": Option(str, "auto", "auto, cpu, cuda, cuda:N or mps."),
    "workers": Option(int, None, "Runs at a time. By default, as many as cores, memory and GPUs allow."),
    "random_init": Option(bool, False, "Use the architecture without its pretrained weights."),
    "trust_remote_code": Option(bool, False, "Run code that comes with the model."),
    "vectors": Option(str, None, "Frozen word vectors, such as GloVe, for --model lstm.", "FILE_OR_REPO"),
    "seeds": Option(list[int], None, "Add seeds to the protocol's own, as in --seeds 2 3.", "N..."),
    "precision": Option(str, "auto", "auto, float32 or bfloat16."),
    "lora": Option(bool, False, "Train adapters in place of every weight."),
}


def with_options(shared: str, **own: Option) -> Callable[[Command], Command]:
    """Show Typer some options in place of a command's `**options`: the shared ones named, then its own."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        options = {name: own.get(name) or SHARED[name] for name in shared.split()} | own
        parameters = [found for found in signature.parameters.values() if found.kind != found.VAR_KEYWORD]
        parameters += [option.parameter(name) for name, option in options.items()]
        vars(command)["__signature__"] = signature.replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate
