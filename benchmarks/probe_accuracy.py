"""Does a model learn t under a protocol? Runs the t probe alone, on some tasks, at one learning rate."""

import argparse
from itertools import product

from pib_bench import list_tasks, load_protocol
from pib_bench.data.rows import load_rows
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.devices import choose_device
from pib_bench.models.loading import load_backbone
from pib_bench.runs.kind import Conditions
from pib_bench.runs.kinds import make_job
from pib_bench.runs.measuring import run_job
from pib_bench.runs.probe import T_PROBE
from pib_bench.schema.entry import RunId


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("learning_rate", type=float)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, help="instead of the protocol's")
    parser.add_argument("--protocol", default="quick")
    arguments = parser.parse_args()

    protocol = load_protocol(arguments.protocol)
    backbone = load_backbone(ModelSpec(arguments.model), choose_device())
    for rows, seed in product(load_rows(list_tasks(arguments.tasks)), arguments.seeds or protocol.seeds):
        run = RunId(task=rows.task.name, kind="mdl_t", seed=seed)
        job = make_job(run, rows, protocol, backbone.info.kind)
        record = run_job(backbone, job, arguments.learning_rate, key="0" * 64)
        found = T_PROBE.summarize([record], Conditions(protocol, backbone.info.kind, rows.task)).figures
        accuracy, bits = found["probe_t_accuracy"], found["mdl_t_bits"]
        print(
            f"{run.task}, seed {seed}: accuracy {accuracy}, {bits} bits in {sum(record.block_rows)} rows",
            flush=True,
        )


if __name__ == "__main__":
    main()
