"""A loaded model with its data, an executor and the cache. Every job that runs the benchmark starts here."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError

from pib_bench._util.cache import Record, Store, json_store
from pib_bench._util.keywords import with_defaults
from pib_bench.config import LoadingOptions, ModelOptions
from pib_bench.data.selection import Selection, TaskSelection
from pib_bench.errors import PibBenchError, option_name, require_positive
from pib_bench.executors import choose_executor
from pib_bench.executors.interface import Executor, Work, Workers
from pib_bench.executors.local import LocalExecutor
from pib_bench.models.backbone import Backbone, ModelSpec, unknown_token_fraction
from pib_bench.models.devices import choose_precision
from pib_bench.models.fast_layers import arithmetic_name
from pib_bench.models.loading import load_backbone, resolve_model_spec, spec_from_entry
from pib_bench.results.entry import ModelInfo, TaskInfo
from pib_bench.results.protocol import Protocol
from pib_bench.results.records import Precision, RunRecord
from pib_bench.runs.calibration import calibration_runs
from pib_bench.runs.execution import TokenizedJob, run_job
from pib_bench.runs.job import Job
from pib_bench.runs.plan import Plan, run_key
from pib_bench.runs.shard import Shard
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.training.learner import DivergedError, Setup, Weights, retry_on_out_of_memory

_log = logging.getLogger(__name__)
# An extra tensor in a cached file of weights, which says whether the run fit its training set.
_FITTED_KEY = "fitted"
# The number of each task's rows on which the tokenizer's coverage is checked.
_COVERAGE_ROWS = 200
_MAX_UNKNOWN_TOKEN_FRACTION = 0.01


def resolve_training_spec(
    model: object,
    options: LoadingOptions,
    selection: Selection,
    executor: Executor,
    frozen: bool = False,
    precision: str = "float32",
) -> ModelSpec:
    """Extend the spec from `resolve_model_spec` with the precision and truncation that a job will use.

    Nothing is loaded yet.

    Args:
        model: The user's `model` argument.
        options: The command's options.
        selection: The data. Only the texts of a user's table may be truncated.
        executor: Where the model will run.
        frozen: Whether the model is only read, and never trained.
        precision: `float32`, `bfloat16` or `auto`. The last is bfloat16 if the device supports it in
            hardware, except for the LSTM, a prompted model and a cluster. Loading may still fall back to
            float32, if the model is inaccurate or no faster in bfloat16.
    """
    spec = resolve_model_spec(model, options)
    is_automatic = precision == "auto"
    # Prompting has not been validated in bfloat16, and a cluster's processors are not known here.
    if is_automatic and (spec.prompted or not isinstance(executor, LocalExecutor)):
        precision = "float32"
    return replace(
        spec,
        precision=choose_precision(precision, spec.name, executor.main_device),
        may_use_float32=is_automatic,
        truncate=selection.table is not None,
        frozen=frozen or spec.prompted,
    )


class Session:
    """Loads a model and its data, and runs work on them through the cache.

    Creating one warns if the tokenizer lacks many of the data's words, or if texts will be truncated.

    Attributes:
        backbone: The loaded model.
        spec: How a worker loads the same model, in the same precision.
        rows: The rows of each task, or of the user's table.
        executor: Where work is done.
    """

    def __init__(
        self, spec: ModelSpec, selection: Selection, executor: Executor, workers: int | None = None
    ) -> None:
        require_positive(workers, "workers")
        self.executor = executor
        self._requested_workers = workers
        # These two are set only inside `reusing_workers`.
        self._worker_scope: ExitStack | None = None
        self._reused_workers: Workers | None = None

        self.backbone = load_backbone(spec, executor.main_device)
        self.spec = replace(spec, precision=self.backbone.info.precision, may_use_float32=False)
        # If the user left the precision open, a cached float32 run serves as well as a bfloat16 one.
        self._reusable_precisions = [self.spec.precision]
        if spec.may_use_float32 and self.spec.precision != "float32":
            self._reusable_precisions.append("float32")

        self.rows = selection.rows
        self._check_vocabulary()
        if selection.table:
            self._warn_of_truncation(selection.table.rows)

    @classmethod
    def open(
        cls,
        model: object,
        options: LoadingOptions,
        selection: Selection,
        frozen: bool = False,
        precision: str = "float32",
    ) -> Self:
        """Choose the executor, resolve the model as `resolve_training_spec` does, and load it."""
        model_options = with_defaults(ModelOptions, options)
        executor = choose_executor(model_options["executor"], model_options["device"])
        spec = resolve_training_spec(model, model_options, selection, executor, frozen, precision)
        return cls(spec, selection, executor, model_options["workers"])

    @classmethod
    def reopen(
        cls, model: ModelInfo, tasks: Iterable[str], device: str = "auto", trust_remote_code: bool = False
    ) -> Self:
        """Load an entry's model with some built-in tasks, and refuse it if its weights have changed."""
        selection = TaskSelection([find_task(name) for name in tasks])
        session = cls(spec_from_entry(model, trust_remote_code), selection, choose_executor("local", device))
        if session.backbone.info != model:
            raise PibBenchError(
                f"{model.name} does not have the weights, or is not of the kind, that its entry says."
            )
        return session

    def plan(
        self,
        protocol: Protocol,
        tasks: dict[str, TaskInfo],
        other_rows: Iterable[TaskRows] = (),
        shard: Shard | None = None,
        reusable: Sequence[Precision] | None = None,
        needs_predictions: bool = False,
    ) -> Plan:
        """List the runs that a protocol asks of this model.

        Args:
            protocol: The protocol.
            tasks: The tasks to evaluate, by name. With none, only the calibration is planned.
            other_rows: The rows of any tasks that only the calibration needs.
            shard: The part of the runs to do. By default, all of them.
            reusable: The precisions in which a cached run is accepted, the preferred one first.
            needs_predictions: Whether to repeat a cached run that lacks its prediction for each test row.
        """
        store = json_store(self.cache_name("runs"), RunRecord)
        store.require_writable()
        rows = [*self.rows, *other_rows]
        reusable = reusable or self._reusable_precisions
        return Plan(
            self.backbone, protocol, tasks, rows, shard or Shard(), store, reusable, needs_predictions
        )

    def cache_name(self, name: str) -> str:
        """Return the cache folder to use for `name`, such as `runs`.

        A table under the mix `paper` gets a separate folder, except with the LSTM. The first release cached
        such runs under keys that ignored the truncation length, and those records must not be reused.
        """
        uses_paper_mix = any(rows.task.own_data and not rows.task.table for rows in self.rows)
        if uses_paper_mix and self.backbone.info.kind != "lstm":
            return f"table-{name}"
        return name

    def arithmetic(self) -> str:
        """Name the precision of training, with its implementation where known, as in `native bfloat16`."""
        info = self.backbone.info
        if isinstance(self.executor, LocalExecutor) and info.kind not in ("lstm", "prompt"):
            return arithmetic_name(info.precision, self.backbone.device)
        return info.precision

    def worker_count(self, tokens: float, runs: int) -> int:
        """Return the user's number of workers, or else choose one for so many runs and trained tokens."""
        return self._requested_workers or self.executor.default_workers(self.backbone, tokens, runs)

    def start_workers(self, count: int) -> AbstractContextManager[Workers]:
        """Start workers for a `with` block. Inside `reusing_workers`, return any that are running."""
        if self._worker_scope and self._reused_workers is None and count > 1:
            workers = self.executor.start(self.spec, self.backbone, count)
            self._reused_workers = self._worker_scope.enter_context(workers)
        if self._reused_workers:
            return nullcontext(self._reused_workers)
        return self.executor.start(self.spec, self.backbone, count)

    @contextmanager
    def reusing_workers(self) -> Iterator[None]:
        """Keep worker processes alive until the block ends, because each takes seconds to load the model."""
        try:
            with ExitStack() as scope:
                self._worker_scope = scope
                yield
        finally:
            self._worker_scope = None
            self._reused_workers = None

    def calibrate(self, protocol: Protocol) -> float:
        """Return the protocol's fixed learning rate, or else calibrate one as `evaluate` does.

        Cached calibration runs are reused. Missing ones are done in this session's precision, so a close
        choice may differ from that of an `evaluate` in the other precision.
        """
        needed = {run.task for run, _ in calibration_runs(protocol, self.backbone.info.kind)}
        missing = needed - {rows.task.name for rows in self.rows}
        other_rows = load_rows([find_task(name) for name in sorted(missing)])
        # Runs of either precision count, so that an earlier `evaluate` and this call agree.
        plan = self.plan(protocol, {}, other_rows, reusable=("bfloat16", "float32"))
        plan.resume()
        pending = plan.pending()
        count = 1
        if pending:
            _log.info("Choosing a learning rate...")
            count = self.worker_count(sum(run.work for run in pending), len(pending))
        with self.start_workers(count) as workers:
            return plan.calibrate(workers)

    def cached(
        self, store: Store[Record], works: Mapping[str, Work[Record]], cost: Callable[[Any], float]
    ) -> dict[str, Record]:
        """Return the results of some functions of the model, computing and caching those that are missing.

        Args:
            store: The cache folder of the results.
            works: Each function by the cache key of its result.
            cost: Estimates the tokens that one of the functions will process.
        """
        records = {}
        for key in works:
            record = store.get(key)
            if record:
                records[key] = record
        # The longest work starts first, so that the workers finish together.
        pending = sorted(works.keys() - records.keys(), key=lambda key: (-cost(works[key]), key))
        if pending:
            store.require_writable()
            count = self.worker_count(sum(cost(works[key]) for key in pending), len(pending))
            with self.start_workers(count) as workers:
                for key, record in workers(partial(_run_with_key, key, works[key]) for key in pending):
                    store.put(key, record)
                    records[key] = record
        return {key: records[key] for key in works}

    def run_jobs(self, jobs: Sequence[Job], learning_rate: float) -> list[RunRecord]:
        """Return each job's record, from the cache or by training."""
        keys = [run_key(self.backbone.info, job.input_hash(self.backbone), learning_rate) for job in jobs]
        works = {
            key: partial(run_job, job=job, learning_rate=learning_rate, key=key)
            for key, job in zip(keys, jobs, strict=True)
        }
        store = json_store(self.cache_name("runs"), RunRecord)
        records = self.cached(store, works, lambda work: _trained_words(work.keywords["job"]))
        return [records[key] for key in keys]

    def fine_tuned(self, job: Job, learning_rate: float) -> tuple[Setup, Weights, bool | None]:
        """Fine-tune the model on a job's training set, or load the result from the cache.

        Returns:
            The setup from which the classifier is rebuilt, its trained weights, and whether it fit its
            training set. The last is None under a protocol that does not check that.
        """
        store: Store[Weights] = Store(
            "tuned",
            ".safetensors",
            load=safetensors.torch.load_file,
            save=lambda weights, path: path.write_bytes(safetensors.torch.save(weights)),
            damage=SafetensorError,
        )
        tokenized = TokenizedJob.of(job, self.backbone, learning_rate)
        key = run_key(self.backbone.info, job.input_hash(self.backbone), learning_rate)
        weights = store.get(key)
        if weights is None:
            store.require_writable()
            _log.info("Fine-tuning %s on %s...", self.backbone.info.name, job.id.task)
            weights = _train_weights(tokenized)
            store.put(key, weights)
        fitted = weights.pop(_FITTED_KEY, None)
        return tokenized.setup, weights, None if fitted is None else bool(fitted)

    def _check_vocabulary(self) -> None:
        """Refuse a model that knows no token of a task's first 200 rows, and warn if over 1% are unknown."""
        model = self.backbone.info.name
        fractions = []
        for rows in self.rows:
            texts = rows.table["text"][:_COVERAGE_ROWS].to_pylist()
            fractions.append((unknown_token_fraction(self.backbone, texts), rows.task.name))
        fraction, task = max(fractions, default=(0, ""))
        if fraction == 1:
            raise PibBenchError(f"{model} knows none of the words of {task}.")
        if fraction > _MAX_UNKNOWN_TOKEN_FRACTION:
            _log.warning("%s", f"{model} does not know {fraction:.0%} of the tokens of {task}.")

    def _warn_of_truncation(self, rows: TaskRows) -> None:
        texts = rows.table["text"].to_pylist()
        too_long = self.backbone.count_too_long(texts)
        if too_long:
            model = self.backbone.info.name
            _log.warning(
                "%s", f"{too_long:,} of {len(texts):,} texts are too long for {model}, and are truncated."
            )


def _train_weights(tokenized: TokenizedJob) -> Weights:
    """Fine-tune as a sweep's run does, and return the weights in the form in which they are cached."""
    try:
        learner, fitted = retry_on_out_of_memory(
            lambda setup: replace(tokenized, setup=setup).fit(
                tokenized.train, tokenized.job.train_partitions
            ),
            tokenized.setup,
        )
        weights = learner.trained_weights()
    except DivergedError as error:
        raise PibBenchError(f"Training diverged. Give a lower {option_name('learning_rate')}.") from error
    if fitted is None:
        return weights
    return weights | {_FITTED_KEY: torch.tensor(fitted)}


def _trained_words(job: Job) -> int:
    """Count the words of a job's training set over all epochs, as a cheap stand-in for its tokens."""
    return job.recipe.passes * sum(len(text.split()) for text in job.train.texts)


def _run_with_key(key: str, work: Work[Record], backbone: Backbone) -> tuple[str, Record]:
    """Return a result together with its cache key, because workers finish in any order."""
    return key, work(backbone)
