"""`fix`: fine-tune a classifier so that it relies less on some shortcuts, and save it."""

import logging
import math
from typing import Any, Unpack, get_args

from pib_bench._util.keywords import takes_options
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import FixOptions
from pib_bench.data.source import as_list
from pib_bench.errors import PibBenchError, option_name, require_positive
from pib_bench.models.adapters import require_peft
from pib_bench.models.loading import model_name
from pib_bench.reporting.shortcuts.fix import describe_fix, describe_plan, describe_usage, training_notice
from pib_bench.reporting.terminal import Printer
from pib_bench.results.entry import LSTM_NAME
from pib_bench.shortcuts.fix.fix import prepare_fix
from pib_bench.shortcuts.fix.folder import free_folder
from pib_bench.shortcuts.fix.plan import asked_methods
from pib_bench.shortcuts.fix.result import Fix, FixPlan, Reduce
from pib_bench.shortcuts.named import classifier_source

_log = logging.getLogger(__name__)
_MAX_SEED = 2**32 - 1


@takes_options(FixOptions)
def fix(model: Any, *, data: Any, **options: Unpack[FixOptions]) -> Fix | FixPlan:
    """Fine-tune a classifier so that it relies less on some shortcuts, and save it.

    A shortcut is a cue, such as a word, that correlates with a label without causing it. The model is
    fine-tuned in the ordinary way (`plain`) and with each of `methods`. If you name no method, and no
    shortcut is clearly correlated with a label, only `plain` is trained. The reported results come from the
    test split.

    The validation split decides which model is saved. It is the one with the least of the harm that `reduce`
    names, among those that lose at most `max_loss` of overall accuracy with 95% confidence. A mitigation that
    costs more is weakened until it does not. If that split cannot show the harm, as when a class always has
    the shortcut, the strongest mitigation within `max_loss` is saved.

    If you start from your own classifier, it is the reference for `max_loss`, and always a candidate. It is
    saved unchanged unless another model is likely better on the validation split, and the test split does
    not contradict that.

    Whatever the `precision` of training, the model is evaluated and saved in float32, with any LoRA adapters
    merged into it. If training is interrupted, the same call resumes it from the last cached checkpoint.

    Args:
        model: The model to start from: a Hub id, a local folder, or a Transformers model in memory, which is
            not modified.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        **options: See `FixOptions` in `pib_bench.config`.

    Returns:
        A `Fix` with each method's overall and worst-group accuracy, and the method that was saved. With
        `dry_run`, a `FixPlan`.

    Raises:
        PibBenchError: The output folder is not empty, the table has no rows that contradict the shortcut to
            train or test on, training diverges, or the model, the table or an option is invalid.

    Examples:
        >>> import pib_bench
        >>> result = pib_bench.fix(
        ...     "my-model",
        ...     data="reviews.csv",
        ...     spurious_regex="often",
        ...     passes=1,
        ...     train_rows=64,
        ...     output="fixed",
        ...     quiet=True,
        ... )
        >>> list(result.methods)
        ['plain', 'control', 'offset']
        >>> import transformers
        >>> classify = transformers.pipeline("text-classification", "fixed")
        >>> classify("often king thanks queen")[0]["label"] in result.classes
        True
    """
    source = classifier_source(data, options, to_mitigate=True)
    _require_valid_settings(model, options)
    methods = asked_methods(options["methods"], len(source.shortcuts))
    if options["balanced_table"] is not None and len(source.shortcuts) > 1:
        raise PibBenchError(f"{option_name('balanced_table')} takes one shortcut.")
    if options["lora"]:
        require_peft()

    outputs = source.outputs(model, options["shortcuts"], *as_list(options["challenge_data"]))
    folder = None
    if options["output"] is not None or not options["dry_run"]:
        # `free_folder` refuses an empty name, and asks for an output.
        folder_name = outputs.claim(options["output"]) if options["output"] else ""
        folder = free_folder(folder_name, options["overwrite"])
    balanced_path = new_row_file(outputs, options["balanced_table"], "balanced_table")
    predictions_path = new_row_file(outputs, options["predictions"], "predictions")

    printer = Printer(options["quiet"])
    with prepare_fix(model, source, methods, options) as job:
        if options["dry_run"] or folder is None:
            printer.show(*describe_plan(job.plan, job.labels))
            return job.plan
        _log.info("%s", training_notice(job.plan, job.arithmetic))
        outcome = job.train()
        job.save(outcome, folder, options["overwrite"])

    printer.show(*describe_fix(outcome.result))
    if balanced_path:
        write_rows(balanced_path, job.balanced_records())
    if predictions_path:
        write_rows(predictions_path, job.prediction_records(outcome), as_data=False)
    printer.wrote(folder, balanced_path, predictions_path)
    printer.show(*describe_usage(folder, text_pairs=options["pair_column"] is not None))
    return outcome.result


def _require_valid_settings(model: object, options: FixOptions) -> None:
    """Raise `PibBenchError` if the model cannot be saved, or a training option is out of range."""
    if model_name(model) == LSTM_NAME:
        raise PibBenchError(
            f"The model {LSTM_NAME} cannot be saved for Transformers to load. Name a Transformers model."
        )
    require_positive(options["passes"], "passes")
    require_positive(options["train_rows"], "training rows")
    if not 0 < options["learning_rate"] < math.inf:
        raise PibBenchError(
            f"{option_name('learning_rate')} is a number above 0, such as 5e-5, "
            f"not {options['learning_rate']}."
        )
    if options["reduce"] not in get_args(Reduce):
        raise PibBenchError(
            f"{option_name('reduce')} is one of {', '.join(get_args(Reduce))}, not {options['reduce']!r}."
        )
    if not 0 <= options["max_loss"] <= 1:
        raise PibBenchError(
            f"{option_name('max_loss')} is a fraction, such as 0.02 for 2 points, not {options['max_loss']}."
        )
    if not 0 <= options["seed"] <= _MAX_SEED:
        raise PibBenchError(f"{option_name('seed')} is from 0 to {_MAX_SEED}, not {options['seed']}.")
