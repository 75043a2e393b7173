"""Carry out an evaluation: resume its finished runs, do the others, and keep its entry up to date."""

import logging
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from pib_bench._util.files import file_signature
from pib_bench._util.formatting import pluralize
from pib_bench._util.lock import locked
from pib_bench.benchmark.configuration import EvaluationConfig
from pib_bench.benchmark.planning import plan_evaluation
from pib_bench.benchmark.progress import Progress, TaskWorkload
from pib_bench.benchmark.shared_runs import find_shared_runs
from pib_bench.benchmark.time_estimate import TimeEstimator, fraction_done, measure_speed
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.entry import Entry
from pib_bench.runs.entry_file import default_path, overwrite_advice, read_existing_entry, write_entry
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import NO_DEADLINE, Deadline
from pib_bench.runs.predictions import lacks_predictions
from pib_bench.runs.summary import make_entry

_log = logging.getLogger(__name__)
# With a time limit, no run starts in its last 5%, and a run that is under way may exceed it by 5%.
_TIME_MARGIN = 0.05


class Runner:
    """One model's evaluation. Creating it loads the model and finds the finished runs, and `run` trains.

    Attributes:
        config: The user's choices.
        session: The loaded model with the data.
        plan: The runs, and the records of those that are finished.
        header: The part of the entry that says what is evaluated, and how.
        notes: A sentence for each way in which the protocol was reduced.
        output: The entry's file, or None if it is not saved.
    """

    def __init__(self, config: EvaluationConfig) -> None:
        planned = plan_evaluation(config)
        self.config = config
        self.session = planned.session
        self.plan = planned.plan
        self.header = planned.header
        self.notes = planned.notes
        self.output = self._output_path()

        # Identifies the last version of the output that was read or written. With `overwrite`, what the
        # file holds now counts as read, and so is ignored.
        self._output_stamp = file_signature(self.output) if self.output and config.overwrite else None
        self._resume_from_output()
        if self.header.protocol.two_sided:
            self._resume_from_one_sided_entry()
        # Without an argument, this looks in the cache alone.
        self.plan.resume()
        self._warn_of_other_precision()
        self._estimator = self._time_estimator()

    def run(self, on_update: Callable[[Entry], None], setup_seconds: float = 0) -> Entry:
        """Do the pending runs until they are finished or the time limit is reached.

        Args:
            on_update: Called with the entry each time that it is saved: at the start, after each run or
                rung, and at the end.
            setup_seconds: Time that is already spent, and counts against the limit.

        Returns:
            The entry, which is partial if the time ran out or this is one shard.
        """

        def save_and_report() -> None:
            on_update(self.save())

        deadline = self._deadline(setup_seconds)
        save_and_report()
        if self.plan.pending():
            with self.session.start_workers(self.header.environment.workers) as workers:
                self.plan.execute(workers, save_and_report, deadline)
        entry = self.save()
        on_update(entry)
        return entry

    def save(self) -> Entry:
        """Compute the entry from the finished runs, write it if there is an output, and return it."""
        with locked(self.output):
            # Another command, such as another shard, may have added runs to the same file.
            self._resume_from_output()
            unfinished_rungs = chain.from_iterable(self.plan.rungs.values())
            entry = make_entry(self.header, self.plan.records.values(), unfinished_rungs)
            if self.output:
                write_entry(entry, self.output)
                self._output_stamp = file_signature(self.output)
        return entry

    def progress(self) -> Progress:
        """Return how far the evaluation has come, and how long the rest should take."""
        pending = self.plan.pending()
        return Progress(
            total_runs=len(self.plan.runs),
            pending_runs=len(pending),
            has_pending_ladders=any(run.id.kind == LADDER.name for run in pending),
            has_new_results=bool(self.plan.measured),
            fraction_done=fraction_done(self.plan),
            time_left=self._estimator.estimate(),
        )

    def workloads(self) -> list[TaskWorkload]:
        """Count the runs and rows of the calibration, of each task, and in total."""
        groups = {"(calibration)": self.plan.calibration, **self.plan.tasks, "total": self.plan.runs}
        workloads = []
        for name, runs in groups.items():
            if not runs:
                continue
            fine_tuning_runs = sum(run.id.is_fine_tuning for run in runs)
            workloads.append(
                TaskWorkload(
                    name=name,
                    probe_runs=len(runs) - fine_tuning_runs,
                    fine_tuning_runs=fine_tuning_runs,
                    pending_runs=len(self.plan.pending(runs)),
                    trained_rows=sum(run.trained_rows for run in runs),
                    scored_rows=sum(run.scored_rows for run in runs),
                )
            )
        return workloads

    def _output_path(self) -> Path | None:
        if self.config.output or not self.config.save:
            return self.config.output
        return self.config.shard.path(default_path(self.header, self.config.requested_precision))

    def _resume_from_output(self) -> None:
        """Add the output file's runs to the plan, if the file has changed since it was last seen.

        Raises:
            PibBenchError: The file holds results that writing this evaluation's entry would lose.
        """
        if self.output is None:
            return
        current_stamp = file_signature(self.output)
        if current_stamp == self._output_stamp:
            return
        existing = read_existing_entry(self.output, self.header)
        if existing:
            records = [*existing.runs, *existing.unfinished_rungs]
            if self.config.predictions and any(map(lacks_predictions, records)):
                raise PibBenchError(
                    f"{self.output} holds runs from a release that did not store each prediction. For "
                    f"{option_name('predictions')}, they must be run again. {overwrite_advice()}"
                )
            self.plan.resume(records)
            resumed_keys = self.plan.finished_keys()
            unplanned = sum(run.key not in resumed_keys for run in existing.runs)
            if unplanned:
                raise PibBenchError(
                    f"{self.output} holds {pluralize(unplanned, 'run')} from another release or learning "
                    f"rate, which would be lost. {overwrite_advice()}"
                )
        self._output_stamp = current_stamp

    def _resume_from_one_sided_entry(self) -> None:
        """Reuse the calibration and probe runs of the model's one-sided entry, if one can be found."""
        if not self.plan.pending():
            return
        shared = find_shared_runs(self.header, self.output, self.config.requested_precision)
        if shared is None:
            return
        path, records = shared
        finished_before = set(self.plan.records)
        self.plan.resume(records)
        added = [record for run, record in self.plan.records.items() if run not in finished_before]
        reused = sum(record in records for record in added)
        if reused:
            _log.info("Reusing the calibration and probes of %s (%s).", path, pluralize(reused, "run"))

    def _warn_of_other_precision(self) -> None:
        """Warn if the user named a precision, and the output already holds runs in the other one."""
        precision = self.config.requested_precision
        if precision == "auto":
            return
        records = [*self.plan.records.values(), *chain.from_iterable(self.plan.rungs.values())]
        others = [record for record in records if record.precision != precision]
        if others:
            _log.warning(
                "%s",
                f"{self.output} holds {pluralize(len(others), 'run')} in {others[0].precision}, and keeps "
                f"them. For an entry in {precision} alone, choose another {option_name('output')}.",
            )

    def _time_estimator(self) -> TimeEstimator:
        executor, backbone = self.session.executor, self.session.backbone
        workers = self.header.environment.workers
        seconds_per_token = 0.0
        # Steps that are timed on this machine's CPU would say nothing about a cluster's GPUs.
        # An estimator has no steps to time, so its estimate waits for the first run.
        if executor.device_type == backbone.device.type and not backbone.info.is_estimator:
            seconds_per_token = measure_speed(self.plan, backbone, executor.threads_per_worker(workers))
        return TimeEstimator(self.plan, workers, seconds_per_token)

    def _deadline(self, setup_seconds: float) -> Deadline:
        if self.config.minutes is None:
            return NO_DEADLINE
        start = time.time() - setup_seconds
        limit = 60 * self.config.minutes
        return Deadline(start + (1 - _TIME_MARGIN) * limit, start + (1 + _TIME_MARGIN) * limit)
