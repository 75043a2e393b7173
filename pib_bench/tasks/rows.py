"""A task's rows: generated once, then read from the cache."""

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
from pib_bench.results.partitions import PARTITIONS, Fold, Partition
from pib_bench.tasks import grammar
from pib_bench.tasks.task import GeneratedTask, Task

_HASH_KEY = b"pib_bench_content_hash"
_COLUMN_TYPES = {
    "fold": pa.string(),
    "text": pa.string(),
    "label": pa.int64(),
    "partition": pa.string(),
    "twin": pa.string(),
    "tree": pa.string(),
    "t_positions": pa.list_(pa.int32()),
    "s_positions": pa.list_(pa.int32()),
    "depth": pa.int32(),
}


@dataclass(frozen=True)
class TaskRows:
    task: Task
    table: pa.Table
    content_hash: str

    @property
    def partitions(self) -> list[Partition]:
        present = self.table["partition"].unique().to_pylist()
        return [partition for partition in PARTITIONS if partition in present]

    def select(self, fold: Fold, partition: Partition | None = None) -> pa.Table:
        wanted = pc.field("fold") == fold
        if partition:
            wanted &= pc.field("partition") == partition
        return self.table.filter(wanted).drop_columns("fold")


def load_rows(tasks: Sequence[GeneratedTask]) -> list[TaskRows]:
    """Return the rows of each task. Those that the cache lacks are generated, on every core."""
    store: Store[pa.Table] = Store(
        "rows",
        ".parquet",
        load=partial(pq.read_table, page_checksum_verification=True),
        save=partial(pq.write_table, write_page_checksum=True),
    )
    keys = {task: f"{task.name}-{digest([task.recipe(), _code_hash(type(task))])[:20]}" for task in tasks}
    tables = {task: store.get(key) for task, key in keys.items()}
    if missing := [task for task, table in tables.items() if table is None]:
        store.require_writable()
        with process_pool(min(len(missing), usable_cores())) as pool:
            for task, table in zip(missing, pool.map(_generate, missing), strict=True):
                store.put(keys[task], table)
                tables[task] = table
    return [
        TaskRows(task, table.replace_schema_metadata(), table.schema.metadata[_HASH_KEY].decode())
        for task, table in tables.items()
        if table is not None
    ]


def _generate(task: GeneratedTask) -> pa.Table:
    columns = task.generate()
    arrays = {name: pa.array(values, _COLUMN_TYPES[name]) for name, values in columns.items()}
    # The hash is of the values, since Parquet bytes differ between library versions.
    return pa.table(arrays, metadata={_HASH_KEY: digest(columns)})


@cache
def _code_hash(kind: type) -> str:
    """Hash the code that makes a kind of task's rows, so that an upgrade never serves those of older code."""
    sources = [
        *(Path(inspect.getfile(part)) for part in (kind, hashing, partitions)),
        *(path for file in (grammar.__file__, __file__) for path in sorted(Path(file).parent.glob("*.py"))),
    ]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
