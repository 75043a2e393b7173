"""Predict, at a fraction of an evaluation's cost, whether some models will take a shortcut."""

import logging
import os
from collections.abc import Sequence
from typing import Literal, Unpack

from pydantic import BaseModel
from torch import nn

from pib_bench._util.files import write_text
from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import Outputs, json_file_of
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import PredictOptions
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.selection import Selection, select
from pib_bench.errors import PibBenchError, option_name, require_positive
from pib_bench.forecast.anchor import read_anchors
from pib_bench.forecast.display import closing_report, forecast_report
from pib_bench.forecast.grammar_fit import GrammarFit, shipped_fit
from pib_bench.forecast.pool import pick_rows, read_pool, record_to_label
from pib_bench.forecast.probing import probe
from pib_bench.forecast.table_fit import Anchor, TableFit, shipped_table_fit
from pib_bench.forecast.table_forecast import forecast_table
from pib_bench.forecast.task_forecast import TaskForecast, forecast, without_forecast
from pib_bench.forecast.tuned_probes import tuned_codes
from pib_bench.models.given import Model, require_models
from pib_bench.models.loading import model_name
from pib_bench.models.memory import TooLargeError
from pib_bench.reporting.partitions import describe_partitions
from pib_bench.reporting.terminal import Printer
from pib_bench.results.notes import TableWarning, logged, remarks, told
from pib_bench.results.partitions import Partition
from pib_bench.results.parts import DatasetInfo, ModelInfo
from pib_bench.results.protocol import load_protocol
from pib_bench.session import Session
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


@takes_options(PredictOptions)
def predict(
    models: Model | Sequence[Model],
    **options: Unpack[PredictOptions],
) -> Prediction:
    """Forecast each model's error on counterexamples after fine-tuning, from a few cheap runs.

    Args:
        models: One model or several, each a Hub id, a local folder, `lstm`, or a model in memory.

    Returns:
        For each model and task, the codelengths and the forecast at each rate.

    Raises:
        PibBenchError: A model, the data or an option is bad.
    """
    output = options["output"]
    anchor = options["anchor"]
    pool = options["pool"]
    to_label = options["to_label"]
    label_rows = options["label_rows"]
    given = [models] if isinstance(models, str | os.PathLike | nn.Module) else models
    chosen = list(dict.fromkeys(os.fspath(one) if isinstance(one, os.PathLike) else one for one in given))
    if not chosen or (options["revision"] and len(chosen) > 1):
        raise PibBenchError(
            f"{option_name('revision')} goes with a single model." if chosen else "Name a model."
        )
    _require_table_options(options, len(chosen), anchor, pool, to_label)
    require_positive(label_rows, "rows to label")
    outputs = Outputs(options["data"], options["test_data"], anchor, pool)
    path = outputs.optional(output, json_file_of(Prediction, "a prediction"))
    rows_path = new_row_file(outputs, to_label, "to_label")
    printer = Printer(options["quiet"])
    require_models([(one, None) for one in chosen[1:] if isinstance(one, str)])
    selection = select(options, options["tasks"], options["task_dir"])
    own = selection.own
    anchors = read_anchors(anchor, own) if own and anchor is not None else {}
    unlabelled, pool_notes = read_pool(pool, own) if own and pool is not None else ([], [])
    notes = told([*(own.notes if own else []), *logged(pool_notes)])
    fit = shipped_table_fit() if own else shipped_fit()
    labels = own.labels if own else None
    parts: list[ModelPrediction] = []
    for model in chosen:
        _log.info("Probing %s...", model_name(model))
        session = _open(model, options, selection)
        with session.keeping_workers():
            found, odds = _forecasts(session, own, fit, anchors, [row.text for row in unlabelled])
        forecasts = {one.task: one for one in found}
        parts.append(ModelPrediction(model=session.backbone.info, tasks=forecasts))
        prediction = Prediction(
            dataset=describe_dataset(session.rows),
            models=parts,
            warnings=notes.warnings,
        )
        printer.show(forecast_report(session.backbone.info.label, list(forecasts.values()), labels))
        if path:
            write_text(path, prediction.model_dump_json(indent=2) + "\n")
    printer.show(closing_report({part.model.label: list(part.tasks.values()) for part in parts}, fit))
    if own:
        printer.show("", *describe_partitions(own), *remarks(map(str, pool_notes), notes.warnings))
    if own and rows_path:
        picked = pick_rows(unlabelled, odds, found[0].own_errors(), label_rows)
        write_rows(rows_path, [record_to_label(row, own.source) for row in picked])
        printer.show(
            f"\nLabel the {pluralize(len(picked), 'row')} in {rows_path} and add them all, whatever their labels."
        )
    printer.wrote(path, rows_path)
    return prediction


def _require_table_options(
    options: PredictOptions, models: int, anchor: object, pool: object, to_label: object
) -> None:
    if (pool is None) != (to_label is None):
        raise PibBenchError(f"Give {option_name('pool')} and {option_name('to_label')} together.")
    for name, given in (("anchor", anchor), ("pool", pool)):
        if given is not None and (options["data"] is None or options["mix"] == "paper" or models > 1):
            raise PibBenchError(
                f"{option_name(name)} goes with one model and {option_name('data')}, at the table's own mix."
            )


def _open(model: Model, options: PredictOptions, selection: Selection) -> Session:
    """Open a model to train it or, where there is no room for that, to read its frozen features alone."""
    try:
        return Session.open(model, options, selection)
    except TooLargeError:
        return Session.open(model, options, selection, frozen=True)


def _forecasts(
    session: Session,
    own: OwnRows | None,
    fit: GrammarFit | TableFit,
    anchors: dict[Partition, Anchor],
    pool: list[str],
) -> tuple[list[TaskForecast], list[float]]:
    """Return each task's forecast, and the log odds of each text of a table's pool."""
    frozen = probe(session)
    if isinstance(fit, TableFit):
        assert own is not None
        found, odds = forecast_table(session, own, frozen[0], fit, anchors, pool)
        return [found], odds
    if session.spec.frozen:
        return list(map(without_forecast, frozen)), []
    codes = tuned_codes(session, load_protocol(fit.protocol))
    return [
        forecast(probes, tuned, fit, rows.task, session.backbone.info.kind == "lstm")
        for probes, tuned, rows in zip(frozen, codes, session.rows, strict=True)
    ], []
