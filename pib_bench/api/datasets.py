"""The public functions that load, sample, build and publish tasks as Hugging Face datasets."""

import datasets
import pyarrow as pa

from pib_bench._util.files import StrPath, require_writable_folder, user_path
from pib_bench.config import Patterns
from pib_bench.errors import PibBenchError, require_positive
from pib_bench.tasks.catalogue import EVERY_TASK, find_task, list_tasks
from pib_bench.tasks.hf_dataset import (
    DEFAULT_TRAIN_ROWS,
    to_hf_dataset,
    to_hf_dataset_dict,
    write_dataset_folder,
)
from pib_bench.tasks.release.publish import require_hub_token, require_released_rows, upload_dataset
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.sampling import draw_rows, draw_training_set
from pib_bench.tasks.version import DATASET_VERSION


def load_task(task: str, *, task_dir: StrPath | None = None) -> datasets.DatasetDict:
    """Load all of a task's splits, as `datasets.load_dataset` would from a folder that `build` wrote.

    Args:
        task: The task's name.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The splits. `train` has no counterexamples, so the shortcut predicts all of its labels. `train_0.05`
        has 5% counterexamples, and there is such a split for each rate in the paper. `pool` has all the rows
        that those are drawn from. `validation` and `test` are held out, and `both`, `neither`, `s_only` and
        `t_only` are the test rows of each partition that the task has.

    Raises:
        PibBenchError: The task is unknown, or its grammar or declaration is invalid.

    Examples:
        >>> import pib_bench
        >>> data = pib_bench.load_task("sva-base-lexical")
        >>> sorted(set(data["train"]["partition"]))
        ['both', 'neither']
        >>> data["s_only"].num_rows
        1000
    """
    return to_hf_dataset_dict(_load_task_rows(task, task_dir))


def training_set(
    task: str, rate: float, seed: int = 1, *, size: int = DEFAULT_TRAIN_ROWS, task_dir: StrPath | None = None
) -> datasets.Dataset:
    """Draw a shuffled training set that has a chosen fraction of counterexamples.

    For the same rate, seed and size, these are the rows that `evaluate` trains on, in the order of its first
    epoch, under a one-sided protocol that sweeps over rates, such as `paper`.

    Args:
        task: The task's name.
        rate: The fraction of counterexamples, such as 0.05 for 5%. They are `s_only` rows, which have the
            shortcut but the label 0. Their number is rounded up.
        seed: Chooses the rows and their order.
        size: The number of rows.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The training set. Of the rows that are not counterexamples, half have the shortcut and the label 1
        (`both`), and half have no shortcut and the label 0 (`neither`).

    Raises:
        PibBenchError: The task is unknown or has too few rows, or `rate` or `size` is out of range.

    Examples:
        >>> import pib_bench
        >>> from collections import Counter
        >>> rows = pib_bench.training_set("sva-base-lexical", rate=0.1, size=200)
        >>> sorted(Counter(rows["partition"]).items())
        [('both', 90), ('neither', 90), ('s_only', 20)]
    """
    task_rows = _load_task_rows(task, task_dir)
    return to_hf_dataset(draw_training_set(task_rows, rate, size, seed), task_rows.task)


def sample(
    task: str, rows: int = 3, *, seed: int | None = None, task_dir: StrPath | None = None
) -> datasets.Dataset:
    """Return a few training rows from each partition of a task, to see what the task looks like.

    Args:
        task: The task's name.
        rows: The number of rows from each partition.
        seed: Draws the rows at random. By default, the first ones are returned.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The rows, grouped by partition.

    Raises:
        PibBenchError: The task is unknown or has too few rows, or `rows` is less than 1.

    Examples:
        >>> import pib_bench
        >>> for row in pib_bench.sample("sva-base-lexical", rows=1):
        ...     print(row["partition"], row["label"], row["text"])
        both 1 Often the niece of the mechanic placates the physicist.
        neither 0 The allies of the waiter disparages the sheriffs.
        s_only 0 Occasionally the classmate of the explorer imitate the veteran.
        t_only 1 The landlords of the tourist detain the editor.
    """
    require_positive(rows, "rows")
    task_rows = _load_task_rows(task, task_dir)
    tables = [draw_rows(task_rows, "train", partition, rows, seed) for partition in task_rows.partitions]
    return to_hf_dataset(pa.concat_tables(tables), task_rows.task)


def build(directory: StrPath, tasks: Patterns = None, *, task_dir: StrPath | None = None) -> list[str]:
    """Write tasks to a folder that `datasets.load_dataset(directory, task)` opens.

    The folder gets the official dataset card if it holds just the default tasks, or just every built-in one.
    Otherwise its card lists the tasks that it holds.

    Args:
        directory: The folder to write. Tasks from an earlier build in it stay available, but may be dropped
            if a newer dataset version has changed some rows since.
        tasks: Task names, globs such as `sva-*`, or suites. By default, all but the suite `extended`.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        The names of the selected tasks. Each is a config of the dataset.

    Raises:
        PibBenchError: A task is unknown or invalid, the folder cannot be written, or it has a README that
            `build` did not write.

    Examples:
        >>> import pib_bench
        >>> from pathlib import Path
        >>> pib_bench.build("pib-data", "sva-base-lexical")
        ['sva-base-lexical']
        >>> Path("pib-data/sva-base-lexical/train.parquet").exists()
        True
    """
    folder = user_path(directory)
    if "[" in str(directory):
        raise PibBenchError(
            f"`datasets` cannot open {directory}, because it reads [ as a glob pattern. Use another name."
        )
    selected_tasks = list_tasks(tasks, task_dir=task_dir)
    require_writable_folder(folder)
    write_dataset_folder(folder, selected_tasks)
    return [task.name for task in selected_tasks]


def publish(
    repo_id: str,
    tasks: Patterns = None,
    *,
    task_dir: StrPath | None = None,
    tag: str = DATASET_VERSION,
    private: bool | None = None,
) -> str:
    """Build the dataset, upload it to the Hugging Face Hub in one commit, and tag that commit.

    Args:
        repo_id: The dataset repository, as `org/name`. It is created if it does not exist.
        tasks: Task names, globs such as `sva-*`, or suites. By default, every task of every suite.
        task_dir: A folder of your own grammars and task declarations.
        tag: The commit's tag. By default, the dataset's version.
        private: By default, a new repository is private and an existing one stays as it is. True also makes
            an existing one private before the upload. False makes a new one public.

    Returns:
        The repository's URL.

    Raises:
        PibBenchError: There is no Hugging Face token, the tag exists, a built-in task's rows differ from the
            released ones, or a request to the Hub fails.

    Examples:
        >>> import pib_bench
        >>> [task.name for task in pib_bench.list_tasks("npi-*")]
        ['npi-length', 'npi-lexical', 'npi-plural', 'npi-tense']
        >>> pib_bench.publish("my-org/pib-bench", "npi-*")  # doctest: +SKIP
        'https://huggingface.co/datasets/my-org/pib-bench'
    """
    # Nothing can be added under a tag later, so the default includes the extended suite.
    selected_tasks = list_tasks(tasks or EVERY_TASK, task_dir=task_dir)
    require_hub_token()
    require_released_rows(selected_tasks)
    return upload_dataset(repo_id, selected_tasks, tag, private)


def _load_task_rows(name: str, task_dir: StrPath | None) -> TaskRows:
    (task_rows,) = load_rows([find_task(name, task_dir)])
    return task_rows
