"""Predict, at a fraction of an evaluation's cost, whether some models will take a shortcut."""

import logging
import os
from collections.abc import Sequence
from typing import Literal, Unpack

from pydantic import BaseModel
from torch import nn

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import Outputs, json_of
from pib_bench._util.terminal import Printer
from pib_bench.errors import PibBenchError, option
from pib_bench.forecast.display import closing_report, forecast_report
from pib_bench.forecast.grammar_fit import GrammarFit, shipped_fit
from pib_bench.forecast.probing import probe
from pib_bench.forecast.table_fit import TableFit, shipped_table_fit
from pib_bench.forecast.table_forecast import forecast_table
from pib_bench.forecast.task_forecast import TaskForecast, forecast, without_forecast
from pib_bench.forecast.tuned_probes import tuned_codes
from pib_bench.models.given import Model, require_models
from pib_bench.models.loading import model_name
from pib_bench.models.memory import TooLargeError
from pib_bench.options import PredictOptions
from pib_bench.reporting.own_data import partition_report
from pib_bench.schema.notes import TableWarning, told
from pib_bench.schema.parts import DatasetInfo, ModelInfo
from pib_bench.schema.protocol import load_protocol
from pib_bench.session import Session
from pib_bench.tables.own_rows import OwnRows
from pib_bench.tables.selection import Selection, select
from pib_bench.tasks.release.manifest import describe_dataset

_log = logging.getLogger(__name__)


class ModelPrediction(BaseModel):
    """One model's forecast for each task."""

    model: ModelInfo
    tasks: dict[str, TaskForecast]


class Prediction(BaseModel):
    """What `predict` returns and writes."""

    schema_version: Literal[1] = 1
    dataset: DatasetInfo
    models: list[ModelPrediction]
    warnings: list[TableWarning] = []


@takes_options
def predict(
    models: Model | Sequence[Model],
    *,
    output: StrPath | None = None,
    **options: Unpack[PredictOptions],
) -> Prediction:
    """Forecast each model's error on counterexamples after fine-tuning, from a few cheap runs.

    Args:
        models: One model or several, each a Hub id, a local folder, `lstm`, or a model in memory.
        output: Also write the result to this JSON file.

    Returns:
        For each model and task, the codelengths and the forecast at each rate.

    Raises:
        PibBenchError: A model, the data or an option is bad.
    """
    given = [models] if isinstance(models, str | os.PathLike | nn.Module) else models
    chosen = list(dict.fromkeys(os.fspath(one) if isinstance(one, os.PathLike) else one for one in given))
    if not chosen or (options["revision"] and len(chosen) > 1):
        raise PibBenchError(f"{option('revision')} goes with a single model." if chosen else "Name a model.")
    path = Outputs(options["data"], options["test_data"]).optional(
        output, json_of(Prediction, "a prediction")
    )
    printer = Printer(options["quiet"])
    require_models([(one, None) for one in chosen[1:] if isinstance(one, str)])
    selection = select(options, options["tasks"], options["task_dir"])
    if own := selection.own:
        printer.show(partition_report(own))
    fit = shipped_table_fit() if own else shipped_fit()
    labels = own.labels if own else None
    parts: list[ModelPrediction] = []
    for model in chosen:
        _log.info("Probing %s...", model_name(model))
        session = _open(model, options, selection)
        with session.keeping_workers():
            forecasts = {found.task: found for found in _forecasts(session, own, fit)}
        parts.append(ModelPrediction(model=session.backbone.info, tasks=forecasts))
        prediction = Prediction(
            dataset=describe_dataset(session.rows),
            models=parts,
            warnings=told(own.notes if own else []).warnings,
        )
        printer.show(forecast_report(session.backbone.info.label, list(forecasts.values()), labels))
        if path:
            write_text(path, prediction.model_dump_json(indent=2) + "\n")
    printer.show(closing_report({part.model.label: list(part.tasks.values()) for part in parts}, fit))
    return prediction


def _open(model: Model, options: PredictOptions, selection: Selection) -> Session:
    """Open a model to train it or, where there is no room for that, to read its frozen features alone."""
    try:
        return Session.open(model, options, selection)
    except TooLargeError:
        return Session.open(model, options, selection, frozen=True)


def _forecasts(session: Session, own: OwnRows | None, fit: GrammarFit | TableFit) -> list[TaskForecast]:
    frozen = probe(session)
    if isinstance(fit, TableFit):
        assert own is not None
        return [forecast_table(session, own, frozen[0], fit)]
    if session.spec.frozen:
        return list(map(without_forecast, frozen))
    codes = tuned_codes(session, load_protocol(fit.protocol))
    return [
        forecast(probes, tuned, fit, rows.task)
        for probes, tuned, rows in zip(frozen, codes, session.rows, strict=True)
    ]
