"""Does a model learn t under `quick`? Runs the t probe alone, on some tasks, at one learning rate."""

import argparse

from pib_bench import list_tasks, load_protocol
from pib_bench.data.rows import load_rows
from pib_bench.measures.run import run_job
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import choose_device, load_backbone
from pib_bench.results.entry import RunId
from pib_bench.results.summary import summarize_task
from pib_bench.runner.jobs import make_job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("learning_rate", type=float)
    parser.add_argument("tasks", nargs="+")
    arguments = parser.parse_args()

    protocol = load_protocol("quick")
    backbone = load_backbone(ModelSpec(arguments.model), choose_device())
    for rows in load_rows(list_tasks(arguments.tasks)):
        run = RunId(task=rows.task.name, kind="mdl_t", seed=protocol.seeds[0])
        job = make_job(run, rows, protocol, backbone.info.kind)
        result = summarize_task([run_job(backbone, job, arguments.learning_rate, key="0" * 64)])
        print(f"{run.task}: accuracy {result.probe_t_accuracy}, {result.mdl_t_bits} bits", flush=True)


if __name__ == "__main__":
    main()
