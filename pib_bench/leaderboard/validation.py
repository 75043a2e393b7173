"""May an entry be ranked? Its figures must follow from its runs, but nothing shows that those took place."""

import math
import re
from collections.abc import Iterator
from typing import Any

from pib_bench.data.partitions import TRUTH
from pib_bench.data.release.manifest import read_manifest
from pib_bench.data.tasks import GrammarTask, list_tasks
from pib_bench.errors import PibBenchError
from pib_bench.files import StrPath
from pib_bench.leaderboard.records import record_faults
from pib_bench.protocol import released_protocols
from pib_bench.results.entry import (
    ENGINE_VERSION,
    LORA_RANK,
    LSTM_NAME,
    DatasetInfo,
    Entry,
    ModelInfo,
    TaskInfo,
)
from pib_bench.results.entry_file import read_entry
from pib_bench.results.summary import make_entry

MAX_SUBMISSION_BYTES = 8_000_000
_MAX_TEXT = 200
# Other versions of SciPy round a p-value otherwise.
_ROUNDING = 1e-9


def validate(
    entry: StrPath, *, rerun: int = 0, device: str = "auto", trust_remote_code: bool = False
) -> Entry:
    """The entry, if it may be ranked. `rerun` repeats that many of its runs, chosen at random."""
    if rerun < 0:
        raise PibBenchError(f"--rerun is a number of runs, not {rerun}.")
    found = read_entry(entry, MAX_SUBMISSION_BYTES)
    if fault := next(_faults(found), None):
        raise PibBenchError(f"{entry} cannot be ranked: {fault}.")
    if rerun:
        # Imported here, since it loads torch.
        from pib_bench.leaderboard.spot_check import spot_check

        spot_check(found, rerun, device, trust_remote_code)
    return found


def _faults(entry: Entry) -> Iterator[str]:
    """Each check relies on those before it, so only the first fault counts."""
    stated = dict(_leaves(entry.model_dump(mode="json")))
    texts = [text for path, value in stated.items() for text in (path[-1], value) if isinstance(text, str)]
    if not all(text.isprintable() and len(text) <= _MAX_TEXT for text in texts):
        yield f"it holds text with control characters, or of over {_MAX_TEXT} characters"
    if any(task.own_data for task in entry.dataset.tasks.values()):
        yield "it was made on your own data"
    if not 1 <= entry.engine_version <= ENGINE_VERSION:
        yield f"this release knows no engine version {entry.engine_version}"
    yield from _protocol_faults(entry)
    yield from _dataset_faults(entry)
    if entry.partial:
        yield "it is partial. Give it to `pib-bench evaluate` as --output to finish it"
    yield from _model_faults(entry.model)
    yield from record_faults(entry)
    recomputed = dict(_leaves(make_entry(entry, entry.runs).model_dump(mode="json", exclude={"runs"})))
    for path in recomputed | stated:
        given, right = stated.get(path, "missing"), recomputed.get(path, "none")
        numbers = isinstance(given, float) and isinstance(right, float)
        if path[0] != "runs" and not (
            math.isclose(given, right, abs_tol=_ROUNDING) if numbers else given == right
        ):
            yield f"{'.'.join(map(str, path))} is {given}, but its runs give {right}"


def _protocol_faults(entry: Entry) -> Iterator[str]:
    ranked = [protocol for protocol in released_protocols() if protocol.ranked]
    own = entry.protocol
    if own in ranked:
        return
    if any((protocol.name, protocol.version) == (own.name, own.version) for protocol in ranked):
        yield f"its protocol has been altered from {own.name}, version {own.version}"
    names = ", ".join(sorted({protocol.name for protocol in ranked}))
    yield f"its protocol ({own.name}, version {own.version}) is not a ranked one: {names}"


def _dataset_faults(entry: Entry) -> Iterator[str]:
    dataset, catalogue = entry.dataset, {task.name: task for task in list_tasks()}
    pinned = read_manifest().get(dataset.version, {})
    if not pinned:
        yield f"this release knows no dataset version {dataset.version}"
    for name, info in dataset.tasks.items():
        if name not in pinned:
            yield f"{name} is not a task of dataset {dataset.version}"
        task = catalogue[name]
        has_t_only = not isinstance(task, GrammarTask) or bool(task.declaration.cases(TRUTH["t_only"]))
        if info != TaskInfo(
            content_hash=pinned[name], synthetic=task.synthetic, built_in=True, has_t_only=has_t_only
        ):
            yield f"the data hash or description of {name} is not that of dataset {dataset.version}"
    wanted = sorted(name for name in pinned if not catalogue[name].synthetic)
    given = list(dataset.grammar_tasks(dataset.tasks))
    if len(given) < len(wanted):
        yield f"it is incomplete, with {len(given)} of the {len(wanted)} grammar tasks"
    # The order decides which tasks the bootstrap draws.
    if given != wanted:
        yield "its tasks are not in alphabetical order"
    if dataset != DatasetInfo.of(dataset.version, dataset.tasks):
        yield "its data hash is not that of its tasks"


def _model_faults(model: ModelInfo) -> Iterator[str]:
    if (model.kind == "lstm") != (model.name.partition("+")[0] == LSTM_NAME):
        yield f"{model.name} is not a model of the kind {model.kind}"
    if not (model.name.strip() and re.fullmatch("[0-9a-f]{64}", model.weights_hash)):
        yield "its model has no name, or no hash of its weights"
    if model.lora_rank not in (None, LORA_RANK) or (model.kind == "lstm" and model.training_mode()):
        yield f"`evaluate` does not train {model.name} with that LoRA rank and precision"
    if model.name != LSTM_NAME and not re.fullmatch("[0-9a-f]{40}", model.revision or ""):
        yield "its model has no pinned revision. Put the model on the Hub, and evaluate it by its id"


def _leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value
