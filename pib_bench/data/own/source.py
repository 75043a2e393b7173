"""What a user says about their data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypedDict

from pib_bench.errors import PibBenchError, require_keywords

MAX_FILE_BYTES = 10**9
MAX_ROWS = 1_000_000
MAX_TEXT_CHARACTERS = 100_000
# A pair is one text with this between its halves. Reading a text takes it out.
PAIR_SEPARATOR = "\x1f"


class DataOptions(TypedDict, total=False):
    """The keyword arguments that `evaluate`, `predict` and `audit` share. `Source` has their defaults."""

    data: Any
    text_column: str | None
    pair_column: str | None
    label_column: str | None
    positive: str | float | None
    spurious_column: str | None
    spurious_regex: str | None
    spurious_overlap: bool
    spurious_function: Callable[..., object] | None
    encoding: str | None
    data_config: str | None
    data_split: str | None


@dataclass(frozen=True)
class Source:
    data: Any
    text_column: str = "text"
    pair_column: str | None = None
    label_column: str = "label"
    positive: str | float | None = None
    spurious_column: str | None = None
    spurious_regex: str | None = None
    spurious_overlap: bool = False
    spurious_function: Callable[..., object] | None = None
    encoding: str = "utf-8"
    data_config: str | None = None
    data_split: str | None = None

    @property
    def columns(self) -> list[str]:
        named = (self.text_column, self.pair_column, self.label_column, self.spurious_column)
        return [name for name in named if name is not None]


@dataclass(frozen=True)
class OwnTask:
    """The name seeds every draw of rows, so it is the same whatever the file is called."""

    name: ClassVar[str] = "own-data"
    synthetic: ClassVar[bool] = False
    built_in: ClassVar[bool] = False


def source_of(options: DataOptions, tasks_chosen: bool) -> Source | None:
    """None where the built-in tasks are meant."""
    require_keywords(options, DataOptions.__annotations__)
    # False is a label, but for a flag it means that the flag was not given.
    given: dict[str, Any] = {
        name: value
        for name, value in options.items()
        if value is not None and (value is not False or name == "positive")
    }
    if "data" not in given:
        if given:
            raise PibBenchError(f"--{min(given).replace('_', '-')} goes with --data.")
        return None
    if tasks_chosen:
        raise PibBenchError("--data takes the place of --tasks and --task-dir. Give one or the other.")
    if sum(name.startswith("spurious_") for name in given) != 1:
        raise PibBenchError(
            "Name the shortcut in one way: --spurious-column, --spurious-regex or --spurious-overlap "
            "(or spurious_function, in Python)."
        )
    source = Source(**given)
    if source.spurious_overlap and source.pair_column is None:
        raise PibBenchError("--spurious-overlap compares two texts. Name the second with --pair-column.")
    return source
