"""Are an entry's raw runs those that its protocol asks for, and of the right sizes?"""

from collections import Counter
from collections.abc import Iterator

from pib_bench.results.entry import Entry
from pib_bench.results.parts import RunId, RunRecord
from pib_bench.runs.calibration import CALIBRATION, calibration_runs, chosen_learning_rate
from pib_bench.runs.kind import Conditions
from pib_bench.runs.kinds import KINDS, task_runs
from pib_bench.runs.probe import codelength


def record_faults(entry: Entry) -> Iterator[str]:
    protocol, kind = entry.protocol, entry.model.kind
    if (chosen := chosen_learning_rate(protocol, kind, entry.runs)) is None:
        yield "its calibration is incomplete, or diverged at every learning rate"
    wanted: Counter[tuple[RunId, float | None]] = Counter(calibration_runs(protocol, kind))
    for name, info in entry.dataset.tasks.items():
        wanted.update((run, chosen) for run in task_runs(protocol, kind, name, info))
    given: Counter[tuple[RunId, float | None]] = Counter((run.id, run.learning_rate) for run in entry.runs)
    for missing, learning_rate in wanted - given:
        yield f"it is incomplete, without {missing.describe()} at the learning rate {learning_rate:g}"
    for extra, _ in given - wanted:
        yield f"it has {extra.describe()} twice, or beyond what the protocol asks for"
    for run in entry.runs:
        if run.bits_limit is not None and not _had_lost(run, entry):
            yield f"{run.describe()} gave up before it had lost"
        if not KINDS[run.kind].has_size(run, Conditions(protocol, kind, entry.dataset.tasks[run.task])):
            yield f"{run.describe()} does not have the protocol's numbers of rows"


def _had_lost(run: RunRecord, entry: Entry) -> bool:
    """Is a run's limit past where it could have won? It is not recomputed: shards may round differently."""
    calibration = entry.protocol.calibration
    if run.kind != CALIBRATION.name or not (calibration and calibration.give_up):
        return False
    codes = [codelength(other) for other in entry.runs if other.id == run.id and not other.diverged]
    return (run.bits_limit or 0) >= calibration.close * min(codes, default=0)
