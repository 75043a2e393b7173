"""`predict`: forecast whether models will rely on a shortcut, at a fraction of the cost of `evaluate`."""

import os
from collections.abc import Sequence
from typing import Unpack

from torch import nn

from pib_bench._util.files import write_text
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import Outputs, json_file_of
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import PredictOptions
from pib_bench.errors import PibBenchError, option_name, require_positive
from pib_bench.forecast.pool import record_to_label
from pib_bench.forecast.predict import forecast_models, read_forecast_inputs
from pib_bench.forecast.results import Prediction
from pib_bench.models.loading import Model, require_models
from pib_bench.reporting.forecast import (
    describe_forecast_summary,
    describe_model_forecast,
    describe_rows_to_label,
)
from pib_bench.reporting.partitions import describe_partitions
from pib_bench.reporting.terminal import Printer


@takes_options(PredictOptions)
def predict(models: Model | Sequence[Model], **options: Unpack[PredictOptions]) -> Prediction:
    """Forecast each model's error on counterexamples after fine-tuning, from a few cheap runs.

    On benchmark tasks, it fine-tunes briefly to measure how easily the model learns the shortcut and the
    right feature. On your own `data`, it trains only linear classifiers on the model's frozen features.
    The forecast is rough, so each error has an 80% prediction interval.

    Args:
        models: One model or several, each a Hub id, a local folder, `lstm`, or a model in memory.
        **options: See `PredictOptions` in `pib_bench.config`.

    Returns:
        For each model and task, the errors to expect at each fraction of counterexamples in training. A
        benchmark task has none if the model is too large to train on this machine. Where `guessing` is set,
        the model might not learn the task at all, and a low error means nothing. The `output` file is
        rewritten after each model, so it keeps the finished ones if you interrupt.

    Raises:
        PibBenchError: A model or the data cannot be loaded, the options conflict, an output file cannot be
            written, or training diverged.

    Examples:
        Forecast the error on the reviews that have the label without the word "often". It falls as the
        training set gets more counterexamples.

        >>> import pib_bench
        >>> result = pib_bench.predict("my-model", data="reviews.csv", spurious_regex="often", quiet=True)
        >>> forecast = result.models[0].tasks["own-data"]
        >>> fewest, most = forecast.rates[0], forecast.rates[-1]
        >>> fewest.rate, most.rate
        (0.0, 0.5)
        >>> most.t_only_error < fewest.t_only_error
        True
    """
    model_list = _distinct_models(models)
    _check_options(options, len(model_list))
    outputs = Outputs(options["data"], options["test_data"], options["anchor"], options["pool"])
    json_path = outputs.optional(options["output"], json_file_of(Prediction, "a prediction"))
    to_label_path = new_row_file(outputs, options["to_label"], "to_label")
    # The first model is loaded at once. Look up the others now, so that a typo is reported before any work.
    require_models([(model, None) for model in model_list[1:] if isinstance(model, str)])
    inputs = read_forecast_inputs(options)
    table = inputs.table

    printer = Printer(options["quiet"])
    for finished in forecast_models(model_list, inputs, options):
        latest = finished.prediction.models[-1]
        forecasts = list(latest.tasks.values())
        printer.show(*describe_model_forecast(latest.model.label, forecasts, table.labels if table else None))
        if json_path:
            write_text(json_path, finished.prediction.model_dump_json(indent=2) + "\n")

    forecasts_by_model = {
        result.model.label: list(result.tasks.values()) for result in finished.prediction.models
    }
    printer.show(*describe_forecast_summary(forecasts_by_model, inputs.fit))
    if table:
        printer.show("", *describe_partitions(table), *inputs.pool_remarks)
    if table and to_label_path:
        write_rows(to_label_path, [record_to_label(row, table.source) for row in finished.rows_to_label])
        printer.show(*describe_rows_to_label(len(finished.rows_to_label), to_label_path))
    printer.wrote(json_path, to_label_path)
    return finished.prediction


def _distinct_models(models: Model | Sequence[Model]) -> list[Model]:
    """Turn one model or several into a list without repeats, in which paths are strings."""
    if isinstance(models, str | os.PathLike | nn.Module):
        models = [models]
    return list(
        dict.fromkeys(os.fspath(model) if isinstance(model, os.PathLike) else model for model in models)
    )


def _check_options(options: PredictOptions, model_count: int) -> None:
    """Raise `PibBenchError` if the options conflict with each other, or with the number of models."""
    if not model_count:
        raise PibBenchError("Name a model.")
    if options["revision"] and model_count > 1:
        raise PibBenchError(f"{option_name('revision')} goes with a single model.")
    if (options["pool"] is None) != (options["to_label"] is None):
        raise PibBenchError(f"Give {option_name('pool')} and {option_name('to_label')} together.")
    for name, value in (("anchor", options["anchor"]), ("pool", options["pool"])):
        if value is not None and (options["data"] is None or options["mix"] == "paper" or model_count > 1):
            raise PibBenchError(
                f"{option_name(name)} goes with one model and {option_name('data')}, at the table's own mix."
            )
    require_positive(options["label_rows"], "rows to label")
