"""Validate and hold the options that describe a user's table: its location, columns and shortcuts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, Unpack

from pib_bench._util.files import StrPath
from pib_bench._util.keywords import options_of, with_defaults
from pib_bench._util.outputs import Outputs
from pib_bench.config import Patterns, ReadingOptions, SeveralShortcutsOptions, TableOptions
from pib_bench.data.csv_files import DIALECTS
from pib_bench.data.multi_label import label_text
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name

MIXES = ("data", "paper")
_REPEATABLE_OPTIONS = ("spurious_column", "spurious_regex", "spurious_function")
SHORTCUT_OPTIONS = (*_REPEATABLE_OPTIONS, "spurious_overlap", "spurious_in")
_CHOICES = {
    "near_copies": ("group", "apart"),
    "minus_one": ("class", "unlabelled"),
    "quoting": tuple(DIALECTS),
}


class Shortcut(NamedTuple):
    """A shortcut that the user has named.

    Attributes:
        name: Its description, such as `the pattern 'often'`.
        keywords: The `spurious_*` options that define where it holds.
        labels: The labels that it is said to predict. It is empty if they are to be found from the data.
        is_stored: Whether it comes from a stored result, whose labels this table need not have.
    """

    name: str
    keywords: dict[str, Any]
    labels: tuple[str, ...]
    is_stored: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any], positive: object, number: int = 1) -> Self | None:
        """Return the shortcut that some options define, if any. A function is named by its `number`."""
        keywords = {
            name: options[name] for name in SHORTCUT_OPTIONS if options.get(name) not in (None, False)
        }
        if "spurious_regex" in keywords:
            where = f" in {keywords['spurious_in']!r}" if "spurious_in" in keywords else ""
            name = f"the pattern '{keywords['spurious_regex']}'{where}"
        elif "spurious_column" in keywords:
            name = f"the column {keywords['spurious_column']!r}"
        elif "spurious_function" in keywords:
            name = f"function {number}"
        else:
            name = "the overlap of the two texts"
        return cls(name, keywords, tuple(map(label_text, as_list(positive)))) if keywords else None

    @property
    def column(self) -> str | None:
        """The column that flags the shortcut or is searched for it, or None if there is no such column."""
        column: str | None = self.keywords.get("spurious_column", self.keywords.get("spurious_in"))
        return column


@dataclass(frozen=True)
class Source:
    """The options for reading a user's table.

    Attributes:
        options: The user's options, with every default filled in. For `check` and `fix`, which take several
            shortcuts, they define none.
        shortcuts: The shortcuts that the user named.
        positive: The labels that the user named as positive, with a shortcut or without.
    """

    options: TableOptions
    shortcuts: tuple[Shortcut, ...] = ()
    positive: tuple[str, ...] = ()

    def changed(self, **changes: Unpack[TableOptions]) -> Self:
        """Return a copy with some options replaced."""
        return replace(self, options=self.options | changes)

    @property
    def mix(self) -> str:
        """How training sets are drawn: `data` keeps the table's proportions, and `paper` does not.

        The paper's mix does not train on the rows that have the label without the shortcut.
        """
        return self.options["mix"] or "data"

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The name of the column of texts, followed by that of the second texts if the table has pairs."""
        first, second = str(self.options["text_column"]), self.options["pair_column"]
        return (first,) if second is None else (first, second)

    @property
    def label_column(self) -> str:
        """The name of the column of labels."""
        return str(self.options["label_column"])

    @property
    def shortcut_columns(self) -> tuple[str, ...]:
        """The columns that flag a shortcut, or are searched for one."""
        return tuple(shortcut.column for shortcut in self.shortcuts if shortcut.column is not None)

    @property
    def positive_labels(self) -> list[str]:
        """Every label that the user named as positive, or that a stored shortcut predicts."""
        return [*self.positive, *(label for shortcut in self.shortcuts for label in shortcut.labels)]

    def outputs(self, *inputs: object) -> Outputs:
        """Return a checker of output paths that refuses to overwrite this table or the other `inputs`."""
        return Outputs(self.options["data"], self.options["test_data"], *inputs)

    def given(self) -> dict[str, object]:
        """Return the options that differ from their defaults."""
        defaults = options_of(TableOptions)
        return {
            name: value
            for name, value in self.options.items()
            if value is not defaults[name].default
            and not (isinstance(value, str) and value == defaults[name].default)
        }


def as_list(given: Any) -> list[Any]:
    """Return an option's value as a list, whether it is None, a single value, or a list or tuple."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def source_of(
    options: TableOptions, tasks: Patterns = None, task_dir: StrPath | None = None
) -> Source | None:
    """Validate the options of a command that takes either a user's table or benchmark tasks.

    Returns:
        The table's source, or None if the option `data` is absent and so benchmark tasks are meant.

    Raises:
        PibBenchError: Both are given, or an option for tables is given without a table.
    """
    if options["data"] is None:
        if given := Source(with_defaults(TableOptions, options)).given():
            raise PibBenchError(f"{option_name(min(given))} goes with {option_name('data')}.")
        return None
    if tasks or task_dir:
        raise PibBenchError(
            f"{option_name('data')} takes the place of {option_name('tasks')} and {option_name('task_dir')}. "
            "Give one or the other."
        )
    return table_source(options["data"], options)


def table_source(data: object, options: ReadingOptions, needs_shortcut: bool = True) -> Source:
    """Validate the options for a user's table, and return them with their defaults filled in.

    Args:
        data: The table: a path, a Hub id or an object in memory.
        options: The command's options. Those that do not concern the table are ignored.
        needs_shortcut: Whether it is an error if the options define no shortcut.

    Raises:
        PibBenchError: The options are incomplete or contradict each other.
    """
    if data is None:
        raise PibBenchError(f"Name your table with {option_name('data')}.")
    source = Source(with_defaults(TableOptions, {**options, "data": data}))
    _require_valid_reading_options(source)
    _require_one_shortcut(source, needs_shortcut)
    shortcut = Shortcut.of(source.options, source.options["positive"])
    positive = tuple(map(label_text, as_list(source.options["positive"])))
    return replace(source, shortcuts=(shortcut,) if shortcut else (), positive=positive)


def _require_valid_reading_options(source: Source) -> None:
    given = source.given()
    for name, choices in _CHOICES.items():
        if name in given and given[name] not in choices:
            raise PibBenchError(
                f"{option_name(name)} is {', '.join(choices[:-1])} or {choices[-1]}, not {given[name]!r}."
            )
    if source.mix not in MIXES:
        raise PibBenchError(f"Unknown mix '{source.mix}'. Use {' or '.join(MIXES)}.")
    if "split_column" in given and "test_data" in given:
        raise PibBenchError(f"Give either {option_name('split_column')} or {option_name('test_data')}.")
    if given.get("label_separator") == "":
        raise PibBenchError(f"{option_name('label_separator')} is empty. Name a sign, such as |.")
    encoding = str(source.options["encoding"])
    try:
        "".encode(encoding)
    except LookupError as error:
        raise PibBenchError(f"Unknown encoding '{encoding}'. Try cp1252 or utf-16.") from error


def _require_one_shortcut(source: Source, is_needed: bool) -> None:
    """Raise `PibBenchError` unless the options define one whole shortcut, or none if that is allowed."""
    given = {name: value for name, value in source.given().items() if name in SHORTCUT_OPTIONS}
    if "spurious_in" in given and "spurious_regex" not in given:
        raise PibBenchError(
            f"{option_name('spurious_in')} says where to search for {option_name('spurious_regex')}."
        )
    if (is_needed or given) and len(given.keys() - {"spurious_in"}) != 1:
        ways = ["column", "regex", "overlap", *([] if ON_COMMAND_LINE.get() else ["function"])]
        *some, last = (option_name(f"spurious_{way}") for way in ways)
        raise PibBenchError(f"Name the shortcut in one way: {', '.join(some)} or {last}.")
    for name, value in given.items():
        if isinstance(value, list | tuple):
            raise PibBenchError(
                f"{option_name(name)} takes one shortcut here. `evaluate_each` takes several."
            )
    if "spurious_overlap" in given and len(source.text_columns) == 1:
        raise PibBenchError(
            f"{option_name('spurious_overlap')} compares two texts. "
            f"Name the second with {option_name('pair_column')}."
        )


@contextmanager
def naming(shortcut: str) -> Iterator[None]:
    """Prefix any `PibBenchError` raised in this context with the shortcut's name, unless that is empty."""
    try:
        yield
    except PibBenchError as error:
        if not shortcut:
            raise
        raise PibBenchError(f"With the shortcut {shortcut}: {error}") from error


def each_shortcut(options: SeveralShortcutsOptions) -> dict[str, TableOptions]:
    """Split options that may name several shortcuts into one set of options for each shortcut.

    The keys are names such as `regex often`. With one shortcut or none, the only key is the empty string.
    """
    shortcuts: dict[str, dict[str, Any]] = {}
    for keyword in _REPEATABLE_OPTIONS:
        for number, value in enumerate(as_list(options.get(keyword)), start=1):
            name = f"function {number}" if callable(value) else f"{keyword.removeprefix('spurious_')} {value}"
            shortcuts[name] = {keyword: value}
    if options["spurious_overlap"]:
        shortcuts["overlap"] = {"spurious_overlap": True}
    if len(shortcuts) < 2:
        shortcuts = {"": next(iter(shortcuts.values()), {})}
    # `spurious_in` belongs to the regular expressions. Without one it stays, to be refused.
    if any("spurious_regex" in keywords for keywords in shortcuts.values()):
        for keywords in shortcuts.values():
            if "spurious_regex" not in keywords:
                keywords["spurious_in"] = None
    shared = {**options, **dict.fromkeys([*_REPEATABLE_OPTIONS, "spurious_overlap"])}
    return {name: with_defaults(TableOptions, shared | keywords) for name, keywords in shortcuts.items()}
