"""Read, write and name entry files, and protect an existing one from being overwritten.

An *entry* is the result of evaluating one model under one protocol. Its *header* says what was evaluated.
"""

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
from pib_bench.results.migrations import lacks_metrics, parse_entry
from pib_bench.results.protocol import Protocol, is_superseded
from pib_bench.runs.ladder import is_rung_record
from pib_bench.runs.registry import KINDS
from pib_bench.runs.summary import make_entry

DEFAULT_FOLDER = Path("results")
# Recognises a file as an entry. The test is loose, so that `overwrite` can also replace a damaged one.
ENTRY_FILE = file_matching(rb'"weights_hash"', "an entry")
MAX_ENTRY_BYTES = 64_000_000
# A limit on a run's losses and seconds: far above any real value, and low enough that sums stay finite.
_MAX_RECORDED_VALUE = 1e100


def read_entry(path: StrPath, max_bytes: int = MAX_ENTRY_BYTES) -> Entry:
    """Read an entry, the JSON file of results that `evaluate` writes.

    An entry from an earlier release is upgraded to the current schema. The metrics that have been added
    or corrected by a later schema version are recomputed from its raw runs.

    Args:
        path: The entry's JSON file.
        max_bytes: The largest file size to accept. A larger file is refused without being read.

    Returns:
        The entry.

    Raises:
        PibBenchError: If the file cannot be read, is not an entry, or holds a damaged run.

    Examples:
        >>> import pib_bench
        >>> entry = pib_bench.read_entry("entry.json")
        >>> entry.model.name, entry.protocol.name
        ('FacebookAI/roberta-base', 'two-sided')
        >>> len(entry.tasks), entry.overall.counterexamples_needed.count
        (19, 8)
    """
    path = user_path(path)
    require_file_size(path, max_bytes, "It is not an entry.")
    try:
        entry = parse_entry(pydantic_core.from_json(read_text(path)))
    except ValueError as error:
        raise _not_an_entry(path, summarize_error(error)) from error
    _check_records(entry, path)
    if not lacks_metrics(entry):
        return entry

    recomputed = make_entry(entry, entry.runs, entry.unfinished_rungs)
    for name in entry.tasks:
        if name not in recomputed.tasks:
            raise _not_an_entry(path, f"some runs of {name[:40]!r} are missing")
    if entry.partial and recomputed.tasks.keys() != entry.tasks.keys():
        # Earlier releases left out the tasks that lacked only their probes.
        return recomputed
    completed: Entry = _fill_missing_fields(entry, recomputed)
    return completed


def _not_an_entry(path: Path, reason: str) -> PibBenchError:
    return PibBenchError(f"{path} is not an entry: {reason}.")


def _check_records(entry: Entry, path: Path) -> None:
    """Raise `PibBenchError` if the metrics could not be computed from one of an entry's records."""
    for number, run in enumerate(entry.runs, start=1):
        if run.kind not in KINDS:
            raise _not_an_entry(path, f"run {number} is of an unknown kind, {run.kind[:40]!r}")
        if run.diverged:
            continue
        largest_value = max([run.seconds, *run.block_bits, *run.validation_bits_per_row])
        if largest_value >= _MAX_RECORDED_VALUE or not KINDS[run.kind].is_complete(run):
            raise _not_an_entry(path, f"run {number} is damaged")
    for number, record in enumerate(entry.unfinished_rungs, start=1):
        if record.seconds >= _MAX_RECORDED_VALUE or not is_rung_record(record):
            raise _not_an_entry(path, f"unfinished rung {number} is damaged")


def _fill_missing_fields(stored: Any, recomputed: Any) -> Any:
    """Return `stored`, with each field that its file did not have, at any depth, taken from `recomputed`."""
    if isinstance(stored, BaseModel) and type(recomputed) is type(stored):
        fields = {}
        for name, recomputed_value in recomputed:
            if name not in stored.model_fields_set:
                fields[name] = recomputed_value
            elif name != "runs":
                fields[name] = _fill_missing_fields(getattr(stored, name), recomputed_value)
        return stored.model_copy(update=fields)
    if isinstance(stored, dict) and isinstance(recomputed, dict):
        return {key: _fill_missing_fields(value, recomputed.get(key)) for key, value in stored.items()}
    if isinstance(stored, list) and isinstance(recomputed, list) and len(stored) == len(recomputed):
        return list(map(_fill_missing_fields, stored, recomputed))
    return stored


def write_entry(entry: Entry, path: StrPath) -> None:
    """Write an entry to a JSON file."""
    write_text(Path(path), entry_json(entry))


def entry_json(entry: Entry) -> str:
    """Serialise an entry as JSON with one run per line, which keeps the file small and its diffs short."""
    record_lists = {}
    if entry.unfinished_rungs:
        record_lists["unfinished_rungs"] = entry.unfinished_rungs
    record_lists["runs"] = entry.runs
    other_fields = entry.model_dump(mode="json", exclude=set(record_lists))
    sections = [json.dumps(other_fields, indent=2, allow_nan=False).removesuffix("\n}")]
    for name, records in record_lists.items():
        lines = ",".join(f"\n    {record.model_dump_json()}" for record in records)
        sections.append(f'  "{name}": [{lines}\n  ]')
    return ",\n".join(sections) + "\n}\n"


def default_path(header: EntryHeader, precision: str = "auto") -> Path:
    """Return the default file for an entry: `results/MODEL.PROTOCOL.HASH.json`.

    The hash covers the weights, data and settings, so evaluations that differ in those get different files.

    Args:
        header: What is evaluated, and how.
        precision: The precision that the user asked for. It is hashed too, unless it is `auto`, so that the
            default name is the same on every machine.
    """
    model = header.model
    identity = [
        model.name,
        model.weights_hash,
        header.dataset.content_hash,
        header.protocol.model_dump(exclude_defaults=True),
        *model.training_mode(),
    ]
    if precision != "auto":
        identity.append(("precision", precision))
    # The first version is left out, so that the files written with it keep their names.
    if header.engine_version != 1:
        identity.append(header.engine_version)
    return DEFAULT_FOLDER / f"{slug(model.name)}.{header.protocol.name}.{digest(identity)[:8]}.json"


def overwrite_advice() -> str:
    """Return the sentence that ends an error about an output file that would lose results."""
    return f"Choose another {option_name('output')}, or pass {option_name('overwrite', True)}."


def read_existing_entry(path: Path, header: EntryHeader) -> Entry | None:
    """Read the entry that an output file already holds, so that a new evaluation can continue it.

    Args:
        path: The output file.
        header: The header of the new evaluation.

    Returns:
        The entry, or None if the file is missing or empty.

    Raises:
        PibBenchError: If the file is not an entry, or holds results that the new evaluation would lose.
    """
    if not path.exists() or path.stat().st_size == 0:
        return None
    try:
        existing = read_entry(path)
    except PibBenchError as error:
        raise PibBenchError(f"{error} {overwrite_advice()}") from error
    conflict = overwrite_conflict(existing, header)
    if conflict:
        raise PibBenchError(
            f"{path} holds {conflict}. {_resume_advice(existing, header)}{overwrite_advice()}"
        )
    return existing


def _resume_advice(existing: EntryHeader, new: EntryHeader) -> str:
    """Say how to continue an entry that was started under an earlier version of the same protocol."""
    name, version = existing.protocol.name, existing.protocol.version
    if name != new.protocol.name or version >= new.protocol.version:
        return ""
    if is_superseded(name, version):
        return f"`evaluate` resumes it with {option_name('protocol', f'{name}@{version}')}. "
    return f"`evaluate` resumes it if {option_name('protocol')} names version {version}. "


def overwrite_conflict(existing: EntryHeader, new: EntryHeader) -> str | None:
    """Describe what would be lost if a new entry replaced an existing one.

    Returns:
        A phrase that completes "The file holds ...", or None if the new entry covers the existing one.
    """
    if existing.model.prompted != new.model.prompted:
        mode = "prompt" if existing.model.prompted else "finetune"
        return f"an entry made with {option_name('mode', mode)}"
    if existing.model.weights_hash != new.model.weights_hash:
        if existing.model.is_estimator:
            revision = existing.model.revision
            made_with = f", made with {option_name('revision', revision)}" if revision else ""
            return f"an entry for other code or parameters ({existing.model.name}{made_with})"
        return f"an entry for other weights ({existing.model.name})"
    if existing.model.lora_rank != new.model.lora_rank:
        preposition = "with" if existing.model.lora_rank else "without"
        return f"an entry made {preposition} {option_name('lora', True)}"
    if existing.engine_version != new.engine_version:
        return f"an entry from version {existing.engine_version} of the training engine"

    existing_mix = table_mix_name(existing)
    new_mix = table_mix_name(new)
    if existing_mix and new_mix and existing_mix != new_mix:
        return f"an entry made with {option_name('mix', existing_mix)}"
    protocol_conflict = _protocol_conflict(existing.protocol, new.protocol)
    if protocol_conflict:
        return protocol_conflict

    for name, task in existing.dataset.tasks.items():
        if name not in new.dataset.tasks:
            return f"results for a task that was not asked for ({name})"
        if task.content_hash != new.dataset.tasks[name].content_hash:
            return f"results on other rows of {name}"
    return None


def _protocol_conflict(existing: Protocol, new: Protocol) -> str | None:
    """Describe the results that a change of protocol would lose. Adding seeds loses none."""
    if existing.learning_rate != new.learning_rate:
        if existing.learning_rate:
            return f"an entry made with {option_name('learning_rate', existing.learning_rate)}"
        return f"an entry made without {option_name('learning_rate')}"
    if new.extends(existing):
        return None
    differs_only_in_seeds = existing.extends(new.model_copy(update={"seeds": new.seeds[:1]}))
    if differs_only_in_seeds:
        seeds = " ".join(str(seed) for seed in existing.seeds)
        return f"results for seeds that were not asked for ({seeds})"
    return f"an entry under another protocol ({existing.name}, version {existing.version})"


def table_mix_name(entry: EntryHeader) -> str | None:
    """Return the `mix` option with which a user's table was evaluated, or None if the entry has no table.

    It is `data` if the training sets kept the table's proportions, and `paper` if they followed the paper.
    """
    for task in entry.dataset.tasks.values():
        if task.own_data:
            return "data" if task.table else "paper"
    return None
