"""Does a language model prefer the acceptable sentence of a minimal pair?"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple, Unpack

from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType

from pib_bench._util.files import StrPath, json_objects, opened_text, require_file_size, user_path
from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import takes_options
from pib_bench.config import ExplainOptions, Patterns
from pib_bench.data.columns import find_columns
from pib_bench.data.limits import MAX_FILE_BYTES
from pib_bench.data.values import as_text
from pib_bench.errors import PibBenchError, option_name
from pib_bench.explain.bars import WIDTH, share_bars
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.output import ExplanationOutput
from pib_bench.models.devices import choose_device
from pib_bench.models.given import Model
from pib_bench.models.language_model import LanguageModel
from pib_bench.models.loading import model_spec
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import BLUE, GREY
from pib_bench.stats.estimates import span
from pib_bench.stats.shares import share_in
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.task import GeneratedTask

_log = logging.getLogger(__name__)
TASK_ROWS = 100
_BLIMP_KEYS = ("sentence_good", "sentence_bad")


class _Unscored(NamedTuple):
    task: str
    depth: int | None
    sentence_good: str
    sentence_bad: str


class Pair(BaseModel):
    """A scored pair. Log-probabilities are in nats."""

    task: str
    depth: int | None
    sentence_good: str
    sentence_bad: str
    logprob_good: float
    logprob_bad: float


class Accuracy(BaseModel):
    """The accuracy on a task's pairs of one depth or, where that is null, on all. A tie counts as wrong."""

    task: str
    depth: int | None
    pairs: int
    accuracy: float


class Pairs(Explanation):
    """How often a language model prefers the acceptable sentence of a pair."""

    method: Literal["pairs"] = "pairs"
    scoring: str
    accuracy: float
    accuracies: list[Accuracy]
    pairs: list[Pair]

    def report(self) -> Iterator[RenderableType]:
        rows = table("task", "depth", "pairs", "accuracy", text_columns=2)
        for group in self.accuracies:
            names = (group.task, "all") if group.depth is None else ("", str(group.depth))
            rows.add_row(*names, f"{group.pairs:,}", f"{group.accuracy:.1%}")
        yield rows

    def conclusion(self) -> list[str]:
        low, high = share_in(self.accuracy, len(self.pairs)).interval
        return [
            f"By {self.scoring}, it prefers the acceptable sentence in {self.accuracy:.1%} of the pairs.",
            f"On {pluralize(len(self.pairs), 'pair')}, the 95% interval is {span((low, high), '.0%')}. "
            "Guessing gives 50%.",
        ]

    def draw(self) -> Figure:
        figure = Figure((WIDTH, 1.3 + 0.25 * len(self.accuracies)))
        axes = figure.subplots()
        names = [group.task if group.depth is None else f"depth {group.depth}" for group in self.accuracies]
        colours = [BLUE if group.depth is None else GREY for group in self.accuracies]
        share_bars(axes, names, [group.accuracy for group in self.accuracies], color=colours)
        axes.axvline(0.5, color="black", linestyle=":")
        axes.set_xlabel("Pairs where it prefers the acceptable sentence")
        return figure


@takes_options(ExplainOptions)
def pairs(
    model: Model,
    tasks: Patterns = None,
    *,
    data: StrPath | None = None,
    rows: int | None = None,
    **options: Unpack[ExplainOptions],
) -> Pairs:
    """Score test rows and their twins with a model's own language-model head.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        tasks: Names, globs or suites, such as `sva-*` or `extended`. By default, `paper`.
        data: A file of pairs in BLiMP's JSON Lines, in place of tasks.
        rows: How many pairs to score. By default 100 a task, or all of a file.

    Returns:
        Each pair's log-probabilities, and the accuracy by task and depth.

    Raises:
        PibBenchError: The model has no language-model head, or the tasks, file or an option are bad.
    """
    if data is not None and (tasks or options["task_dir"]):
        raise PibBenchError(f"Give either {option_name('data')} or {option_name('tasks')}, not both.")
    destination = ExplanationOutput(model, rows, options, tasks=tasks, data=data)
    chosen = _grammar_tasks(tasks, options["task_dir"]) if data is None else []
    unscored = [] if data is None else _read_blimp(user_path(data), rows)
    spec = replace(model_spec(model, options), frozen=True)
    scorer = LanguageModel(spec, choose_device(options["device"]))
    unscored += [pair for task_rows in load_rows(chosen) for pair in twins(task_rows, rows or TASK_ROWS)]
    named = chosen[0].name if len(chosen) == 1 else f"{len(chosen)} tasks"
    fields = {"source": named if data is None else Path(data).stem}
    return destination.deliver(measure_pairs(scorer, unscored, fields))


def measure_pairs(scorer: LanguageModel, unscored: Sequence[_Unscored], fields: dict[str, Any]) -> Pairs:
    """Score some pairs. `fields` holds the result's `source`."""
    fields = scorer.named_fields() | fields
    texts = dict.fromkeys(text for pair in unscored for text in (pair.sentence_good, pair.sentence_bad))
    for text in texts:
        scorer.encode(text)
    _log.info("Scoring %s sentences...", f"{len(texts):,}")
    logprobs = {text: scorer.logprob(text) for text in texts}
    if not all(map(math.isfinite, logprobs.values())):
        raise PibBenchError(f"{fields['model']} gives scores that are not finite.")
    scored = [
        Pair(
            **pair._asdict(),
            logprob_good=logprobs[pair.sentence_good],
            logprob_bad=logprobs[pair.sentence_bad],
        )
        for pair in unscored
    ]
    return Pairs(
        **fields,
        scoring=scorer.scoring,
        accuracy=_accuracy(scored),
        accuracies=_accuracies(scored),
        pairs=scored,
    )


def _grammar_tasks(patterns: Patterns, task_dir: StrPath | None) -> list[GeneratedTask]:
    tasks = list_tasks(patterns, task_dir=task_dir)
    if patterns and (synthetic := [task.name for task in tasks if task.synthetic]):
        raise PibBenchError(f"Minimal pairs do not apply: the rows of {synthetic[0]} have no twins.")
    if all(task.pair for task in tasks):
        raise PibBenchError(
            f"Minimal pairs do not apply: the twins of {tasks[0].name} are just as acceptable."
        )
    return [task for task in tasks if not (task.synthetic or task.pair)]


def twins(rows: TaskRows, count: int) -> Iterator[_Unscored]:
    for row in rows.select("test").slice(0, count).to_pylist():
        good, bad = (row["text"], row["twin"]) if row["label"] else (row["twin"], row["text"])
        yield _Unscored(rows.task.name, row["depth"], good, bad)


def _read_blimp(path: Path, count: int | None) -> list[_Unscored]:
    require_file_size(path, MAX_FILE_BYTES, "Take a sample.")
    found = []
    with opened_text(path) as file:
        for number, row in islice(json_objects(file, str(path)), count):
            place, values = f"{path}, line {number}", list(row.values())
            good, bad = (
                as_text(values[column], place) for column in find_columns(_BLIMP_KEYS, list(row), place)
            )
            if not (good and bad):
                raise PibBenchError(f"{place}: {' and '.join(_BLIMP_KEYS)} must each hold a sentence.")
            task = str(row.get("UID") or path.stem)
            found.append(_Unscored(task if task.isprintable() else ascii(task), None, good, bad))
    if not found:
        raise PibBenchError(f"{path} holds no pairs.")
    return found


def _accuracy(scored: Sequence[Pair]) -> float:
    return fmean(pair.logprob_good > pair.logprob_bad for pair in scored)


def _accuracies(scored: Sequence[Pair]) -> list[Accuracy]:
    groups: dict[tuple[str, int | None], list[Pair]] = defaultdict(list)
    for pair in scored:
        for depth in {None, pair.depth}:
            groups[pair.task, depth].append(pair)
    return [
        Accuracy(
            task=task, depth=depth, pairs=len(groups[task, depth]), accuracy=_accuracy(groups[task, depth])
        )
        for task, depth in sorted(groups, key=lambda key: (key[0], -1 if key[1] is None else key[1]))
    ]
