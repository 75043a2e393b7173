"""Evaluate several models, revisions, checkpoints or shortcuts alike, and set them in one table."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product, starmap
from pathlib import Path
from typing import Any

from pib_bench._util.files import StrPath, require_saving, slug, user_path
from pib_bench._util.stable import digest
from pib_bench._util.terminal import Printer
from pib_bench.data.own.source import each_shortcut, naming
from pib_bench.data.selection import select
from pib_bench.data.tasks import Patterns
from pib_bench.errors import PibBenchError, option
from pib_bench.evaluation.checkpoints import checkpoints_of
from pib_bench.evaluation.evaluation import Evaluation
from pib_bench.models.given import require_models
from pib_bench.reporting.series import SeriesRow, series_report
from pib_bench.runs.shard import Shard
from pib_bench.schema.entry import Entry
from pib_bench.schema.protocol import Protocol


def evaluate_each(
    models: StrPath | Sequence[StrPath],
    *,
    revisions: str | Sequence[str] | None = None,
    protocol: StrPath | Protocol = "quick",
    seeds: int | Iterable[int] | None = None,
    tasks: Patterns = None,
    task_dir: StrPath | None = None,
    output: StrPath | None = None,
    overwrite: bool = False,
    save: bool = True,
    device: str = "auto",
    workers: int | None = None,
    random_init: bool = False,
    trust_remote_code: bool = False,
    vectors: StrPath | None = None,
    mode: str = "finetune",
    lora: bool = False,
    precision: str = "auto",
    executor: str = "local",
    shard: str | None = None,
    quiet: bool = False,
    data: Any = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    positive: str | float | None = None,
    spurious_column: str | Sequence[str] | None = None,
    spurious_regex: str | Sequence[str] | None = None,
    spurious_in: str | None = None,
    spurious_overlap: bool = False,
    spurious_function: Callable[..., object] | Sequence[Callable[..., object]] | None = None,
    encoding: str | None = None,
    data_config: str | None = None,
    data_split: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test_data: Any = None,
    mix: str | None = None,
) -> list[Entry]:
    """Evaluate several models, revisions, checkpoints or shortcuts as `evaluate` does, in one table.

    Args:
        models: Hub ids and folders. A Trainer's folder, or a pattern such as `run/checkpoint-*`, stands for
            its checkpoints in the order of their steps.
        revisions: Branches, tags or commits, at each of which every model is evaluated.
        protocol: A built-in protocol, such as `quick` or `quick@1`, a TOML file, or a `Protocol`. A name
            alone is the latest version, unless an entry of an earlier one is there to resume.
        seeds: Seeds to add to the protocol's own. With several, intervals include the noise between them.
        tasks: Names, globs or suites, such as `sva-*` or `extended`. By default the protocol's, or `paper`.
        task_dir: A folder of your own grammars and task declarations.
        output: The folder for the entries. By default, `results/`.
        overwrite: Replace an output that holds other results.
        save: False writes no JSON file. The cache is used all the same.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        workers: Runs at a time. By default, as many as cores, memory and GPUs allow.
        random_init: Use the architecture without its pretrained weights.
        trust_remote_code: Run code that comes with the model.
        vectors: Frozen word vectors for `lstm`, such as GloVe's: a file or a Hub repository.
        mode: `finetune`, or `prompt` to put the training rows into a language model's context.
        lora: Train adapters in place of every weight.
        precision: `float32` or `bfloat16`. `auto` takes the latter on a GPU that has it.
        executor: `local`, or `ray` for a Ray cluster.
        shard: `K/N` does the Kth of N parts, for `merge` to join.
        quiet: Print no tables and no progress bar. Messages go to the logger `pib_bench` either way.
        data: Your own table, in place of tasks: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        text_column: The column of texts. By default, `text`.
        pair_column: The column with the second text of a pair, such as a hypothesis.
        label_column: The column of labels. By default, `label`.
        positive: The label that the shortcut goes with. By default 1, true or yes.
        spurious_column: A column that says where the shortcut holds. Several shortcuts are each tested.
        spurious_regex: The shortcut holds where this is found in the text.
        spurious_in: Search this column alone for `spurious_regex`: one text of a pair, or any other.
        spurious_overlap: The shortcut holds where a pair's second text has no word that the first lacks.
        spurious_function: The shortcut holds where this is true of the text, or of a pair's two texts.
        encoding: The file's encoding, such as `cp1252`. By default, UTF-8.
        data_config: The config of a folder or Hub dataset.
        data_split: The dataset's split, by default `train`, or a workbook's sheet.
        group_column: Rows with the same value in this column stay in one fold.
        split_column: A column that says train, validation or test for each row.
        test_data: Your own test rows, in a second table like `data`.
        mix: `data` keeps the table's own proportions, and is the default. `paper` drops `t_only` rows.

    Returns:
        An entry for each, in the table's order.

    Raises:
        PibBenchError: A model, the data or an option is bad. Every name is looked up before any training.
    """
    keywords = dict(locals())
    # A loop's variable would keep each model in memory while the next one loads.
    rows = list(starmap(lambda label, planned: SeriesRow(label, planned.run()), evaluations(keywords)))
    Printer(quiet).show("", series_report(rows))
    return [row.entry for row in rows]


def evaluations(keywords: dict[str, Any]) -> Iterator[tuple[str, Evaluation]]:
    """Plan each evaluation that the keywords of `evaluate_each` ask for, in turn, with its label."""
    shared = dict(keywords)
    models, revisions, output = (shared.pop(name) for name in ("models", "revisions", "output"))
    models = _listed(models)
    if not all(isinstance(model, str | os.PathLike) for model in models):
        raise PibBenchError(
            "Name the models by Hub id or folder. One in memory goes to `pib_bench.evaluate`."
        )
    if isinstance(shared.get("seeds"), Iterator):
        shared["seeds"] = list(shared["seeds"])
    names = [name for model in models for name in checkpoints_of(os.fspath(model))]
    if not (chosen := list(dict.fromkeys(product(names, _listed(revisions) or [None])))):
        raise PibBenchError("Name a model.")
    require_saving(output, shared.get("save", True))
    if output is not None and Path(output).suffix == ".json":
        raise PibBenchError(
            f"Each of several models or shortcuts gets its own entry, so {option('output')} is a folder."
        )
    require_models(chosen)
    shortcuts = each_shortcut(shared)
    for shortcut, one in shortcuts.items() if len(shortcuts) > 1 else ():
        with naming(shortcut):
            select(one)
    for (name, revision), (shortcut, one) in product(chosen, shortcuts.items()):
        label = (name if revision is None else f"{name} at {revision}") + (shortcut and f", {shortcut}")
        path = None if output is None else user_path(output) / f"{slug(label)}.{digest(label)[:8]}.json"
        if path and shared["shard"]:
            path = Shard.parse(shared["shard"]).path(path)
        if shortcut:
            Printer(shared.get("quiet", False)).line(f"\nShortcut: {shortcut}")
        yield label, Evaluation(name, revision=revision, output=path, **one)


def _listed(given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [given] if given else []
