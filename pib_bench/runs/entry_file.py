"""Entries on disk."""

import json
from pathlib import Path
from typing import Any

import pydantic_core
from pydantic import BaseModel

from pib_bench._util.files import StrPath, read_text, require_file_size, slug, user_path, write_text
from pib_bench._util.hashing import digest
from pib_bench._util.outputs import file_matching
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.results.entry import Entry, EntryHeader
from pib_bench.results.migrations import lacks_figures, migrated_entry
from pib_bench.runs.kinds import KINDS
from pib_bench.runs.ladder import is_rung_record
from pib_bench.runs.summary import make_entry

DEFAULT_FOLDER = Path("results")
# Loosely, so that `overwrite` also replaces one that is damaged.
AN_ENTRY = file_matching(rb'"weights_hash"', "an entry")
MAX_ENTRY_BYTES = 64_000_000
# Far above any real cost, and low enough that sums stay finite.
_MAX_AMOUNT = 1e100


def read_entry(path: StrPath, max_bytes: int = MAX_ENTRY_BYTES) -> Entry:
    """Read an entry that this release or an earlier one wrote.

    Args:
        path: The entry's JSON file.
        max_bytes: A larger file is refused unread.

    Returns:
        The entry, in today's schema.

    Raises:
        PibBenchError: The file cannot be read, is no entry, or holds a damaged run.
    """
    path = user_path(path)
    require_file_size(path, max_bytes, "It is not an entry.")
    try:
        entry = migrated_entry(pydantic_core.from_json(read_text(path)))
    except ValueError as error:
        raise PibBenchError(f"{path} is not an entry: {summarize_error(error)}.") from error
    for number, run in enumerate(entry.runs, start=1):
        if run.kind not in KINDS:
            raise PibBenchError(
                f"{path} is not an entry: run {number} is of an unknown kind, {run.kind[:40]!r}."
            )
        amounts = [run.seconds, *run.block_bits, *run.validation_bits_per_row]
        if not (run.diverged or (max(amounts) < _MAX_AMOUNT and KINDS[run.kind].is_whole(run))):
            raise PibBenchError(f"{path} is not an entry: run {number} is damaged.")
    for number, run in enumerate(entry.unfinished_rungs, start=1):
        if not (run.seconds < _MAX_AMOUNT and is_rung_record(run)):
            raise PibBenchError(f"{path} is not an entry: unfinished rung {number} is damaged.")
    if not lacks_figures(entry):
        return entry
    computed = make_entry(entry, entry.runs, entry.unfinished_rungs)
    if lost := [name for name in entry.tasks if name not in computed.tasks]:
        raise PibBenchError(f"{path} is not an entry: some runs of {lost[0][:40]!r} are missing.")
    if computed.tasks.keys() != entry.tasks.keys() and entry.partial:
        # An earlier release left out the tasks that lacked only their probes.
        return computed
    completed: Entry = _completed(entry, computed)
    return completed


def _completed(stated: Any, computed: Any) -> Any:
    """Fill in the figures that an earlier release did not state, and leave the stated ones as they are."""
    if isinstance(stated, BaseModel) and type(computed) is type(stated):
        given = stated.model_fields_set
        return stated.model_copy(
            update={
                name: _completed(getattr(stated, name), new) if name in given else new
                for name, new in computed
                if name != "runs" or name not in given
            }
        )
    if isinstance(stated, dict) and isinstance(computed, dict):
        return {key: _completed(value, computed.get(key)) for key, value in stated.items()}
    if isinstance(stated, list) and isinstance(computed, list) and len(stated) == len(computed):
        return list(map(_completed, stated, computed))
    return stated


def write_entry(entry: Entry, path: StrPath) -> None:
    write_text(Path(path), entry_json(entry))


def entry_json(entry: Entry) -> str:
    """Write out an entry with one run to a line, which keeps the file small and its diffs short."""
    lists = {"unfinished_rungs": entry.unfinished_rungs} if entry.unfinished_rungs else {}
    lists["runs"] = entry.runs
    summary = json.dumps(entry.model_dump(mode="json", exclude=set(lists)), indent=2, allow_nan=False)
    parts = [summary.removesuffix("\n}")]
    for name, runs in lists.items():
        lines = ",".join(f"\n    {run.model_dump_json()}" for run in runs)
        parts.append(f'  "{name}": [{lines}\n  ]')
    return ",\n".join(parts) + "\n}\n"


def default_path(header: EntryHeader, precision: str = "auto") -> Path:
    """Name an entry's file. Other weights, data or settings get another name, however alike the models'.

    So does a `precision` that the user asked for. Under `auto` the name is the same on every machine.
    """
    asked = [] if precision == "auto" else [("precision", precision)]
    model, settings = header.model, header.protocol.model_dump(exclude_defaults=True)
    engine = header.model_dump(include={"engine_version"}, exclude_defaults=True).values()
    identity = digest(
        [
            model.name,
            model.weights_hash,
            header.dataset.content_hash,
            settings,
            *model.training_mode(),
            *asked,
            *engine,
        ]
    )
    return DEFAULT_FOLDER / f"{slug(model.name)}.{header.protocol.name}.{identity[:8]}.json"


def overwrite_advice() -> str:
    return f"Choose another {option_name('output')}, or pass {option_name('overwrite', True)}."


def earlier_entry(path: Path, header: EntryHeader) -> Entry | None:
    """Return the entry that an output holds already. One with results that would be lost is refused."""
    if not path.exists() or path.stat().st_size == 0:
        return None
    advice = overwrite_advice()
    try:
        existing = read_entry(path)
    except PibBenchError as error:
        raise PibBenchError(f"{error} {advice}") from error
    if loss := conflict(existing, header):
        raise PibBenchError(f"{path} holds {loss}. {advice}")
    return existing


def conflict(existing: EntryHeader, new: EntryHeader) -> str | None:
    """Say what would be lost if the new entry replaced the existing one."""
    if existing.model.prompted != new.model.prompted:
        return (
            f"an entry made with {option_name('mode', 'prompt' if existing.model.prompted else 'finetune')}"
        )
    if existing.model.weights_hash != new.model.weights_hash:
        return f"an entry for other weights ({existing.model.name})"
    if existing.model.lora_rank != new.model.lora_rank:
        return (
            f"an entry made {'with' if existing.model.lora_rank else 'without'} {option_name('lora', True)}"
        )
    if existing.engine_version != new.engine_version:
        return f"an entry from version {existing.engine_version} of the training engine"
    if len(mixes := {mix_of(existing), mix_of(new)}) == 2 and None not in mixes:
        return f"an entry made with {option_name('mix', mix_of(existing))}"
    if (given := existing.protocol.learning_rate) != new.protocol.learning_rate:
        how = (
            f"with {option_name('learning_rate', given)}"
            if given
            else f"without {option_name('learning_rate')}"
        )
        return f"an entry made {how}"
    if not new.protocol.extends(existing.protocol):
        if existing.protocol.extends(new.protocol.model_copy(update={"seeds": new.protocol.seeds[:1]})):
            return (
                f"results for seeds that were not asked for ({' '.join(map(str, existing.protocol.seeds))})"
            )
        return (
            f"an entry under another protocol ({existing.protocol.name}, version {existing.protocol.version})"
        )
    for name, task in existing.dataset.tasks.items():
        if name not in new.dataset.tasks:
            return f"results for a task that was not asked for ({name})"
        if task.content_hash != new.dataset.tasks[name].content_hash:
            return f"results on other rows of {name}"
    return None


def mix_of(entry: EntryHeader) -> str | None:
    """Name the mix that a user's table was measured under. None for other tasks."""
    own = [task for task in entry.dataset.tasks.values() if task.own_data]
    return ("data" if own[0].table else "paper") if own else None
