"""Does a language model prefer the acceptable sentence of a minimal pair?"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Unpack

from pib_bench.data.own.columns import find_columns
from pib_bench.data.own.source import MAX_FILE_BYTES
from pib_bench.data.own.values import as_text
from pib_bench.data.rows import TaskRows, load_rows
from pib_bench.data.tasks import Patterns, Task, list_tasks
from pib_bench.errors import PibBenchError
from pib_bench.explain.delivery import Delivery
from pib_bench.explain.language_model import LanguageModel
from pib_bench.explain.options import Options, require_known, spec_of
from pib_bench.explain.results import Accuracy, Pair, Pairs
from pib_bench.files import StrPath, json_objects, opened_text, require_file_size, user_path
from pib_bench.models.loading import choose_device

_TASK_ROWS = 100
_BLIMP_KEYS = ("sentence_good", "sentence_bad")


class _Unscored(NamedTuple):
    task: str
    depth: int | None
    sentence_good: str
    sentence_bad: str


def pairs(
    model: StrPath,
    tasks: Patterns = None,
    *,
    data: StrPath | None = None,
    rows: int | None = None,
    **options: Unpack[Options],
) -> Pairs:
    """Score `rows` test rows of each task and their twins, or the pairs of a file in BLiMP's format."""
    require_known(options, Options, rows)
    if data is not None and (tasks or options.get("task_dir")):
        raise PibBenchError("Give either --data or --tasks, not both.")
    deliver = Delivery(options, model, tasks, data, rows)
    chosen = _grammar_tasks(tasks, options.get("task_dir")) if data is None else []
    unscored = [] if data is None else _read_blimp(user_path(data), rows)
    spec = spec_of(model, options, frozen=True)
    scorer = LanguageModel(spec, choose_device(options.get("device", "auto")))
    unscored += [pair for task_rows in load_rows(chosen) for pair in _twins(task_rows, rows or _TASK_ROWS)]
    texts = dict.fromkeys(text for pair in unscored for text in (pair.sentence_good, pair.sentence_bad))
    for text in texts:
        scorer.encode(text)
    deliver.reporter.note(f"Scoring {len(texts):,} sentences...")
    logprobs = {text: scorer.logprob(text) for text in texts}
    if not all(map(math.isfinite, logprobs.values())):
        raise PibBenchError(f"{spec.name} gives scores that are not finite.")
    scored = [
        Pair(
            **pair._asdict(),
            logprob_good=logprobs[pair.sentence_good],
            logprob_bad=logprobs[pair.sentence_bad],
        )
        for pair in unscored
    ]
    named = chosen[0].name if len(chosen) == 1 else f"{len(chosen)} tasks"
    return deliver(
        Pairs(
            model=spec.name,
            revision=scorer.revision,
            random_init=spec.random_init,
            source=named if data is None else Path(data).stem,
            scoring=scorer.scoring,
            accuracy=_accuracy(scored),
            accuracies=_accuracies(scored),
            pairs=scored,
        )
    )


def _grammar_tasks(patterns: Patterns, task_dir: StrPath | None) -> list[Task]:
    tasks = list_tasks(patterns, task_dir=task_dir)
    if patterns and (synthetic := [task.name for task in tasks if task.synthetic]):
        raise PibBenchError(f"Minimal pairs do not apply: the rows of {synthetic[0]} have no twins.")
    return [task for task in tasks if not task.synthetic]


def _twins(rows: TaskRows, count: int) -> Iterator[_Unscored]:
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
