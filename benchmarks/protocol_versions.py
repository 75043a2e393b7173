"""Set both versions of `quick` side by side: tasks kept, noise between seeds, time, distance from `paper`.

Runs go through the cache and the repository's entries, so a command resumes, and shares them with `evaluate`.
Those that no entry holds are written to `protocol_versions.jsonl`, so that another machine can go on.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle, product
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pib_bench import list_tasks, load_protocol, read_entry
from pib_bench._util.files import replacing
from pib_bench._util.processes import usable_cores
from pib_bench._util.store import json_store
from pib_bench.data.release.manifest import describe_dataset
from pib_bench.data.selection import Selection
from pib_bench.executors.choice import choose_executor
from pib_bench.models.backbone import ModelSpec
from pib_bench.runs.kind import Conditions
from pib_bench.runs.kinds import KINDS
from pib_bench.runs.measuring import run_job
from pib_bench.runs.plan import SCORING_COST, Plan, Workers
from pib_bench.runs.probe import S_PROBE, T_PROBE
from pib_bench.runs.sweep import SWEEP, run_result
from pib_bench.runs.verdicts import LEARNED_ERROR
from pib_bench.schema.entry import RunId, RunRecord
from pib_bench.schema.partitions import PARTITIONS, Partition
from pib_bench.schema.protocol import Protocol
from pib_bench.schema.scoring import score
from pib_bench.session import Session

ENTRIES = Path(__file__).parents[1] / "leaderboard" / "entries"
UNFINISHED = ENTRIES.with_name("unfinished")
OWN_RUNS = Path(__file__).with_suffix(".jsonl")
VERSIONS = ("quick@1", "quick@2")
TASKS = [task for task in list_tasks() if not task.synthetic]
# The cells were fixed by these rules before any of them was run under version 2.
SEED_CELLS = list(zip((task.name for task in TASKS), cycle((0.01, 0.05, 0.2))))
PAPER_CELLS = list(product((task.name for task in TASKS[2::5]), (0.05, 0.2)))


class SavedRuns:
    """The runs that the repository holds, in its entries and in this script's own file."""

    def __init__(self) -> None:
        paths = [*ENTRIES.glob("*.json"), *UNFINISHED.glob("*.json")]
        self._in_entries = {run.key: run for path in paths for run in read_entry(path).runs}
        lines = OWN_RUNS.read_text(encoding="utf-8").splitlines() if OWN_RUNS.exists() else []
        self._own = {run.key: run for run in map(RunRecord.model_validate_json, lines)}

    def __iter__(self) -> Iterator[RunRecord]:
        return iter((self._own | self._in_entries).values())

    def add(self, runs: Iterable[RunRecord]) -> None:
        self._own |= {run.key: run for run in runs}
        own = (run for key, run in self._own.items() if key not in self._in_entries)
        with replacing(OWN_RUNS) as scratch:
            scratch.write_text("".join(f"{run.model_dump_json()}\n" for run in own), encoding="utf-8")


class Bench(NamedTuple):
    session: Session
    workers: Workers
    saved: SavedRuns

    def plan(self, protocol: Protocol) -> Plan:
        plan = self.session.plan(protocol, describe_dataset(self.session.rows).tasks)
        plan.resume(self.saved)
        print(
            f"{protocol.name}@{protocol.version}, learning rate {plan.calibrate(self.workers):g}", flush=True
        )
        return plan

    def results(self, protocol: Protocol, wanted: Callable[[RunId], bool]) -> list[RunRecord]:
        """Calibrate, and do those of a protocol's runs that are wanted."""
        plan = self.plan(protocol)
        runs = [run for task in plan.tasks.values() for run in task if wanted(run.id)]

        def save() -> None:
            self.saved.add(plan.records[run] for run in [*plan.calibration, *runs] if run in plan.records)

        plan.execute(runs, self.workers, save)
        save()
        return [plan.records[run] for run in runs]


def errors_of(run: RunRecord) -> dict[Partition, float]:
    if run.diverged:
        raise SystemExit(f"No figure can be given, since {run.describe()} diverged.")
    return score(run.confusion).errors


def s_only_error(run: RunRecord) -> float:
    return errors_of(run)["s_only"]


def marked(run: RunRecord) -> str:
    return f"{s_only_error(run):.0%}{'?' * (run_result(run).verdict == 'unlearned')}"


def both_errors(run: RunRecord) -> str:
    errors = errors_of(run)
    return marked(run) + (f" / {errors['t_only']:.0%}" if "t_only" in errors else "")


def kept(bench: Bench) -> None:
    """Count the tasks in which both probes of version 2 learn. Version 1's are on the board."""
    probes, protocol = {probe.name: probe for probe in (S_PROBE, T_PROBE)}, load_protocol("quick@2")
    conditions = Conditions(protocol, bench.session.backbone.info.kind, TASKS[0])
    lost = {}
    for run in bench.results(protocol, lambda run: run.kind in probes):
        if reason := "diverged" if run.diverged else probes[run.kind].summarize([run], conditions).objection:
            lost[run.task] = reason
    print(f"  Kept {len(TASKS) - len(lost)} of {len(TASKS)}.", lost, flush=True)


def cost(bench: Bench) -> None:
    """Do all of version 2, and count its work and its runs that err on `both`."""
    protocol = load_protocol("quick@2")
    runs, plan = bench.results(protocol, lambda _: True), bench.plan(protocol)
    describe("version 2", [*(plan.records[run] for run in plan.calibration), *runs])


def seeds(bench: Bench) -> None:
    """Measure the mean difference in s_only error between seeds 1 and 2."""
    rates = sorted({rate for _, rate in SEED_CELLS})
    for name in VERSIONS:
        protocol = load_protocol(name).with_seeds(2).model_copy(update={"rates": rates})
        runs = bench.results(protocol, lambda run: (run.task, run.rate) in SEED_CELLS)
        gaps = {}
        for first, second in zip(runs[::2], runs[1::2], strict=True):
            gaps[first.task, first.rate] = 100 * abs(s_only_error(first) - s_only_error(second))
            print(f"  {first.task} at {first.rate:.0%}: {marked(first)}, {marked(second)}")
        by_rate = {
            rate: round(fmean(gap for (_, at), gap in gaps.items() if at == rate), 1) for rate in rates
        }
        print(f"  Mean difference: {fmean(gaps.values()):.1f} points. By rate: {by_rate}", flush=True)


def paper(bench: Bench) -> None:
    """Measure how far each version's errors lie from those of `paper`, all with seed 1."""

    def wanted(run: RunId) -> bool:
        return (run.task, run.rate) in PAPER_CELLS and run.seed == 1

    *versions, study = (bench.results(load_protocol(name), wanted) for name in (*VERSIONS, "paper"))
    cells = list(zip(*versions, study, strict=True))
    print(
        f"  Errors on s_only / t_only under {', '.join(VERSIONS)} and paper. ? is a run that did not learn."
    )
    for runs in cells:
        print(f"  {runs[0].task} at {runs[0].rate:.0%}:", ", ".join(map(both_errors, runs)))
    learned = [runs for runs in cells if all(run_result(run).verdict != "unlearned" for run in runs)]
    for label, chosen in (("all cells", cells), ("the cells in which every run learned", learned)):
        print(f"  Points from paper, over {label} ({len(chosen)}):")
        for place, name in enumerate(VERSIONS):
            print(f"    {name}", distances([(runs[place], runs[-1]) for runs in chosen]))


def distances(pairs: Sequence[tuple[RunRecord, RunRecord]]) -> dict[str, float]:
    """Return each partition's mean difference in error, in points, over the pairs that were tested on it."""
    errors = [(errors_of(one), errors_of(other)) for one, other in pairs]
    gaps = {
        part: [abs(a[part] - b[part]) for a, b in errors if part in a and part in b] for part in PARTITIONS
    }
    return {part: round(100 * fmean(found), 1) for part, found in gaps.items() if found}


def time(bench: Bench) -> None:
    """Time both versions anew on the same workers, a task of each in turn. Calibration is left out.

    It takes no run from the cache, but leaves its own there.
    """
    plans = [bench.plan(load_protocol(name)) for name in VERSIONS]
    orders = {
        plan.key(run): (plan, run) for name in plans[0].tasks for plan in plans for run in plan.tasks[name]
    }
    store, records = json_store("runs", RunRecord), []
    for record in bench.workers(
        partial(run_job, job=plan.job(run.id), learning_rate=plan.learning_rate_of(run), key=key)
        for key, (plan, run) in orders.items()
    ):
        store.put(record.key, record)
        records.append(record)
    for unit, amount in (("seconds", attrgetter("seconds")), ("rows of work", work)):
        old, new = (sum(amount(run) for run in records if orders[run.key][0] is plan) for plan in plans)
        print(f"  {old:,.0f} and {new:,.0f} {unit}: {new / old:.2f}")


def work(run: RunRecord) -> float:
    return run.trained_rows + SCORING_COST * run.scored_rows


def describe(name: str, runs: Sequence[RunRecord]) -> None:
    swept = [run for run in runs if run.kind == SWEEP.name and not run.diverged]
    poor = [run for run in swept if score(run.confusion).errors["both"] > LEARNED_ERROR]
    unmarked = sum(run_result(run).verdict != "unlearned" for run in poor)
    by_kind = {kind: round(sum(work(run) for run in runs if run.kind == kind)) for kind in KINDS}
    print(f"  {name}: {len(poor)} of {len(swept)} runs err on both, {unmarked} unmarked;", end=" ")
    print(f"{sum(run.fitted is False for run in swept)} unfit. Work: {sum(by_kind.values()):,} rows", by_kind)


def main() -> None:
    measures = {measure.__name__: measure for measure in (kept, cost, seeds, paper, time)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="or `board`, for the cost and the unlearned runs of its entries")
    parser.add_argument("measures", nargs="*", help=", ".join(measures))
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    arguments = parser.parse_args()
    if arguments.model == "board":
        for path in sorted(ENTRIES.glob("*.json")):
            describe(path.stem, read_entry(path).runs)
        return
    spec = ModelSpec(arguments.model, precision=arguments.precision)
    session = Session(spec, Selection(TASKS), choose_executor("local", "auto"))
    with session.start_workers(arguments.workers) as workers:
        for name in arguments.measures:
            measures[name](Bench(session, workers, SavedRuns()))


if __name__ == "__main__":
    main()
