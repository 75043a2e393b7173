"""Predict, without fine-tuning, whether some models will take a shortcut."""

import os
from collections.abc import Sequence
from typing import Literal, Unpack

from pydantic import BaseModel

from pib_bench.data.own.source import DataOptions
from pib_bench.data.tasks import Patterns
from pib_bench.errors import PibBenchError, require_positive
from pib_bench.executors.local import LocalExecutor
from pib_bench.files import StrPath, free_output, write_text
from pib_bench.forecast.curve import shipped_fit
from pib_bench.forecast.display import closing_report, forecast_report
from pib_bench.forecast.outlook import Outlook, outlook
from pib_bench.forecast.probing import probe
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.results.display import model_label
from pib_bench.results.entry import LSTM_NAME, DatasetInfo, ModelInfo
from pib_bench.runner.coverage import coverage_warnings
from pib_bench.runner.heading import describe_dataset
from pib_bench.runner.progress import Reporter
from pib_bench.runner.selection import select


class ModelPrediction(BaseModel):
    model: ModelInfo
    tasks: dict[str, Outlook]


class Prediction(BaseModel):
    schema_version: Literal[1] = 1
    dataset: DatasetInfo
    models: list[ModelPrediction]


def predict(
    models: StrPath | Sequence[StrPath],
    *,
    revision: str | None = None,
    tasks: Patterns = None,
    task_dir: StrPath | None = None,
    output: StrPath | None = None,
    device: str = "auto",
    workers: int | None = None,
    random_init: bool = False,
    trust_remote_code: bool = False,
    vectors: StrPath | None = None,
    quiet: bool = False,
    **data: Unpack[DataOptions],
) -> Prediction:
    """Probe each model's frozen features, and forecast its s-only error after fine-tuning."""
    names = list(dict.fromkeys(map(str, [models] if isinstance(models, str | os.PathLike) else models)))
    if not names or (revision and len(names) > 1):
        raise PibBenchError("--revision goes with a single model." if names else "Name a model.")
    require_positive(workers, "workers")
    path = None if output is None else free_output(output, Prediction, "a prediction")
    executor, reporter, fit = LocalExecutor(device), Reporter(quiet), shipped_fit()
    _require_models(names[1:])
    selection = select(tasks, task_dir, data)
    reporter.own_data(selection.own)
    rows = selection.rows()
    prediction = Prediction(dataset=describe_dataset(rows), models=[])
    for name in names:
        reporter.note(f"Probing {name}...")
        spec = ModelSpec(
            name,
            revision=revision,
            random_init=random_init,
            trust_remote_code=trust_remote_code,
            frozen=True,
            vectors=None if vectors is None else str(vectors),
            truncate=bool(selection.own),
        )
        backbone = load_backbone(spec, executor.own_device)
        for warning in coverage_warnings(backbone, rows):
            reporter.note(warning)
        found = {probes.task: probes for probes in probe(spec, backbone, rows, executor, workers)}
        outlooks = {task: outlook(found[task], fit) for task in prediction.dataset.tasks}
        prediction.models.append(ModelPrediction(model=backbone.info, tasks=outlooks))
        reporter.result(forecast_report(model_label(backbone.info), list(outlooks.values()), fit))
        if path:
            write_text(path, prediction.model_dump_json(indent=2) + "\n")
    reporter.result(
        closing_report(
            {model_label(part.model): list(part.tasks.values()) for part in prediction.models}, fit
        )
    )
    return prediction


def _require_models(names: list[str]) -> None:
    """So that a misspelt one is not found only after the others' minutes."""
    for name in names:
        if name != LSTM_NAME:
            # Imported here, since Transformers takes seconds to load and the LSTM does without it.
            from pib_bench.models.hub import model_folder

            model_folder(ModelSpec(name))
