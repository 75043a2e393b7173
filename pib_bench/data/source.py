"""Validate and hold the options that describe a user's table: its location, columns and shortcuts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

from pib_bench._util.files import StrPath
from pib_bench._util.keywords import options_of, with_defaults
from pib_bench._util.outputs import Outputs
from pib_bench.config import Patterns, ReadingOptions, SeveralShortcutsOptions, TableOptions
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name
from pib_bench.results.user_table import TableInfo
from pib_bench.tasks.task import Task

MIXES = ("data", "paper")
_NAMED_SHORTCUTS = ("spurious_column", "spurious_regex", "spurious_function")


@dataclass(frozen=True)
class Source:
    """The options for reading a user's table.

    Attributes:
        options: The user's options, with every default filled in. They define at most one shortcut.
        other_columns: Extra columns to read, after the text, label and shortcut columns.
        several: If several shortcuts are named, a source for each. `options` then defines none, and
            `other_columns` includes the columns that they need.
    """

    options: TableOptions
    other_columns: tuple[str, ...] = ()
    several: tuple["Source", ...] = ()

    @property
    def shortcuts(self) -> tuple["Source", ...]:
        """A source for each shortcut: those in `several`, or else just this one."""
        return self.several or (self,)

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
    def text_columns(self) -> int:
        """The number of text columns: 2 for text pairs, and otherwise 1."""
        return 1 if self.options["pair_column"] is None else 2

    @property
    def label_column(self) -> str:
        """The name of the column of labels."""
        return self.columns[self.text_columns]

    @property
    def mark_column(self) -> str | None:
        """The column that flags the shortcut or is searched for it, or None if there is no such column."""
        marked = self.options["spurious_column"]
        return self.options["spurious_in"] if marked is None else marked

    @property
    def columns(self) -> list[str]:
        """The columns to read, in order: the texts, the label, any shortcut column, and `other_columns`."""
        options = self.options
        named = (options["text_column"], options["pair_column"], options["label_column"], self.mark_column)
        return [*(name for name in named if name is not None), *self.other_columns]

    def outputs(self, *inputs: object) -> Outputs:
        """Return a checker of output paths that refuses to overwrite this table or the other `inputs`."""
        return Outputs(self.options["data"], self.options["test_data"], *inputs)

    @property
    def names_shortcut(self) -> bool:
        """Whether the options define a shortcut, through any option that starts with `spurious_`."""
        return any(name.startswith("spurious_") for name in self.given())

    def given(self) -> dict[str, object]:
        """Return the options that differ from their defaults."""
        defaults = options_of(TableOptions)
        return {
            name: value
            for name, value in self.options.items()
            if value is not defaults[name].default
            and not (isinstance(value, str) and value == defaults[name].default)
        }


class OwnTask(Task):
    """A user's table, presented as a benchmark task.

    A task's name seeds the sampling of its rows. It is fixed here, so that renaming a file changes no result.
    """

    name = "own-data"
    target, spurious = "the label is the positive one", "the shortcut holds"
    own_data = True

    def __init__(self, t_only_rows: int, table: TableInfo | None = None) -> None:
        self._t_only_rows, self.table = t_only_rows, table

    @property
    def has_t_only(self) -> bool:
        """Whether any row has the positive label without the shortcut."""
        return self._t_only_rows > 0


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
    given = source.given()
    if "spurious_in" in given and "spurious_regex" not in given:
        raise PibBenchError(
            f"{option_name('spurious_in')} says where to search for {option_name('spurious_regex')}."
        )
    if (needs_shortcut or source.names_shortcut) and sum(
        name.startswith("spurious_") for name in given.keys() - {"spurious_in"}
    ) != 1:
        ways = ["column", "regex", "overlap", *([] if ON_COMMAND_LINE.get() else ["function"])]
        *some, last = (option_name(f"spurious_{way}") for way in ways)
        raise PibBenchError(f"Name the shortcut in one way: {', '.join(some)} or {last}.")
    if several := [name for name in _NAMED_SHORTCUTS if isinstance(given.get(name), list | tuple)]:
        raise PibBenchError(
            f"{option_name(several[0])} takes one shortcut here. `evaluate_each` takes several."
        )
    if source.mix not in MIXES:
        raise PibBenchError(f"Unknown mix '{source.mix}'. Use {' or '.join(MIXES)}.")
    if source.options["split_column"] is not None and source.options["test_data"] is not None:
        raise PibBenchError(f"Give either {option_name('split_column')} or {option_name('test_data')}.")
    if source.options["spurious_overlap"] and source.options["pair_column"] is None:
        raise PibBenchError(
            f"{option_name('spurious_overlap')} compares two texts. "
            f"Name the second with {option_name('pair_column')}."
        )
    return source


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
    chosen: dict[str, dict[str, Any]] = {}
    for keyword in _NAMED_SHORTCUTS:
        given = options.get(keyword)
        values = given if isinstance(given, list | tuple) else [] if given is None else [given]
        for number, value in enumerate(values, start=1):
            name = f"function {number}" if callable(value) else f"{keyword.removeprefix('spurious_')} {value}"
            chosen[name] = {keyword: value}
    if options["spurious_overlap"]:
        chosen["overlap"] = {"spurious_overlap": True}
    if len(chosen) < 2:
        chosen = {"": next(iter(chosen.values()), {})}
    plain = {**options, **dict.fromkeys([*_NAMED_SHORTCUTS, "spurious_overlap"])}
    if any("spurious_regex" in one for one in chosen.values()):
        chosen = {
            name: one if "spurious_regex" in one else one | {"spurious_in": None}
            for name, one in chosen.items()
        }
    return {name: with_defaults(TableOptions, plain | one) for name, one in chosen.items()}
