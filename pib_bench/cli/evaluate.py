"""The commands `evaluate` and `merge`.

Modules that load torch are imported inside the commands, so that `--help` answers at once.
"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import pib_bench
from pib_bench._util.keywords import Option, flag, options_of, with_defaults
from pib_bench.cli.parsing import with_options
from pib_bench.config import (
    EVALUATE_EACH_OPTIONS,
    MODEL,
    OVERWRITE_ENTRY,
    EvaluateEachOptions,
    EvaluateOptions,
)
from pib_bench.errors import PibBenchError, option_name
from pib_bench.reporting.terminal import Printer


@with_options(
    options_of(EvaluateOptions) | EVALUATE_EACH_OPTIONS,
    model=MODEL._replace(help=f"{MODEL.help} Repeat it, or name a Trainer's folder.", cli_type=list[str]),
    estimator=Option(
        "Instead of a model, your own learner: an object with fit(texts, labels) and predict(texts), or a "
        "class or function that makes one.",
        "MODULE:NAME",
    ),
    revision=Option(
        "A branch, tag or commit of the model. Repeat it to compare several. For an estimator, any name for "
        "this version of it.",
        "NAME",
        cli_type=list[str],
    ),
    output=Option(
        "The entry to write or resume. By default, one in results/. For several evaluations, a folder.",
        "FILE",
    ),
    dry_run=flag("Print the planned runs and the estimated time, and train nothing."),
)
def evaluate(**options: Any) -> None:
    """Measure how many counterexamples a model needs until it stops accepting a shortcut alone."""
    models = options.pop("model") or []
    estimator = options.pop("estimator")
    if bool(models) == bool(estimator):
        raise typer.BadParameter("Give either --model or --estimator.")
    revisions = options.pop("revision") or []
    output = options.pop("output")
    dry_run = options.pop("dry_run")
    try:
        _evaluate(models, estimator, revisions, output, dry_run, options)
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: run the same command to go on.", file=sys.stderr)
        raise


def _evaluate(
    models: list[str],
    estimator: str | None,
    revisions: list[str],
    output: str | None,
    dry_run: bool,
    options: dict[str, Any],
) -> None:
    """Act as `evaluate` for one model, revision and shortcut, and as `evaluate_each` for several."""
    from pib_bench.api.evaluate import start_series_item
    from pib_bench.benchmark.series import expand_series, find_checkpoints
    from pib_bench.data.source import each_shortcut
    from pib_bench.models.estimator import import_estimator

    series_options = with_defaults(EvaluateEachOptions, options)
    shortcuts = list(each_shortcut(series_options).values())
    has_several_models = bool(models) and models != find_checkpoints(models[0])
    if has_several_models or len(revisions) > 1 or len(shortcuts) > 1:
        for keyword in ("estimator", "name", "predictions"):
            if options.pop(keyword, estimator) is not None:
                raise PibBenchError(
                    f"{option_name(keyword)} goes with one evaluation, not with several models, revisions "
                    "or shortcuts."
                )
        if dry_run:
            for item in expand_series(models, revisions, output, series_options):
                start_series_item(item).show()
        else:
            pib_bench.evaluate_each(models, revisions=revisions, output=output, **options)
        return

    keywords: dict[str, Any] = {**options, **shortcuts[0], "revision": revisions[0] if revisions else None}
    keywords["name"] = options["name"] or estimator
    model = import_estimator(estimator) if estimator else models[0]
    evaluation = pib_bench.Evaluation(model, output=output, **keywords)
    if dry_run:
        evaluation.show()
    else:
        evaluation.run()


@with_options(
    output=Option("The entry to write. By default, one in results/.", "FILE", None, Path),
    overwrite=OVERWRITE_ENTRY,
)
def merge(
    entries: Annotated[list[Path], typer.Argument(metavar="ENTRY", help="The partial entries' JSON files.")],
    **options: Any,
) -> None:
    """Join the partial entries that `evaluate --shard` wrote."""
    from pib_bench.reporting.progress import describe_merged
    from pib_bench.runs.entry_file import default_path

    entry = pib_bench.merge(entries, **options)
    Printer().show(*describe_merged(entry, options["output"] or default_path(entry)))
