"""`explain pairs`: whether a language model prefers the acceptable sentence of a minimal pair, as in BLiMP.

A minimal pair is an acceptable sentence and an unacceptable one that differ as little as possible. A task's
row forms one with the text in its `twin` column.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import BaseModel

from pib_bench._util.files import StrPath, json_objects, opened_text, require_file_size, user_path
from pib_bench.config import ExplainOptions, Patterns
from pib_bench.data.limits import MAX_FILE_BYTES
from pib_bench.data.raw_table import find_columns
from pib_bench.data.values import as_text
from pib_bench.errors import PibBenchError
from pib_bench.explain.explanation import Explanation
from pib_bench.models.devices import choose_device
from pib_bench.models.language_model import LanguageModel
from pib_bench.models.loading import resolve_model_spec
from pib_bench.stats.estimates import Estimate
from pib_bench.stats.proportions import wilson_estimate
from pib_bench.tasks.catalogue import list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.task import GeneratedTask

_log = logging.getLogger(__name__)
_PAIRS_PER_TASK = 100
_BLIMP_KEYS = ("sentence_good", "sentence_bad")


class MinimalPair(NamedTuple):
    """A minimal pair that has not been scored yet. The fields are those of `Pair`."""

    task: str
    depth: int | None
    sentence_good: str
    sentence_bad: str


class Pair(BaseModel):
    """A minimal pair with the language model's scores.

    Attributes:
        task: The task that it comes from or, in a BLiMP file, its `UID` or else the file's name.
        depth: How deeply the sentence is nested, such as its number of embedded clauses. None in a file.
        sentence_good: The acceptable sentence.
        sentence_bad: The unacceptable sentence.
        logprob_good: The log-probability, or pseudo-log-likelihood, of the acceptable sentence, in nats.
        logprob_bad: The same for the unacceptable sentence.
    """

    task: str
    depth: int | None
    sentence_good: str
    sentence_bad: str
    logprob_good: float
    logprob_bad: float


class Accuracy(BaseModel):
    """The accuracy on a task's pairs of one depth, or on all its pairs if `depth` is None."""

    task: str
    depth: int | None
    pairs: int
    accuracy: float


class Pairs(Explanation):
    """The result of `pairs`: how often a language model prefers the acceptable sentence of a minimal pair.

    Attributes:
        scoring: How sentences were scored: `log-probability` or `pseudo-log-likelihood`.
        accuracy: The fraction of pairs in which the acceptable sentence scores higher. A tie counts as wrong.
        accuracies: The accuracy by task, and by depth within each task.
        pairs: Every pair with its scores.
    """

    method: Literal["pairs"] = "pairs"
    scoring: str
    accuracy: float
    accuracies: list[Accuracy]
    pairs: list[Pair]

    @property
    def accuracy_estimate(self) -> Estimate:
        """The accuracy with its 95% confidence interval."""
        return wilson_estimate(self.accuracy, len(self.pairs))


def load_and_measure_pairs(
    model: object, task_patterns: Patterns, data: StrPath | None, count: int | None, options: ExplainOptions
) -> Pairs:
    """Load a language model, and score `count` pairs of each task, or of the BLiMP file `data` if given."""
    if data is None:
        tasks = _tasks_with_minimal_pairs(task_patterns, options["task_dir"])
        pairs = []
        source = tasks[0].name if len(tasks) == 1 else f"{len(tasks)} tasks"
    else:
        tasks = []
        pairs = _read_blimp(user_path(data), count)
        source = Path(data).stem
    spec = replace(resolve_model_spec(model, options), frozen=True)
    language_model = LanguageModel(spec, choose_device(options["device"]))
    # Generating a task's rows can take a minute, so it waits until the model is known to be suitable.
    for task_rows in load_rows(tasks):
        pairs += task_pairs(task_rows, count)
    return measure_pairs(language_model, pairs, source)


def measure_pairs(language_model: LanguageModel, pairs: Sequence[MinimalPair], source: str) -> Pairs:
    """Score both sentences of each pair. `source` names the task or file that the pairs come from."""
    model_fields = language_model.named_fields()
    texts = dict.fromkeys(text for pair in pairs for text in (pair.sentence_good, pair.sentence_bad))
    # Encoding raises an error for a text that the model cannot read, before any time is spent on scoring.
    for text in texts:
        language_model.encode(text)
    _log.info("Scoring %s sentences...", f"{len(texts):,}")
    logprobs = {text: language_model.logprob(text) for text in texts}
    if not all(map(math.isfinite, logprobs.values())):
        raise PibBenchError(f"{model_fields['model']} gives scores that are not finite.")
    scored = [
        Pair(
            **pair._asdict(),
            logprob_good=logprobs[pair.sentence_good],
            logprob_bad=logprobs[pair.sentence_bad],
        )
        for pair in pairs
    ]
    return Pairs(
        **model_fields,
        source=source,
        scoring=language_model.scoring,
        accuracy=_accuracy(scored),
        accuracies=_accuracies_by_task_and_depth(scored),
        pairs=scored,
    )


def task_pairs(task_rows: TaskRows, count: int | None) -> list[MinimalPair]:
    """Return the minimal pairs of a task's first `count` test rows, by default 100."""
    pairs = []
    for row in task_rows.select("test").slice(0, count or _PAIRS_PER_TASK).to_pylist():
        good, bad = (row["text"], row["twin"]) if row["label"] else (row["twin"], row["text"])
        pairs.append(MinimalPair(task_rows.task.name, row["depth"], good, bad))
    return pairs


def _tasks_with_minimal_pairs(patterns: Patterns, task_dir: StrPath | None) -> list[GeneratedTask]:
    """Select the tasks whose rows are single sentences from a grammar.

    It fails if the patterns select a synthetic task, or only tasks whose rows are pairs of texts.
    """
    tasks = list_tasks(patterns, task_dir=task_dir)
    synthetic = [task.name for task in tasks if task.synthetic]
    if patterns and synthetic:
        raise PibBenchError(f"Minimal pairs do not apply: the rows of {synthetic[0]} are not sentences.")
    if all(task.pair for task in tasks):
        raise PibBenchError(
            f"Minimal pairs do not apply: in {tasks[0].name}, a row's counterpart is just as acceptable."
        )
    return [task for task in tasks if not (task.synthetic or task.pair)]


def _read_blimp(path: Path, count: int | None) -> list[MinimalPair]:
    """Read the first `count` pairs, or all, from a JSON Lines file in BLiMP's format."""
    require_file_size(path, MAX_FILE_BYTES, "Take a sample.")
    pairs = []
    with opened_text(path) as file:
        for line_number, row in islice(json_objects(file, str(path)), count):
            location = f"{path}, line {line_number}"
            values = list(row.values())
            columns = find_columns(_BLIMP_KEYS, list(row), location)
            good, bad = (as_text(values[column], location) for column in columns)
            if not (good.strip() and bad.strip()):
                raise PibBenchError(f"{location}: {' and '.join(_BLIMP_KEYS)} must each hold a sentence.")
            task = str(row.get("UID") or path.stem)
            if not task.isprintable():
                task = ascii(task)
            pairs.append(MinimalPair(task, None, good, bad))
    if not pairs:
        raise PibBenchError(f"{path} holds no pairs.")
    return pairs


def _accuracy(pairs: Sequence[Pair]) -> float:
    return fmean(pair.logprob_good > pair.logprob_bad for pair in pairs)


def _accuracies_by_task_and_depth(pairs: Sequence[Pair]) -> list[Accuracy]:
    """Return each task's overall accuracy, followed by its accuracy at each depth."""
    groups: dict[tuple[str, int | None], list[Pair]] = defaultdict(list)
    for pair in pairs:
        groups[pair.task, None].append(pair)
        if pair.depth is not None:
            groups[pair.task, pair.depth].append(pair)
    accuracies = [
        Accuracy(task=task, depth=depth, pairs=len(group), accuracy=_accuracy(group))
        for (task, depth), group in groups.items()
    ]
    return sorted(accuracies, key=lambda group: (group.task, -1 if group.depth is None else group.depth))
