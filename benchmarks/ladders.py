"""Does the ladder of `quick` stand for fresh runs, how steady is it, and what does it cost?

The cases were fixed before any ladder was run. Finished runs are kept in `ladders.jsonl` and the repository's
entries, so a command goes on where it stopped, on any machine.
"""

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from saved_runs import LEADERBOARD, SavedRuns
from scipy import stats

from pib_bench import list_tasks, load_protocol, read_entry
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.parts import Rung, RunId, RunRecord
from pib_bench.results.scoring import score
from pib_bench.runs.ladder_figures import doublings, from_doublings, ladder_count, typical_needed
from pib_bench.runs.plan import SCORING_COST

QUICK = load_protocol("quick@3")
RUNGS, SIZE = QUICK.settings.rungs, QUICK.settings.train_rows
TASKS = [task.name for task in list_tasks() if not task.synthetic]
# The four tasks of the stored runs under `paper`, and those two places before them.
PAPER_TASKS = TASKS[2::5]
FRESH_TASKS = sorted([*PAPER_TASKS, *TASKS[::5]])


def place_of(rungs: Sequence[Rung]) -> float:
    return doublings(ladder_count(sorted(rungs, key=lambda rung: rung.counterexamples)).fewest())


def error_at(rungs: Sequence[Rung], count: float) -> float:
    """Read the `s_only` error in points, between rungs on a log scale, and above the last as at the last."""
    errors = [100 * score(rung.confusion).errors.get("s_only", 1) for rung in rungs]
    return float(np.interp(doublings(count), [doublings(rung.counterexamples) for rung in rungs], errors))


class Bench:
    def __init__(self, model: str, workers: int | None, learning_rate: float | None) -> None:
        self.saved = SavedRuns(Path(__file__).with_suffix(".jsonl"), ModelSpec(model), TASKS, workers)
        self._model, self._given = model, learning_rate

    @cached_property
    def learning_rate(self) -> float:
        return self._given or self.saved.calibrate(QUICK)

    def ladders(self, tasks: Sequence[str], seed: int) -> list[list[Rung]]:
        jobs = [self.saved.job(RunId(task=task, kind="ladder", seed=seed), QUICK) for task in tasks]
        return [run.rungs for run in self.saved.records(jobs, self.learning_rate)]

    def _fresh_rungs(self, cells: Sequence[tuple[str, int]]) -> list[Rung]:
        runs = [RunId(task=task, kind="sweep", seed=1, rate=count / SIZE) for task, count in cells]
        jobs = [self.saved.job(run, QUICK) for run in runs]
        # As many test rows as a rung has.
        jobs = [
            replace(job, tests={p: t if p == "s_only" else t[:50] for p, t in job.tests.items()})
            for job in jobs
        ]
        return [
            Rung(counterexamples=count, fitted=bool(run.fitted), confusion=run.confusion)
            for (_, count), run in zip(cells, self.saved.records(jobs, self.learning_rate), strict=True)
        ]

    def fresh(self) -> None:
        """Place each count by separate sweep runs: at the ladder's crossing, and on until they cross too."""
        ladders = dict(zip(FRESH_TASKS, self.ladders(FRESH_TASKS, 1), strict=True))
        known: dict[tuple[str, int], Rung] = {}
        tried = {task: _around(ladder_count(rungs).fewest()) for task, rungs in ladders.items()}
        while True:
            cells = [(task, count) for task in tried for count in tried[task] if (task, count) not in known]
            known |= dict(zip(cells, self._fresh_rungs(cells), strict=True))
            found = {task: [known[task, count] for count in counts] for task, counts in tried.items()}
            if (wider := {task: _widened(rungs) for task, rungs in found.items()}) == tried:
                break
            tried = wider
        gaps = [place_of(ladders[task]) - place_of(found[task]) for task in ladders]
        for task in ladders:
            print(f"  {task}: ladder {_told(ladders[task])}; fresh {_told(found[task])}", flush=True)
        low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
        print(f"The ladder's bias is {fmean(gaps):+.2f} doublings ({low:+.2f} to {high:+.2f}).")
        print(f"It lies {fmean(map(abs, gaps)):.2f} doublings from fresh runs.", flush=True)

    def second_seed(self) -> None:
        """Measure how far two seeds of the ladder lie apart, on the tasks of `fresh`."""
        pairs = zip(self.ladders(FRESH_TASKS, 1), self.ladders(FRESH_TASKS, 2), strict=True)
        print(f"Two seeds lie {fmean(abs(place_of(a) - place_of(b)) for a, b in pairs):.2f} doublings apart.")

    def placed(self) -> None:
        """Count the tasks whose count lies between two neighbouring rungs, or is 0."""
        ladders = self.ladders(TASKS, 1)
        for task, rungs in zip(TASKS, ladders, strict=True):
            print(f"  {task}: {_told(rungs)}")
        print(
            f"Placed within a doubling: {sum(ladder_count(r).most is not None for r in ladders)} of "
            f"{len(TASKS)}."
        )

    def paper(self) -> None:
        """Measure the distance in `s_only` error from the stored runs under `paper`, at equal rates."""
        protocol, cells = load_protocol("paper"), list(product(PAPER_TASKS, (0.05, 0.2)))
        jobs = [self.saved.job(RunId(task=t, kind="sweep", seed=1, rate=rate), protocol) for t, rate in cells]
        studies = self.saved.records(jobs, protocol.settings.learning_rates[0])
        ladders = dict(zip(PAPER_TASKS, self.ladders(PAPER_TASKS, 1), strict=True))
        gaps = []
        for (task, rate), study in zip(cells, studies, strict=True):
            ours, theirs = error_at(ladders[task], rate * SIZE), 100 * score(study.confusion).errors["s_only"]
            gaps.append(abs(ours - theirs))
            print(f"  {task} at {rate:.0%}: {ours:.0f}% on the ladder, {theirs:.0f}% under paper")
        print(f"Distance from paper: {fmean(gaps):.1f} points.", flush=True)

    def seeds(self) -> None:
        """Give the headline of three seeds, and set its noise between seeds beside one seed's interval."""
        ladders = [self.ladders(TASKS, seed) for seed in (1, 2, 3)]
        headlines = [
            typical_needed(dict(zip(TASKS, map(ladder_count, seed), strict=True))) for seed in ladders
        ]
        places = np.array([list(map(place_of, seed)) for seed in ladders])
        means = [from_doublings(mean) for mean in places.mean(axis=1)]
        inside = all(h.interval[0] <= mean <= h.interval[1] for h, mean in product(headlines, means))
        print("Headlines:", "; ".join(f"{h.count} ({h.interval[0]} to {h.interval[1]})" for h in headlines))
        print(f"Highest over lowest: {max(means) / min(means):.2f}. Inside each other's intervals: {inside}.")
        noise = math.sqrt(fmean(np.var(a - b, ddof=1) / 2 for a, b in combinations(places, 2)) / len(TASKS))
        print(
            f"In doublings, the headline's spread between seeds is {stdev(places.mean(axis=1)):.2f}. "
            f"Independent tasks would give {noise:.2f}, and one seed's tasks suggest "
            f"{fmean(stats.sem(places, axis=1)):.2f}."
        )

    def work(self) -> None:
        """Set the work of the model's filed entry beside that under version 2, with the first seed."""
        entries = [read_entry(path) for path in LEADERBOARD.glob("entries/*.json")]
        runs = {
            e.protocol.version: e.runs
            for e in entries
            if (e.model.label, e.protocol.name) == (self._model, "quick")
        }
        old, new = (sum(_work(run) for run in runs[version] if run.seed == 1) for version in (2, 3))
        print(f"Work: {new:,.0f} rows against {old:,.0f}, or {new / old:.2f}.")


def _work(run: RunRecord) -> float:
    return run.trained_rows + SCORING_COST * run.scored_rows


def _around(count: int) -> list[int]:
    above = next((place for place, rung in enumerate(RUNGS) if rung >= count), len(RUNGS) - 1)
    return RUNGS[max(0, above - 1) : above + 1]


def _widened(rungs: Sequence[Rung]) -> list[int]:
    """Add the next rung on the side where the crossing must lie, if it is not among these."""
    needed, first, last = ladder_count(rungs), *(RUNGS.index(rungs[end].counterexamples) for end in (0, -1))
    return RUNGS[max(0, first - (needed.least == 0)) : last + 1 + (needed.count is None)]


def _told(rungs: Sequence[Rung]) -> str:
    """Give the count and each rung's error. ? marks one that was not fit."""
    errors = " ".join(
        f"{rung.counterexamples}:{error_at([rung], 0):.0f}{'' if rung.fitted else '?'}" for rung in rungs
    )
    return f"needs {ladder_count(rungs).fewest()} ({errors})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument(
        "measures", nargs="+", choices=["fresh", "second_seed", "placed", "paper", "seeds", "work"]
    )
    parser.add_argument("--workers", type=int)
    parser.add_argument("--learning-rate", type=float, help="in place of the calibrated one")
    given = parser.parse_args()
    bench = Bench(given.model, given.workers, given.learning_rate)
    with bench.saved.session.keeping_workers():
        for name in given.measures:
            getattr(bench, name)()


if __name__ == "__main__":
    main()
