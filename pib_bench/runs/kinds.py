"""Every kind of run. All other code goes through this list."""

from pib_bench.results.parts import RunId, TaskInfo
from pib_bench.results.protocol import ModelKind, Protocol
from pib_bench.runs import calibration, ladder, probe, sweep, table_sweep
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions, RunKind
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.task import Task

# In the order in which a task's runs are done.
_LISTED = (
    calibration.CALIBRATION,
    probe.S_PROBE,
    probe.T_PROBE,
    probe.DIRECT_PROBE,
    ladder.LADDER,
    sweep.SWEEP,
    table_sweep.TABLE_SWEEP,
)
KINDS: dict[str, RunKind] = {kind.name: kind for kind in _LISTED}


def task_runs(protocol: Protocol, model_kind: ModelKind, name: str, task: Task | TaskInfo) -> list[RunId]:
    """List the runs that a protocol asks for on one task."""
    return [run for kind in KINDS.values() for run in kind.plan(name, Conditions(protocol, model_kind, task))]


def make_job(run: RunId, rows: TaskRows, protocol: Protocol, model_kind: ModelKind) -> Job:
    """Give a run its rows."""
    return KINDS[run.kind].job(run, rows, Conditions(protocol, model_kind, rows.task))
