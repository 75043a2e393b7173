"""The command that evaluates a model."""

import sys
from typing import Any

import pib_bench
from pib_bench.cli.options import MIX, OWN_DATA, REQUIRED, SEVERAL_SHORTCUTS, SHARED, Option, with_options


@with_options(
    "model revision protocol seeds tasks task_dir output overwrite device workers random_init "
    "trust_remote_code vectors mode lora precision",
    model=Option(
        list[str], REQUIRED, f"{SHARED['model'].help} Repeat it, or name a Trainer's folder.", "ID_OR_DIR"
    ),
    revision=Option(list[str], None, f"{SHARED['revision'].help} Repeat it to compare several."),
    mode=Option(str, "finetune", "finetune, or prompt to put the training rows into the context."),
    output=Option(
        str,
        None,
        "The entry to write or resume. By default, one in results/. For several models, a folder.",
        "FILE",
    ),
    executor=Option(str, "local", "local, or ray for a Ray cluster."),
    shard=Option(str, None, "Do the Kth of N parts, for `pib-bench merge` to join.", "K/N"),
    dry_run=Option(bool, False, "Print the planned runs and the estimated time."),
    **OWN_DATA | SEVERAL_SHORTCUTS | MIX,
)
def evaluate(**options: Any) -> None:
    """Measure whether a model takes a shortcut and what stops it, on our tasks or on your table."""
    # Imported here, so that --help answers at once.
    from pib_bench.data.own.source import each_shortcut
    from pib_bench.evaluation.checkpoints import checkpoints_of
    from pib_bench.evaluation.series import evaluations

    dry_run, models, revisions = (options.pop(name) for name in ("dry_run", "model", "revision"))
    first, *more = each_shortcut(options).values()
    try:
        if models == checkpoints_of(models[0]) and len(revisions or []) <= 1 and not more:
            evaluation = pib_bench.Evaluation(
                models[0], revision=revisions[0] if revisions else None, **first
            )
            (evaluation.show if dry_run else evaluation.run)()
        elif dry_run:
            for _, evaluation in evaluations(options | {"models": models, "revisions": revisions}):
                evaluation.show()
        else:
            pib_bench.evaluate_each(models, revisions=revisions, **options)
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: run the same command to go on.", file=sys.stderr)
        raise
