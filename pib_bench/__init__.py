"""Will a pretrained model learn the right feature or a shortcut, and how many counterexamples does it need?

Names load on first use, so that importing the package, or asking for `--help`, costs nothing.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pib_bench import explain, leaderboard
    from pib_bench.data.audit.checks import TaskAudit, audit
    from pib_bench.data.hub_format import build, load_task, sample, training_set
    from pib_bench.data.own.audit import OwnAudit
    from pib_bench.data.release.upload import publish
    from pib_bench.data.task import Task
    from pib_bench.data.tasks import list_tasks
    from pib_bench.errors import PibBenchError
    from pib_bench.evaluation.evaluation import Evaluation, evaluate
    from pib_bench.evaluation.merging import merge
    from pib_bench.evaluation.series import evaluate_each
    from pib_bench.forecast.prediction import ModelPrediction, Prediction, predict
    from pib_bench.forecast.task_forecast import RateForecast, TaskForecast
    from pib_bench.leaderboard.comparing import compare
    from pib_bench.leaderboard.comparison import Comparison, EntryPair, TaskFigures
    from pib_bench.metric import PibScore
    from pib_bench.reporting.export import report
    from pib_bench.runs.entry_file import read_entry
    from pib_bench.runs.paired import Difference
    from pib_bench.runs.plan import PlannedRun
    from pib_bench.schema.accuracy import AccuracyGap, PartitionAccuracy
    from pib_bench.schema.base import CounterexamplesNeeded
    from pib_bench.schema.entry import (
        Correlation,
        Correlations,
        Entry,
        ModelInfo,
        Overall,
        RateResult,
        RunRecord,
        RunResult,
        TaskResult,
    )
    from pib_bench.schema.own_table import TableFinding, TableInfo
    from pib_bench.schema.protocol import Protocol, load_protocol
    from pib_bench.shortcuts.check_result import Check, WordFlips, WrongRow
    from pib_bench.shortcuts.checking import check
    from pib_bench.shortcuts.fix_result import Fix, FixChange, FixMethod, FixSettings
    from pib_bench.shortcuts.fixing import fix
    from pib_bench.shortcuts.scan_result import Scan, ScanCandidate
    from pib_bench.shortcuts.scanning import scan
    from pib_bench.shortcuts.table_row import TableRow

METRIC_PATH = str(Path(__file__).with_name("metric.py"))
_PACKAGES = ("explain", "leaderboard")
_HOMES = {
    "data.audit.checks": ("TaskAudit", "audit"),
    "data.hub_format": ("build", "load_task", "sample", "training_set"),
    "data.own.audit": ("OwnAudit",),
    "data.release.upload": ("publish",),
    "data.task": ("Task",),
    "data.tasks": ("list_tasks",),
    "errors": ("PibBenchError",),
    "evaluation.evaluation": ("Evaluation", "evaluate"),
    "evaluation.series": ("evaluate_each",),
    "evaluation.merging": ("merge",),
    "forecast.prediction": ("ModelPrediction", "Prediction", "predict"),
    "forecast.task_forecast": ("RateForecast", "TaskForecast"),
    "leaderboard.comparing": ("compare",),
    "leaderboard.comparison": ("Comparison", "EntryPair", "TaskFigures"),
    "metric": ("PibScore",),
    "reporting.export": ("report",),
    "runs.entry_file": ("read_entry",),
    "runs.paired": ("Difference",),
    "runs.plan": ("PlannedRun",),
    "schema.accuracy": ("AccuracyGap", "PartitionAccuracy"),
    "schema.base": ("CounterexamplesNeeded",),
    "schema.own_table": ("TableFinding", "TableInfo"),
    "schema.entry": (
        "Correlation",
        "Correlations",
        "Entry",
        "ModelInfo",
        "Overall",
        "RateResult",
        "RunRecord",
        "RunResult",
        "TaskResult",
    ),
    "schema.protocol": ("Protocol", "load_protocol"),
    "shortcuts.check_result": ("Check", "WordFlips", "WrongRow"),
    "shortcuts.checking": ("check",),
    "shortcuts.fix_result": ("Fix", "FixChange", "FixMethod", "FixSettings"),
    "shortcuts.fixing": ("fix",),
    "shortcuts.scan_result": ("Scan", "ScanCandidate"),
    "shortcuts.scanning": ("scan",),
    "shortcuts.table_row": ("TableRow",),
}
__all__ = [
    "METRIC_PATH",
    "AccuracyGap",
    "Check",
    "Comparison",
    "Correlation",
    "Correlations",
    "CounterexamplesNeeded",
    "Difference",
    "Entry",
    "EntryPair",
    "Evaluation",
    "Fix",
    "FixChange",
    "FixMethod",
    "FixSettings",
    "ModelInfo",
    "ModelPrediction",
    "Overall",
    "OwnAudit",
    "PartitionAccuracy",
    "PibBenchError",
    "PibScore",
    "PlannedRun",
    "Prediction",
    "Protocol",
    "RateForecast",
    "RateResult",
    "RunRecord",
    "RunResult",
    "Scan",
    "ScanCandidate",
    "TableFinding",
    "TableInfo",
    "TableRow",
    "Task",
    "TaskAudit",
    "TaskFigures",
    "TaskForecast",
    "TaskResult",
    "WordFlips",
    "WrongRow",
    "audit",
    "build",
    "check",
    "compare",
    "evaluate",
    "evaluate_each",
    "explain",
    "fix",
    "leaderboard",
    "list_tasks",
    "load_protocol",
    "load_task",
    "merge",
    "predict",
    "publish",
    "read_entry",
    "report",
    "sample",
    "scan",
    "training_set",
]


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
