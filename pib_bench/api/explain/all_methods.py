"""The public function `explain.report`."""

from typing import Unpack

from pib_bench._util.files import require_writable_folder, write_text
from pib_bench._util.keywords import takes_options, with_defaults
from pib_bench._util.outputs import require_saving
from pib_bench.api.explain.output import DEFAULT_FOLDER, ExplanationOutput
from pib_bench.config import REPORT_OPTIONS, Patterns, TunedOptions
from pib_bench.explain.all_methods import Report, run_all_methods
from pib_bench.models.loading import Model
from pib_bench.reporting.explain.all_methods import check_page_path, describe_report, render_page
from pib_bench.reporting.terminal import Printer


@takes_options(REPORT_OPTIONS)
def report(
    model: Model, task: Patterns = None, *, rows: int | None = None, **options: Unpack[TunedOptions]
) -> Report:
    """Fine-tune a model once, run every method that applies except `prime`, and write one HTML page.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is not modified.
        task: The name of one benchmark task. By default `sva-base-lexical`, unless `data` is given.
        rows: The number of rows that each method uses from each partition, or in total for `pairs` and
            `cloze`. By default, each method has its own.
        **options: See `TunedOptions` in `pib_bench.config`.

    Returns:
        The result of each method that was run, and the reason why each of the others was not.

    Raises:
        PibBenchError: The model, the task, the data or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.explain.report(
        ...     "lstm", "npi-plural", protocol="smoke", rows=2, save=False, quiet=True
        ... )
        >>> "saliency" in result.explanations
        True
        >>> result.skipped["heads"]
        'Head ablation does not apply: lstm has no attention over a whole text.'
    """
    require_saving(options["output"], options["save"])
    path = None
    if options["output"] is not None:
        path = check_page_path(options["output"])
    elif options["save"]:
        require_writable_folder(DEFAULT_FOLDER)
    # The page takes the place of a JSON file, so `ExplanationOutput` only checks `rows` and names the page.
    tuning_options = with_defaults(TunedOptions, {**options, "save": False, "output": None})
    output = ExplanationOutput(model, rows, tuning_options)

    result = run_all_methods(model, task, rows, tuning_options)

    if options["save"]:
        path = path or output.default_path(result).with_suffix(".html")
        write_text(path, render_page(result))
    printer = Printer(options["quiet"])
    printer.show(*describe_report(result))
    printer.wrote(path)
    return result
