"""The public functions that benchmark a model: `evaluate`, its dry run `Evaluation`, and `evaluate_each`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from pib_bench._util.files import StrPath
from pib_bench._util.keywords import takes_options
from pib_bench.benchmark.configuration import resolve_config
from pib_bench.benchmark.predictions import write_table_predictions, write_test_predictions
from pib_bench.benchmark.runner import Runner
from pib_bench.benchmark.series import SeriesItem, expand_series
from pib_bench.config import EVALUATE_EACH_OPTIONS, EvaluateEachOptions, EvaluateOptions
from pib_bench.models.estimator import Estimator
from pib_bench.models.loading import Model
from pib_bench.reporting.entry.series import SeriesRow, describe_series
from pib_bench.reporting.partitions import describe_partitions
from pib_bench.reporting.progress import (
    LiveResults,
    describe_finished,
    describe_out_of_time,
    describe_plan,
    describe_workloads,
    show_progress,
)
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry
from pib_bench.runs.plan import PlannedRun


@takes_options(EvaluateOptions)
def evaluate(
    model: Model | Estimator, *, output: StrPath | None = None, **options: Unpack[EvaluateOptions]
) -> Entry:
    """Measure how many counterexamples a model needs until it stops accepting a shortcut alone.

    That count does not mean that the shortcut is gone: the model may still reject correct sentences that lack
    it. The protocol `two-sided` counts until the model gets nine in ten of both kinds of row right.

    On each task, this fine-tunes the model with different numbers of counterexamples, and probes how easily
    it extracts the right feature and the shortcut. Finished runs are reused from the output and the cache.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
            Or else an estimator: any object with scikit-learn's `fit(texts, labels)` and `predict(texts)`,
            where labels are 0 and 1. Each run fits a fresh copy of it. Its probes need `predict_proba`.
        output: The entry to write or resume. By default, one in `results/`.
        **options: See `EvaluateOptions` in `pib_bench.config`.

    Returns:
        The entry: every run, and the metrics that are computed from them. It is `partial` if `minutes` or
        `shard` left some runs undone. A partial entry has `overall.estimate` once the ladders of the first
        four grammar tasks have finished. An evaluation without ladders has no estimate.

    Raises:
        PibBenchError: The model, the data or an option is bad, training diverged at every learning rate
            that the calibration tried, or an estimator failed.

    Examples:
        >>> import pib_bench
        >>> entry = pib_bench.evaluate("lstm", protocol="smoke", tasks="npi-plural", save=False, quiet=True)
        >>> [result.rate for result in entry.tasks["npi-plural"].rates]
        [0.0, 0.2]
    """
    return Evaluation(model, output=output, **options).run()


class Evaluation:
    """An evaluation that is planned, but has not trained yet. It takes the arguments of `evaluate`.

    Attributes:
        estimated_seconds: How long the pending runs should take, from a few timed training steps. It is 0 if
            that is unknown, or if no run is pending.
        estimated_range: A rough low and high estimate in seconds, since models differ in how fast they learn.

    Raises:
        PibBenchError: The model, the data or an option is bad.
    """

    @takes_options(EvaluateOptions)
    def __init__(
        self, model: Model | Estimator, *, output: StrPath | None = None, **options: Unpack[EvaluateOptions]
    ) -> None:
        started = time.monotonic()
        config = resolve_config(model, output, options)
        self._runner = Runner(config)
        self._live_results = LiveResults()

        self._printer = Printer(options["quiet"])
        if config.data.table:
            self._printer.show(*describe_partitions(config.data.table))
        self._printer.show(*self._runner.notes)

        estimate = self._runner.progress().time_left
        self.estimated_seconds = estimate.likely if estimate else 0
        self.estimated_range = (estimate.low, estimate.high) if estimate else (0, 0)
        self._setup_seconds = time.monotonic() - started

    @property
    def output(self) -> Path | None:
        """The entry that `run` writes, or None with `save=False`."""
        return self._runner.output

    @property
    def runs(self) -> list[PlannedRun]:
        """The planned runs, finished or not. With `shard`, those of this shard and the calibration."""
        return list(self._runner.plan.runs)

    @property
    def pending(self) -> list[PlannedRun]:
        """The runs that neither the cache nor the output holds."""
        return self._runner.plan.pending()

    def show(self) -> None:
        """Print the estimated time and the planned runs."""
        self._show_plan()
        self._printer.show("", describe_workloads(self._runner.workloads()))

    def run(self) -> Entry:
        """Do the pending runs, or as many as `minutes` allows, and return the entry.

        The output is updated whenever a run or a rung ends.
        """
        runner, printer = self._runner, self._printer
        self._show_plan()
        with show_progress(printer, runner.progress()) as update_progress:

            def on_update(entry: Entry) -> None:
                progress = runner.progress()
                printer.show(*self._live_results.describe_new(entry, progress))
                update_progress(progress)

            entry = runner.run(on_update, self._setup_seconds)

        table = runner.config.data.table
        written = [runner.output]
        if table and runner.output:
            written.append(write_table_predictions(entry, table, runner.output))
        if runner.config.predictions:
            written.append(
                write_test_predictions(entry, runner.session.rows, table, runner.config.predictions)
            )
        if self.pending:
            printer.show(*describe_out_of_time(entry, runner.progress(), written))
        else:
            printer.show(*describe_finished(entry, written))
        return entry

    def _show_plan(self) -> None:
        runner = self._runner
        self._printer.show(
            *describe_plan(
                runner.header,
                runner.progress(),
                runner.session.arithmetic(),
                runner.config.minutes,
            )
        )


@takes_options(EVALUATE_EACH_OPTIONS)
def evaluate_each(
    models: StrPath | Sequence[StrPath],
    *,
    revisions: str | Sequence[str] | None = None,
    output: StrPath | None = None,
    **options: Unpack[EvaluateEachOptions],
) -> list[Entry]:
    """Run `evaluate` on several models, revisions, checkpoints or shortcuts, and print one table of them all.

    Args:
        models: Hub ids and folders. A Trainer's folder, or a pattern such as `run/checkpoint-*`, stands for
            its checkpoints in the order of their steps.
        revisions: Branches, tags or commits. Every model is evaluated at each.
        output: The folder for the entries. By default, `results/`.
        **options: See `EvaluateEachOptions` in `pib_bench.config`.

    Returns:
        One entry for each evaluation, in the order of the table.

    Raises:
        PibBenchError: A model, the data or an option is bad. Every model is looked up before any training.

    Examples:
        >>> import pib_bench
        >>> models = ["lstm", "my-model"]
        >>> entries = pib_bench.evaluate_each(models, protocol="smoke", tasks="npi-plural", quiet=True)
        >>> [entry.model.name for entry in entries]
        ['lstm', 'my-model']
    """
    rows = []
    for item in expand_series(models, revisions, output, options):
        # No variable holds the evaluation, so its model is freed before the next one loads.
        rows.append(SeriesRow(item.label, start_series_item(item).run()))
    Printer(options["quiet"]).show("", *describe_series(rows))
    return [row.entry for row in rows]


def start_series_item(item: SeriesItem) -> Evaluation:
    """Plan one evaluation of a series, under a heading that names its shortcut if there are several."""
    if item.shortcut:
        Printer(item.options["quiet"]).line(f"\nShortcut: {item.shortcut}")
    return Evaluation(item.model, output=item.output, **item.options)
