"""Check whether an entry may be ranked on the leaderboard.

An entry must use a ranked protocol and the released data, pin its model's version, and hold exactly the runs
that its protocol asks for, none of them an obvious copy. Its metrics must follow from those runs. None of
this proves that the model exists or the runs took place: `pib_bench.leaderboard.reruns` repeats a sample.

Each `*_problems` function yields reasons, as words that follow "it cannot be ranked:". A check may rely on
the ones before it having passed, so only the first reason is meaningful.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from pib_bench._util.files import StrPath
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.entry import LORA_RANK, LSTM_NAME, DatasetInfo, Entry, ModelInfo
from pib_bench.results.protocol import released_protocols
from pib_bench.results.records import ENGINE_VERSION, RunId, RunRecord
from pib_bench.runs.calibration import CALIBRATION, calibration_runs, chosen_learning_rate
from pib_bench.runs.entry_file import read_entry
from pib_bench.runs.kind import Conditions
from pib_bench.runs.probe import codelength
from pib_bench.runs.registry import KINDS, task_runs
from pib_bench.runs.summary import make_entry
from pib_bench.tasks.release.manifest import release_of

MAX_SUBMISSION_BYTES = 8_000_000
_MAX_TEXT_LENGTH = 200
# Versions of SciPy differ in the last digits of a p-value.
_FLOAT_TOLERANCE = 1e-9
# Anyone can download these word vectors, and the hash covers all of them, so it pins them as a commit would.
_PUBLISHED_VECTOR_HASHES = {
    f"{LSTM_NAME}+glove.6B.50d.txt": "5d77cae4dcd274c02392453ba65d79b922f22c2b8a81beac12425b3bf5924c64",
}
# Two real probes can have equal codelengths, such as one bit a row throughout. They are very unlikely to
# share this many distinct values.
_MIN_DISTINCT_CODELENGTHS = 8
# Two real tasks can have equal confusion counts if those are within a few rows of all right or all wrong.
# They are very unlikely to share this many counts that are further from both.
_MIN_MIXED_COUNTS = 3
_NEAR_PERFECT_ROWS = 5


def read_valid_entry(path: StrPath) -> Entry:
    """Read an entry, and check it against the versions of the protocol, dataset and engine that it names.

    Raises:
        PibBenchError: The file is not an entry, or may not be ranked. The message gives the first reason.
    """
    entry = read_entry(path, MAX_SUBMISSION_BYTES)
    problem = next(_entry_problems(entry), None)
    if problem:
        raise PibBenchError(f"{path} cannot be ranked: {problem}.")
    return entry


def _entry_problems(entry: Entry) -> Iterator[str]:
    for text in _json_strings(entry.model_dump(mode="json")):
        # A run's predictions are one long string of 0s and 1s.
        if not text.isprintable() or (len(text) > _MAX_TEXT_LENGTH and text.strip("01")):
            yield f"it holds text with control characters, or of over {_MAX_TEXT_LENGTH} characters"
    if any(task.own_data for task in entry.dataset.tasks.values()):
        yield "it was made on your own data"
    if entry.model.is_estimator:
        yield "it is of an estimator, and the board ranks only models that are trained by its own recipe"
    if not 1 <= entry.engine_version <= ENGINE_VERSION:
        yield f"this release knows no engine version {entry.engine_version}"
    yield from _protocol_problems(entry)
    yield from _dataset_problems(entry)
    if entry.partial:
        yield f"it is partial. Give it to `evaluate` as {option_name('output')} to finish it"
    yield from _model_problems(entry)
    yield from run_problems(entry)
    yield from _copied_run_problems(entry)
    yield from _copied_task_problems(entry)
    yield from _metric_problems(entry, make_entry(entry, entry.runs), path=())


def _json_strings(value: Any) -> Iterator[str]:
    """Yield every string value in nested dicts and lists, and the key of every scalar value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _json_strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(item, dict | list):
                yield key
            yield from _json_strings(item)


def _protocol_problems(entry: Entry) -> Iterator[str]:
    """Yield a reason unless the entry's protocol is a ranked one, changed at most by further seeds."""
    protocol = entry.protocol
    ranked_protocols = [released for released in released_protocols() if released.ranked]
    if protocol.learning_rate is not None:
        yield f"it was made with {option_name('learning_rate')}, and a ranked entry's rate is calibrated"
    for ranked in ranked_protocols:
        if protocol.extends(ranked):
            first_seed = ranked.seeds[0]
            if protocol.seeds != list(range(first_seed, first_seed + len(protocol.seeds))):
                yield f"its seeds do not count up from {first_seed}, so they could have been picked"
            return
    if any((ranked.name, ranked.version) == (protocol.name, protocol.version) for ranked in ranked_protocols):
        yield f"its protocol has been altered from {protocol.name}, version {protocol.version}"
    names = ", ".join(sorted({ranked.name for ranked in ranked_protocols}))
    yield f"its protocol ({protocol.name}, version {protocol.version}) is not a ranked one: {names}"


def _dataset_problems(entry: Entry) -> Iterator[str]:
    """Yield a reason unless the entry has all the ranked tasks of its dataset version, with their rows.

    A two-sided entry needs only the ranked tasks that have `t_only` rows.
    """
    dataset = entry.dataset
    release = release_of(dataset.version)
    two_sided = entry.protocol.two_sided
    if not release.tasks:
        yield f"this release knows no dataset version {dataset.version}"
    for name, info in dataset.tasks.items():
        if name not in release.tasks:
            yield f"{name} is not a task of dataset {dataset.version}"
        if two_sided and (info.synthetic or not info.has_t_only):
            yield f"its protocol cannot measure {name}"
        if info != release.tasks[name].info():
            yield f"the data hash or description of {name} is not that of dataset {dataset.version}"
    required = [name for name, task in release.ranked_tasks().items() if task.has_t_only or not two_sided]
    present = [name for name in dataset.tasks if name in required]
    if len(present) < len(required):
        yield f"it is incomplete, with {len(present)} of the {len(required)} grammar tasks"
    # The order decides which tasks the bootstrap draws.
    if present != required:
        yield "its tasks are not in alphabetical order"
    if dataset != DatasetInfo.of(dataset.version, dataset.tasks):
        yield "its data hash is not that of its tasks"


def _model_problems(entry: Entry) -> Iterator[str]:
    """Yield a reason unless the entry pins its model's version, and trains it in a way that `evaluate` does.

    Only the form of the hash and the revision is checked, not that the model exists or is public. The plain
    LSTM, and the one over the published GloVe vectors, need no revision.
    """
    model = entry.model
    is_lstm = model.kind == "lstm"
    if is_lstm != (model.name.partition("+")[0] == LSTM_NAME):
        yield f"{model.name} is not a model of the kind {model.kind}"
    if not (model.name.strip() and re.fullmatch("[0-9a-f]{64}", model.weights_hash)):
        yield "its model has no name, or no hash of its weights"
    allowed_lora_ranks = [None] if is_lstm or model.prompted else [None, LORA_RANK]
    has_wrong_precision = is_lstm and any(run.precision != "float32" for run in entry.runs)
    if model.lora_rank not in allowed_lora_ranks or has_wrong_precision:
        yield f"`evaluate` does not train {model.name} with that LoRA rank and precision"
    needs_no_revision = (
        model.name == LSTM_NAME or _PUBLISHED_VECTOR_HASHES.get(model.name) == model.weights_hash
    )
    if not needs_no_revision and not re.fullmatch("[0-9a-f]{40}", model.revision or ""):
        yield "its model has no pinned revision. Put the model on the Hub, and evaluate it by its id"


def run_problems(entry: Entry) -> Iterator[str]:
    """Yield a reason for each run that is missing, extra, or not of the size that the protocol asks for."""
    protocol = entry.protocol
    model_kind = entry.model.kind
    learning_rate = chosen_learning_rate(protocol, model_kind, entry.runs)
    if learning_rate is None:
        yield "its calibration is incomplete, or diverged at every learning rate"

    required: Counter[tuple[RunId, float | None]] = Counter(calibration_runs(protocol, model_kind))
    for name, info in entry.dataset.tasks.items():
        required.update((run_id, learning_rate) for run_id in task_runs(protocol, model_kind, name, info))
    present: Counter[tuple[RunId, float | None]] = Counter((run.id, run.learning_rate) for run in entry.runs)
    for missing, its_learning_rate in required - present:
        yield f"it is incomplete, without {missing.describe()} at the learning rate {its_learning_rate:g}"
    for extra, _ in present - required:
        yield f"it has {extra.describe()} twice, or beyond what the protocol asks for"

    for run in entry.runs:
        if run.bits_limit is not None and not _is_valid_early_stop(run, entry):
            yield f"{run.describe()} gave up before it had lost"
        if not KINDS[run.kind].has_expected_size(
            run, Conditions(protocol, model_kind, entry.dataset.tasks[run.task])
        ):
            yield f"{run.describe()} does not have the protocol's numbers of rows"


def _is_valid_early_stop(run: RunRecord, entry: Entry) -> bool:
    """Return whether a calibration run's codelength limit for early stopping is high enough to be fair.

    The limit must be at least `calibration.close` times the task's best codelength at any learning rate.
    The limit is only compared with the best codelength, not recomputed, since shards may round differently.
    """
    calibration = entry.protocol.calibration
    if run.kind != CALIBRATION.name or not (calibration and calibration.give_up):
        return False
    codelengths = [codelength(other) for other in entry.runs if other.id == run.id and not other.diverged]
    return (run.bits_limit or 0) >= calibration.close * min(codelengths, default=0)


def _metric_problems(stated: Any, recomputed: Any, path: tuple[object, ...]) -> Iterator[str]:
    """Yield a reason for each value in an entry that differs from the value recomputed from its runs.

    Args:
        stated: The entry, or a part of it. A field that its file lacks is skipped, since the release that
            wrote the file may not have had it.
        recomputed: The same part of the recomputed entry.
        path: The keys that lead from the entry to that part.
    """
    if isinstance(stated, BaseModel) and isinstance(recomputed, BaseModel):
        fields = [name for name in type(stated).model_fields if name in stated.model_fields_set]
        # The entry's raw runs are the input, and may be in any order.
        if not path and "runs" in fields:
            fields.remove("runs")
        stated = {name: getattr(stated, name) for name in fields}
        recomputed = {name: getattr(recomputed, name) for name in fields}
    elif isinstance(stated, list | tuple) and isinstance(recomputed, list | tuple):
        stated = dict(enumerate(stated))
        recomputed = dict(enumerate(recomputed))

    if isinstance(stated, dict) and isinstance(recomputed, dict):
        for key in recomputed | stated:
            yield from _metric_problems(stated.get(key, "missing"), recomputed.get(key, "none"), (*path, key))
    elif not _is_same_value(stated, recomputed):
        yield f"{'.'.join(map(str, path))} is {stated}, but its runs give {recomputed}"


def _is_same_value(stated: object, recomputed: object) -> bool:
    if isinstance(stated, float) and isinstance(recomputed, float):
        return math.isclose(stated, recomputed, abs_tol=_FLOAT_TOLERANCE)
    return stated == recomputed


def is_same_model(a: ModelInfo, b: ModelInfo) -> bool:
    """Return whether two records describe the same model, trained by the same method.

    Either the hashes or the names and revisions must match. One model can have two names, and its hash can
    differ between versions of Transformers.
    """
    same_weights = a.weights_hash == b.weights_hash or (a.label, a.revision) == (b.label, b.revision)
    return same_weights and a.training_mode() == b.training_mode()


def find_copied_run(entry: Entry, other: Entry) -> RunRecord | None:
    """Return a run of `entry` that is also in `other`, if `other` is of another model or model name.

    Runs match by `_run_fingerprints`, so a copy with a new key is found only if it has varied codelengths.
    Entries of the same model under the same name may share runs, so the result for those is None.
    """
    if is_same_model(entry.model, other.model) and entry.model.name == other.model.name:
        return None
    other_fingerprints = set()
    for run in other.runs:
        other_fingerprints.update(_run_fingerprints(run))
    for run in entry.runs:
        if other_fingerprints.intersection(_run_fingerprints(run)):
            return run
    return None


def _run_fingerprints(run: RunRecord) -> list[object]:
    """List the values that identify a run: its key and, since a key is easily replaced, its codelengths.

    Codelengths with fewer than `_MIN_DISTINCT_CODELENGTHS` distinct values are left out.
    """
    fingerprints: list[object] = [run.key]
    if len(set(run.block_bits)) >= _MIN_DISTINCT_CODELENGTHS:
        fingerprints.append(tuple(run.block_bits))
    return fingerprints


def _copied_run_problems(entry: Entry) -> Iterator[str]:
    """Yield a reason for each run that shares one of its `_run_fingerprints` with an earlier run."""
    run_by_fingerprint: dict[object, RunRecord] = {}
    for run in entry.runs:
        for fingerprint in _run_fingerprints(run):
            original = run_by_fingerprint.setdefault(fingerprint, run)
            if original is not run:
                yield f"{run.describe()} and {original.describe()} are copies of one run"


def _copied_task_problems(entry: Entry) -> Iterator[str]:
    """Yield a reason for each task whose fine-tuning runs have exactly the test results of another task.

    A task whose results are nearly all right or all wrong is skipped, because those can match by chance.
    """
    task_by_counts: dict[object, str] = {}
    for task in entry.dataset.tasks:
        counts = _confusion_counts(entry, task)
        if sum(min(pair) > _NEAR_PERFECT_ROWS for pair in counts) < _MIN_MIXED_COUNTS:
            continue
        original = task_by_counts.setdefault(counts, task)
        if original != task:
            yield f"the sweeps of {task} and {original} are copies of one sweep"


def _confusion_counts(entry: Entry, task: str) -> tuple[tuple[int, int], ...]:
    """Return the numbers of test rows predicted 0 and 1, for each partition in each fine-tuning of a task."""
    counts: list[tuple[int, int]] = []
    for run in entry.runs:
        if run.task != task:
            continue
        if run.kind == "sweep":
            counts.extend(run.confusion.values())
        else:
            for rung in run.rungs:
                counts.extend(rung.confusion.values())
    return tuple(counts)
