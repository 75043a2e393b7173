"""May an entry be ranked? Its figures must follow from its runs, but nothing shows that those took place."""

import math
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from pib_bench._util.files import BOARD_FOLDER, StrPath, user_path
from pib_bench.errors import PibBenchError, option_name
from pib_bench.leaderboard.copies import borrowed_run, copy_faults, filed_paths
from pib_bench.leaderboard.records import record_faults
from pib_bench.results.entry import Entry
from pib_bench.results.parts import ENGINE_VERSION, LORA_RANK, LSTM_NAME, DatasetInfo
from pib_bench.results.protocol import released_protocols
from pib_bench.runs.entry_file import read_entry
from pib_bench.runs.summary import make_entry
from pib_bench.tasks.release.manifest import release_of

MAX_SUBMISSION_BYTES = 8_000_000
_MAX_TEXT = 200
# Other versions of SciPy round a p-value otherwise.
_ROUNDING = 1e-9
# Anyone can get these vectors, and the hash covers each word and number, so it pins them as a commit would.
_PUBLISHED_VECTORS = {
    f"{LSTM_NAME}+glove.6B.50d.txt": "5d77cae4dcd274c02392453ba65d79b922f22c2b8a81beac12425b3bf5924c64",
}


def validate(
    entry: StrPath,
    *,
    rerun: int = 0,
    device: str = "auto",
    trust_remote_code: bool = False,
    folder: StrPath | None = BOARD_FOLDER,
) -> Entry:
    """Check that an entry may be ranked, by the versions of the protocol, dataset and engine that it names.

    Args:
        entry: The entry's file.
        rerun: Repeat this many of its runs, chosen at random, and compare.
        device: Where to repeat them: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        trust_remote_code: Run code that comes with the model.
        folder: The leaderboard's folder. No run may be one that is filed there under another model.

    Returns:
        The entry.

    Raises:
        PibBenchError: It may not be ranked. The message gives the first reason.
    """
    if rerun < 0:
        raise PibBenchError(f"{option_name('rerun')} is a number of runs, not {rerun}.")
    found = read_entry(entry, MAX_SUBMISSION_BYTES)
    if fault := next(_faults(found), None):
        raise PibBenchError(f"{entry} cannot be ranked: {fault}.")
    for path in [] if folder is None else filed_paths(user_path(folder)):
        if run := borrowed_run(found, read_entry(path, MAX_SUBMISSION_BYTES)):
            raise PibBenchError(
                f"{entry} cannot be ranked: its runs are those of a filed entry of another name or model. "
                f"{path} has {run.describe()} too."
            )
    if rerun:
        # Imported here, since it loads torch.
        from pib_bench.leaderboard.spot_check import spot_check

        spot_check(found, rerun, device, trust_remote_code)
    return found


def _faults(entry: Entry) -> Iterator[str]:
    """Yield what is wrong. Each check relies on those before it, so only the first fault counts."""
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
        yield f"it is partial. Give it to `evaluate` as {option_name('output')} to finish it"
    yield from _model_faults(entry)
    yield from record_faults(entry)
    yield from copy_faults(entry)
    yield from _differences(entry, make_entry(entry, entry.runs), ())


def _differences(given: Any, right: Any, path: tuple[object, ...]) -> Iterator[str]:
    """Compare the figures that an entry states. A field that its release did not know is not among them."""
    if isinstance(given, BaseModel) and isinstance(right, BaseModel):
        stated = [name for name in type(given).model_fields if name in given.model_fields_set]
        # An entry's own runs are no figure, and may stand in any order.
        stated = [name for name in stated if path or name != "runs"]
        given, right = ({name: getattr(part, name) for name in stated} for part in (given, right))
    elif isinstance(given, list | tuple) and isinstance(right, list | tuple):
        given, right = dict(enumerate(given)), dict(enumerate(right))
    if isinstance(given, dict) and isinstance(right, dict):
        for key in right | given:
            yield from _differences(given.get(key, "missing"), right.get(key, "none"), (*path, key))
    elif (
        isinstance(given, float)
        and isinstance(right, float)
        and math.isclose(given, right, abs_tol=_ROUNDING)
    ):
        return
    elif given != right:
        yield f"{'.'.join(map(str, path))} is {given}, but its runs give {right}"


def _protocol_faults(entry: Entry) -> Iterator[str]:
    ranked = [protocol for protocol in released_protocols() if protocol.ranked]
    own = entry.protocol
    if own.learning_rate is not None:
        yield f"it was made with {option_name('learning_rate')}, and a ranked entry's rate is calibrated"
    if base := next((protocol for protocol in ranked if own.extends(protocol)), None):
        if own.seeds != list(range(base.seeds[0], base.seeds[0] + len(own.seeds))):
            yield f"its seeds do not count up from {base.seeds[0]}, so they could have been picked"
        return
    if any((protocol.name, protocol.version) == (own.name, own.version) for protocol in ranked):
        yield f"its protocol has been altered from {own.name}, version {own.version}"
    names = ", ".join(sorted({protocol.name for protocol in ranked}))
    yield f"its protocol ({own.name}, version {own.version}) is not a ranked one: {names}"


def _dataset_faults(entry: Entry) -> Iterator[str]:
    dataset, pinned = entry.dataset, release_of(entry.dataset.version).tasks
    if not pinned:
        yield f"this release knows no dataset version {dataset.version}"
    for name, info in dataset.tasks.items():
        if name not in pinned:
            yield f"{name} is not a task of dataset {dataset.version}"
        if entry.protocol.two_sided and (info.synthetic or not info.has_t_only):
            yield f"its protocol cannot measure {name}"
        if info != pinned[name].info():
            yield f"the data hash or description of {name} is not that of dataset {dataset.version}"
    ranked = release_of(dataset.version).ranked_tasks()
    wanted = [name for name, task in ranked.items() if task.has_t_only or not entry.protocol.two_sided]
    given = [name for name in dataset.tasks if name in wanted]
    if len(given) < len(wanted):
        yield f"it is incomplete, with {len(given)} of the {len(wanted)} grammar tasks"
    # The order decides which tasks the bootstrap draws.
    if given != wanted:
        yield "its tasks are not in alphabetical order"
    if dataset != DatasetInfo.of(dataset.version, dataset.tasks):
        yield "its data hash is not that of its tasks"


def _model_faults(entry: Entry) -> Iterator[str]:
    model = entry.model
    if (model.kind == "lstm") != (model.name.partition("+")[0] == LSTM_NAME):
        yield f"{model.name} is not a model of the kind {model.kind}"
    if not (model.name.strip() and re.fullmatch("[0-9a-f]{64}", model.weights_hash)):
        yield "its model has no name, or no hash of its weights"
    if model.lora_rank not in ((None,) if model.prompted else (None, LORA_RANK)) or (
        model.kind == "lstm" and (model.lora_rank or any(run.precision != "float32" for run in entry.runs))
    ):
        yield f"`evaluate` does not train {model.name} with that LoRA rank and precision"
    pinned = model.name == LSTM_NAME or _PUBLISHED_VECTORS.get(model.name) == model.weights_hash
    if not pinned and not re.fullmatch("[0-9a-f]{40}", model.revision or ""):
        yield "its model has no pinned revision. Put the model on the Hub, and evaluate it by its id"


def _leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value
