"""The codelengths of the paper's Table 1: the LSTM on the synthetic tasks, under `paper`, with one seed.

`pib-bench evaluate --model lstm --protocol paper --tasks 'synthetic-*'` gives the same codes, but
with three seeds, the sweep and the direct probes, which take far longer.
"""

import argparse
from functools import partial

import torch

from pib_bench import load_protocol
from pib_bench.models.lstm import LearnedLstm
from pib_bench.results.parts import RunId
from pib_bench.runs.kinds import make_job
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.tasks.catalogue import find_task
from pib_bench.tasks.rows import load_rows
from pib_bench.training.codes import retrained_code
from pib_bench.training.loop import fine_tune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="such as synthetic-contains-1")
    parser.add_argument("probe", choices=["mdl_s", "mdl_t", "mdl_t_direct"])
    arguments = parser.parse_args()

    protocol = load_protocol("paper")
    (rows,) = load_rows([find_task(arguments.task)])
    run = RunId(task=arguments.task, kind=arguments.probe, seed=protocol.seeds[0])
    job = make_job(run, rows, protocol, "lstm")
    (learning_rate,) = protocol.settings_for("lstm").learning_rates
    tokenized = TokenizedJob.of(job, LearnedLstm(torch.device("cpu")), learning_rate)
    setup = tokenized.setup
    bits = retrained_code(partial(fine_tune, setup), tokenized.train, job.block_rows)

    print(f"{arguments.task} {arguments.probe}: {sum(bits) / 1000:.2f} kbits")
    for size, cost in zip(job.block_rows, bits, strict=True):
        print(f"  {size:>7,} rows {cost:>12,.1f} bits")


if __name__ == "__main__":
    main()
