"""What every task declares, whether its rows come from a grammar, from symbols or from a user's table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pib_bench.results.own_table import TableInfo
from pib_bench.results.partitions import Truth
from pib_bench.results.parts import EXTENDED_SUITE

# Reads t and s off a text. None where the text has no reading in the task, or has several that disagree.
Checker = Callable[[str], Truth | None]


class Family(NamedTuple):
    """Tasks that share a target. `name` is the key in stored files, and `title` is what a reader sees."""

    name: str
    title: str


class Baseline(NamedTuple):
    """Features of a text's words, and the highest accuracy at which a classifier on them may find t."""

    features: Callable[[list[str]], list[str]]
    limit: float


class Task:
    """A target feature t, which is the label, and a spurious feature s.

    Attributes:
        name: Names the task in every command, and seeds each draw of its rows.
        target: When t holds, in words.
        spurious: When s holds, in words.
        suite: The set of tasks that it belongs to, and that can be asked for by this name.
        family: The tasks that the board averages it with, if any.
        built_in: It comes with pib-bench.
        synthetic: Its texts are symbols, not sentences.
        pair: Each text is two sentences, with `PAIR_SEPARATOR` between them.
        own_data: Its rows are from a user's table.
        table: What is known of that table, where it is measured as it is.
        punctuation: What ends each text, and belongs to no word.
    """

    name: str
    target: str
    spurious: str
    suite: str | None = None
    family: Family | None = None
    built_in: bool = False
    synthetic: bool = False
    pair: bool = False
    own_data: bool = False
    table: TableInfo | None = None
    punctuation: str = ""

    @property
    def extended(self) -> bool:
        """Whether it is of the built-in suite that must be asked for, and is never ranked."""
        return self.built_in and self.suite == EXTENDED_SUITE

    @property
    def has_t_only(self) -> bool:
        """Whether t ever holds without s."""
        return True

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class GeneratedTask(Task, ABC):
    """A task that makes its own rows, and says how to audit them."""

    baselines: Mapping[str, Baseline]

    @abstractmethod
    def recipe(self) -> object:
        """Return all that decides the rows, apart from our code, as a JSON value."""

    @abstractmethod
    def generate(self) -> dict[str, Any]:
        """Return the columns of all its rows, with each row's fold."""

    @abstractmethod
    def checker(self) -> Checker:
        """Return a reader of t and s that shares no code with `generate`."""
