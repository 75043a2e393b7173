"""What the user sees while an evaluation runs: results on stdout, progress on stderr."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from pib_bench.data.own.display import partition_report
from pib_bench.data.own.folds import OwnRows
from pib_bench.results.display import model_label, task_heading, task_line, verdict_of
from pib_bench.results.entry import Entry, Heading
from pib_bench.runner.plan import Plan, PlannedRun
from pib_bench.terminal import count, duration, plain_console, table

_LOG_EVERY_SECONDS = 60


class Reporter:
    def __init__(self, quiet: bool) -> None:
        self._out, self._log = plain_console(), plain_console(stderr=True)
        self._out.quiet = self._log.quiet = quiet
        self._shown: set[str] = set()

    def note(self, message: str) -> None:
        self._log.print(message, soft_wrap=True)

    def result(self, report: RenderableType) -> None:
        self._out.print(report)

    def own_data(self, own: OwnRows | None) -> None:
        if own:
            self.result(partition_report(own))

    def planned(self, heading: Heading, plan: Plan, seconds: float) -> None:
        protocol, workers = heading.protocol, heading.environment.workers
        pending = len(plan.pending())
        ranking = "" if protocol.ranked else ", unranked"
        self._out.print(
            f"{model_label(heading.model)} "
            f"under {protocol.name} (version {protocol.version}{ranking}): "
            f"{count(len(plan.tasks), 'task')}, {count(len(plan.runs), 'run')}, "
            f"{len(plan.runs) - pending} done already.",
            soft_wrap=True,
        )
        if pending and seconds:
            self._out.print(
                f"Estimated time: {duration(seconds)} on {heading.environment.device} "
                f"with {count(workers, 'worker')}."
            )

    def planned_runs(self, plan: Plan) -> None:
        rows = table("task", "probe runs", "sweep runs", "to do", "rows trained", "rows scored")
        for name, runs in {"(calibration)": plan.calibration, **plan.tasks, "total": plan.runs}.items():
            sweeps = sum(run.id.kind == "sweep" for run in runs)
            trained, scored = sum(run.trained_rows for run in runs), sum(run.scored_rows for run in runs)
            if runs:
                rows.add_row(
                    name,
                    *(
                        f"{n:,}"
                        for n in (len(runs) - sweeps, sweeps, len(plan.pending(runs)), trained, scored)
                    ),
                )
        self._out.print(rows)

    def new_results(self, entry: Entry) -> None:
        width = max(map(len, entry.dataset.tasks))
        for name, result in entry.tasks.items():
            if not self._shown:
                self._print_above_bar(f"Learning rate: {entry.learning_rate:g}\n")
                self._print_above_bar(task_heading(entry.protocol.rates, width))
            if name not in self._shown:
                self._shown.add(name)
                self._print_above_bar(task_line(name, result, width))

    def finished(self, entry: Entry, path: Path) -> None:
        shard_done = "This shard is done. `pib-bench merge` joins it with the others."
        self._out.print("", shard_done if entry.partial else verdict_of(entry))
        self.wrote(path)

    def wrote(self, *paths: Path) -> None:
        self._out.print(f"\nWrote {' and '.join(map(str, paths))}", soft_wrap=True)

    @contextmanager
    def tracking(self, plan: Plan, seconds: float) -> Iterator["Tracker"]:
        live = self._log.is_terminal and not self._log.quiet
        columns = (SpinnerColumn(), BarColumn(), TextColumn("{task.description}"))
        # Rich would send results to the bar's stream, and a file that takes stdout would miss them.
        with Progress(
            *columns,
            console=self._log,
            transient=True,
            disable=not live,
            redirect_stdout=self._out.is_terminal,
        ) as bar:
            yield Tracker(self, bar, plan, seconds)

    def _print_above_bar(self, line: str) -> None:
        shared_screen = self._out.is_terminal and self._log.is_terminal
        (self._log if shared_screen else self._out).print(line, soft_wrap=True)


class Tracker:
    """A bar in a terminal, and a line a minute in a log."""

    def __init__(self, reporter: Reporter, bar: Progress, plan: Plan, estimated_seconds: float) -> None:
        self._reporter, self._bar, self._plan = reporter, bar, plan
        self._total_work = _work(plan.pending())
        self._estimate = estimated_seconds
        self._started = self._logged = time.monotonic()
        self._bar_id = bar.add_task(self._status(estimated_seconds), total=1)

    def update(self) -> None:
        now = time.monotonic()
        done = 1 - _work(self._plan.pending()) / self._total_work
        # The first runs also pay for starting the workers, so trust the clock only as they add up.
        trust = min(1.0, 5 * done) if self._estimate else 1
        total = trust * (now - self._started) / done + (1 - trust) * self._estimate
        status = self._status(total * (1 - done))
        self._bar.update(self._bar_id, completed=done, description=status)
        if self._bar.disable and now - self._logged >= _LOG_EVERY_SECONDS and self._plan.pending():
            self._logged = now
            self._reporter.note(status)

    def _status(self, seconds_left: float) -> str:
        total = len(self._plan.runs)
        left = f", about {duration(seconds_left)} left" if seconds_left else ""
        return f"{total - len(self._plan.pending())} of {total} runs done{left}"


def _work(runs: list[PlannedRun]) -> float:
    return sum(run.work for run in runs)
