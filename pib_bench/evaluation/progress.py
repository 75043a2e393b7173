"""What the user sees while an evaluation runs: results on stdout, progress on stderr."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from pib_bench._util.terminal import Printer, count, plain_console, table
from pib_bench.evaluation.estimate import TimeLeft, range_text
from pib_bench.evaluation.work_left import Range, work_done, work_left
from pib_bench.reporting.entry_text import closing_report, task_heading, task_line
from pib_bench.reporting.ladder_text import ladder_answer
from pib_bench.reporting.tables import TaskRow
from pib_bench.runs.ladder import LADDER
from pib_bench.runs.plan import Plan
from pib_bench.schema.entry import Entry, EntryHeader

_log = logging.getLogger(__name__)
_LOG_EVERY_SECONDS = 60


class Reporter(Printer):
    """Prints an evaluation's plan, and its results as they come."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(quiet)
        self._stderr = plain_console(stderr=True)
        self._stderr.quiet = quiet
        self._shown: set[str] = set()

    def planned(self, header: EntryHeader, plan: Plan, seconds: Range | None, arithmetic: str) -> None:
        protocol, workers = header.protocol, header.environment.workers
        pending = len(plan.pending())
        ranking = "" if protocol.ranked else ", unranked"
        self.console.print(
            f"{header.model.label} "
            f"under {protocol.name} (version {protocol.version}{ranking}): "
            f"{count(len(plan.tasks), 'task')}, {count(len(plan.runs), 'run')}, "
            f"{len(plan.runs) - pending} done already.",
            soft_wrap=True,
        )
        if pending:
            place = f"{header.environment.device} with {count(workers, 'worker')}, in {arithmetic}"
            self.console.print(
                f"Estimated time: {range_text(seconds)} on {place}." if seconds else f"Running on {place}.",
                soft_wrap=True,
            )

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

    def new_results(self, entry: Entry) -> None:
        if any(task.table for task in entry.dataset.tasks.values()):
            return
        width = max(map(len, entry.dataset.tasks))
        for name, result in entry.tasks.items():
            if not self._shown:
                if not entry.model.prompted:
                    self._print_above_bar(f"Learning rate: {entry.learning_rate:g}\n")
                self._print_above_bar(task_heading(entry, width))
            if name not in self._shown:
                self._shown.add(name)
                self._print_above_bar(task_line(TaskRow(name, result), width, entry.climbs))

    def finished(self, entry: Entry, *paths: Path | None) -> None:
        shard_done = "This shard is done. `pib-bench merge` joins it with the others."
        self.console.print("", shard_done if entry.partial else closing_report(entry))
        self.wrote(*paths)
        if not entry.partial and (answer := ladder_answer(entry)):
            self.console.print("\n" + "\n".join(answer))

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
        now, status, records = time.monotonic(), self._status(), self._plan.records
        done, left = work_done(records, records), work_left(self._plan.pending(), records).likely
        self._bar.update(self._bar_id, completed=done / ((done + left) or 1), description=status)
        if self._bar.disable and now - self._logged >= _LOG_EVERY_SECONDS and self._plan.pending():
            self._logged = now
            _log.info(status)

    def _status(self) -> str:
        total, seconds = len(self._plan.runs), self._time_left.seconds()
        left = f", {range_text(seconds)} left" if seconds else ""
        return f"{total - len(self._plan.pending())} of {total} runs done{left}"
