"""A model, opened on some rows, with the cache and an executor. Commands that run a model start here."""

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
from pib_bench.data.selection import Selection
from pib_bench.errors import PibBenchError, option_name, require_positive
from pib_bench.executors.choice import choose_executor
from pib_bench.executors.interface import Executor, Work, Workers
from pib_bench.executors.local import LocalExecutor
from pib_bench.models.backbone import Backbone, ModelSpec
from pib_bench.models.coverage import unknown_share
from pib_bench.models.devices import choose_precision
from pib_bench.models.loading import entry_spec, load_backbone, model_spec
from pib_bench.models.tuning import arithmetic_name
from pib_bench.results.parts import ModelInfo, Precision, RunRecord, TaskInfo
from pib_bench.results.protocol import Protocol
from pib_bench.runs.calibration import calibration_runs
from pib_bench.runs.job import Job
from pib_bench.runs.measuring import run_job
from pib_bench.runs.plan import Plan, run_key
from pib_bench.runs.shard import Shard
from pib_bench.runs.sweep import SWEEP
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.training.attempt import within_memory
from pib_bench.training.learner import DivergedError, Setup, Weights

_log = logging.getLogger(__name__)
_FITTED = "fitted"
_COVERAGE_ROWS = 200
_TOLERATED_UNKNOWN_SHARE = 0.01


class Session:
    """Loads the model and the rows, and warns of texts that the model cannot read."""

    def __init__(
        self, spec: ModelSpec, selection: Selection, executor: Executor, workers: int | None = None
    ) -> None:
        require_positive(workers, "workers")
        self.executor, self._workers = executor, workers
        self._keeper: ExitStack | None = None
        self._shared: Workers | None = None
        self.backbone = load_backbone(spec, executor.own_device)
        # Workers take the precision that was settled here.
        self.spec = replace(spec, precision=self.backbone.info.precision, may_use_float32=False)
        # Where the precision was left open, a run in float32 is as good as one in bfloat16.
        self._reusable = [self.spec.precision]
        if spec.may_use_float32 and self.spec.precision != "float32":
            self._reusable.append("float32")
        self.rows = selection.rows
        self._check_coverage()

    @classmethod
    def open(
        cls,
        model: object,
        given: LoadingOptions,
        selection: Selection,
        frozen: bool = False,
        precision: str = "float32",
    ) -> Self:
        """Open a model by a command's options. A `frozen` one is never trained."""
        options = with_defaults(ModelOptions, given)
        executor = choose_executor(options["executor"], options["device"])
        spec = model_spec(model, options)
        # Prompts were never compared across precisions, and a cluster's processors are not this machine's.
        stays_exact = precision == "auto" and (spec.prompted or not isinstance(executor, LocalExecutor))
        spec = replace(
            spec,
            precision=choose_precision(
                "float32" if stays_exact else precision, spec.name, executor.own_device
            ),
            may_use_float32=precision == "auto",
            truncate=bool(selection.own),
            frozen=frozen or spec.prompted,
        )
        return cls(spec, selection, executor, options["workers"])

    @classmethod
    def reopen(
        cls, model: ModelInfo, tasks: Iterable[str], device: str = "auto", trust_remote_code: bool = False
    ) -> Self:
        """Open the very model that an entry was made with, on some of its built-in tasks."""
        selection = Selection([find_task(name) for name in tasks])
        session = cls(entry_spec(model, trust_remote_code), selection, choose_executor("local", device))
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
    ) -> Plan:
        """Plan a protocol's runs on some tasks. `other_rows` are those that only calibration needs.

        `reusable` has the precisions in which the cache's runs serve, the preferred one first.
        """
        store = json_store(self.store_name("runs"), RunRecord)
        store.require_writable()
        rows = [*self.rows, *other_rows]
        return Plan(self.backbone, protocol, tasks, rows, shard or Shard(), store, reusable or self._reusable)

    def store_name(self, name: str) -> str:
        """Name a folder of the cache."""
        # In the usual one, the first release kept the results of cut texts without their limit.
        its_mix = any(rows.task.own_data and not rows.task.table for rows in self.rows)
        return f"table-{name}" if its_mix and self.backbone.info.kind != "lstm" else name

    def arithmetic(self) -> str:
        """Say how the workers compute. Those of a cluster each choose their library."""
        info = self.backbone.info
        is_tuned = isinstance(self.executor, LocalExecutor) and info.kind not in ("lstm", "prompt")
        return arithmetic_name(info.precision, self.backbone.device) if is_tuned else info.precision

    def worker_count(self, work: float, pieces: int) -> int:
        """Return the number that was asked for, or else one that suits this much work, in trained tokens."""
        return self._workers or self.executor.default_workers(self.backbone, work, pieces)

    def start_workers(self, count: int) -> AbstractContextManager[Workers]:
        if self._shared is None and self._keeper and count > 1:
            self._shared = self._keeper.enter_context(self.executor.start(self.spec, self.backbone, count))
        return (
            nullcontext(self._shared)
            if self._shared
            else self.executor.start(self.spec, self.backbone, count)
        )

    @contextmanager
    def keeping_workers(self) -> Iterator[None]:
        """Keep the first processes that start for all later work, since each takes seconds to load."""
        try:
            with ExitStack() as self._keeper:
                yield
        finally:
            self._keeper = self._shared = None

    def calibrate(self, protocol: Protocol) -> float:
        """Return the model's learning rate, after any calibration runs that the cache lacks."""
        names = {run.task for run, _ in calibration_runs(protocol, self.backbone.info.kind)}
        others = [find_task(name) for name in sorted(names - {rows.task.name for rows in self.rows})]
        # In either precision, so that it is the rate that `evaluate` chose.
        plan = self.plan(protocol, {}, load_rows(others), reusable=("bfloat16", "float32"))
        plan.resume()
        if pending := plan.pending():
            _log.info("Choosing a learning rate...")
        count = self.worker_count(sum(run.work for run in pending), len(pending)) if pending else 1
        with self.start_workers(count) as workers:
            return plan.calibrate(workers)

    def cached(
        self, store: Store[Record], works: Mapping[str, Work[Record]], cost: Callable[[Any], float]
    ) -> dict[str, Record]:
        """Return each work's result by its key, doing those that the store lacks. `cost` is in tokens."""
        found = {key: record for key in works if (record := store.get(key))}
        # Longest first, so that the workers end together.
        if pending := sorted(works.keys() - found.keys(), key=lambda key: (-cost(works[key]), key)):
            store.require_writable()
            count = self.worker_count(sum(cost(works[key]) for key in pending), len(pending))
            with self.start_workers(count) as workers:
                for key, record in workers(partial(_keyed, key, works[key]) for key in pending):
                    store.put(key, record)
                    found[key] = record
        return {key: found[key] for key in works}

    def run_jobs(self, jobs: Sequence[Job], learning_rate: float) -> list[RunRecord]:
        """Return each job's record, from the cache or by training."""
        keys = [run_key(self.backbone.info, job.input_hash(self.backbone), learning_rate) for job in jobs]
        works = {
            key: partial(run_job, job=job, learning_rate=learning_rate, key=key)
            for key, job in zip(keys, jobs, strict=True)
        }
        records = self.cached(
            json_store(self.store_name("runs"), RunRecord), works, lambda work: _words(work.keywords["job"])
        )
        return [records[key] for key in keys]

    def fine_tuned(self, job: Job, learning_rate: float) -> tuple[Setup, Weights, bool | None]:
        """Return the last weights of a sweep run, cached or by training, and whether they fit."""
        store: Store[Weights] = Store(
            "tuned",
            ".safetensors",
            load=safetensors.torch.load_file,
            save=lambda weights, path: path.write_bytes(safetensors.torch.save(weights)),
            damage=SafetensorError,
        )
        tokenized = TokenizedJob.of(job, self.backbone, learning_rate)
        key = run_key(self.backbone.info, job.input_hash(self.backbone), learning_rate)
        if (weights := store.get(key)) is None:
            store.require_writable()
            _log.info("Fine-tuning %s on %s...", self.backbone.info.name, job.id.task)
            try:
                learner, fitted = within_memory(
                    lambda setup: SWEEP.train(replace(tokenized, setup=setup)),
                    tokenized.setup,
                )
                weights = learner.trained_weights() | (
                    {} if fitted is None else {_FITTED: torch.tensor(fitted)}
                )
            except DivergedError as error:
                raise PibBenchError(
                    f"Training diverged. Give a lower {option_name('learning_rate')}."
                ) from error
            store.put(key, weights)
        flag = weights.pop(_FITTED, None)
        return tokenized.setup, weights, None if flag is None else bool(flag)

    def _check_coverage(self) -> None:
        model = self.backbone.info.name
        samples = {rows.task.name: rows.table["text"][:_COVERAGE_ROWS].to_pylist() for rows in self.rows}
        shares = [(unknown_share(self.backbone, texts), task) for task, texts in samples.items()]
        share, task = max(shares, default=(0, ""))
        if share == 1:
            raise PibBenchError(f"{model} knows none of the words of {task}.")
        if share > _TOLERATED_UNKNOWN_SHARE:
            _log.warning("%s", f"{model} does not know {share:.0%} of the tokens of {task}.")
        own = [text for rows in self.rows if rows.task.own_data for text in rows.table["text"].to_pylist()]
        if cut := self.backbone.count_too_long(own):
            _log.warning("%s", f"{cut:,} of {len(own):,} texts are too long for {model}, and are truncated.")


def _words(job: Job) -> int:
    return job.recipe.passes * sum(len(text.split()) for text in job.train.texts)


def _keyed(key: str, work: Work[Record], backbone: Backbone) -> tuple[str, Record]:
    return key, work(backbone)
