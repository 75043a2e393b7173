"""The options of the commands that have many, each declared once for Python and the command line.

An option is a `TypedDict` field annotated with an `Option`, which holds its help text and default.
`takes_options` turns the fields into a function's keywords, and `cli.parsing.with_options` into flags.
The groups that several commands share come first, and then the options of each command. Named
arguments, such as those of `compare` and `report`, are declared in `api/`, and their flags in `cli/`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pib_bench._util.files import StrPath
from pib_bench._util.keywords import Option, flag, options_of
from pib_bench.results.protocol import Protocol

# Task names, globs or suite names.
Patterns = str | Sequence[str] | None
Function = Callable[..., object]


class DefaultRate(int):
    """Marks a `rate` that the user did not give, to tell it from an explicit 0.

    A user's table then keeps its own fraction of counterexamples. A benchmark task, or a table under the mix
    `paper`, is trained on with none.
    """


def repeatable(option: Option) -> Option:
    """Return a copy of an option that accepts several values."""
    cli_type = None if option.cli_type is None else list[str]
    return option._replace(help=f"{option.help} You may give several.", cli_type=cli_type)


# Options that more than one of the classes below contains, or that are also positional arguments in Python.

MODEL = Option("A Hub id, a local folder, or `lstm`. Write `./lstm` for a folder of that name.", "ID_OR_DIR")
DATA = Option(
    "A CSV, TSV, JSON, xlsx or Parquet file, a folder or a Hub id. In Python, also a `Dataset` or DataFrame.",
    "FILE_OR_ID",
)
TASKS = Option("Task names, globs such as `sva-*`, or suites such as `extended`.", "GLOB", cli_type=list[str])
TASK_DIR = Option("A folder of your own grammars and task declarations.", "DIR", cli_type=Path)
OVERWRITE_ENTRY = flag("Replace the output entry, instead of adding to it or refusing it.")
_SPURIOUS_COLUMN = Option("A column that marks the rows that have the shortcut.", "NAME")
_SPURIOUS_REGEX = Option("A row has the shortcut if its text matches this regular expression.", "REGEX")
_SPURIOUS_FUNCTION = Option(
    "A row has the shortcut if this function is true of its text, or of a pair's two texts.", cli_type=None
)

_Data = Annotated[Any, DATA]
_TaskDir = Annotated[StrPath | None, TASK_DIR]
_Mix = Annotated[
    str | None,
    Option(
        "How training sets are drawn from your table. `data`, the default, keeps its proportions. "
        "`paper` drops the rows that have the label without the shortcut (`t_only`).",
        "NAME",
    ),
]
_Positive = Annotated[
    str | float | None,
    Option(
        "The label that the shortcut predicts. Of two labels, the default is 1, true or yes, or else the one "
        "that is more common with the shortcut. `scan` tries each label.",
        "LABEL",
    ),
]
_SpuriousColumns = Annotated[str | Sequence[str] | None, repeatable(_SPURIOUS_COLUMN)]
_SpuriousRegexes = Annotated[str | Sequence[str] | None, repeatable(_SPURIOUS_REGEX)]
_SpuriousFunctions = Annotated[Function | Sequence[Function] | None, repeatable(_SPURIOUS_FUNCTION)]
_SpuriousIn = Annotated[
    str | None, Option("Search only this column for `spurious_regex`. It need not be a text column.", "NAME")
]
_SpuriousOverlap = Annotated[
    bool, flag("A pair has the shortcut if every word of its second text is also in the first.")
]
_RandomInit = Annotated[bool, flag("Use the architecture with random weights, not the pretrained ones.")]
_Vectors = Annotated[
    StrPath | None,
    Option("Frozen word vectors for `lstm`, such as GloVe's: a file or a Hub repository.", "FILE_OR_REPO"),
]
_Workers = Annotated[
    int | None,
    Option(
        "The number of parallel runs. By default, what the cores, memory and GPUs allow.", "N", cli_type=int
    ),
]
_Lora = Annotated[bool, flag("Train LoRA adapters instead of all the parameters.")]
_Precision = Annotated[
    str,
    Option(
        "`float32`, `bfloat16`, or `auto`, for bfloat16 where that is known to be faster and accurate.",
        "NAME",
        "auto",
    ),
]
_Protocol = Annotated[
    StrPath | Protocol,
    Option(
        "The runs to do and their hyperparameters: `smoke`, `demo`, `quick`, `two-sided`, `standard` or "
        "`paper`, optionally with a version as in `quick@2`, or a TOML file. In Python, also a `Protocol`.",
        "NAME_OR_FILE",
        "quick",
    ),
]
_Seeds = Annotated[
    int | Iterable[int] | None,
    Option("Seeds to run in addition to the protocol's.", "N...", cli_type=list[int]),
]
_Quiet = Annotated[
    bool,
    Option(
        "Print no tables and no progress bar. Warnings still go to the logger `pib_bench`.",
        default=False,
        cli_type=None,
    ),
]
_Save = Annotated[
    bool,
    Option("If False, write no result file. Finished runs are still cached.", default=True, cli_type=None),
]
_JsonOutput = Annotated[StrPath | None, Option("Also write the result to this JSON file.", "FILE")]
_Columns = str | Sequence[str] | None
_IgnoredColumns = Annotated[
    _Columns, repeatable(Option("A column whose values are not to be tested as cues.", "NAME"))
]
_LabelMap = Annotated[
    Mapping[Any, Any] | None,
    Option(
        "Your label for each of the model's. By default, they are matched by name or else by number. "
        "On the command line, repeat it as in `LABEL_0=ham`. In Python, it is a dict, in which None marks "
        "a label that your table lacks.",
        "ITS=YOURS",
        cli_type=list[str],
    ),
]


class ReadingOptions(TypedDict, total=False):
    """How a user's table is read."""

    text_column: Annotated[str | None, Option("The column of texts.", "NAME", "text")]
    pair_column: Annotated[str | None, Option("The second text of a pair, such as a hypothesis.", "NAME")]
    label_column: Annotated[str | None, Option("The column of labels.", "NAME", "label")]
    label_separator: Annotated[
        str | None, Option("The separator between several labels in one cell, such as `|`.", "SIGN")
    ]
    exact_labels: Annotated[
        bool, flag("Take each spelling of a label as its own class, even `N/A`, or `0117` beside `117`.")
    ]
    unlabelled: Annotated[
        str | float | Sequence[str | float] | None,
        repeatable(Option("A value that means that a row has no label, such as `N/A`.", "LABEL")),
    ]
    minus_one: Annotated[
        str | None, Option("Whether the label -1 is a `class`, or marks a row as `unlabelled`.", "MEANING")
    ]
    encoding: Annotated[str | None, Option("The file's encoding, such as `cp1252`.", "NAME", "utf-8")]
    quoting: Annotated[
        str | None,
        Option(
            "How a CSV or TSV file quotes its cells: `standard`, `backslash` or `none`. Name it if a file is "
            "refused as ambiguous.",
            "STYLE",
        ),
    ]
    data_config: Annotated[str | None, Option("The config of a folder or Hub dataset.", "NAME")]
    data_split: Annotated[
        str | None, Option("The dataset's split, by default `train`, or a workbook's sheet.", "NAME")
    ]
    group_column: Annotated[
        str | None,
        Option("Rows with the same value in this column are related, and stay in the same split.", "NAME"),
    ]
    near_copies: Annotated[
        str,
        Option("`group` treats near-duplicate texts as related rows, and `apart` does not.", "NAME", "group"),
    ]
    split_column: Annotated[
        str | None, Option("A column that says train, validation or test for each row.", "NAME")
    ]
    test_data: Annotated[Any, Option("Your test split, in a second table like `data`.", "FILE_OR_ID")]


class TableOptions(ReadingOptions, total=False):
    """A user's table with one shortcut, for a command that otherwise runs on benchmark tasks."""

    data: _Data
    mix: _Mix
    positive: _Positive
    spurious_column: Annotated[str | None, _SPURIOUS_COLUMN]
    spurious_regex: Annotated[str | None, _SPURIOUS_REGEX]
    spurious_function: Annotated[Function | None, _SPURIOUS_FUNCTION]
    spurious_in: _SpuriousIn
    spurious_overlap: _SpuriousOverlap


class SeveralShortcutsOptions(ReadingOptions, total=False):
    """Like `TableOptions`, for a command that runs once for each of several shortcuts."""

    data: _Data
    mix: _Mix
    positive: _Positive
    spurious_column: _SpuriousColumns
    spurious_regex: _SpuriousRegexes
    spurious_function: _SpuriousFunctions
    spurious_in: _SpuriousIn
    spurious_overlap: _SpuriousOverlap


class LoadingOptions(TypedDict, total=False):
    """How a model is loaded."""

    revision: Annotated[str | None, Option("A branch, tag or commit of the model.", "NAME")]
    tokenizer: Annotated[Any, Option("The tokenizer of a model in memory.", cli_type=None)]
    device: Annotated[str, Option("`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.", "NAME", "auto")]
    trust_remote_code: Annotated[bool, flag("Run the custom code that comes with the model.")]


class ModelOptions(LoadingOptions, total=False):
    """How a model is loaded, and how and where it is trained."""

    random_init: _RandomInit
    vectors: _Vectors
    lora: _Lora
    precision: _Precision
    mode: Annotated[
        str,
        Option("`finetune`, or the experimental `prompt` for in-context learning.", "NAME", "finetune"),
    ]
    workers: _Workers
    executor: Annotated[str, Option("`local`, or `ray` for a Ray cluster.", "NAME", "local")]


class BenchmarkOptions(ModelOptions, total=False):
    """What `evaluate` and `evaluate_each` take, apart from the options of a user's table."""

    protocol: _Protocol
    seeds: _Seeds
    tasks: Annotated[
        Patterns,
        TASKS._replace(help=f"{TASKS.help} By default the protocol's, or else `paper` and your own."),
    ]
    task_dir: _TaskDir
    learning_rate: Annotated[
        float | None,
        Option(
            "Train at this learning rate instead of the calibrated one. The entry is then not ranked.",
            "RATE",
            cli_type=float,
        ),
    ]
    train_rows: Annotated[
        int | None,
        Option(
            "Train on this many rows, such as 32 for a prompt. The entry is then not ranked.", "N", None, int
        ),
    ]
    test_rows: Annotated[
        int | None,
        Option(
            "Test on this many rows of each kind of counterexample. The entry is then not ranked.",
            "N",
            cli_type=int,
        ),
    ]
    minutes: Annotated[
        float | None,
        Option(
            "Stop each evaluation after about this many minutes, with an estimate if four tasks have their "
            "counts. The same command resumes from there.",
            "N",
            cli_type=float,
        ),
    ]
    shard: Annotated[
        str | None, Option("Run only the Kth of N parts, given as `K/N`, for `merge` to join.", "K/N")
    ]
    overwrite: Annotated[bool, OVERWRITE_ENTRY]
    save: _Save
    quiet: _Quiet


class EvaluateOptions(BenchmarkOptions, TableOptions, total=False):
    """The options of `evaluate`."""

    name: Annotated[
        str | None, Option("What to call an estimator in the results. By default, its class's name.", "NAME")
    ]
    predictions: Annotated[
        StrPath | None,
        Option(
            "Write every test sentence, with its label and each fine-tuned model's prediction, to this CSV "
            "or JSONL file.",
            "FILE",
        ),
    ]


class EvaluateEachOptions(BenchmarkOptions, SeveralShortcutsOptions):
    """The options of `evaluate_each`."""


# Its models are named, not held in memory, and it has its own argument `revisions`.
EVALUATE_EACH_OPTIONS = options_of(EvaluateEachOptions, without=["tokenizer", "revision"])


class PredictOptions(LoadingOptions, TableOptions, total=False):
    """The options of `predict`."""

    tasks: Annotated[Patterns, TASKS]
    task_dir: _TaskDir
    random_init: _RandomInit
    vectors: _Vectors
    workers: _Workers
    anchor: Annotated[
        Any,
        Option(
            "The result of `check`, or its JSON file, for this model trained on this table. "
            "The forecast starts from those measured errors, which makes it much more accurate.",
            "FILE",
        ),
    ]
    pool: Annotated[Any, Option("Unlabelled texts, in a table like `data`.", "FILE_OR_ID")]
    to_label: Annotated[
        StrPath | None, Option("Write the rows of the pool to label next to this CSV or JSONL file.", "FILE")
    ]
    label_rows: Annotated[int, Option("The number of rows to write to `to_label`.", "N", 100, int)]
    output: _JsonOutput
    quiet: _Quiet


class AuditOptions(SeveralShortcutsOptions, total=False):
    """The options of `audit`."""

    task_dir: _TaskDir
    export: Annotated[
        StrPath | None,
        Option("Write your rows with their partition and split to this new CSV or JSONL file.", "FILE"),
    ]


class ScanOptions(ReadingOptions, total=False):
    """The options of `scan`."""

    positive: _Positive
    ignore_column: _IgnoredColumns
    top: Annotated[int, Option("The maximum number of candidates to list.", "N", 10, int)]
    output: _JsonOutput
    quiet: _Quiet


class ClassifierOptions(LoadingOptions, ReadingOptions, total=False):
    """What `check` and `fix` share: a classifier, a table, its shortcuts and any challenge sets."""

    label_map: _LabelMap
    positive: Annotated[
        str | float | Sequence[str | float] | None,
        Option(
            "The label or labels that the shortcut predicts, and for which precision and recall are given. "
            "By default, a shortcut's labels are inferred from the data.",
            "LABEL",
            cli_type=list[str],
        ),
    ]
    spurious_column: _SpuriousColumns
    spurious_regex: _SpuriousRegexes
    spurious_function: _SpuriousFunctions
    spurious_in: _SpuriousIn
    spurious_overlap: _SpuriousOverlap
    shortcuts: Annotated[
        Any,
        Option(
            "Take the shortcuts from the cues that `scan` or `check` listed: a result, or its JSON file.",
            "FILE",
        ),
    ]
    pick: Annotated[
        int | Sequence[int] | None,
        Option(
            "Which of that result's cues to take, by their numbers in its list.", "N...", cli_type=list[int]
        ),
    ]
    challenge_data: Annotated[
        Any,
        Option(
            "A challenge set: further test rows that are scored separately. You may give several.",
            "FILE_OR_ID",
            cli_type=list[str],
        ),
    ]
    challenge_text_column: Annotated[
        _Columns,
        Option(
            "The challenge sets' column of texts, if it has another name. Give one, or one for each set.",
            "NAME",
            cli_type=list[str],
        ),
    ]
    challenge_pair_column: Annotated[
        _Columns, Option("Likewise, their column of second texts.", "NAME", cli_type=list[str])
    ]
    challenge_label_column: Annotated[
        _Columns, Option("Likewise, their column of labels.", "NAME", cli_type=list[str])
    ]
    challenge_label_map: Annotated[
        Mapping[Any, Any] | None,
        Option(
            "Your label for each of the challenge sets', if they have other names. On the command line, "
            "repeat it as in `hateful=toxic`. In Python, it is a dict.",
            "ITS=YOURS",
            cli_type=list[str],
        ),
    ]
    by: Annotated[
        _Columns,
        repeatable(Option("Break the metrics down by this column of the table or a challenge set.", "NAME")),
    ]
    edit_column: Annotated[
        str | None,
        Option(
            "A column in which a text and its edited copy in a challenge set have the same value.", "NAME"
        ),
    ]
    quiet: _Quiet


class CheckOptions(ClassifierOptions, total=False):
    """The options of `check`."""

    prediction_column: Annotated[
        str | None, Option("A column of predicted labels, in place of a model.", "NAME")
    ]
    score_column: Annotated[
        str | None,
        Option(
            "A column with the probability of the `positive` label. It gives ROC AUC and, without "
            "`prediction_column`, the predictions.",
            "NAME",
        ),
    ]
    threshold: Annotated[
        float | None,
        Option(
            "A score of at least this counts as a positive prediction. By default, 0.5.",
            "NUMBER",
            cli_type=float,
        ),
    ]
    ignore_column: _IgnoredColumns
    top: Annotated[
        int, Option("The maximum number of findings to list, if you name no shortcut.", "N", 10, int)
    ]
    fail_under: Annotated[
        float | None,
        Option(
            "An accuracy, such as 0.8. If a group's accuracy is significantly lower, the result lists it in "
            "`failed`, and the command exits with status 3.",
            "FRACTION",
            cli_type=float,
        ),
    ]
    output: _JsonOutput
    wrong_rows: Annotated[
        StrPath | None, Option("Also write the misclassified rows to this CSV file.", "FILE")
    ]
    predictions: Annotated[
        StrPath | None,
        Option("Also write each checked row with its prediction to this CSV or JSONL file.", "FILE"),
    ]


class FixOptions(ClassifierOptions, total=False):
    """The options of `fix`."""

    reduce: Annotated[
        str,
        Option(
            "The harm to reduce: errors in the `worst-group`, or the gap between rows with and without the "
            "shortcut in `false-positives` or `false-negatives`.",
            "HARM",
            "worst-group",
        ),
    ]
    methods: Annotated[
        str | Sequence[str] | None,
        Option(
            "The training methods to choose among, separated by commas: `plain` (ordinary fine-tuning), "
            "`control` (the same, with tuned decision thresholds), `offset` (logit adjustment), `distill` "
            "(distillation of scores that are shifted by group), `edit` (data augmentation), `balanced` "
            "(group-balanced sampling) and `last_layer` (last-layer retraining, DFR). By default, the first "
            "three, and `distill` too for your own classifier or a gap in one kind of error. Use `edit` only "
            "if adding or removing the shortcut's word never changes a label.",
            "NAMES",
            cli_type=list[str],
        ),
    ]
    max_loss: Annotated[
        float,
        Option(
            "The most overall accuracy to give up against your own classifier, or else `plain`, such as 0.02 "
            "for 2 points. The validation split must show that with 95% confidence.",
            "FRACTION",
            0.05,
            float,
        ),
    ]
    passes: Annotated[
        int | None,
        Option(
            "The number of epochs. By default, training stops early on the validation split.", "N", None, int
        ),
    ]
    learning_rate: Annotated[float, Option("The peak learning rate.", "RATE", 5e-5, float)]
    seed: Annotated[
        int,
        Option(
            "Seeds the new head, dropout, and the sample and order of rows, but not the splits.", "N", 1, int
        ),
    ]
    train_rows: Annotated[
        int | None, Option("Train on a stratified sample of at most this many rows.", "N", cli_type=int)
    ]
    random_init: _RandomInit
    lora: _Lora
    precision: _Precision
    dry_run: Annotated[bool, flag("Show the plan and its estimated time, and train nothing.")]
    output: Annotated[
        StrPath | None,
        Option(
            "The folder for the chosen model, which `transformers.pipeline` loads, and `fix.json`.", "DIR"
        ),
    ]
    overwrite: Annotated[bool, flag("Replace the model in a folder that is not empty. Its other files stay.")]
    balanced_table: Annotated[
        StrPath | None,
        Option(
            "Also write the training rows, oversampled until balanced, to this CSV or JSONL file.", "FILE"
        ),
    ]
    predictions: Annotated[
        StrPath | None,
        Option("Also write each test row with each method's prediction to this CSV or JSONL file.", "FILE"),
    ]


class ExplainOptions(LoadingOptions, total=False):
    """The options of an `explain` method that needs no fine-tuning."""

    task_dir: _TaskDir
    random_init: _RandomInit
    output: Annotated[
        StrPath | None, Option("The JSON file to write. By default, one in `results/explain/`.", "FILE")
    ]
    figure: Annotated[
        StrPath | None, Option("Also draw a figure to this `.svg`, `.pdf` or `.png` file.", "FILE")
    ]
    save: _Save
    quiet: _Quiet


class TunedOptions(ExplainOptions, TableOptions, total=False):
    """The options of an `explain` method that first fine-tunes the model."""

    vectors: _Vectors
    protocol: _Protocol
    workers: _Workers
    lora: _Lora
    learning_rate: Annotated[
        float | None,
        Option("The learning rate. By default, the one that `evaluate` calibrates.", "RATE", cli_type=float),
    ]
    rate: Annotated[
        float,
        Option(
            "The fraction of training rows that are counterexamples, such as 0.2. By default, a task has "
            "none, and a table keeps its own unless `mix` is `paper`.",
            "FRACTION",
            DefaultRate(0),
            float,
        ),
    ]
    counterexamples: Annotated[
        int | None,
        Option(
            "The number of counterexamples, in place of `rate`. With the number of one of `evaluate`'s "
            "rungs, this repeats that run in float32.",
            "N",
            cli_type=int,
        ),
    ]


class PrimeOptions(TunedOptions, total=False):
    """The options of `explain prime`."""

    seeds: _Seeds
    precision: _Precision


# These `explain` methods take only some of their class's options.
LAYERS_OPTIONS = options_of(
    TunedOptions, without=["protocol", "workers", "lora", "learning_rate", "rate", "counterexamples"]
)
PERTURB_OPTIONS = options_of(TunedOptions, without=options_of(TableOptions)) | {
    "data": Option("Refused, because only a task's grammar can perturb a sentence.", cli_type=None)
}
PRIME_OPTIONS = options_of(PrimeOptions, without=["rate", "counterexamples"])
REPORT_OPTIONS = options_of(TunedOptions, without=["figure"]) | {
    "output": Option("The HTML page to write. By default, one in `results/explain/`.", "FILE")
}
