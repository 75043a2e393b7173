"""Nudge every run of an honest entry towards a higher correlation, and see how often `--rerun N` catches it.

The entry's own runs stand for the repeats, so nothing is trained. The start of each code is spared, as by
someone who has read the checks.
"""

import random
import sys

import numpy as np
from scipy.stats import rankdata

from pib_bench import Entry, RunRecord, read_entry
from pib_bench.leaderboard.repeats import SAME, START_BATCHES, Repeat, repeat_faults, sample_runs
from pib_bench.runs.summary import make_entry, ratio_of
from pib_bench.schema.partitions import CORE_PARTITIONS, TRUTH

TRIES = 20


def nudged(entry: Entry, bits: float, rows: float) -> list[RunRecord]:
    """Move each task's F towards the rank of its ratio, and its ratio towards the rank of its F."""
    ratios, scores = np.array([(ratio_of(task), task.mean_f) for task in entry.tasks.values()]).T
    shifts = np.sort(scores)[rankdata(ratios, "ordinal") - 1] - scores
    factors = (np.sort(ratios)[rankdata(scores, "ordinal") - 1] / ratios) ** 0.25
    runs = [run.model_copy(deep=True) for run in entry.runs]
    for run in runs:
        place = list(entry.tasks).index(run.task)
        if run.kind == "sweep":
            for partition in CORE_PARTITIONS:
                zeros, ones = run.confusion[partition]
                more = int(np.clip(shifts[place], -rows, rows) * (zeros + ones)) * (
                    1 if TRUTH[partition].t else -1
                )
                more = int(np.clip(more, -ones, zeros))
                run.confusion[partition] = (zeros - more, ones + more)
        elif power := {"mdl_s": 1, "mdl_t": -1}.get(run.kind):
            factor = float(np.clip(factors[place], 1 / (1 + bits), 1 + bits)) ** power
            run.block_bits[START_BATCHES:] = [cost * factor for cost in run.block_bits[START_BATCHES:]]
    return runs


def main() -> None:
    entry, rng = read_entry(sys.argv[1]), random.Random(0)
    for bits, rows in ((0.09, 0.09), SAME):
        runs = nudged(entry, bits, rows)
        claimed, honest = make_entry(entry, runs), {run.key: run for run in entry.runs}
        caught = {
            size: sum(
                any(
                    repeat_faults(
                        claimed, [Repeat(run, honest[run.key]) for run in sample_runs(claimed, size, rng)]
                    )
                )
                for _ in range(TRIES)
            )
            for size in (12, 24, 48)
        }
        rhos = f"{entry.correlations.ratio.rho:.2f} to {claimed.correlations.ratio.rho:.2f}"
        print(f"Within {bits:.1%} and {100 * rows:g} points: rho {rhos}. Caught of {TRIES}, by N: {caught}")


if __name__ == "__main__":
    main()
