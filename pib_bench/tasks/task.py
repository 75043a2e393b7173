"""The base classes of all tasks, whether their rows come from a grammar, from symbols or from a user's table.

A task is a binary classification problem with a target feature t, which is the label, and a spurious
feature s, which is the shortcut.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pib_bench.results.entry import EXTENDED_SUITE
from pib_bench.results.partitions import Truth
from pib_bench.results.user_table import TableInfo

# A function that works out from a text alone whether t and s hold. It returns None if it cannot analyse
# the text, or the text is ambiguous about t or s. It may accept a text that the task cannot generate.
Checker = Callable[[str], Truth | None]


class Family(NamedTuple):
    """A group of related tasks, such as all those about subject-verb agreement.

    Attributes:
        name: Its key in stored files, such as `sva`.
        title: Its name in tables, such as "agreement".
    """

    name: str
    title: str


class Baseline(NamedTuple):
    """A simple classifier, such as a bag of words, that the audit expects to fail at predicting the label.

    Attributes:
        features: Turns the words of a text into the features that the classifier counts.
        limit: The highest accuracy that passes the audit. A higher one reveals an unintended shortcut.
    """

    features: Callable[[list[str]], list[str]]
    limit: float


class Task:
    """A classification task with a target feature t (the label) and a spurious feature s (the shortcut).

    Attributes:
        name: Identifies the task in every command. It also seeds every random draw of the task's rows.
        target: A description of when t holds, such as "the verb agrees with its subject".
        spurious: A description of when s holds, such as "the main verb is in the past".
        suite: The name of the set of tasks that it belongs to, such as `paper`. That name selects them all.
        family: The group of related tasks that it belongs to, if any. The leaderboard averages the paper's
            grammar tasks by family.
        built_in: Whether it comes with pib-bench.
        synthetic: Whether its texts are sequences of symbols instead of sentences.
        pair: Whether each text is two sentences, with `PAIR_SEPARATOR` between them. It is False for a
            user's table, even one of text pairs.
        own_data: Whether its rows come from a user's table.
        table: The label names and group sizes of that table, if training sets keep the table's own
            proportions (`mix="data"`). Otherwise None.
        punctuation: The characters that end each sentence, and are not part of its last word.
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
        """Whether the task is in the built-in suite `extended`, which is opt-in and is never ranked."""
        return self.built_in and self.suite == EXTENDED_SUITE

    @property
    def has_t_only(self) -> bool:
        """Whether the task has `t_only` rows, in which the target feature holds without the shortcut."""
        return True

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class GeneratedTask(Task, ABC):
    """A task that generates its own rows, and provides what the audit needs to check them.

    Attributes:
        baselines: The simple classifiers that must fail to predict the task's label, by their names.
    """

    baselines: Mapping[str, Baseline]

    @abstractmethod
    def recipe(self) -> object:
        """Return the settings that determine the rows, as a JSON-serializable value for their cache key."""

    @abstractmethod
    def generate(self) -> dict[str, Any]:
        """Generate all of the task's rows, as a list of values for each column.

        The columns include `text`, `label`, `partition` and `fold`, which is the row's split.
        """

    @abstractmethod
    def checker(self) -> Checker:
        """Return a function that works out t and s from a text alone, without using the sampling code."""
