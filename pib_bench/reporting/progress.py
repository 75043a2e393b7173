"""Describe an evaluation while it runs: its plan, each result as it arrives, and how it ended."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pib_bench._util.formatting import format_duration, pluralize
from pib_bench.benchmark.progress import Progress, TaskWorkload, TimeEstimate
from pib_bench.errors import option_name
from pib_bench.reporting.document import Block, Column, Columns, Line, Table, describe_written
from pib_bench.reporting.entry.ladders import summarize_ladders
from pib_bench.reporting.entry.live_table import (
    format_ladder_heading,
    format_ladder_line,
    format_task_heading,
    format_task_line,
)
from pib_bench.reporting.entry.summary import describe_entry
from pib_bench.reporting.entry.tables import TaskRow
from pib_bench.reporting.metric_text import format_learning_rate
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry, EntryHeader
from pib_bench.results.metrics import LadderResult, TaskResult
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.early_estimate import estimate_overall_count, ladder_order
from pib_bench.runs.summary import NOT_PROBED, count_complete_tasks

_log = logging.getLogger(__name__)
_LOG_EVERY_SECONDS = 60
_WORKLOAD_COLUMNS: Columns = [
    Column("task", "name"),
    Column("probe runs", "probe_runs", ","),
    Column("fine-tuning runs", "fine_tuning_runs", ","),
    Column("to do", "pending_runs", ","),
    Column("rows trained, at most", "trained_rows", ","),
    Column("rows scored", "scored_rows", ","),
]


def describe_plan(
    header: EntryHeader, progress: Progress, arithmetic: str, minutes: float | None
) -> list[Block]:
    """Say what will be evaluated, where, and how long it should take.

    Args:
        header: The model, the protocol and the tasks.
        progress: The runs that are left.
        arithmetic: The precision of training, such as `native bfloat16`.
        minutes: The time limit, if there is one.
    """
    protocol, environment = header.protocol, header.environment
    ranking = "" if protocol.ranked else ", unranked"
    lines = [
        f"{header.label} under {protocol.name} (version {protocol.version}{ranking}): "
        f"{pluralize(len(header.dataset.tasks), 'task')}, {pluralize(progress.total_runs, 'run')}, "
        f"{progress.finished_runs} done already."
    ]
    if progress.pending_runs:
        hardware = f"with {pluralize(environment.workers, 'worker')}"
        if not header.model.is_estimator:
            hardware = f"on {environment.device} {hardware}, in {arithmetic}"
        if progress.time_left:
            lines.append(f"Estimated time: {format_time_estimate(progress.time_left)} {hardware}.")
        else:
            lines.append(f"Running {hardware}.")
        if minutes is not None:
            lines.append(f"It will stop after about {minutes:g} min, finished or not.")
    return [Line(line) for line in lines]


def describe_workloads(workloads: Sequence[TaskWorkload]) -> Table:
    """Make the table of a dry run, with each task's runs and rows."""
    return Table(_WORKLOAD_COLUMNS, workloads)


def format_time_estimate(estimate: TimeEstimate) -> str:
    """Format the remaining time as a range or, once the estimate has settled, as one number."""
    if estimate.is_settled:
        return f"about {format_duration(estimate.likely)}"
    low, high = format_duration(estimate.low), format_duration(estimate.high)
    return low if low == high else f"{low} to {high}"


@contextmanager
def show_progress(printer: Printer, start: Progress) -> Iterator[Callable[[Progress], None]]:
    """Show progress as a bar in a terminal, and otherwise as at most one line a minute in the log.

    Yields:
        The function to call with each new state.
    """
    last_logged = time.monotonic()

    def log_status(progress: Progress) -> None:
        nonlocal last_logged
        if progress.pending_runs and time.monotonic() - last_logged >= _LOG_EVERY_SECONDS:
            last_logged = time.monotonic()
            _log.info("%s", _status(progress))

    if not start.pending_runs:
        yield log_status
        return
    with printer.progress_bar(_status(start)) as update_bar:
        if update_bar is None:
            yield log_status
        else:
            yield lambda progress: update_bar(progress.fraction_done, _status(progress))


def _status(progress: Progress) -> str:
    status = f"{progress.finished_runs} of {progress.total_runs} runs done"
    if progress.time_left:
        status += f", {format_time_estimate(progress.time_left)} left"
    return status


class LiveResults:
    """Describes each task's result once, as the next line of a table that grows during an evaluation.

    There are two such tables. The first has each task's count of counterexamples, as its ladder ends. The
    second has each task's full result, as its probes end. A user's table in its own proportions gets neither.
    """

    def __init__(self) -> None:
        self._shown_counts: dict[str, TaskResult] = {}
        self._shown_results: set[str] = set()

    def describe_new(self, entry: Entry, progress: Progress) -> list[Block]:
        """Return the lines for the results that no earlier call has described."""
        tasks = entry.dataset.tasks
        # A user's table has a single result, which is described at the end.
        if any(task.table for task in tasks.values()):
            return []
        name_width = max(map(len, tasks))
        lines: list[str] = []
        # The first table is skipped for one task, and for an entry that was already finished at the start.
        if len(tasks) > 1 and (entry.partial or self._shown_counts) and not self._shown_results:
            lines += self._new_counts(entry, name_width)
        # For one task, or without probes, the second table would only delay the answer that follows.
        adds_nothing = entry.uses_ladder and (len(tasks) == 1 or entry.model.kind == "hard-estimator")
        if not progress.has_pending_ladders and not adds_nothing:
            lines += self._new_results(entry, name_width)
        return [Line(line) for line in lines]

    def _new_counts(self, entry: Entry, name_width: int) -> Iterator[str]:
        """Yield each new count, beside the estimate of the overall count from the tasks shown so far."""
        for name in ladder_order(entry.dataset.tasks):
            result = entry.tasks.get(name)
            if not isinstance(result, LadderResult) or name in self._shown_counts:
                continue
            if not self._shown_counts:
                yield from self._table_opening(entry, format_ladder_heading(entry, name_width))
            self._shown_counts[name] = result
            estimate = estimate_overall_count(entry, self._shown_counts)
            yield format_ladder_line(TaskRow(name, result), name_width, estimate)

    def _new_results(self, entry: Entry, name_width: int) -> Iterator[str]:
        for name, result in entry.tasks.items():
            if result.reason == NOT_PROBED or name in self._shown_results:
                continue
            if not self._shown_results:
                yield from self._table_opening(entry, format_task_heading(entry, name_width))
            self._shown_results.add(name)
            yield format_task_line(TaskRow(name, result), name_width, entry.uses_ladder)

    def _table_opening(self, entry: Entry, heading: str) -> list[str]:
        """Return a table's heading. The learning rate is stated above whichever table comes first."""
        if self._shown_counts:
            return ["", heading]
        learning_rate = learning_rate_of(entry)
        if learning_rate:
            return [f"Learning rate: {format_learning_rate(learning_rate)}", "", heading]
        return [heading]


def describe_finished(entry: Entry, written: Sequence[Path | None]) -> list[Block]:
    """Describe an evaluation, or one shard of it, that has done all of its runs."""
    if entry.partial:
        return [
            "",
            "This shard is done. `pib-bench merge` joins it with the others.",
            *describe_written(*written),
        ]
    answer = summarize_ladders(entry)
    opening = ["", *answer] if answer else []
    return [*opening, "", *describe_entry(entry), *describe_written(*written)]


def describe_out_of_time(entry: Entry, progress: Progress, written: Sequence[Path | None]) -> list[Block]:
    """Say what an evaluation found before it reached its time limit, and how to resume it."""
    blocks: list[Block] = []
    answer = summarize_ladders(entry)
    if answer:
        blocks += ["", *answer]
    done = f"{progress.finished_runs} of {pluralize(progress.total_runs, 'run')}"
    if entry.unfinished_rungs:
        done += f", and {pluralize(len(entry.unfinished_rungs), 'rung')} of the next ladders"
    sentences = [f"The time ran out after {done}."]
    limit = "with or without"
    if not progress.has_new_results:
        sentences.append("No further run or rung ended in that time.")
        # Work that is under way at the deadline is dropped, so the same limit might never get further.
        limit = "with more or without"
    sentences.append(f"To go on from there, run the same command again, {limit} {option_name('minutes')}.")
    if progress.time_left:
        sentences.append(f"The rest should take {format_time_estimate(progress.time_left)}.")
    return [*blocks, "", " ".join(sentences), *describe_written(*written)]


def describe_merged(entry: Entry, output: Path) -> list[Block]:
    """Describe the entry that `merge` wrote, or say how many of its tasks still lack runs."""
    if not entry.partial:
        return describe_finished(entry, [output])
    unfinished = pluralize(len(entry.dataset.tasks) - count_complete_tasks(entry.tasks.values()), "task")
    advice = f"Merge the other shards too, or give it to `evaluate` as {option_name('output')}."
    return [
        Line(f"The entry is still partial: runs are missing from {unfinished}. {advice}"),
        *describe_written(output),
    ]
