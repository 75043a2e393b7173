"""Does a model learn t under `quick`? Runs the t probe alone, on some tasks, at one learning rate."""

import argparse
from itertools import product

from pib_bench import list_tasks, load_protocol
from pib_bench.data.rows import load_rows
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.devices import choose_device
from pib_bench.models.loading import load_backbone
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.runs.summary import summarize_task
from pib_bench.schema.entry import RunId


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("learning_rate", type=float)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, help="instead of the protocol's")
    arguments = parser.parse_args()

    protocol = load_protocol("quick")
    backbone = load_backbone(ModelSpec(arguments.model), choose_device())
    for rows, seed in product(load_rows(list_tasks(arguments.tasks)), arguments.seeds or protocol.seeds):
        run = RunId(task=rows.task.name, kind="mdl_t", seed=seed)
        job = make_job(run, rows, protocol, backbone.info.kind)
        result = summarize_task([run_job(backbone, job, arguments.learning_rate, key="0" * 64)])
        print(
            f"{run.task}, seed {seed}: accuracy {result.probe_t_accuracy}, {result.mdl_t_bits} bits",
            flush=True,
        )


if __name__ == "__main__":
    main()
