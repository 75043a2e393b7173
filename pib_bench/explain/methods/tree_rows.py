"""Sentences with their parse trees, for the structural probe."""

from typing import NamedTuple

from torch import Tensor

from pib_bench._util.files import StrPath
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.methods.tree_probe import tree_distances
from pib_bench.results.partitions import Fold
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

# Its trees differ in depth, and in many ways at each length.
STAND_IN = "gap-base-lexical"
LEAST_ROWS = 2
_SAMPLE = 50


class Parsed(NamedTuple):
    text: str
    distances: Tensor


def parsed(rows: TaskRows, fold: Fold, most: int) -> list[Parsed]:
    """Take the first rows of each partition, less any in which all words are equally far apart."""
    tables = (rows.select(fold, partition).slice(0, most) for partition in rows.partitions)
    found = (Parsed(row["text"], tree_distances(row["tree"])) for part in tables for row in part.to_pylist())
    return [row for row in found if len(row.distances.unique()) > 2]


def named_trees(name: str, task_dir: StrPath | None) -> TaskRows:
    """Load the task that the user chose for its trees."""
    task, *others = list_tasks(name, task_dir=task_dir)
    if others:
        raise PibBenchError(f"{option_name('trees')} takes one task, not {len(others) + 1}. Try {task.name}.")
    if not task.synthetic and not _lack(rows := load_rows([task])[0]):
        return rows
    lack = "has no parse trees" if task.synthetic else _lack(rows)
    raise PibBenchError(f"{task.name} {lack}. Try {option_name('trees', STAND_IN)}.")


def usual_trees(rows: TaskRows) -> tuple[TaskRows, list[str]]:
    """Return a task's own rows if their trees can test a probe, or else the stand-in's, with the reason."""
    if not (lack := _lack(rows)):
        sample = parsed(rows, "test", _SAMPLE)
        shapes = {tuple(row.distances.flatten().tolist()) for row in sample}
        if len(shapes) > len({len(row.distances) for row in sample}):
            return rows, []
        lack = "has one tree for each length, which the words' places give away"
    source = "Your table" if rows.task.own_data else rows.task.name
    note = f"{source} {lack}, so the sentences of {STAND_IN} are probed. {option_name('trees')} takes another task."
    return load_rows(list_tasks(STAND_IN))[0], [note]


def _lack(rows: TaskRows) -> str | None:
    """Say why a probe cannot be fitted to these rows, if it cannot."""
    if rows.task.own_data or "tree" not in rows.table.column_names:
        return "has no parse trees"
    if any(PAIR_SEPARATOR in text for text in rows.table["text"].to_pylist()):
        return "has pairs of sentences, which no one tree joins"
    sample = parsed(rows, "test", _SAMPLE)
    if any(len(row.distances) != len(row.text.split()) for row in sample):
        return "has words that are not in its trees"
    return None if sample else "has no tree with more than one level"
