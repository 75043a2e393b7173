"""Every explanation that applies, on one page."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from pydantic import SerializeAsAny
from rich.console import RenderableType

from pib_bench._util.files import StrPath, require_saving, require_writable_folder, write_text
from pib_bench._util.terminal import Printer, table
from pib_bench.data.tasks import Patterns
from pib_bench.errors import option
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.fine_tuning import USUAL_RATE, TunedExplanation
from pib_bench.explain.output import DEFAULT_FOLDER
from pib_bench.explain.overview_page import page, page_file
from pib_bench.explain.overview_runs import Runs
from pib_bench.models.given import Model, Tokenizer
from pib_bench.schema.entry import Verdict
from pib_bench.schema.protocol import Protocol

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
            f"For a verdict over several, use `evaluate` with {option('seeds')}."
        ]


def report(
    model: Model,
    task: Patterns = None,
    *,
    rows: int | None = None,
    tokenizer: Tokenizer = None,
    revision: str | None = None,
    task_dir: StrPath | None = None,
    rate: float = USUAL_RATE,
    counterexamples: int | None = None,
    protocol: StrPath | Protocol = "quick",
    learning_rate: float | None = None,
    output: StrPath | None = None,
    save: bool = True,
    device: str = "auto",
    workers: int | None = None,
    random_init: bool = False,
    trust_remote_code: bool = False,
    vectors: StrPath | None = None,
    lora: bool = False,
    quiet: bool = False,
    data: Any = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    positive: str | float | None = None,
    spurious_column: str | None = None,
    spurious_regex: str | None = None,
    spurious_in: str | None = None,
    spurious_overlap: bool = False,
    spurious_function: Callable[..., object] | None = None,
    encoding: str | None = None,
    data_config: str | None = None,
    data_split: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test_data: Any = None,
    mix: str | None = None,
) -> Report:
    """Fine-tune a model once, run every method that applies but `prime`, and write one HTML page.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many rows of each partition every method uses. By default, each its own number.
        tokenizer: The tokenizer of a model in memory.
        revision: A branch, tag or commit of the model.
        task_dir: A folder of your own grammars and task declarations.
        rate: The share of counterexamples in the training set, such as 0.2 for 20%. Unless it is
            given, a task has none and a table its own.
        counterexamples: Their number, in place of `rate`. That of a rung gives the ladder's model there.
        protocol: A built-in protocol's name, a TOML file, or a `Protocol`.
        learning_rate: By default, that of `evaluate`.
        output: The HTML page to write. By default, one in `results/explain/`.
        save: False writes no page. The cache is used all the same.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        workers: Runs at a time. By default, as many as cores, memory and GPUs allow.
        random_init: Use the architecture without its pretrained weights.
        trust_remote_code: Run code that comes with the model.
        vectors: Frozen word vectors for `lstm`, such as GloVe's: a file or a Hub repository.
        lora: Train adapters in place of every weight.
        quiet: Print no tables and no progress bar. Messages go to the logger `pib_bench` either way.
        data: Your own table, in place of a task: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        text_column: The column of texts. By default, `text`.
        pair_column: The column with the second text of a pair, such as a hypothesis.
        label_column: The column of labels. By default, `label`.
        positive: The label that the shortcut goes with. By default 1, true or yes.
        spurious_column: A column that says where the shortcut holds.
        spurious_regex: The shortcut holds where this is found in the text.
        spurious_in: Search this column alone for `spurious_regex`: one text of a pair, or any other.
        spurious_overlap: The shortcut holds where a pair's second text has no word that the first lacks.
        spurious_function: The shortcut holds where this is true of the text, or of a pair's two texts.
        encoding: The file's encoding, such as `cp1252`. By default, UTF-8.
        data_config: The config of a folder or Hub dataset.
        data_split: The dataset's split, by default `train`, or a workbook's sheet.
        group_column: Rows with the same value in this column stay in one fold.
        split_column: A column that says train, validation or test for each row.
        test_data: Your own test rows, in a second table like `data`.
        mix: `data` keeps the table's own proportions, and is the default. `paper` drops `t_only` rows.

    Returns:
        Each method's result, and the reason for each that was not run.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad.
    """
    keywords = dict(locals())
    require_saving(output, save)
    path = None if output is None else page_file(output)
    if save and path is None:
        require_writable_folder(DEFAULT_FOLDER)
    runs = Runs(keywords | {"output": None, "figure": None, "save": False})
    used = runs.tuning.task
    described = used.target and used.spurious and not used.own_data
    notes = [_TERMS + f" Here t holds where {used.target}, and s where {used.spurious}." * bool(described)]
    result = Report(**runs.tuning.common_fields(notes), explanations=runs.found, skipped=runs.skipped)
    if save:
        path = path or runs.tuning.output.default_path(result).with_suffix(".html")
        write_text(path, page(result, result.explanations, result.skipped))
    runs.tuning.output.show(result)
    Printer(quiet).wrote(path)
    return result
