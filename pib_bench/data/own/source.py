"""What a user says about their data."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

from pib_bench.data.task import Task
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option
from pib_bench.schema.own_table import TableInfo

MIXES = ("data", "paper")
_NAMED_SHORTCUTS = ("spurious_column", "spurious_regex", "spurious_function")
MAX_FILE_BYTES = 10**9
MAX_ROWS = 1_000_000
MAX_TEXT_CHARACTERS = 100_000


@dataclass(frozen=True)
class Source:
    """The data options. `other_columns` is none of them: a command sets it, to read more of the table."""

    data: Any
    text_column: str = "text"
    pair_column: str | None = None
    label_column: str = "label"
    positive: str | float | None = None
    spurious_column: str | None = None
    spurious_regex: str | None = None
    spurious_in: str | None = None
    spurious_overlap: bool = False
    spurious_function: Callable[..., object] | None = None
    encoding: str = "utf-8"
    data_config: str | None = None
    data_split: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    test_data: Any = None
    mix: str = "data"
    other_columns: tuple[str, ...] = ()

    @property
    def text_columns(self) -> int:
        return 1 if self.pair_column is None else 2

    @property
    def mark_column(self) -> str | None:
        """The column that marks the shortcut, or is searched for it."""
        return self.spurious_in if self.spurious_column is None else self.spurious_column

    @property
    def columns(self) -> list[str]:
        named = (self.text_column, self.pair_column, self.label_column, self.mark_column)
        return [*(name for name in named if name is not None), *self.other_columns]


class OwnTask(Task):
    """A user's table. The name seeds every draw of rows, so it is the same whatever the file is called."""

    name = "own-data"
    target, spurious = "the label is the positive one", "the shortcut holds"
    own_data = True

    def __init__(self, t_only_rows: int, table: TableInfo | None = None) -> None:
        self._t_only_rows, self.table = t_only_rows, table

    @property
    def has_t_only(self) -> bool:
        return self._t_only_rows > 0


def source_of(keywords: Mapping[str, Any], needs_shortcut: bool = True) -> Source | None:
    """Pick the data options out of a public function's keywords. None where built-in tasks are meant."""
    options = {field.name: keywords.get(field.name) for field in fields(Source)}
    # False is a label, but for a flag it means that the flag was not given.
    given: dict[str, Any] = {
        name: value
        for name, value in options.items()
        if value is not None and (value is not False or name == "positive")
    }
    if "data" not in given:
        if given:
            raise PibBenchError(f"{option(min(given))} goes with {option('data')}.")
        return None
    if keywords.get("tasks") or keywords.get("task_dir"):
        raise PibBenchError(
            f"{option('data')} takes the place of {option('tasks')} and {option('task_dir')}. "
            "Give one or the other."
        )
    if "spurious_in" in given and "spurious_regex" not in given:
        raise PibBenchError(f"{option('spurious_in')} says where to search for {option('spurious_regex')}.")
    if needs_shortcut and sum(name.startswith("spurious_") for name in given.keys() - {"spurious_in"}) != 1:
        ways = ["column", "regex", "overlap", *([] if ON_COMMAND_LINE.get() else ["function"])]
        *some, last = (option(f"spurious_{way}") for way in ways)
        raise PibBenchError(f"Name the shortcut in one way: {', '.join(some)} or {last}.")
    if several := [name for name in _NAMED_SHORTCUTS if isinstance(given.get(name), list | tuple)]:
        raise PibBenchError(f"{option(several[0])} takes one shortcut here. `evaluate_each` takes several.")
    source = Source(**given)
    if source.mix not in MIXES:
        raise PibBenchError(f"Unknown mix '{source.mix}'. Use {' or '.join(MIXES)}.")
    if source.split_column is not None and source.test_data is not None:
        raise PibBenchError(f"Give either {option('split_column')} or {option('test_data')}.")
    if source.spurious_overlap and source.pair_column is None:
        raise PibBenchError(
            f"{option('spurious_overlap')} compares two texts. Name the second with {option('pair_column')}."
        )
    return source


@contextmanager
def naming(shortcut: str) -> Iterator[None]:
    """Say in a refusal which of several shortcuts it is about."""
    try:
        yield
    except PibBenchError as error:
        if not shortcut:
            raise
        raise PibBenchError(f"With the shortcut {shortcut}: {error}") from error


def each_shortcut(keywords: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the keywords for each shortcut that they name, by its name. A single one has no name."""
    chosen: dict[str, dict[str, Any]] = {}
    for keyword in _NAMED_SHORTCUTS:
        given = keywords.get(keyword)
        values = given if isinstance(given, list | tuple) else [] if given is None else [given]
        for number, value in enumerate(values, start=1):
            name = f"function {number}" if callable(value) else f"{keyword.removeprefix('spurious_')} {value}"
            chosen[name] = {keyword: value}
    if keywords.get("spurious_overlap"):
        chosen["overlap"] = {"spurious_overlap": True}
    plain = {**keywords, **dict.fromkeys(_NAMED_SHORTCUTS), "spurious_overlap": False}
    if len(chosen) < 2:
        return {"": plain | next(iter(chosen.values()), {})}
    searches = any("spurious_regex" in one for one in chosen.values())
    return {
        name: plain | one | ({"spurious_in": None} if searches and "spurious_regex" not in one else {})
        for name, one in chosen.items()
    }
