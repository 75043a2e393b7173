"""Tasks as Hugging Face datasets: in memory, or as a folder that `datasets.load_dataset` opens."""

import datasets
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pib_bench._util.files import StrPath, atomic_write, require_writable_folder, user_path, write_text
from pib_bench.config import Patterns
from pib_bench.errors import PibBenchError, require_positive
from pib_bench.results.partitions import CORE_PARTITIONS, FOLDS
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.card import config_of, configs_in, outdated_tasks, readme
from pib_bench.tasks.catalogue import find_task, list_tasks
from pib_bench.tasks.mixes import draw, rate_mix
from pib_bench.tasks.rows import TaskRows, load_rows

_LABEL = datasets.ClassLabel(names=["t_fails", "t_holds"])
# Those of the paper.
_RATES = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5)
_TRAIN_ROWS = 2000


def build(directory: StrPath, tasks: Patterns = None, *, task_dir: StrPath | None = None) -> list[str]:
    """Write a folder that `datasets.load_dataset` opens, with one config a task.

    Args:
        directory: The folder. Tasks that an earlier build left there stay, unless a version has changed rows.
        tasks: Names, globs such as `sva-*`, or suites such as `extended`. By default, all but that suite.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The names of the tasks.

    Raises:
        PibBenchError: A task is unknown or faulty, or the folder holds another README.
    """
    folder = user_path(directory)
    if "[" in str(directory):
        raise PibBenchError(
            f"`datasets` cannot open {directory}, as it takes [ for a pattern. Use another name."
        )
    chosen = list_tasks(tasks, task_dir=task_dir)
    require_writable_folder(folder)
    earlier = configs_in(folder / "README.md")
    # Released tasks that an earlier version left are written anew, so that a split means one thing.
    outdated = [find_task(name) for name in sorted(outdated_tasks(earlier) - {task.name for task in chosen})]
    configs = []
    for rows in load_rows([*chosen, *outdated]):
        tables = splits(rows)
        configs.append(config_of(rows, list(tables)))
        for split, table in tables.items():
            with atomic_write(folder / rows.task.name / f"{split}.parquet") as scratch:
                pq.write_table(table.cast(_features(table).arrow_schema), scratch, compression="zstd")
    write_text(folder / "README.md", readme(configs, earlier))
    return [task.name for task in chosen]


def load_task(task: str, *, task_dir: StrPath | None = None) -> datasets.DatasetDict:
    """Load a task as `datasets.load_dataset` would from a built folder, without building one.

    Args:
        task: The task's name.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The splits: `train` without counterexamples, one such as `train_0.05` for each of the paper's other
        rates, the `pool` that those are drawn from, `validation`, `test`, and each partition's test rows.

    Raises:
        PibBenchError: The task is unknown or faulty.
    """
    (rows,) = load_rows([find_task(task, task_dir)])
    return datasets.DatasetDict({split: _dataset(table) for split, table in splits(rows).items()})


def training_set(
    task: str, rate: float, seed: int = 1, *, size: int = _TRAIN_ROWS, task_dir: StrPath | None = None
) -> datasets.Dataset:
    """Draw the rows that the sweep trains on, in its order.

    Args:
        task: The task's name.
        rate: The share of counterexamples (`s_only` rows), such as 0.05 for 5%. Their count is rounded up.
        seed: Chooses the rows and their order.
        size: The number of rows.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The training set. What is not `s_only` is half `both` and half `neither`.

    Raises:
        PibBenchError: The task is unknown, or has too few rows.
    """
    (rows,) = load_rows([find_task(task, task_dir)])
    return _dataset(_readable(rows, rate_mix(rows, rate, size, seed)))


def sample(
    task: str, rows: int = 3, *, seed: int | None = None, task_dir: StrPath | None = None
) -> datasets.Dataset:
    """Take some training rows of each partition, to read.

    Args:
        task: The task's name.
        rows: How many of each.
        seed: Draws other rows than the first ones.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The rows, one partition after the other.

    Raises:
        PibBenchError: The task is unknown, or has too few rows.
    """
    require_positive(rows, "rows")
    (source,) = load_rows([find_task(task, task_dir)])
    drawn = (draw(source, "train", partition, rows, seed) for partition in source.partitions)
    return _dataset(_readable(source, pa.concat_tables(drawn)))


def splits(rows: TaskRows) -> dict[str, pa.Table]:
    """Return each split's rows by its name. None is empty, which would break its whole config."""
    size = min(_TRAIN_ROWS, 2 * min(rows.select("train", part).num_rows for part in CORE_PARTITIONS))
    tables = {f"train_{rate:g}" if rate else "train": rate_mix(rows, rate, size, seed=1) for rate in _RATES}
    tables |= {"pool" if fold == "train" else fold: rows.select(fold) for fold in FOLDS}
    tables |= {partition: rows.select("test", partition) for partition in rows.partitions}
    return {split: _readable(rows, table) for split, table in tables.items()}


def _readable(rows: TaskRows, table: pa.Table) -> pa.Table:
    """Put a space for a pair's unprintable separator, and give each of its sentences a column."""
    if not rows.task.pair:
        return table
    halves = pc.split_pattern(table["text"], PAIR_SEPARATOR)
    for name in ("text", "twin"):
        spaced = pc.replace_substring(table[name], PAIR_SEPARATOR, " ")
        table = table.set_column(table.column_names.index(name), name, spaced)
    for half, name in enumerate(("sentence1", "sentence2")):
        table = table.append_column(name, pc.list_element(halves, half))
    return table


def _features(table: pa.Table) -> datasets.Features:
    return datasets.Features(datasets.Features.from_arrow_schema(table.schema) | {"label": _LABEL})


def _dataset(table: pa.Table) -> datasets.Dataset:
    return datasets.Dataset(table.cast(_features(table).arrow_schema))
