"""Code the first batches of some of an entry's probes again, and print how far rounding has moved them.

The probes are evenly spaced in the entry. Use other hardware or kernels than the entry's.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from pib_bench import read_entry
from pib_bench.leaderboard.repeats import START_BATCHES, Repeat
from pib_bench.runs.job import Labelled
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_tokenized
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.session import Session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probes", type=int, help="how many of each entry")
    parser.add_argument("entries", type=Path, nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="by default, the entry's")
    given = parser.parse_args()
    for path in given.entries:
        entry = read_entry(path)
        coded = [run for run in entry.runs if run.block_bits]
        chosen = [coded[(2 * n + 1) * len(coded) // (2 * given.probes)] for n in range(given.probes)]
        model = entry.model.model_copy(update={"precision": given.precision or entry.model.precision})
        session = Session.reopen(model, {run.task for run in chosen}, given.device)
        rows, gaps = {task_rows.task.name: task_rows for task_rows in session.rows}, []
        for run in chosen:
            job = make_job(run.id, rows[run.task], entry.protocol, entry.model.kind)
            size = sum(run.block_rows[:START_BATCHES])
            start = replace(job, train=Labelled(job.train.texts[:size], job.train.labels[:size]), tests={})
            # The whole job is tokenised, since its words decide the LSTM's embeddings.
            tokenized = replace(TokenizedJob.of(job, session.backbone, run.learning_rate), job=start)
            gaps.append(Repeat(run, run_tokenized(tokenized, run.key)).start_gap)
        print(f"{path.name}: up to {max(gaps):.6f} bits a row, in {model.precision}", flush=True)


if __name__ == "__main__":
    main()
