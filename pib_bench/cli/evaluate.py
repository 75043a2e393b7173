"""The command that evaluates a model."""

import sys
from typing import Any

import pib_bench
from pib_bench._util.keywords import Option, completed, flag
from pib_bench.cli.options import required, with_options
from pib_bench.options import (
    MODEL,
    EvaluateEachOptions,
)


@with_options(
    EvaluateEachOptions,
    model=required(MODEL)._replace(
        meaning=f"{MODEL.meaning} Repeat it, or name a Trainer's folder.", typed=list[str]
    ),
    revision=Option("A branch, tag or commit of the model. Repeat it to compare several.", typed=list[str]),
    output=Option(
        "The entry to write or resume. By default, one in results/. For several models, a folder.", "FILE"
    ),
    dry_run=flag("Print the planned runs and the estimated time."),
)
def evaluate(**given: Any) -> None:
    """Measure whether a model takes a shortcut, and how many counterexamples it needs."""
    # Imported here, so that --help answers at once.
    from pib_bench.evaluation.checkpoints import checkpoints_of
    from pib_bench.evaluation.evaluate_each import evaluations
    from pib_bench.tables.source import each_shortcut

    dry_run, models, revisions, output = (
        given.pop(name) for name in ("dry_run", "model", "revision", "output")
    )
    options = completed(EvaluateEachOptions, given)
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
            pib_bench.evaluate_each(models, revisions=revisions, output=output, **options)
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: run the same command to go on.", file=sys.stderr)
        raise
