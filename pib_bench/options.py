"""The options that several commands take, each declared once for Python and the command line alike."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pib_bench._util.files import StrPath
from pib_bench._util.keywords import Option, flag
from pib_bench.schema.protocol import Protocol

Patterns = str | Sequence[str] | None
Function = Callable[..., object]


class UsualRate(int):
    """The `rate` that was not given: 0 for a task, and for a table its own. A 0 that is given stays 0."""


MODEL = Option("A Hub id, a local folder, or `lstm`. A folder of that name is `./lstm`.", "ID_OR_DIR")
DATA = Option(
    "A CSV, TSV, JSON, xlsx or Parquet file, a folder or a Hub id. In Python, also a `Dataset` or DataFrame.",
    "FILE_OR_ID",
)
TASKS = Option("Names, globs such as `sva-*`, or suites such as `extended`.", "GLOB", typed=list[str])
_COLUMN = Option("A column that says where the shortcut holds.", "NAME")
_REGEX = Option("The shortcut holds where this is found in the text.", "REGEX")
_FUNCTION = Option("The shortcut holds where this is true of the text, or of a pair's two texts.", typed=None)


def several(option: Option) -> Option:
    return option._replace(
        meaning=f"{option.meaning} You may give several.", typed=option.typed and list[str]
    )


class _Reading(TypedDict, total=False):
    text_column: Annotated[str | None, Option("The column of texts.", "NAME", "text")]
    pair_column: Annotated[str | None, Option("The second text of a pair, such as a hypothesis.", "NAME")]
    label_column: Annotated[str | None, Option("The column of labels.", "NAME", "label")]
    label_separator: Annotated[
        str | None, Option("What stands between several labels in one cell, such as `|`.", "SIGN")
    ]
    exact_labels: Annotated[
        bool,
        flag("A label is a class of its own even if it looks like a slip, or like several labels joined."),
    ]
    minus_one: Annotated[
        str | None, Option("Whether the label -1 is a `class`, or marks a row as `unlabelled`.", "MEANING")
    ]
    encoding: Annotated[str | None, Option("The file's encoding, such as `cp1252`.", "NAME", "utf-8")]
    data_config: Annotated[str | None, Option("The config of a folder or Hub dataset.", "NAME")]
    data_split: Annotated[
        str | None, Option("The dataset's split, by default `train`, or a workbook's sheet.", "NAME")
    ]
    group_column: Annotated[
        str | None, Option("Rows with the same value in this column are related.", "NAME")
    ]
    near_copies: Annotated[
        str,
        Option(
            "`group` takes texts that are nearly the same as related rows, and `apart` does not.",
            "NAME",
            "group",
        ),
    ]
    split_column: Annotated[
        str | None, Option("A column that says train, validation or test for each row.", "NAME")
    ]
    test_data: Annotated[Any, Option("Your own test rows, in a second table like `data`.", "FILE_OR_ID")]


class ReadingOptions(_Reading, total=False):
    """How a user's table is read."""

    positive: Annotated[
        str | float | None,
        Option(
            "The label that the shortcut goes with. By default 1, true or yes, and in `scan` each.", "LABEL"
        ),
    ]


class _Searching(TypedDict, total=False):
    spurious_in: Annotated[
        str | None,
        Option("Search this column alone for `spurious_regex`: one text of a pair, or any other.", "NAME"),
    ]
    spurious_overlap: Annotated[
        bool, flag("The shortcut holds where a pair's second text has no word that the first lacks.")
    ]


class ShortcutOptions(ReadingOptions, _Searching, total=False):
    """How a table is read, and where its shortcut holds."""

    spurious_column: Annotated[str | None, _COLUMN]
    spurious_regex: Annotated[str | None, _REGEX]
    spurious_function: Annotated[Function | None, _FUNCTION]


class _InPlaceOfTasks(TypedDict, total=False):
    data: Annotated[Any, DATA]
    mix: Annotated[
        str | None,
        Option(
            "`data`, the default, keeps the table's own proportions. `paper` drops `t_only` rows.", "NAME"
        ),
    ]


class TableOptions(_InPlaceOfTasks, ShortcutOptions):
    """A table with one shortcut, in place of tasks."""


class _Several(_Searching, total=False):
    spurious_column: Annotated[str | Sequence[str] | None, several(_COLUMN)]
    spurious_regex: Annotated[str | Sequence[str] | None, several(_REGEX)]
    spurious_function: Annotated[Function | Sequence[Function] | None, several(_FUNCTION)]


class SeveralShortcutsOptions(_InPlaceOfTasks, ReadingOptions, _Several):
    """A table with any number of shortcuts, in place of tasks."""


class AnyShortcutsOptions(_Reading, _Several, total=False):
    """A table with any number of shortcuts, each for one label or several, and its challenge sets."""

    positive: Annotated[
        str | float | Sequence[str | float] | None,
        Option(
            "The label that the shortcut goes with, or several. By default, those that it goes with in the "
            "table.",
            "LABEL",
            typed=list[str],
        ),
    ]
    shortcuts: Annotated[
        Any, Option("A result of `scan` or `check`, or its JSON file, whose cues are the shortcuts.", "FILE")
    ]
    pick: Annotated[
        int | Sequence[int] | None,
        Option("Which of those cues, by their numbers in its list.", "N...", typed=list[int]),
    ]
    challenge_data: Annotated[
        Any,
        Option(
            "Further test rows, with any labels and partitions. Give several to score each.",
            "FILE_OR_ID",
            typed=list[str],
        ),
    ]
    edit_column: Annotated[
        str | None,
        Option("A column in which a text and its edit in a challenge set have the same value.", "NAME"),
    ]


class TaskFolderOption(TypedDict, total=False):
    task_dir: Annotated[
        StrPath | None, Option("A folder of your own grammars and task declarations.", "DIR", typed=Path)
    ]


class DeviceOptions(TypedDict, total=False):
    device: Annotated[str, Option("`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.", default="auto")]
    trust_remote_code: Annotated[bool, flag("Run code that comes with the model.")]


class LoadingOptions(DeviceOptions, total=False):
    """How one model is loaded."""

    tokenizer: Annotated[Any, Option("The tokenizer of a model in memory.", typed=None)]
    revision: Annotated[str | None, Option("A branch, tag or commit of the model.")]


class _RandomInit(TypedDict, total=False):
    random_init: Annotated[bool, flag("Use the architecture without its pretrained weights.")]


class _Vectors(_RandomInit, total=False):
    vectors: Annotated[
        StrPath | None,
        Option(
            "Frozen word vectors for `lstm`, such as GloVe's: a file or a Hub repository.", "FILE_OR_REPO"
        ),
    ]


class _Workers(_Vectors, total=False):
    workers: Annotated[
        int | None, Option("Runs at a time. By default, as many as cores, memory and GPUs allow.", typed=int)
    ]


class _Lora(TypedDict, total=False):
    lora: Annotated[bool, flag("Train adapters in place of every weight.")]


class _Precision(TypedDict, total=False):
    precision: Annotated[
        str, Option("`float32`, `bfloat16`, or `auto` for the fastest that is right here.", default="auto")
    ]


class _Running(_Workers, _Lora, _Precision, total=False):
    mode: Annotated[
        str,
        Option(
            "`finetune`, or `prompt` to put the training rows into a language model's context.",
            default="finetune",
        ),
    ]
    executor: Annotated[str, Option("`local`, or `ray` for a Ray cluster.", default="local")]


class ModelOptions(LoadingOptions, _Running):
    """All that can be said of a model. A command takes those that apply to it."""


class _Quiet(TypedDict, total=False):
    quiet: Annotated[
        bool,
        Option(
            "Print no tables and no progress bar. Messages go to the logger `pib_bench` either way.",
            default=False,
            typed=None,
        ),
    ]


class _Saving(_Quiet, total=False):
    save: Annotated[
        bool, Option("False writes no result. The cache is used all the same.", default=True, typed=None)
    ]


class _Protocol(TypedDict, total=False):
    protocol: Annotated[
        StrPath | Protocol,
        Option(
            "`smoke`, `demo`, `quick`, `two-sided`, `standard` or `paper`, with a version as in `quick@2`, "
            "or a TOML file. In Python, also a `Protocol`.",
            "NAME_OR_FILE",
            "quick",
        ),
    ]


class _Seeds(_Protocol, total=False):
    seeds: Annotated[
        int | Iterable[int] | None, Option("Seeds to add to the protocol's own.", "N...", typed=list[int])
    ]


class ScanOptions(ReadingOptions, _Quiet):
    pass


class CheckOptions(LoadingOptions, _Quiet, AnyShortcutsOptions):
    pass


class FixOptions(CheckOptions, _RandomInit, _Lora, _Precision):
    pass


class AuditOptions(TaskFolderOption, SeveralShortcutsOptions):
    pass


class PredictOptions(TaskFolderOption, LoadingOptions, _Workers, _Quiet, TableOptions, total=False):
    tasks: Annotated[Patterns, TASKS]


class _Evaluating(_Seeds, TaskFolderOption, _Running, _Saving, total=False):
    tasks: Annotated[
        Patterns, TASKS._replace(meaning=f"{TASKS.meaning} By default the protocol's, or `paper`.")
    ]
    minutes: Annotated[
        float | None,
        Option(
            "Stop after about this many minutes a model, and report an estimate. "
            "The same command goes on from there.",
            "N",
            typed=float,
        ),
    ]
    learning_rate: Annotated[
        float | None,
        Option("Train at this rate in place of the calibrated one. The entry is not ranked.", typed=float),
    ]
    overwrite: Annotated[bool, flag("Replace an entry that holds other results.")]
    shard: Annotated[str | None, Option("`K/N` does the Kth of N parts, for `merge` to join.", "K/N")]


class EvaluateOptions(_Evaluating, LoadingOptions, TableOptions):
    pass


class EvaluateEachOptions(_Evaluating, DeviceOptions, SeveralShortcutsOptions):
    pass


class _Explaining(TaskFolderOption, LoadingOptions, _RandomInit, _Saving):
    pass


class ExplanationOptions(_Explaining, total=False):
    """What every method of `explain` that writes JSON takes."""

    output: Annotated[
        StrPath | None, Option("The JSON file to write. By default, one in `results/explain/`.", "FILE")
    ]
    figure: Annotated[
        StrPath | None, Option("Also draw a figure, to this `.svg`, `.pdf` or `.png` file.", "FILE")
    ]


class _Training(_Protocol, _Workers, _Lora, total=False):
    learning_rate: Annotated[float | None, Option("By default, that of `evaluate`.", typed=float)]


class _Tuning(_Training, total=False):
    rate: Annotated[
        float,
        Option(
            "The share of counterexamples in training, such as 0.2 for 20%. Unless it is given, a task has "
            "none and a table its own.",
            default=UsualRate(0),
            typed=float,
        ),
    ]
    counterexamples: Annotated[
        int | None,
        Option("Their number, in place of `rate`. That of a rung repeats that rung, in float32.", typed=int),
    ]


class LayersOptions(ExplanationOptions, _Vectors, TableOptions):
    pass


class PerturbOptions(_Tuning, ExplanationOptions):
    pass


class TunedOptions(PerturbOptions, TableOptions):
    """What the methods of `explain` that look at a fine-tuned model take."""


class ReportOptions(_Tuning, _Explaining, TableOptions):
    pass


class PrimeOptions(_Seeds, _Training, _Precision, ExplanationOptions, TableOptions):
    pass
