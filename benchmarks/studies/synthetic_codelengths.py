"""Reproduce one codelength of the paper's Table 1: the bits that the LSTM needs to learn a synthetic feature.

It runs a single probe under the protocol `paper`, with one seed. The LSTM is retrained on ever longer
prefixes of the data, and each next block of labels is encoded with it. `pib-bench evaluate --model lstm
--protocol paper --tasks 'synthetic-*'` gives the same codelengths, but takes far longer for its three seeds
and its other runs.

docs/results.md reports the results.
"""

import argparse
from functools import partial

import torch

from pib_bench import load_protocol
from pib_bench.models.lstm import LearnedLstm
from pib_bench.results.records import RunId
from pib_bench.runs.execution import TokenizedJob
from pib_bench.runs.registry import make_job
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import load_rows
from pib_bench.training.loop import fine_tune
from pib_bench.training.prequential import retrained_code


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="such as synthetic-contains-1")
    parser.add_argument(
        "probe", choices=["mdl_s", "mdl_t", "mdl_t_direct"], help="s is the shortcut, and t the right feature"
    )
    arguments = parser.parse_args()

    protocol = load_protocol("paper")
    (task_rows,) = load_rows([find_task(arguments.task)])
    run = RunId(task=arguments.task, kind=arguments.probe, seed=protocol.seeds[0])
    job = make_job(run, task_rows, protocol, "lstm")
    (learning_rate,) = protocol.settings_for("lstm").learning_rates
    tokenized = TokenizedJob.of(job, LearnedLstm(torch.device("cpu")), learning_rate)
    bits_by_block = retrained_code(partial(fine_tune, tokenized.setup), tokenized.train, job.block_rows)

    print(f"{arguments.task} {arguments.probe}: {sum(bits_by_block) / 1000:.2f} kbits")
    for size, bits in zip(job.block_rows, bits_by_block, strict=True):
        print(f"  {size:>7,} rows {bits:>12,.1f} bits")


if __name__ == "__main__":
    main()
