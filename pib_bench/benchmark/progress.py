"""What a running evaluation reports about itself. It is kept apart so that `reporting` needs no torch."""

from typing import NamedTuple


class TimeEstimate(NamedTuple):
    """The seconds that the pending runs should take.

    Attributes:
        low: The least to expect.
        likely: The best guess.
        high: The most to expect.
        is_settled: Enough runs have finished for `likely` to be given without the range.
    """

    low: float
    likely: float
    high: float
    is_settled: bool


class Progress(NamedTuple):
    """How far an evaluation has come.

    Attributes:
        total_runs: The number of planned runs. A whole ladder counts as one run.
        pending_runs: How many of them are not finished.
        has_pending_ladders: Some of those are ladders, which are run before the probes.
        has_new_results: This command has finished a run or a rung, apart from those that it resumed.
        fraction_done: The estimated fraction of the work that is done.
        time_left: None if no run is pending, or if the speed is not known yet.
    """

    total_runs: int
    pending_runs: int
    has_pending_ladders: bool
    has_new_results: bool
    fraction_done: float
    time_left: TimeEstimate | None

    @property
    def finished_runs(self) -> int:
        return self.total_runs - self.pending_runs


class TaskWorkload(NamedTuple):
    """One line of a dry run: a task's runs, and the most rows that they can train on and score."""

    name: str
    probe_runs: int
    fine_tuning_runs: int
    pending_runs: int
    trained_rows: int
    scored_rows: int
