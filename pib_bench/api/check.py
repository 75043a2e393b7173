"""`check`: test whether a trained classifier relies on shortcuts."""

import math
from typing import Any, Unpack

from pydantic import TypeAdapter

from pib_bench._util.files import write_text
from pib_bench._util.keywords import takes_options
from pib_bench._util.outputs import FileType, file_matching
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import CheckOptions
from pib_bench.data.source import as_list
from pib_bench.errors import PibBenchError, option_name, require_positive
from pib_bench.reporting.shortcuts.check import describe_check, misclassified_rows_csv
from pib_bench.reporting.terminal import Printer
from pib_bench.shortcuts.check.check import check_classifier
from pib_bench.shortcuts.check.result import Check, CheckSearch
from pib_bench.shortcuts.named import classifier_source

# An existing output is replaced only if it looks like one that `check` wrote.
_RESULT_FILE = FileType("a check", TypeAdapter(Check | CheckSearch).validate_json)
_WRONG_ROWS_HEADER = misclassified_rows_csv([]).strip().encode()
_WRONG_ROWS_FILE = file_matching(b"^" + _WRONG_ROWS_HEADER + rb"\r?\n", "wrong rows")


@takes_options(CheckOptions)
def check(model: Any = None, *, data: Any, **options: Unpack[CheckOptions]) -> Check | CheckSearch:
    """Find the cues on which a trained classifier fails, or test it for shortcuts that you name.

    A cue is a simple property of a row, such as a word or a topic. A shortcut is a cue that correlates with a
    label without causing it (a spurious correlation). Nothing is trained: the predictions come from the
    model's own classification head, `prediction_column` or `score_column`.

    Use rows that the model was not trained on. If the table has splits, only its test split is used, or its
    validation split if no test row has a label. Rows that are related to a training row, such as
    near-duplicates, are then left out.

    Args:
        model: A fine-tuned classifier: a Hub id, a local folder, or a Transformers model in memory. Leave it
            out if you give `prediction_column` or `score_column`.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        **options: See `CheckOptions` in `pib_bench.config`.

    Returns:
        If you name one shortcut, a `Check` with the accuracy on each of its four partitions and a verdict.
        Otherwise a `CheckSearch` with a finding for each shortcut that you name or, without any, up to `top`
        cues that are significantly associated with errors, those with the most excess errors first. If no
        cue is significant, it may list up to three that come close, so read each finding's `p_adjusted`.
        Both have the standard `metrics` and the misclassified rows. With a model, an `intervention` says for
        each leading word whether the model relies on it.

    Raises:
        PibBenchError: The model has no trained classification head, its labels cannot be matched to yours,
            the table cannot be read, an option is invalid, or an output cannot be written.

    Examples:
        >>> import pib_bench
        >>> import pandas
        >>> rows = [(f"pay {n} please", "refund", "refund") for n in range(40)]
        >>> rows += [(f"call {n}", "other", "other") for n in range(40)]
        >>> rows += [(f"call {n} please", "other", "refund") for n in range(10)]
        >>> table = pandas.DataFrame(rows, columns=["text", "label", "guess"])
        >>> result = pib_bench.check(
        ...     data=table, prediction_column="guess", spurious_regex="please", quiet=True
        ... )

        The classifier fails on the group `s_only`, the rows that have the shortcut but another label.

        >>> result.worst, result.partitions["s_only"].accuracy, result.verdict
        ('s_only', 0.0, 'worse')
    """
    source = classifier_source(data, options, to_mitigate=False)
    _require_valid_options(model, options)
    outputs = source.outputs(model, options["shortcuts"], *as_list(options["challenge_data"]))
    json_path = outputs.optional(options["output"], _RESULT_FILE)
    wrong_rows_path = outputs.optional(options["wrong_rows"], _WRONG_ROWS_FILE, "wrong_rows")
    predictions_path = new_row_file(outputs, options["predictions"], "predictions")

    result, predicted_rows = check_classifier(model, source, options)

    # Printing comes first, so that the user sees the result even if a file cannot be written.
    printer = Printer(options["quiet"])
    printer.show(*describe_check(result, source, options["fail_under"]))
    if json_path:
        write_text(json_path, result.model_dump_json(indent=2) + "\n")
    if wrong_rows_path:
        write_text(wrong_rows_path, misclassified_rows_csv(result.wrong))
    if predictions_path:
        records = [row.to_result().model_dump(exclude_none=True) for row in predicted_rows]
        write_rows(predictions_path, records, as_data=False)
    printer.wrote(json_path, wrong_rows_path, predictions_path)
    return result


def _require_valid_options(model: object, options: CheckOptions) -> None:
    """Raise `PibBenchError` if an option is out of range, or does not fit the source of the predictions."""
    require_positive(options["top"], "findings")
    fail_under = options["fail_under"]
    if fail_under is not None and not 0 < fail_under <= 1:
        raise PibBenchError(
            f"{option_name('fail_under')} is a fraction, such as 0.8 for 80%, not {fail_under}."
        )
    has_labels, has_scores = options["prediction_column"] is not None, options["score_column"] is not None
    if (model is not None) == (has_labels or has_scores):
        raise PibBenchError(
            f"Give either {option_name('model')}, or its output in {option_name('prediction_column')} or "
            f"{option_name('score_column')}."
        )
    if options["threshold"] is not None:
        if has_labels or not has_scores:
            raise PibBenchError(
                f"{option_name('threshold')} turns {option_name('score_column')} into predictions, in place "
                f"of {option_name('model')} or {option_name('prediction_column')}."
            )
        if not math.isfinite(options["threshold"]):
            raise PibBenchError(f"{option_name('threshold')} is a number, such as 0.5.")
    if has_scores and options["label_map"] and not has_labels:
        raise PibBenchError(
            f"Scores need no {option_name('label_map')}: {option_name('positive')} names theirs."
        )
    if model is None:
        for keyword in ("tokenizer", "revision"):
            if options.get(keyword) is not None:
                raise PibBenchError(f"{option_name(keyword)} goes with {option_name('model')}.")
