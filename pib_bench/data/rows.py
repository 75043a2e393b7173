"""A task's rows: generated once, then read from the cache."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pib_bench.data.own.source import OwnTask
from pib_bench.data.partitions import PARTITIONS, Fold, Partition
from pib_bench.data.tasks import Task
from pib_bench.files import cache_dir, replacing, require_writable_folder
from pib_bench.processes import process_pool, usable_cores
from pib_bench.stable import digest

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
    task: Task | OwnTask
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


def load_rows(tasks: Sequence[Task]) -> list[TaskRows]:
    """The rows of each task. Those that the cache lacks are generated, on every core."""
    found = {task.name: _read_cached(task) for task in tasks}
    missing = [task for task in tasks if found[task.name] is None]
    if missing:
        require_writable_folder(cache_dir() / "rows")
        with process_pool(min(len(missing), usable_cores())) as pool:
            for task, rows in zip(missing, pool.map(generate_rows, missing), strict=True):
                with replacing(_cache_path(task)) as scratch:
                    table = rows.table.replace_schema_metadata({_HASH_KEY: rows.content_hash})
                    pq.write_table(table, scratch, write_page_checksum=True)
                found[task.name] = rows
    return [rows for rows in found.values() if rows]


def generate_rows(task: Task) -> TaskRows:
    columns = task.generate()
    table = pa.table({name: pa.array(values, _COLUMN_TYPES[name]) for name, values in columns.items()})
    # The hash is of the values, since Parquet bytes differ between library versions.
    return TaskRows(task, table, digest(columns))


def _read_cached(task: Task) -> TaskRows | None:
    path = _cache_path(task)
    try:
        table = pq.read_table(path, page_checksum_verification=True)
    except (OSError, pa.ArrowInvalid):
        return None
    return TaskRows(task, table.replace_schema_metadata(), table.schema.metadata[_HASH_KEY].decode())


def _cache_path(task: Task) -> Path:
    return cache_dir() / "rows" / f"{task.name}-{digest([task.recipe(), _generator_hash()])[:20]}.parquet"


@cache
def _generator_hash() -> str:
    """Part of the cache key, so that an upgrade never serves the rows of older code."""
    package = Path(__file__).parents[1]
    sources = [
        package / "stable.py",
        *sorted(package.glob("grammar/*.py")),
        *sorted(package.glob("data/*.py")),
    ]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
