"""The command that evaluates a model."""

import sys
from typing import Any

import pib_bench
from pib_bench.cli.options import OWN_DATA, Option, with_options


@with_options(
    "model revision protocol seeds tasks task_dir output overwrite device workers random_init "
    "trust_remote_code vectors lora",
    seeds=Option(list[int], None, "Add seeds to the protocol's own, as in --seeds 2 3.", "N..."),
    output=Option(str, None, "The entry to write or resume. By default, one in results/.", "FILE"),
    precision=Option(str, "auto", "auto, float32 or bfloat16."),
    executor=Option(str, "local", "local, or ray for a Ray cluster."),
    shard=Option(str, None, "Do the Kth of N parts, for `pib-bench merge` to join.", "K/N"),
    dry_run=Option(bool, False, "Print the planned runs and the estimated time."),
    **OWN_DATA,
)
def evaluate(**options: Any) -> None:
    """Run the MDL probes and the rate sweep, and write a leaderboard entry."""
    dry_run = options.pop("dry_run")
    evaluation = pib_bench.Evaluation(**options)
    if dry_run:
        evaluation.show()
        return
    try:
        evaluation.run()
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: run the same command to go on.", file=sys.stderr)
        raise
