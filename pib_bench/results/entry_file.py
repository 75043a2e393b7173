"""Entries on disk."""

import json
from pathlib import Path

from pydantic import ValidationError

from pib_bench.data.partitions import CORE_PARTITIONS
from pib_bench.errors import PibBenchError, summarize
from pib_bench.files import StrPath, read_text, require_file_size, slug, user_path, write_text
from pib_bench.results.entry import PROBE_PARTITIONS, Entry, Heading, RunRecord
from pib_bench.stable import digest

DEFAULT_FOLDER = Path("results")
MAX_ENTRY_BYTES = 64_000_000
# Far above any real cost, and low enough that sums stay finite.
_MAX_AMOUNT = 1e100


def read_entry(path: StrPath, max_bytes: int = MAX_ENTRY_BYTES) -> Entry:
    path = user_path(path)
    require_file_size(path, max_bytes, "It is not an entry.")
    try:
        entry = Entry.model_validate_json(read_text(path))
    except ValidationError as error:
        raise PibBenchError(f"{path} is not an entry: {summarize(error)}.") from error
    for number, run in enumerate(entry.runs, start=1):
        if not (run.diverged or _is_whole(run)):
            raise PibBenchError(f"{path} is not an entry: run {number} is damaged.")
    return entry


def _is_whole(run: RunRecord) -> bool:
    tested = CORE_PARTITIONS if run.kind == "sweep" else PROBE_PARTITIONS.get(run.kind, ())
    coded = run.kind == "sweep" or 0 < len(run.block_bits) == len(run.block_rows)
    possible = max([run.seconds, *run.block_bits, *run.validation_bits_per_row]) < _MAX_AMOUNT
    return coded and possible and all(sum(run.confusion.get(partition, ())) for partition in tested)


def write_entry(entry: Entry, path: StrPath) -> None:
    """One run to a line, which keeps the file small and its diffs short."""
    summary = json.dumps(entry.model_dump(mode="json", exclude={"runs"}), indent=2, allow_nan=False)
    runs = ",".join(f"\n    {run.model_dump_json()}" for run in entry.runs)
    write_text(Path(path), summary.removesuffix("\n}") + f',\n  "runs": [{runs}\n  ]\n}}\n')


def default_path(heading: Heading) -> Path:
    """Other weights, data or settings get another name, however alike the models' names are."""
    model, settings = heading.model, heading.protocol.model_dump(exclude_defaults=True)
    engine = heading.model_dump(include={"engine_version"}, exclude_defaults=True).values()
    identity = digest(
        [
            model.name,
            model.weights_hash,
            heading.dataset.content_hash,
            settings,
            *model.training_mode(),
            *engine,
        ]
    )
    return DEFAULT_FOLDER / f"{slug(model.name)}.{heading.protocol.name}.{identity[:8]}.json"


def earlier_entry(path: Path, heading: Heading) -> Entry | None:
    """The entry that an output holds already. One with results that would be lost is refused."""
    if not path.exists() or path.stat().st_size == 0:
        return None
    advice = "Choose another --output, or pass --overwrite."
    try:
        existing = read_entry(path)
    except PibBenchError as error:
        raise PibBenchError(f"{error} {advice}") from error
    if loss := conflict(existing, heading):
        raise PibBenchError(f"{path} holds {loss}. {advice}")
    return existing


def conflict(existing: Heading, new: Heading) -> str | None:
    """What would be lost if the new entry replaced the existing one."""
    if existing.model.weights_hash != new.model.weights_hash:
        return f"an entry for other weights ({existing.model.name})"
    if existing.model.lora_rank != new.model.lora_rank:
        return f"an entry made {'with' if existing.model.lora_rank else 'without'} --lora"
    if existing.model.precision != new.model.precision:
        return f"an entry made with --precision {existing.model.precision}"
    if existing.engine_version != new.engine_version:
        return f"an entry from version {existing.engine_version} of the training engine"
    if existing.protocol != new.protocol:
        return (
            f"an entry under another protocol ({existing.protocol.name}, version {existing.protocol.version})"
        )
    for name, task in existing.dataset.tasks.items():
        if name not in new.dataset.tasks:
            return f"results for a task that was not asked for ({name})"
        if task.content_hash != new.dataset.tasks[name].content_hash:
            return f"results on other rows of {name}"
    return None
