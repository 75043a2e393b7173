"""Does bfloat16 change a finding? Set its distance from float32 beside that between two seeds in float32.

A cell is a t probe, which gives a codelength, or a sweep run at 5%, which gives errors, under `quick@2`.
The precisions agree if, in each measure, their mean distance is no more than the seeds', and the 95% interval
of their signed difference includes 0. The cells and this rule were fixed before any run in bfloat16.
"""

import argparse
import math
from pathlib import Path
from statistics import fmean

import numpy as np
from saved_runs import SavedRuns
from scipy import stats

from pib_bench import list_tasks, load_protocol
from pib_bench.models.backbone import ModelSpec
from pib_bench.runs.probe import codelength
from pib_bench.schema.parts import Precision, RunId, RunRecord
from pib_bench.schema.scoring import score

PAPER_TASKS = [task.name for task in list_tasks() if not task.synthetic]
# Those with the shortest sentences of their grammars, since BERT is slow.
BERT_TASKS = ["gap-base-lexical", "npi-lexical", "npi-plural", "sva-base-lexical", "sva-base-plural"]
# The calibrated learning rate, and the tasks of the probes and of the sweep runs.
CELLS = {
    "google-t5/t5-small": (1e-3, PAPER_TASKS[::2], PAPER_TASKS[1::2]),
    "google-bert/bert-base-uncased": (1e-4, BERT_TASKS, BERT_TASKS),
}


def doublings(run: RunRecord) -> list[float]:
    return [math.log2(codelength(run))] if run.block_bits else []


def points(run: RunRecord) -> list[float]:
    """Return a sweep run's errors on the partitions where the two features disagree."""
    errors = score(run.confusion).errors if run.kind == "sweep" else {}
    return [100 * errors[partition] for partition in ("s_only", "t_only") if partition in errors]


MEASURES = {"codelength, in doublings": doublings, "error, in points": points}


def cell_runs(model: str, precision: Precision, seed: int, workers: int | None) -> list[RunRecord]:
    learning_rate, probed, swept = CELLS[model]
    spec = ModelSpec(model, precision=precision)
    saved = SavedRuns(Path(__file__).with_suffix(".jsonl"), spec, sorted({*probed, *swept}), workers)
    runs = [RunId(task=task, kind="sweep", seed=seed, rate=0.05) for task in swept]
    runs += [RunId(task=task, kind="mdl_t", seed=seed) for task in probed]
    return saved.records([saved.job(run, load_protocol("quick@2")) for run in runs], learning_rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CELLS))
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    print(
        "| Model | Measure | Cells | Precisions apart | Seeds apart | bfloat16 less float32 (95%) | Agree |"
    )
    for model in given.models:
        sides: list[tuple[Precision, int]] = [("float32", 1), ("float32", 2), ("bfloat16", 1)]
        cells = list(zip(*(cell_runs(model, *side, given.workers) for side in sides), strict=True))
        for name, measure in MEASURES.items():
            values = [np.array(list(map(measure, cell))) for cell in cells if measure(cell[0])]
            drift = [fmean(rounded - plain) for plain, _, rounded in values]
            apart = fmean(fmean(abs(rounded - plain)) for plain, _, rounded in values)
            seeds = fmean(fmean(abs(other - plain)) for plain, other, _ in values)
            low, high = stats.ttest_1samp(drift, 0).confidence_interval() if any(drift) else (0, 0)
            print(
                f"| {model.split('/')[-1]} | {name} | {len(values)} | {apart:.2f} | {seeds:.2f} "
                f"| {fmean(drift):+.2f} ({low:+.2f} to {high:+.2f}) "
                f"| {'yes' if apart <= seeds and low <= 0 <= high else 'no'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
