"""Every explanation that applies, on one page."""

from collections.abc import Iterator
from typing import Literal, Unpack

from pydantic import SerializeAsAny
from rich.console import RenderableType

from pib_bench._util.files import require_writable_folder, write_text
from pib_bench._util.keywords import takes_options, with_defaults
from pib_bench._util.outputs import require_saving
from pib_bench.config import REPORT_OPTIONS, Patterns, TunedOptions
from pib_bench.errors import option_name
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.fine_tuning import TunedExplanation
from pib_bench.explain.methods.report_page import page, page_file
from pib_bench.explain.methods.report_runs import Runs
from pib_bench.explain.output import DEFAULT_FOLDER
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table
from pib_bench.reporting.terminal import Printer
from pib_bench.results.parts import Verdict

_MORE = "Train it on more counterexamples: `evaluate` says how many."
_MEANINGS: dict[Verdict, str] = {
    "spurious": f"The model takes the shortcut: it errs on most rows that have s without t. {_MORE}",
    "conjunction": f"The model leans on the shortcut: it errs on most rows that have t without s. {_MORE}",
    "target": "The model follows the right feature: it is right on most rows where the shortcut misleads.",
    "unlearned": "The model did not learn the task, so the methods say little about what it prefers.",
}
_TERMS = (
    "t is the right feature, which decides the label, and s is the shortcut. "
    "Rows have both, neither, s only or t only."
)


class Report(TunedExplanation):
    """The `explanations` of every method that applied, by its name, and why each other was `skipped`."""

    method: Literal["report"] = "report"
    explanations: dict[str, SerializeAsAny[Explanation]]
    skipped: dict[str, str]

    def report(self) -> Iterator[RenderableType]:
        found, skipped = table("method", "finds", text_columns=2), table("not run", "why", text_columns=2)
        for method, explanation in self.explanations.items():
            found.add_row(method, " ".join(explanation.conclusion()[:-1]))
        for method, reason in self.skipped.items():
            skipped.add_row(method, reason)
        yield from (found, "", skipped, "")

    def conclusion(self) -> list[str]:
        verdict = self.tuning.verdict
        meaning = f"{_MEANINGS[verdict]} " if verdict and (verdict == "unlearned" or not self.table) else ""
        return [
            f"{meaning}All of this is of one fine-tuning, and each method is a hint. "
            f"For a verdict over several, use `evaluate` with {option_name('seeds')}."
        ]


@takes_options(REPORT_OPTIONS)
def report(
    model: Model,
    task: Patterns = None,
    *,
    rows: int | None = None,
    **options: Unpack[TunedOptions],
) -> Report:
    """Fine-tune a model once, run every method that applies but `prime`, and write one HTML page.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many rows of each partition every method uses. By default, each its own number.

    Returns:
        Each method's result, and the reason for each that was not run.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad.
    """
    output = options["output"]
    require_saving(output, options["save"])
    path = None if output is None else page_file(output)
    if options["save"] and path is None:
        require_writable_folder(DEFAULT_FOLDER)
    runs = Runs(model, task, rows, with_defaults(TunedOptions, {**options, "save": False, "output": None}))
    used = runs.tuning.task
    described = used.target and used.spurious and not used.own_data
    notes = [_TERMS + f" Here t holds where {used.target}, and s where {used.spurious}." * bool(described)]
    result = Report(**runs.tuning.common_fields(notes), explanations=runs.found, skipped=runs.skipped)
    if options["save"]:
        path = path or runs.tuning.output.default_path(result).with_suffix(".html")
        write_text(path, page(result, result.explanations, result.skipped))
    runs.tuning.output.show(result)
    Printer(options["quiet"]).wrote(path)
    return result
