"""Run the forecast for several models, on benchmark tasks or on a user's table."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pib_bench.config import PredictOptions
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.selection import Selection, select_data
from pib_bench.forecast.anchors import Anchor, read_anchors
from pib_bench.forecast.codelengths import measure_early_codelengths, measure_frozen_codelengths
from pib_bench.forecast.grammar_forecast import GrammarFit, forecast_task, load_grammar_fit, without_forecast
from pib_bench.forecast.pool import PoolRow, pick_rows, read_pool
from pib_bench.forecast.results import ModelPrediction, Prediction, TaskForecast
from pib_bench.forecast.table_forecast import TableFit, forecast_table, load_table_fit
from pib_bench.models.loading import Model, model_name
from pib_bench.models.memory import ModelTooLargeError
from pib_bench.results.notes import TableWarning, log_table_warnings, notes_without_warnings, to_stored_notes
from pib_bench.results.partitions import Partition
from pib_bench.results.protocol import load_protocol
from pib_bench.runs.table_protocol import rows_with_groups
from pib_bench.session import Session
from pib_bench.tasks.release.manifest import make_dataset_info

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ForecastInputs:
    """Everything that `predict` reads before it loads a model.

    Attributes:
        selection: The benchmark tasks, or the user's table.
        fit: The shipped forecasting model that applies to `selection`.
        anchors: The errors that `check` measured on the table, by kind of counterexample.
        pool: The unlabelled rows from which some are picked for labelling.
        pool_remarks: Notes for the user on how the pool was read, apart from warnings.
        warnings: Problems with the table and the pool. They have already been logged.
    """

    selection: Selection
    fit: GrammarFit | TableFit
    anchors: dict[Partition, Anchor]
    pool: list[PoolRow]
    pool_remarks: list[str]
    warnings: list[TableWarning]

    @property
    def table(self) -> OwnRows | None:
        """The user's table, or None if benchmark tasks are forecast."""
        return self.selection.table


class FinishedModel(NamedTuple):
    """The state of `predict` after one more model has been forecast.

    Attributes:
        prediction: The forecasts of all models so far, with this model last.
        rows_to_label: The unlabelled rows that are most worth labelling for this model. Empty without a pool.
    """

    prediction: Prediction
    rows_to_label: list[PoolRow]


def read_forecast_inputs(options: PredictOptions) -> ForecastInputs:
    """Read the benchmark tasks, or else the user's table with any `anchor` and `pool`."""
    selection = select_data(options, options["tasks"], options["task_dir"])
    table = selection.table
    if not table:
        return ForecastInputs(
            selection, load_grammar_fit(), anchors={}, pool=[], pool_remarks=[], warnings=[]
        )

    anchors = {} if options["anchor"] is None else read_anchors(options["anchor"], table)
    pool, pool_notes = ([], []) if options["pool"] is None else read_pool(options["pool"], table)
    warnings = to_stored_notes([*table.notes, *log_table_warnings(pool_notes)]).warnings
    pool_remarks = notes_without_warnings(map(str, pool_notes), warnings)
    return ForecastInputs(selection, load_table_fit(), anchors, pool, pool_remarks, warnings)


def forecast_models(
    models: Sequence[Model], inputs: ForecastInputs, options: PredictOptions
) -> Iterator[FinishedModel]:
    """Load and forecast one model at a time. It yields after each, so that the caller can save the result."""
    model_predictions = []
    for model in models:
        _log.info("Probing %s...", model_name(model))
        session = _open_session(model, options, inputs.selection)
        with session.reusing_workers():
            if isinstance(inputs.fit, TableFit):
                forecast, rows_to_label = _forecast_user_table(
                    session, inputs, inputs.fit, options["label_rows"]
                )
                forecasts = [forecast]
            else:
                forecasts = _forecast_benchmark_tasks(session, inputs.fit)
                rows_to_label = []
        by_task = {forecast.task: forecast for forecast in forecasts}
        model_predictions.append(ModelPrediction(model=session.backbone.info, tasks=by_task))
        prediction = Prediction(
            dataset=make_dataset_info(session.rows), models=model_predictions, warnings=inputs.warnings
        )
        yield FinishedModel(prediction, rows_to_label)


def _open_session(model: Model, options: PredictOptions, selection: Selection) -> Session:
    """Load a model for training or, if there is too little memory for that, for inference only."""
    try:
        return Session.open(model, options, selection)
    except ModelTooLargeError:
        return Session.open(model, options, selection, frozen=True)


def _forecast_user_table(
    session: Session, inputs: ForecastInputs, fit: TableFit, rows_to_pick: int
) -> tuple[TaskForecast, list[PoolRow]]:
    """Return the forecast for the user's table, and the rows of the pool to label next."""
    assert inputs.table is not None
    frozen = measure_frozen_codelengths(session, [rows_with_groups(inputs.table)])[0]
    pool_texts = [row.text for row in inputs.pool]
    forecast, pool_log_odds = forecast_table(session, inputs.table, frozen, fit, inputs.anchors, pool_texts)
    if not inputs.pool:
        return forecast, []
    return forecast, pick_rows(inputs.pool, pool_log_odds, forecast.own_errors(), rows_to_pick)


def _forecast_benchmark_tasks(session: Session, fit: GrammarFit) -> list[TaskForecast]:
    frozen_by_task = measure_frozen_codelengths(session, session.rows)
    if session.spec.frozen:
        return [without_forecast(frozen) for frozen in frozen_by_task]
    early_by_task = measure_early_codelengths(session, load_protocol(fit.protocol))
    is_lstm = session.backbone.info.kind == "lstm"
    return [
        forecast_task(frozen, early, fit, task_rows.task, is_lstm)
        for frozen, early, task_rows in zip(frozen_by_task, early_by_task, session.rows, strict=True)
    ]
