"""Describe the runs that `leaderboard validate --rerun` trained again."""

import math
from collections.abc import Sequence

from pib_bench.leaderboard.reruns import LADDER_METRIC, PROBE_METRIC, Rerun, rerun_metric
from pib_bench.reporting.document import Block, Column, Table
from pib_bench.results.partitions import score_confusion
from pib_bench.results.records import RunRecord
from pib_bench.runs.ladder import ladder_count


def describe_reruns(reruns: Sequence[Rerun]) -> list[Block]:
    """Tabulate each repeated run's result beside the result that the entry states for it."""
    columns: list[Column[Rerun]] = [
        Column("Run", lambda rerun: rerun.stated.describe()),
        Column("In the entry", lambda rerun: _format_result(rerun.stated)),
        Column("Repeated", lambda rerun: _format_result(rerun.repeated)),
    ]
    return [Table(columns, reruns)]


def _format_result(run: RunRecord) -> str:
    """Format a probe's codelength, a ladder's counterexamples needed, or a sweep run's test errors."""
    if run.diverged:
        return "diverged"
    metric = rerun_metric(run)
    if metric is PROBE_METRIC:
        return f"{math.fsum(run.block_bits):.0f} bits"
    if metric is LADDER_METRIC:
        needed = ladder_count(run.rungs)
        return f"needs {needed.least} or more" if needed.count is None else f"needs {needed.count}"
    return ", ".join(
        f"{partition} {error:.0%}" for partition, error in score_confusion(run.confusion).errors.items()
    )
