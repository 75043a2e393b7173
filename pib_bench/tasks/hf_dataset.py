"""Convert tasks to Hugging Face datasets: in memory, or as a folder that `datasets.load_dataset` opens.

In such a folder each task is one *config*, with a Parquet file for each split. The folder's `README.md` is
the dataset card, and its YAML front matter lists the configs and their files.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from pib_bench._util.files import atomic_write, packaged_file, read_text, write_text
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import CORE_PARTITIONS, PAIR_SEPARATOR
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.release.card import Config, has_released_rows, is_official_selection, make_selection_card
from pib_bench.tasks.release.manifest import is_contained_in_current_version
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.sampling import draw_training_set
from pib_bench.tasks.task import GeneratedTask, Task
from pib_bench.tasks.version import DATASET_VERSION

DEFAULT_TRAIN_ROWS = 2000
# The fractions of counterexamples that the paper trains with. Each gets a training split.
_PAPER_RATES = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5)
_LABEL_FEATURE = datasets.ClassLabel(names=["t_fails", "t_holds"])


def to_hf_dataset(table: pa.Table, task: Task) -> datasets.Dataset:
    """Convert some of a task's rows to a `Dataset`, with the same columns as in a built folder."""
    return datasets.Dataset(_to_published_format(table, task))


def to_hf_dataset_dict(rows: TaskRows) -> datasets.DatasetDict:
    """Convert all of a task's rows to a `DatasetDict`, with the same splits as in a built folder."""
    return datasets.DatasetDict(
        {split: to_hf_dataset(table, rows.task) for split, table in _published_splits(rows).items()}
    )


def write_dataset_folder(folder: Path, tasks: Sequence[GeneratedTask]) -> None:
    """Write each task's Parquet files, and a README that lets `datasets.load_dataset` open the folder.

    A built-in task that another dataset version wrote to this folder is written again, if its rows are
    unchanged. Other tasks from an earlier build stay listed, unless their dataset version is unknown or has
    rows that the current version changed.

    Raises:
        PibBenchError: The folder has a README that no build wrote, or a task's rows cannot be generated.
    """
    readme_path = folder / "README.md"
    earlier_configs, earlier_card = _read_card(readme_path)
    # Unchanged built-in tasks from another version are rewritten, so that a split's name has one meaning.
    outdated_names = _outdated_task_names(earlier_configs) - {task.name for task in tasks}
    outdated_tasks = [find_task(name) for name in sorted(outdated_names)]

    new_configs = []
    for rows in load_rows([*tasks, *outdated_tasks]):
        tables = _published_splits(rows)
        new_configs.append(_make_config(rows, list(tables)))
        for split, table in tables.items():
            with atomic_write(folder / rows.task.name / f"{split}.parquet") as temporary_path:
                pq.write_table(_to_published_format(table, rows.task), temporary_path, compression="zstd")

    configs = _merge_configs(new_configs, earlier_configs)
    if is_official_selection(configs):
        metadata, body = _split_front_matter(read_text(packaged_file("dataset_card.md")))
    else:
        metadata, body = make_selection_card(folder, configs, tasks, earlier_card)
    front_matter = yaml.safe_dump(metadata | {"configs": configs}, sort_keys=False, width=200)
    write_text(readme_path, f"---\n{front_matter}---\n{body}")


def _published_splits(rows: TaskRows) -> dict[str, pa.Table]:
    """Return the rows of each split of the published dataset, by the split's name.

    `train` is a training set without counterexamples, and one such as `train_0.05` has that fraction of
    `s_only` rows. `pool` has all the rows that they are drawn from. `validation` and `test` are whole, and a
    split named after a partition has that partition's test rows.

    No split is empty, because `datasets` could then load none of the task's splits.
    """
    smallest_partition = min(rows.select("train", partition).num_rows for partition in CORE_PARTITIONS)
    # At the paper's rates, no partition supplies more than half of a training set.
    train_size = min(DEFAULT_TRAIN_ROWS, 2 * smallest_partition)
    tables = {}
    for rate in _PAPER_RATES:
        name = f"train_{rate:g}" if rate else "train"
        tables[name] = draw_training_set(rows, rate, train_size, seed=1)
    tables["pool"] = rows.select("train")
    tables["validation"] = rows.select("validation")
    tables["test"] = rows.select("test")
    for partition in rows.partitions:
        tables[partition] = rows.select("test", partition)
    return tables


def _to_published_format(table: pa.Table, task: Task) -> pa.Table:
    """Make `label` a `ClassLabel` column and, if the task's texts are sentence pairs, make them printable."""
    if task.pair:
        table = _separate_sentence_pairs(table)
    features = datasets.Features.from_arrow_schema(table.schema) | {"label": _LABEL_FEATURE}
    return table.cast(datasets.Features(features).arrow_schema)


def _separate_sentence_pairs(table: pa.Table) -> pa.Table:
    """Add the columns `sentence1` and `sentence2`, and replace the unprintable pair separator by a space."""
    sentences = pc.split_pattern(table["text"], PAIR_SEPARATOR)
    for column in ("text", "twin"):
        with_spaces = pc.replace_substring(table[column], PAIR_SEPARATOR, " ")
        table = table.set_column(table.column_names.index(column), column, with_spaces)
    for index, column in enumerate(("sentence1", "sentence2")):
        table = table.append_column(column, pc.list_element(sentences, index))
    return table


def _make_config(rows: TaskRows, splits: Sequence[str]) -> Config:
    """Make a task's entry in the README's front matter, which names the file of each split."""
    name = rows.task.name
    return {
        "config_name": name,
        "version": DATASET_VERSION,
        # `datasets` keys its cache on this text, not on the files. The hash prevents stale rows.
        "description": f"sha256:{rows.content_hash}",
        "data_files": [{"split": split, "path": f"{name}/{split}.parquet"} for split in splits],
    }


def _merge_configs(new_configs: Sequence[Config], earlier_configs: Sequence[Config]) -> list[Config]:
    """Return the new configs and any earlier ones that are still valid, sorted by name."""
    configs_by_name = {}
    for config in earlier_configs:
        if is_contained_in_current_version(str(config.get("version"))):
            configs_by_name[config["config_name"]] = _rename_old_train_split(config)
    for config in new_configs:
        configs_by_name[config["config_name"]] = config
    return [configs_by_name[name] for name in sorted(configs_by_name)]


def _read_card(readme_path: Path) -> tuple[list[Config], str]:
    """Return the configs and the body of an earlier build's README. Both are empty if there is none.

    Raises:
        PibBenchError: The README was written by something else, and a build would overwrite it.
    """
    if not readme_path.exists():
        return [], ""
    metadata, body = _split_front_matter(read_text(readme_path))
    tags = metadata.get("tags") or []
    if "pib-bench" not in tags or not metadata.get("configs"):
        raise PibBenchError(
            f"{readme_path} was not written by `pib-bench build`, which would replace it. Use another folder."
        )
    configs: list[Config] = metadata["configs"]
    return configs, body


def _outdated_task_names(earlier_configs: Sequence[Config]) -> set[str]:
    """Return the built-in tasks that another dataset version wrote, but whose rows are unchanged."""
    return {
        config["config_name"]
        for config in earlier_configs
        if config.get("version") != DATASET_VERSION and has_released_rows(config)
    }


def _rename_old_train_split(config: Config) -> Config:
    """Rename the split `train` to `pool` in a config from before version 2, where `train` was the pool."""
    if any(file["split"] == "pool" for file in config["data_files"]):
        return config
    data_files = []
    for file in config["data_files"]:
        if file["split"] == "train":
            file = file | {"split": "pool"}
        data_files.append(file)
    return config | {"data_files": data_files}


def _split_front_matter(markdown: str) -> tuple[dict[str, Any], str]:
    """Return a Markdown file's YAML front matter and its body. Invalid front matter counts as none."""
    front_matter, _, body = markdown.removeprefix("---\n").partition("\n---\n")
    try:
        metadata = yaml.safe_load(front_matter)
    except yaml.YAMLError:
        return {}, markdown
    if not isinstance(metadata, dict):
        return {}, markdown
    return metadata, body
