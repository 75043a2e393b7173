"""What the user sees while an evaluation runs: results on stdout, progress on stderr."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from pib_bench._util.formatting import pluralize
from pib_bench.benchmark.estimate import TimeLeft
from pib_bench.benchmark.work_left import work_done, work_left
from pib_bench.errors import option_name
from pib_bench.reporting.entry_text import closing_report, task_heading, task_line
from pib_bench.reporting.ladder_text import ladder_answer, ladder_heading, ladder_line
from pib_bench.reporting.legacy import plain_console, table
from pib_bench.reporting.tables import TaskRow, learning_rate_text
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import Entry, EntryHeader
from pib_bench.results.parts import LadderResult, TaskResult
from pib_bench.runs.calibration import learning_rate_of
from pib_bench.runs.headline_estimate import estimate_headline
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import Plan
from pib_bench.runs.summary import NOT_PROBED
from pib_bench.runs.task_order import ladder_order

_log = logging.getLogger(__name__)
_LOG_EVERY_SECONDS = 60


class Reporter(Printer):
    """Prints an evaluation's plan, and its results as they come."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(quiet)
        self.console = self._stdout
        self._stderr = plain_console(stderr=True)
        self._stderr.quiet = quiet
        self._shown_ladders: dict[str, TaskResult] = {}
        self._shown: set[str] = set()

    def planned(
        self, header: EntryHeader, plan: Plan, time_left: str | None, arithmetic: str, minutes: float | None
    ) -> None:
        protocol, workers = header.protocol, header.environment.workers
        pending = len(plan.pending())
        ranking = "" if protocol.ranked else ", unranked"
        self.console.print(
            f"{header.label} "
            f"under {protocol.name} (version {protocol.version}{ranking}): "
            f"{pluralize(len(plan.tasks), 'task')}, {pluralize(len(plan.runs), 'run')}, "
            f"{len(plan.runs) - pending} done already.",
            soft_wrap=True,
        )
        if pending:
            place = f"{header.environment.device} with {pluralize(workers, 'worker')}, in {arithmetic}"
            self.line(f"Estimated time: {time_left} on {place}." if time_left else f"Running on {place}.")
            if minutes is not None:
                self.line(f"It will stop after about {minutes:g} min, finished or not.")

    def planned_runs(self, plan: Plan) -> None:
        rows = table(
            "task", "probe runs", "fine-tuning runs", "to do", "rows trained, at most", "rows scored"
        )
        for name, runs in {"(calibration)": plan.calibration, **plan.tasks, "total": plan.runs}.items():
            sweeps = sum(run.id.rate is not None or run.id.kind == LADDER.name for run in runs)
            trained, scored = sum(run.trained_rows for run in runs), sum(run.scored_rows for run in runs)
            if runs:
                rows.add_row(
                    name,
                    *(
                        f"{n:,}"
                        for n in (len(runs) - sweeps, sweeps, len(plan.pending(runs)), trained, scored)
                    ),
                )
        self.console.print("", rows)

    def new_results(self, entry: Entry, plan: Plan) -> None:
        """Print a table of the counts as the ladders end, and then one of the tasks as they finish."""
        if any(task.table for task in entry.dataset.tasks.values()):
            return
        width = max(map(len, entry.dataset.tasks))
        if len(entry.dataset.tasks) > 1 and (entry.partial or self._shown_ladders) and not self._shown:
            self._new_ladders(entry, width)
        if any(run.id.kind == LADDER.name for run in plan.pending()):
            return
        for name, result in entry.tasks.items():
            if result.reason == NOT_PROBED or name in self._shown:
                continue
            if not self._shown:
                self._start_table(entry, task_heading(entry, width))
            self._shown.add(name)
            self._print_above_bar(task_line(TaskRow(name, result), width, entry.climbs))

    def _new_ladders(self, entry: Entry, width: int) -> None:
        """Print each task's count as its ladders end, and beside it the estimate as it then stands."""
        for name in ladder_order(entry.dataset.tasks):
            result = entry.tasks.get(name)
            if not isinstance(result, LadderResult) or name in self._shown_ladders:
                continue
            if not self._shown_ladders:
                self._start_table(entry, ladder_heading(entry, width))
            self._shown_ladders[name] = result
            estimate = estimate_headline(entry, self._shown_ladders)
            self._print_above_bar(ladder_line(TaskRow(name, result), width, estimate))

    def _start_table(self, entry: Entry, heading: str) -> None:
        if self._shown_ladders:
            self._print_above_bar("")
        elif learning_rate := learning_rate_of(entry):
            self._print_above_bar(f"Learning rate: {learning_rate_text(learning_rate)}\n")
        self._print_above_bar(heading)

    def finished(self, entry: Entry, *paths: Path | None) -> None:
        shard_done = "This shard is done. `pib-bench merge` joins it with the others."
        self.console.print("", shard_done if entry.partial else closing_report(entry))
        self.wrote(*paths)
        if not entry.partial and (answer := ladder_answer(entry)):
            self.console.print("\n" + "\n".join(answer))

    def stopped(self, entry: Entry, plan: Plan, time_left: str | None, output: Path | None) -> None:
        """Say what an evaluation that ran out of time has found, and how to go on."""
        if answer := ladder_answer(entry):
            self.console.print("", *answer, sep="\n")
        done = f"{len(plan.runs) - len(plan.pending())} of {pluralize(len(plan.runs), 'run')}"
        if entry.unfinished_rungs:
            done += f", and {pluralize(len(entry.unfinished_rungs), 'rung')} of the next ladders"
        # Work that is under way at the deadline is dropped, so the same limit might never get further.
        how = "with or without" if plan.measured else "with more or without"
        progress = "" if plan.measured else " No further run or rung ended in that time."
        rest = f" The rest should take {time_left}." if time_left else ""
        self.console.print(
            f"\nThe time ran out after {done}.{progress} To go on from there, "
            f"run the same command again, {how} {option_name('minutes')}.{rest}"
        )
        self.wrote(output)

    @contextmanager
    def tracking(self, plan: Plan, time_left: TimeLeft) -> Iterator["Tracker"]:
        live = self._stderr.is_terminal and not self._stderr.quiet
        columns = (SpinnerColumn(), BarColumn(), TextColumn("{task.description}"))
        # Rich would send results to the bar's stream, and a file that takes stdout would miss them.
        with Progress(
            *columns,
            console=self._stderr,
            transient=True,
            disable=not live,
            redirect_stdout=self.console.is_terminal,
        ) as bar:
            yield Tracker(bar, plan, time_left)

    def _print_above_bar(self, line: str) -> None:
        shared_screen = self.console.is_terminal and self._stderr.is_terminal
        (self._stderr if shared_screen else self.console).print(line, soft_wrap=True)


class Tracker:
    """Shows progress as a bar in a terminal, and else as a line a minute in the log."""

    def __init__(self, bar: Progress, plan: Plan, time_left: TimeLeft) -> None:
        self._bar, self._plan, self._time_left = bar, plan, time_left
        self._logged = time.monotonic()
        self._bar_id = bar.add_task(self._status(), total=1)

    def update(self) -> None:
        now, status, plan = time.monotonic(), self._status(), self._plan
        rungs = [(run, rung) for run, own in plan.rungs.items() for rung in own]
        done = work_done([*plan.records.items(), *rungs])
        left = work_left(plan.pending(), plan.records, plan.rungs).likely
        self._bar.update(self._bar_id, completed=done / ((done + left) or 1), description=status)
        if self._bar.disable and now - self._logged >= _LOG_EVERY_SECONDS and self._plan.pending():
            self._logged = now
            _log.info(status)

    def _status(self) -> str:
        total, time_left = len(self._plan.runs), self._time_left.text()
        left = f", {time_left} left" if time_left else ""
        return f"{total - len(self._plan.pending())} of {total} runs done{left}"
