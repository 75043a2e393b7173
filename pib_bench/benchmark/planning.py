"""Load an evaluation's model, fit the protocol to it and to the data, and list the runs to do."""

import logging
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, cast

import torch

from pib_bench.benchmark.configuration import EvaluationConfig
from pib_bench.errors import PibBenchError
from pib_bench.executors.interface import Executor
from pib_bench.results.entry import EntryHeader, Environment, ModelInfo
from pib_bench.results.notes import to_stored_notes
from pib_bench.results.protocol import Protocol
from pib_bench.results.records import ENGINE_VERSION, UNKNOWN_DEVICE
from pib_bench.runs.calibration import calibration_runs
from pib_bench.runs.plan import Plan
from pib_bench.runs.registry import make_job, task_runs
from pib_bench.runs.table_protocol import protocol_for_table, rows_with_groups, with_table_rates
from pib_bench.session import Session
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.release.manifest import is_released, make_dataset_info
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.version import DATASET_VERSION

if TYPE_CHECKING:
    from pib_bench.models.prompting import PromptedModel

_log = logging.getLogger(__name__)
_RECORDED_LIBRARIES = ("pib-bench", "torch", "transformers", "tokenizers", "nltk", "numpy", "scipy")
_MIN_PROMPT_ROWS = 4


@dataclass(frozen=True)
class PlannedEvaluation:
    """An evaluation whose model is loaded and whose runs are listed.

    Attributes:
        session: The loaded model with the data.
        plan: The runs, and the records of those that are finished.
        header: The part of the entry that says what is evaluated, and how.
        notes: A sentence for each reduction of the protocol, made to fit a small table or a short context.
    """

    session: Session
    plan: Plan
    header: EntryHeader
    notes: list[str]


def plan_evaluation(config: EvaluationConfig) -> PlannedEvaluation:
    """Load the model and the data, and list the runs. Nothing is trained."""
    _log.info("Loading %s and the data...", config.model.name)
    session = Session(config.model, config.data, config.executor, config.workers)
    if config.data.table:
        session.rows = [rows_with_groups(config.data.table)]
    model = session.backbone.info
    _warn_of_unreleased_rows(session.rows)
    protocol, notes = _fit_protocol(config, session)
    dataset = make_dataset_info(session.rows)

    # The learning rate is calibrated on the tasks that the protocol names for that, evaluated or not.
    calibration_tasks = {run.task for run, _ in calibration_runs(protocol, model.kind)} - dataset.tasks.keys()
    calibration_rows = load_rows([find_task(name, config.task_dir) for name in calibration_tasks])
    plan = session.plan(
        protocol, dataset.tasks, calibration_rows, config.shard, needs_predictions=bool(config.predictions)
    )
    workers = session.worker_count(sum(run.work for run in plan.runs), len(plan.runs))

    table = config.data.table
    header = EntryHeader(
        engine_version=ENGINE_VERSION,
        model=model,
        dataset=dataset,
        protocol=protocol,
        environment=_environment(config.executor, workers, model),
        warnings=to_stored_notes(table.notes).warnings if table else [],
    )
    return PlannedEvaluation(session, plan, header, notes)


def _fit_protocol(config: EvaluationConfig, session: Session) -> tuple[Protocol, list[str]]:
    """Reduce the protocol to the rows of a user's table and to a prompted model's context, where needed.

    Returns:
        The protocol to run, and a sentence for each reduction.
    """
    protocol, model = config.protocol, session.backbone.info
    notes = []
    if config.data.table:
        protocol, note = protocol_for_table(protocol, model.kind, config.data.table)
        notes.append(note)
    if model.prompted:
        prompted_model = cast("PromptedModel", session.backbone)
        protocol, note = _fit_context_window(protocol, prompted_model, session.rows, config.protocol)
        notes.append(note)
    return protocol, [note for note in notes if note]


def _fit_context_window(
    protocol: Protocol, model: "PromptedModel", tasks: Sequence[TaskRows], requested: Protocol
) -> tuple[Protocol, str | None]:
    """Halve the number of examples in a prompt until every prompt fits the model's context window.

    Args:
        protocol: The protocol to reduce.
        model: The prompted model.
        tasks: The rows of each task.
        requested: The protocol as the user chose it, before it was fitted to any table.

    Returns:
        The protocol and None if it fits as it is. Otherwise an unranked copy, and a sentence that says so.
    """
    if _prompts_fit(protocol, model, tasks):
        return protocol, None
    settings = protocol.settings_for("prompt")
    table = tasks[0].task.table
    max_rows = max(settings.train_rows, settings.mdl_rows) // 2
    while max_rows >= _MIN_PROMPT_ROWS:
        sizes = {
            "train_rows": min(settings.train_rows, max_rows),
            "mdl_rows": min(settings.mdl_rows, max_rows),
        }
        overrides = protocol.overrides | {"prompt": protocol.overrides.get("prompt", {}) | sizes}
        # A protocol's name has at most 60 characters.
        name = f"{protocol.name[:54]}-short"
        reduced = protocol.model_copy(update={"name": name, "ranked": False, "overrides": overrides})
        if table:
            reduced = with_table_rates(reduced, table, sizes["train_rows"], requested)
        if _prompts_fit(reduced, model, tasks):
            return reduced, (
                f"The protocol is shrunk to {max_rows:,} rows a prompt, "
                f"to fit a context of {model.max_tokens:,} tokens."
            )
        max_rows //= 2
    raise PibBenchError(
        f"{model.info.name} reads {model.max_tokens:,} tokens, "
        f"too few for a prompt of {_MIN_PROMPT_ROWS} rows."
    )


def _prompts_fit(protocol: Protocol, model: "PromptedModel", tasks: Sequence[TaskRows]) -> bool:
    for rows in tasks:
        for run in task_runs(protocol, "prompt", rows.task.name, rows.task):
            job = make_job(run, rows, protocol, "prompt")
            test_texts = [text for texts in job.tests.values() for text in texts]
            if model.prompt_length(job.train.texts, test_texts) > model.max_tokens:
                return False
    return True


def _warn_of_unreleased_rows(tasks: Sequence[TaskRows]) -> None:
    """Warn if a built-in task's rows differ from the released dataset, as after an edit to its grammar."""
    changed = [rows.task.name for rows in tasks if rows.task.built_in and not is_released(rows)]
    if changed:
        _log.warning(
            "The rows of %s are not those of dataset %s, so this entry cannot be ranked.",
            ", ".join(changed),
            DATASET_VERSION,
        )


def _environment(executor: Executor, workers: int, model: ModelInfo) -> Environment:
    """Record the hardware and the library versions for the entry."""
    device = executor.device_type
    if model.is_estimator:
        device = UNKNOWN_DEVICE
    elif executor.main_device.type == "cuda":
        device = f"cuda ({torch.cuda.get_device_name(executor.main_device)})"
    return Environment(
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        libraries={library: version(library) for library in _RECORDED_LIBRARIES},
        device=device,
        workers=workers,
    )
