"""Evaluate several models, revisions, checkpoints or shortcuts alike, and set them in one table."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import product, starmap
from pathlib import Path
from typing import Any, Unpack

from pib_bench._util.files import StrPath, slug, user_path
from pib_bench._util.hashing import digest
from pib_bench._util.keywords import takes_options, with_defaults
from pib_bench._util.outputs import require_saving
from pib_bench.benchmark.checkpoints import checkpoints_of
from pib_bench.benchmark.evaluate import Evaluation
from pib_bench.config import EVALUATE_EACH_OPTIONS, EvaluateEachOptions, EvaluateOptions
from pib_bench.data.selection import select
from pib_bench.data.source import each_shortcut, naming
from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.given import require_models
from pib_bench.reporting.series import SeriesRow, series_report
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry
from pib_bench.runs.shard import Shard


@takes_options(EVALUATE_EACH_OPTIONS)
def evaluate_each(
    models: StrPath | Sequence[StrPath],
    *,
    revisions: str | Sequence[str] | None = None,
    output: StrPath | None = None,
    **options: Unpack[EvaluateEachOptions],
) -> list[Entry]:
    """Evaluate several models, revisions, checkpoints or shortcuts as `evaluate` does, in one table.

    Args:
        models: Hub ids and folders. A Trainer's folder, or a pattern such as `run/checkpoint-*`, stands for
            its checkpoints in the order of their steps.
        revisions: Branches, tags or commits, at each of which every model is evaluated.
        output: The folder for the entries. By default, `results/`.

    Returns:
        An entry for each, in the table's order.

    Raises:
        PibBenchError: A model, the data or an option is bad. Every name is looked up before any training.
    """
    # A loop's variable would keep each model in memory while the next one loads.
    planned = evaluations(models, revisions, output, options)
    rows = list(starmap(lambda label, evaluation: SeriesRow(label, evaluation.run()), planned))
    Printer(options["quiet"]).show("", series_report(rows))
    return [row.entry for row in rows]


def evaluations(
    models: Any, revisions: str | Sequence[str] | None, output: StrPath | None, options: EvaluateEachOptions
) -> Iterator[tuple[str, Evaluation]]:
    """Plan each evaluation that the arguments of `evaluate_each` ask for, in turn, with its label."""
    models = _listed(models)
    if not all(isinstance(model, str | os.PathLike) for model in models):
        raise PibBenchError(
            "Name the models by Hub id or folder. One in memory goes to `pib_bench.evaluate`."
        )
    if isinstance(options["seeds"], Iterator):
        options["seeds"] = list(options["seeds"])
    names = [name for model in models for name in checkpoints_of(os.fspath(model))]
    if not (chosen := list(dict.fromkeys(product(names, _listed(revisions) or [None])))):
        raise PibBenchError("Name a model.")
    require_saving(output, options["save"])
    if output is not None and Path(output).suffix == ".json":
        raise PibBenchError(
            f"Each of several models or shortcuts gets its own entry, so {option_name('output')} is a folder."
        )
    require_models(chosen)
    shortcuts = each_shortcut(options)
    for shortcut, one in shortcuts.items() if len(shortcuts) > 1 else ():
        with naming(shortcut):
            select(one, options["tasks"], options["task_dir"])
    for (name, revision), (shortcut, one) in product(chosen, shortcuts.items()):
        label = (name if revision is None else f"{name} at {revision}") + (shortcut and f", {shortcut}")
        path = None if output is None else user_path(output) / f"{slug(label)}.{digest(label)[:8]}.json"
        if path and options["shard"]:
            path = Shard.parse(options["shard"]).path(path)
        if shortcut:
            Printer(options["quiet"]).line(f"\nShortcut: {shortcut}")
        yield (
            label,
            Evaluation(
                name, output=path, **with_defaults(EvaluateOptions, {**options, **one, "revision": revision})
            ),
        )


def _listed(given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [given] if given else []
