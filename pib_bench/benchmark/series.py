"""Expand the arguments of `evaluate_each` into one evaluation for each model, revision and shortcut."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pib_bench._util.files import StrPath, slug, user_path
from pib_bench._util.hashing import digest
from pib_bench._util.keywords import with_defaults
from pib_bench._util.outputs import require_saving
from pib_bench.config import EvaluateEachOptions, EvaluateOptions
from pib_bench.data.selection import select_data
from pib_bench.data.source import each_shortcut, naming
from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.loading import require_models
from pib_bench.runs.shard import Shard

# A folder with one of these files holds a model, rather than a Trainer's checkpoints.
_MODEL_FILES = ("config.json", "adapter_config.json")


class SeriesItem(NamedTuple):
    """The arguments of one evaluation in a series.

    Attributes:
        label: Its name in the table of results: the model, with any revision and shortcut.
        shortcut: The shortcut's name, or an empty string unless there are several.
        model: A Hub id or a folder.
        output: The entry's file, or None for the default.
        options: The other keywords of `evaluate`.
    """

    label: str
    shortcut: str
    model: str
    output: Path | None
    options: EvaluateOptions


def expand_series(
    models: StrPath | Sequence[StrPath],
    revisions: str | Sequence[str] | None,
    output: StrPath | None,
    options: EvaluateEachOptions,
) -> list[SeriesItem]:
    """List the evaluations that the arguments of `evaluate_each` ask for.

    Every model is looked up here and, if there are several shortcuts, each is tried on the table, so that a
    typo is not found only after the earlier evaluations have run for hours.
    """
    versions = _model_versions(models, revisions)
    require_saving(output, options["save"])
    if output is not None and Path(output).suffix == ".json":
        raise PibBenchError(
            f"Each of several models or shortcuts gets its own entry, so {option_name('output')} is a folder."
        )
    require_models(versions)
    shortcuts = each_shortcut(options)
    if len(shortcuts) > 1:
        for shortcut, table_options in shortcuts.items():
            with naming(shortcut):
                select_data(table_options, options["tasks"], options["task_dir"])

    # An iterator would be used up by the first evaluation.
    seeds = list(options["seeds"]) if isinstance(options["seeds"], Iterator) else options["seeds"]
    items = []
    for (model, revision), (shortcut, table_options) in product(versions, shortcuts.items()):
        label = model if revision is None else f"{model} at {revision}"
        if shortcut:
            label += f", {shortcut}"
        path = None
        if output is not None:
            path = user_path(output) / f"{slug(label)}.{digest(label)[:8]}.json"
            path = Shard.parse(options["shard"] or None).path(path)
        item_options = {**options, **table_options, "revision": revision, "seeds": seeds}
        items.append(SeriesItem(label, shortcut, model, path, with_defaults(EvaluateOptions, item_options)))
    return items


def _model_versions(models: object, revisions: str | Sequence[str] | None) -> list[tuple[str, str | None]]:
    """List each distinct pair of a model or checkpoint and a revision."""
    names = []
    for model in _as_list(models):
        if not isinstance(model, str | os.PathLike):
            raise PibBenchError(
                "Name the models by Hub id or folder. One in memory goes to `pib_bench.evaluate`."
            )
        names += find_checkpoints(os.fspath(model))
    if not names:
        raise PibBenchError("Name a model.")
    return list(dict.fromkeys(product(names, _as_list(revisions) or [None])))


def _as_list(value: object) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value] if value else []


def find_checkpoints(name: str) -> list[str]:
    """List the checkpoints of a Trainer's folder, or those that match a pattern, in the order of their steps.

    Any other name, such as a Hub id or a model's own folder, is returned as the only item.
    """
    path = user_path(name)
    # `Path.is_dir` would raise for a name that is too long to be a path.
    is_folder = os.path.isdir(path)  # noqa: PTH112
    if "*" in name and not is_folder:
        checkpoints = [match for match in glob.glob(str(path)) if user_path(match).is_dir()]  # noqa: PTH207
        if not checkpoints:
            raise PibBenchError(f"No folder matches {name}.")
    elif not is_folder or any((path / file).is_file() for file in _MODEL_FILES):
        return [name]
    else:
        checkpoints = [str(folder) for folder in path.glob("checkpoint-[0-9]*") if folder.is_dir()]
    return sorted(checkpoints, key=_natural_sort_key) or [name]


def _natural_sort_key(name: str) -> list[str | int]:
    """Compare the numbers in a name by value, so that `checkpoint-9` comes before `checkpoint-10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
