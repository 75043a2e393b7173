"""Predict, at a fraction of an evaluation's cost, whether some models will take a shortcut."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from pydantic import BaseModel
from torch import nn

from pib_bench._util.files import StrPath, free_output, write_text
from pib_bench._util.terminal import Printer
from pib_bench.data.own.own_rows import OwnRows
from pib_bench.data.release.manifest import describe_dataset
from pib_bench.data.selection import Selection, select
from pib_bench.data.tasks import Patterns
from pib_bench.errors import PibBenchError, option
from pib_bench.forecast.display import closing_report, forecast_report
from pib_bench.forecast.grammar_fit import GrammarFit, shipped_fit
from pib_bench.forecast.probing import probe
from pib_bench.forecast.table_fit import TableFit, shipped_table_fit
from pib_bench.forecast.table_forecast import forecast_table
from pib_bench.forecast.task_forecast import TaskForecast, forecast, without_forecast
from pib_bench.forecast.tuned_probes import tuned_codes
from pib_bench.models.given import Model, Tokenizer, require_models
from pib_bench.models.loading import model_name
from pib_bench.models.memory import TooLargeError
from pib_bench.reporting.own_data import partition_report
from pib_bench.schema.entry import DatasetInfo, ModelInfo
from pib_bench.schema.protocol import load_protocol
from pib_bench.session import Session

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


def predict(
    models: Model | Sequence[Model],
    *,
    tokenizer: Tokenizer = None,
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
    data: Any = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    positive: str | float | None = None,
    spurious_column: str | None = None,
    spurious_regex: str | None = None,
    spurious_in: str | None = None,
    spurious_overlap: bool = False,
    spurious_function: Callable[..., object] | None = None,
    encoding: str | None = None,
    data_config: str | None = None,
    data_split: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test_data: Any = None,
    mix: str | None = None,
) -> Prediction:
    """Forecast each model's error on counterexamples after fine-tuning, from a few cheap runs.

    Args:
        models: One model or several, each a Hub id, a local folder, `lstm`, or a model in memory.
        tokenizer: The tokenizer of a model in memory.
        revision: A branch, tag or commit of the model.
        tasks: Names, globs or suites, such as `sva-*` or `extended`. By default, `paper`.
        task_dir: A folder of your own grammars and task declarations.
        output: Also write the result to this JSON file.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        workers: Runs at a time. By default, as many as cores, memory and GPUs allow.
        random_init: Use the architecture without its pretrained weights.
        trust_remote_code: Run code that comes with the model.
        vectors: Frozen word vectors for `lstm`, such as GloVe's: a file or a Hub repository.
        quiet: Print no tables and no progress bar. Messages go to the logger `pib_bench` either way.
        data: Your own table, in place of tasks: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        text_column: The column of texts. By default, `text`.
        pair_column: The column with the second text of a pair, such as a hypothesis.
        label_column: The column of labels. By default, `label`.
        positive: The label that the shortcut goes with. By default 1, true or yes.
        spurious_column: A column that says where the shortcut holds.
        spurious_regex: The shortcut holds where this is found in the text.
        spurious_in: Search this column alone for `spurious_regex`: one text of a pair, or any other.
        spurious_overlap: The shortcut holds where a pair's second text has no word that the first lacks.
        spurious_function: The shortcut holds where this is true of the text, or of a pair's two texts.
        encoding: The file's encoding, such as `cp1252`. By default, UTF-8.
        data_config: The config of a folder or Hub dataset.
        data_split: The dataset's split, by default `train`, or a workbook's sheet.
        group_column: Rows with the same value in this column stay in one fold.
        split_column: A column that says train, validation or test for each row.
        test_data: Your own test rows, in a second table like `data`.
        mix: `data` keeps the table's own proportions, and is the default. `paper` drops `t_only` rows.

    Returns:
        For each model and task, the codelengths and the forecast at each rate.

    Raises:
        PibBenchError: A model, the data or an option is bad.
    """
    keywords = dict(locals())
    given = [models] if isinstance(models, str | os.PathLike | nn.Module) else models
    chosen = list(dict.fromkeys(os.fspath(one) if isinstance(one, os.PathLike) else one for one in given))
    if not chosen or (revision and len(chosen) > 1):
        raise PibBenchError(f"{option('revision')} goes with a single model." if chosen else "Name a model.")
    path = None if output is None else free_output(output, Prediction, "a prediction")
    printer = Printer(quiet)
    require_models([(one, None) for one in chosen[1:] if isinstance(one, str)])
    selection = select(keywords)
    if own := selection.own:
        printer.show(partition_report(own))
    fit = shipped_table_fit() if own else shipped_fit()
    labels = own.labels if own else None
    parts: list[ModelPrediction] = []
    for model in chosen:
        _log.info("Probing %s...", model_name(model))
        session = _open(keywords | {"model": model}, selection)
        with session.keeping_workers():
            forecasts = {found.task: found for found in _forecasts(session, own, fit)}
        parts.append(ModelPrediction(model=session.backbone.info, tasks=forecasts))
        prediction = Prediction(dataset=describe_dataset(session.rows), models=parts)
        printer.show(forecast_report(session.backbone.info.label, list(forecasts.values()), labels))
        if path:
            write_text(path, prediction.model_dump_json(indent=2) + "\n")
    printer.show(closing_report({part.model.label: list(part.tasks.values()) for part in parts}, fit))
    return prediction


def _open(keywords: dict[str, Any], selection: Selection) -> Session:
    """Open a model to train it or, where there is no room for that, to read its frozen features alone."""
    try:
        return Session.open(keywords, selection)
    except TooLargeError:
        return Session.open(keywords, selection, frozen=True)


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
