"""Are an entry's raw runs those that its protocol asks for, and of the right sizes?"""

from collections import Counter
from collections.abc import Iterator

from pib_bench.data.partitions import CORE_PARTITIONS, PARTITIONS
from pib_bench.results.entry import PROBE_PARTITIONS, Entry, RunId, RunRecord
from pib_bench.results.expected import calibration_runs, task_runs
from pib_bench.results.summary import chosen_learning_rate


def describe(run: RunId) -> str:
    rate = "" if run.rate is None else f" at rate {run.rate:g}"
    return f"the {run.kind} run on {run.task}{rate} with seed {run.seed}"


def record_faults(entry: Entry) -> Iterator[str]:
    protocol, kind = entry.protocol, entry.model.kind
    if (chosen := chosen_learning_rate(protocol, kind, entry.runs)) is None:
        yield "its calibration is incomplete, or diverged at every learning rate"
    wanted: Counter[tuple[RunId, float | None]] = Counter(calibration_runs(protocol, kind))
    for name, info in entry.dataset.tasks.items():
        wanted.update((run, chosen) for run in task_runs(protocol, kind, name, info))
    given: Counter[tuple[RunId, float | None]] = Counter((run.id, run.learning_rate) for run in entry.runs)
    for missing, rate in wanted - given:
        yield f"it is incomplete, without {describe(missing)} at the learning rate {rate:g}"
    for extra, _ in given - wanted:
        yield f"it has {describe(extra)} twice, or beyond what the protocol asks for"
    for run in entry.runs:
        if _sizes(run) != _wanted_sizes(entry, run):
            yield f"{describe(run)} does not have the protocol's numbers of rows"


def _sizes(run: RunRecord) -> object:
    tested = {partition: sum(counts) for partition, counts in run.confusion.items()}
    return run.block_rows, len(run.block_bits), len(run.validation_bits_per_row), tested


def _wanted_sizes(entry: Entry, run: RunRecord) -> object:
    if run.diverged:
        return [], 0, 0, {}
    protocol, info = entry.protocol, entry.dataset.tasks[run.task]
    settings = protocol.settings_for(entry.model.kind, info.synthetic)
    if run.kind == "sweep":
        return [], 0, 0, dict.fromkeys(PARTITIONS if info.has_t_only else CORE_PARTITIONS, settings.test_rows)
    calibration = protocol.calibration if run.kind == "calibration" else None
    size, batch = calibration.rows if calibration else settings.mdl_rows, settings.batch_size
    online = [min(batch, size - start) for start in range(0, size, batch)]
    if calibration:
        return online, len(online), 0, {}
    blocks = settings.block_rows() if settings.mdl_code == "retrained" else online
    losses = settings.passes if settings.validation_rows else 0
    return blocks, len(blocks), losses, dict.fromkeys(PROBE_PARTITIONS[run.kind], settings.test_rows)
