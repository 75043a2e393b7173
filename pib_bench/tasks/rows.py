"""Load a task's rows, which are generated on first use and then read from the cache."""

import hashlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pib_bench._util import hashing
from pib_bench._util.cache import Store
from pib_bench._util.hashing import digest
from pib_bench._util.processes import process_pool, usable_cores
from pib_bench.results import partitions
from pib_bench.results.partitions import PARTITIONS, Partition, SplitName
from pib_bench.tasks import grammar
from pib_bench.tasks.task import GeneratedTask, Task

# The key in a cached Parquet file's metadata that holds the hash of its rows.
_CONTENT_HASH_KEY = b"pib_bench_content_hash"
_COLUMN_TYPES = {
    "fold": pa.string(),  # The row's split: train, validation or test.
    "text": pa.string(),
    "label": pa.int64(),  # 1 if the target feature t holds.
    "partition": pa.string(),
    # Only grammar tasks have the remaining columns.
    "twin": pa.string(),  # The row's minimal pair: a minimally edited text with the opposite label.
    "tree": pa.string(),  # The syntax tree, in Penn Treebank notation.
    "t_positions": pa.list_(pa.int32()),  # The indices of the words that express the target feature.
    "s_positions": pa.list_(pa.int32()),  # The indices of the words that express the shortcut.
    "depth": pa.int32(),  # The number of phrases of the categories that the declaration lists under `depth`.
}


@dataclass(frozen=True)
class TaskRows:
    """All the rows of one task.

    Attributes:
        task: The task that they belong to.
        table: The rows of every split. It has at least the columns `text`, `label`, `partition` and `fold`,
            which is the row's split.
        content_hash: The SHA-256 of the values in the table, which identifies these rows in results.
    """

    task: Task
    table: pa.Table
    content_hash: str

    @property
    def partitions(self) -> list[Partition]:
        """The partitions that have any rows, in the order `both`, `neither`, `s_only`, `t_only`."""
        present = self.table["partition"].unique().to_pylist()
        return [partition for partition in PARTITIONS if partition in present]

    def select(self, split: SplitName, partition: Partition | None = None) -> pa.Table:
        """Return the rows of one split, or of one partition within it, without the `fold` column."""
        condition = pc.field("fold") == split
        if partition:
            condition &= pc.field("partition") == partition
        return self.table.filter(condition).drop_columns("fold")


def load_rows(tasks: Sequence[GeneratedTask]) -> list[TaskRows]:
    """Return the rows of each task. Those that are not cached yet are generated in parallel, and cached."""
    store: Store[pa.Table] = Store(
        "rows",
        ".parquet",
        load=partial(pq.read_table, page_checksum_verification=True),
        save=partial(pq.write_table, write_page_checksum=True),
    )
    cache_keys = {task: _cache_key(task) for task in tasks}
    tables: dict[GeneratedTask, pa.Table] = {task: store.get(key) for task, key in cache_keys.items()}

    uncached_tasks = [task for task, table in tables.items() if table is None]
    if uncached_tasks:
        store.require_writable()
        with process_pool(min(len(uncached_tasks), usable_cores())) as pool:
            for task, table in zip(uncached_tasks, pool.map(_generate_table, uncached_tasks), strict=True):
                store.put(cache_keys[task], table)
                tables[task] = table

    loaded = []
    for task, table in tables.items():
        content_hash = table.schema.metadata[_CONTENT_HASH_KEY].decode()
        loaded.append(TaskRows(task, table.replace_schema_metadata(), content_hash))
    return loaded


def _generate_table(task: GeneratedTask) -> pa.Table:
    """Generate a task's rows as a table that has their hash in its metadata."""
    columns = task.generate()
    arrays = {name: pa.array(values, _COLUMN_TYPES[name]) for name, values in columns.items()}
    # The values are hashed, because the bytes of a Parquet file differ between library versions.
    return pa.table(arrays, metadata={_CONTENT_HASH_KEY: digest(columns)})


def _cache_key(task: GeneratedTask) -> str:
    """Return a key that changes whenever the task's definition or the generator's source code does."""
    inputs_hash = digest([task.recipe(), _generator_code_hash(type(task))])
    return f"{task.name}-{inputs_hash[:20]}"


@cache
def _generator_code_hash(task_class: type) -> str:
    """Hash the source files that generate the rows of a class of tasks, so that new code never gets old rows.

    They are the class's own module, the random draws, the definition of the partitions, and every module
    directly in `tasks/grammar/` and `tasks/`.
    """
    source_files = [Path(inspect.getfile(code)) for code in (task_class, hashing, partitions)]
    for package_folder in (Path(grammar.__file__).parent, Path(__file__).parent):
        source_files += sorted(package_folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_files)).hexdigest()
