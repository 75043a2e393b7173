"""The command that evaluates a model."""

import sys
from typing import Annotated, Any

import typer

import pib_bench
from pib_bench.cli.options import (
    Device,
    Lora,
    Model,
    Overwrite,
    ProtocolName,
    RandomInit,
    Revision,
    TaskDir,
    Tasks,
    TrustRemoteCode,
    Vectors,
    Workers,
)
from pib_bench.cli.own_data import with_own_data


@with_own_data
def evaluate(
    model: Model,
    revision: Revision = None,
    protocol: ProtocolName = "quick",
    tasks: Tasks = None,
    task_dir: TaskDir = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The entry to write or resume. By default, one in results/."),
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    workers: Workers = None,
    random_init: RandomInit = False,
    trust_remote_code: TrustRemoteCode = False,
    vectors: Vectors = None,
    lora: Lora = False,
    precision: Annotated[str, typer.Option(help="auto, float32 or bfloat16.")] = "auto",
    executor: Annotated[str, typer.Option(help="local, or ray for a Ray cluster.")] = "local",
    shard: Annotated[
        str | None, typer.Option(metavar="K/N", help="Do the Kth of N parts, for `pib-bench merge` to join.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the planned runs and the estimated time.")
    ] = False,
    **data: Any,
) -> None:
    """Run the MDL probes and the rate sweep, and write a leaderboard entry."""
    evaluation = pib_bench.Evaluation(
        model,
        revision=revision,
        protocol=protocol,
        tasks=tasks,
        task_dir=task_dir,
        output=output,
        overwrite=overwrite,
        device=device,
        workers=workers,
        random_init=random_init,
        trust_remote_code=trust_remote_code,
        vectors=vectors,
        lora=lora,
        precision=precision,
        executor=executor,
        shard=shard,
        **data,
    )
    if dry_run:
        evaluation.show()
        return
    try:
        evaluation.run()
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: run the same command to go on.", file=sys.stderr)
        raise
