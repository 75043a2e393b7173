"""An evaluation from start to entry."""

import logging
import math
import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Unpack

from pib_bench._util.files import StrPath, require_writable_folder, stamp
from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import takes_options
from pib_bench._util.lock import locked
from pib_bench._util.outputs import Outputs, require_saving
from pib_bench.benchmark.checkpoints import checkpoints_of
from pib_bench.benchmark.environment import describe_environment, warn_of_unreleased
from pib_bench.benchmark.estimate import TimeLeft, trial_speed
from pib_bench.benchmark.predictions import write_predictions
from pib_bench.benchmark.progress import Reporter, Tracker
from pib_bench.benchmark.shared_runs import shared_runs
from pib_bench.benchmark.versions import Begun, begun_mix, begun_versions
from pib_bench.benchmark.work_left import Range
from pib_bench.config import EvaluateOptions
from pib_bench.data.selection import select
from pib_bench.errors import PibBenchError, option_name
from pib_bench.models.given import Model
from pib_bench.models.loading import model_name
from pib_bench.reporting.document import Block
from pib_bench.reporting.partitions import describe_partitions
from pib_bench.results.entry import Entry, EntryHeader
from pib_bench.results.notes import told
from pib_bench.results.parts import ENGINE_VERSION
from pib_bench.results.protocol import Protocol, load_protocol
from pib_bench.runs.calibration import calibration_runs
from pib_bench.runs.entry_file import (
    AN_ENTRY,
    DEFAULT_FOLDER,
    default_path,
    earlier_entry,
    overwrite_advice,
    write_entry,
)
from pib_bench.runs.plan import NO_DEADLINE, Deadline, PlannedRun
from pib_bench.runs.shard import Shard
from pib_bench.runs.shrink import shrink
from pib_bench.runs.summary import make_entry
from pib_bench.session import Session
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.release.manifest import describe_dataset
from pib_bench.tasks.rows import load_rows

_log = logging.getLogger(__name__)
# With `minutes`, no work starts in the last twentieth of the time, and work under way gets a twentieth more.
_TIME_MARGIN = 0.05


@takes_options(EvaluateOptions)
def evaluate(
    model: Model,
    *,
    output: StrPath | None = None,
    **options: Unpack[EvaluateOptions],
) -> Entry:
    """Run the probes and the sweep on a model, and write its entry. Finished runs are reused.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        output: The entry to write or resume. By default, one in `results/`.

    Returns:
        The entry: every run, and the figures that follow from them. If `minutes` ended it early, it is
        `partial`, and has `overall.estimate` once four tasks' ladders are done.

    Raises:
        PibBenchError: The model, the data or an option is bad. That is found before any training.

    Examples:
        >>> entry = evaluate("lstm", protocol="smoke", tasks="npi-plural", save=False, quiet=True)
        >>> [result.rate for result in entry.tasks["npi-plural"].rates]
        [0.0, 0.2]
    """
    return Evaluation(model, output=output, **options).run()


class Evaluation:
    """A checked and planned evaluation, which has trained nothing yet. It takes the arguments of `evaluate`.

    Attributes:
        output: The entry that `run` writes, or None with `save=False`.
        estimated_seconds: How long the pending runs should take, from a few training steps. 0 if unknown.
        estimated_range: The least and the most seconds to expect, since models differ in how fast they learn.

    Raises:
        PibBenchError: The model, the data or an option is bad.
    """

    @takes_options(EvaluateOptions)
    def __init__(
        self,
        model: Model,
        *,
        output: StrPath | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> None:
        if isinstance(model, str | os.PathLike) and checkpoints_of(str(model)) != [str(model)]:
            raise PibBenchError(f"{model} stands for checkpoints. Give it to `pib_bench.evaluate_each`.")
        started, self._minutes = time.monotonic(), options["minutes"]
        if self._minutes is not None and not 0 < self._minutes < math.inf:
            raise PibBenchError(f"{option_name('minutes')} is a number above 0, not {self._minutes:g}.")
        part, latest = Shard.parse(options["shard"]), load_protocol(options["protocol"])
        require_saving(output, options["save"])
        named = Outputs(options["data"], options["test_data"], options["vectors"]).optional(output, AN_ENTRY)
        if options["save"] and not named:
            require_writable_folder(DEFAULT_FOLDER)
        begun = (
            begun_versions(options["protocol"], model_name(model), named)
            if options["save"] and not options["overwrite"]
            else {}
        )
        seeds, has_table = options["seeds"], options["data"] is not None
        if has_table and options["mix"] is None and named and not options["overwrite"]:
            options["mix"] = begun_mix(named)
        self._reporter = Reporter(options["quiet"])
        seeds = list(seeds) if isinstance(seeds, Iterator) else seeds
        earlier = {(found.protocol.version, found.mix): found for found in begun.values()}
        for version, its_mix in (*earlier.values(), Begun(latest, None)):
            mix = its_mix if has_table and options["mix"] is None else options["mix"]
            protocol = version.with_seeds(seeds).with_learning_rate(options["learning_rate"])
            reports = self._prepare(model, options | {"mix": mix}, protocol, part)
            default = part.path(default_path(self._header, options["precision"]))
            self.output = named or (default if options["save"] else None)
            if self.output in begun:
                advice = option_name("protocol", f"{latest.name}@{latest.version}")
                _log.warning(
                    "%s",
                    f"{self.output} is of version {version.version}, and goes on as that. "
                    f"For the latest, pass {advice}.",
                )
                break
        for report in reports:
            self._reporter.show(report)
        session, backbone = self._session, self._session.backbone
        self._seen_output = stamp(self.output) if self.output and options["overwrite"] else None
        self._take_up_output()
        self._take_up_shared_runs(options["precision"])
        self._plan.resume()
        if options["precision"] != "auto":
            self._warn_of_other_precision(options["precision"])
        threads = session.executor.threads_each(self._workers)
        # Steps on this machine's CPU say nothing about a cluster's GPUs.
        timed_here = session.executor.device_type == backbone.device.type
        speed = trial_speed(self._plan, backbone, threads) if timed_here else 0
        self._time_left = TimeLeft(self._plan, self._workers, speed)
        low, self.estimated_seconds, high = self._time_left.seconds() or Range(0, 0, 0)
        self.estimated_range = low, high
        self._preparing_seconds = time.monotonic() - started

    def _take_up_shared_runs(self, precision: str) -> None:
        """Adopt the calibration and probes of the model's one-sided entries, for a two-sided one."""
        if not (self._header.protocol.two_sided and self._plan.pending()):
            return
        if (shared := shared_runs(self._header, self.output, precision)) is None:
            return
        path, runs = shared
        before = set(self._plan.records)
        self._plan.resume(runs)
        if taken := sum(record in runs for run, record in self._plan.records.items() if run not in before):
            _log.info("%s", f"Reusing the calibration and probes of {path} ({pluralize(taken, 'run')}).")

    def _warn_of_other_precision(self, precision: str) -> None:
        kept = [*self._plan.records.values(), *chain.from_iterable(self._plan.rungs.values())]
        if others := [run for run in kept if run.precision != precision]:
            _log.warning(
                "%s",
                f"{self.output} holds {pluralize(len(others), 'run')} in {others[0].precision}, and keeps them. "
                f"For an entry in {precision} alone, choose another {option_name('output')}.",
            )

    def _prepare(
        self, given: Model, options: EvaluateOptions, protocol: Protocol, shard: Shard
    ) -> list[Block]:
        """Open the model and plan its runs under a protocol. Returns what to tell of a user's table."""
        selection = select(options, options["tasks"], options["task_dir"], default=protocol.tasks)
        selection = selection.for_protocol(protocol)
        if options["mode"] == "prompt" and (protocol.two_sided or protocol.learning_rate):
            given_option = (
                option_name("protocol", protocol.name) if protocol.two_sided else option_name("learning_rate")
            )
            raise PibBenchError(
                f"{given_option} is for fine-tuning, not for {option_name('mode', 'prompt')}."
            )
        self._own = selection.own
        _log.info("Loading %s and the data...", model_name(given))
        self._session = session = Session.open(given, options, selection, precision=options["precision"])
        model = session.backbone.info
        warn_of_unreleased(session.rows)
        reports: list[Block] = []
        asked = protocol
        if selection.own:
            protocol, shrunk = shrink(protocol, model.kind, selection.own)
            reports = [*describe_partitions(selection.own), *([shrunk] if shrunk else [])]
        if model.prompted:
            # Imported here, since Transformers takes seconds to load and the LSTM does without it.
            from pib_bench.benchmark.context_window import fit_context

            protocol, cut = fit_context(protocol, session.backbone, session.rows, asked)
            reports += [cut] if cut else []
        dataset = describe_dataset(session.rows)
        extra = {run.task for run, _ in calibration_runs(protocol, model.kind)} - dataset.tasks.keys()
        calibration_rows = load_rows([find_task(name, options["task_dir"]) for name in extra])
        self._plan = session.plan(protocol, dataset.tasks, calibration_rows, shard)
        self._workers = session.worker_count(sum(run.work for run in self._plan.runs), len(self._plan.runs))
        self._header = EntryHeader(
            engine_version=ENGINE_VERSION,
            model=model,
            dataset=dataset,
            protocol=protocol,
            environment=describe_environment(session.executor, self._workers),
            warnings=told(selection.own.notes).warnings if selection.own else [],
        )
        return reports

    @property
    def runs(self) -> list[PlannedRun]:
        """Every planned run."""
        return list(self._plan.runs)

    @property
    def pending(self) -> list[PlannedRun]:
        """The runs that neither the cache nor the output holds."""
        return self._plan.pending()

    def show(self) -> None:
        """Print the estimated time and the planned runs."""
        self._announce()
        self._reporter.planned_runs(self._plan)

    def _announce(self) -> None:
        arithmetic = self._session.arithmetic()
        self._reporter.planned(self._header, self._plan, self._time_left.text(), arithmetic, self._minutes)

    def run(self) -> Entry:
        """Do the pending runs, and return the entry. It is written after each run and each rung."""
        plan, deadline = self._plan, self._deadline()
        self._announce()
        self._save()
        if plan.pending():
            with (
                self._session.start_workers(self._workers) as workers,
                self._reporter.tracking(plan, self._time_left) as tracker,
            ):
                plan.execute(workers, partial(self._record, tracker), deadline)
        entry = self._save()
        predictions = write_predictions(entry, self._own, self.output) if self._own and self.output else None
        if plan.pending():
            self._reporter.stopped(entry, plan, self._time_left.text(), self.output)
        else:
            self._reporter.finished(entry, self.output, predictions)
        return entry

    def _deadline(self) -> Deadline:
        if self._minutes is None:
            return NO_DEADLINE
        start, seconds = time.time() - self._preparing_seconds, 60 * self._minutes
        return Deadline(start + (1 - _TIME_MARGIN) * seconds, start + (1 + _TIME_MARGIN) * seconds)

    def _record(self, tracker: Tracker) -> None:
        self._save()
        tracker.update()

    def _take_up_output(self) -> None:
        """Adopt the runs that the output holds. Done before each write too, since commands may share one."""
        if self.output is None:
            return
        seen = stamp(self.output)
        if seen != self._seen_output and (earlier := earlier_entry(self.output, self._header)):
            self._plan.resume([*earlier.runs, *earlier.unfinished_rungs])
            known = self._plan.finished_keys()
            if foreign := sum(run.key not in known for run in earlier.runs):
                raise PibBenchError(
                    f"{self.output} holds {pluralize(foreign, 'run')} from another release or learning rate, "
                    f"which would be lost. {overwrite_advice()}"
                )
        self._seen_output = seen

    def _save(self) -> Entry:
        with locked(self.output):
            self._take_up_output()
            rungs = chain.from_iterable(self._plan.rungs.values())
            entry = make_entry(self._header, self._plan.records.values(), rungs)
            if self.output:
                write_entry(entry, self.output)
                self._seen_output = stamp(self.output)
        self._reporter.new_results(entry, self._plan)
        return entry
