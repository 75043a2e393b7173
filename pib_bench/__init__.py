"""Will a pretrained model learn the right feature or a shortcut, and how many counterexamples does it need?

Names load on first use, so that importing the package, or asking for `--help`, costs nothing.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pib_bench import explain, leaderboard
    from pib_bench.data.audit.checks import audit
    from pib_bench.data.hub_format import build, load_task, sample, training_set
    from pib_bench.data.release.upload import publish
    from pib_bench.data.tasks import list_tasks
    from pib_bench.errors import PibBenchError
    from pib_bench.forecast.prediction import Prediction, predict
    from pib_bench.metric import PibScore
    from pib_bench.protocol import load_protocol
    from pib_bench.reporting.export import report
    from pib_bench.results.entry import Entry
    from pib_bench.results.entry_file import read_entry
    from pib_bench.results.merging import merge
    from pib_bench.runner.evaluation import Evaluation, evaluate

__all__ = [
    "METRIC_PATH",
    "Entry",
    "Evaluation",
    "PibBenchError",
    "PibScore",
    "Prediction",
    "audit",
    "build",
    "evaluate",
    "explain",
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
    "training_set",
]

METRIC_PATH = str(Path(__file__).with_name("metric.py"))
_PACKAGES = ("explain", "leaderboard")
_HOMES = {
    "data.audit.checks": ("audit",),
    "data.hub_format": ("build", "load_task", "sample", "training_set"),
    "data.release.upload": ("publish",),
    "data.tasks": ("list_tasks",),
    "errors": ("PibBenchError",),
    "forecast.prediction": ("Prediction", "predict"),
    "metric": ("PibScore",),
    "protocol": ("load_protocol",),
    "reporting.export": ("report",),
    "results.entry": ("Entry",),
    "results.entry_file": ("read_entry",),
    "results.merging": ("merge",),
    "runner.evaluation": ("Evaluation", "evaluate"),
}


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
