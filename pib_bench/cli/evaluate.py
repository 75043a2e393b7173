"""The command that evaluates a model."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import pib_bench
from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import Option, flag, with_defaults
from pib_bench.cli.parsing import required, with_options
from pib_bench.config import EVALUATE_EACH_OPTIONS, MODEL, EvaluateEachOptions
from pib_bench.reporting.legacy import plain_console


@with_options(
    EVALUATE_EACH_OPTIONS,
    model=required(MODEL)._replace(
        help=f"{MODEL.help} Repeat it, or name a Trainer's folder.", cli_type=list[str]
    ),
    revision=Option(
        "A branch, tag or commit of the model. Repeat it to compare several.", cli_type=list[str]
    ),
    output=Option(
        "The entry to write or resume. By default, one in results/. For several models, a folder.", "FILE"
    ),
    dry_run=flag("Print the planned runs and the estimated time."),
)
def evaluate(**given: Any) -> None:
    """Measure whether a model takes a shortcut, and how many counterexamples it needs."""
    # Imported here, so that --help answers at once.
    from pib_bench.benchmark.checkpoints import checkpoints_of
    from pib_bench.benchmark.evaluate_each import evaluations
    from pib_bench.data.source import each_shortcut

    dry_run, models, revisions, output = (
        given.pop(name) for name in ("dry_run", "model", "revision", "output")
    )
    options = with_defaults(EvaluateEachOptions, given)
    first, *more = each_shortcut(options).values()
    try:
        if models == checkpoints_of(models[0]) and len(revisions or []) <= 1 and not more:
            one: dict[str, Any] = {**given, **first, "revision": revisions[0] if revisions else None}
            evaluation = pib_bench.Evaluation(models[0], output=output, **one)
            (evaluation.show if dry_run else evaluation.run)()
        elif dry_run:
            for _, evaluation in evaluations(models, revisions, output, options):
                evaluation.show()
        else:
            pib_bench.evaluate_each(models, revisions=revisions, output=output, **given)
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: run the same command to go on.", file=sys.stderr)
        raise


@with_options(overwrite=flag("Replace an entry that holds other results."))
def merge(
    entries: Annotated[list[Path], typer.Argument(metavar="ENTRY...")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The entry to write. By default, one in results/.")
    ] = None,
    **options: Any,
) -> None:
    """Join the partial entries that `evaluate --shard` wrote."""
    # Imported here, so that --help answers at once.
    from pib_bench.reporting.entry_text import closing_report
    from pib_bench.runs.entry_file import default_path
    from pib_bench.runs.summary import whole_tasks

    entry = pib_bench.merge(entries, output, **options)
    console = plain_console()
    if entry.partial:
        unfinished = pluralize(len(entry.dataset.tasks) - whole_tasks(entry.tasks.values()), "task")
        console.print(
            f"The entry is still partial: runs are missing from {unfinished}. "
            "Merge the other shards too, or give it to `evaluate` as --output.",
            soft_wrap=True,
        )
    else:
        console.print(closing_report(entry))
    console.print(f"\nWrote {output or default_path(entry)}", soft_wrap=True)
