"""The list of all kinds of run. Planning, execution, validation and summaries look the kinds up here."""

from pib_bench.results.entry import TaskInfo
from pib_bench.results.protocol import ModelKind, Protocol
from pib_bench.results.records import RunId
from pib_bench.runs import calibration, ladder, probe, sweep, table_sweep
from pib_bench.runs.job import Job
from pib_bench.runs.kind import Conditions, RunKind
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.task import Task

# The order here is the order in which a task's runs are listed.
_ALL_KINDS = (
    calibration.CALIBRATION,
    probe.S_PROBE,
    probe.T_PROBE,
    probe.DIRECT_PROBE,
    ladder.LADDER,
    sweep.SWEEP,
    table_sweep.TABLE_SWEEP,
)
KINDS: dict[str, RunKind] = {kind.name: kind for kind in _ALL_KINDS}


def task_runs(protocol: Protocol, model_kind: ModelKind, name: str, task: Task | TaskInfo) -> list[RunId]:
    """List the runs of every kind that a protocol asks for on one task. Calibration is not among them."""
    conditions = Conditions(protocol, model_kind, task)
    runs = []
    for kind in KINDS.values():
        runs += kind.plan(name, conditions)
    return runs


def make_job(run: RunId, rows: TaskRows, protocol: Protocol, model_kind: ModelKind) -> Job:
    """Draw a run's rows from its task, and return them with its hyperparameters as a `Job`."""
    return KINDS[run.kind].job(run, rows, Conditions(protocol, model_kind, rows.task))
