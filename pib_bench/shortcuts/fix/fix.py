"""Train a classifier that does not lean on a shortcut, and save it."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

import torch

from pib_bench._util.files import write_text
from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import takes_options
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench.config import FixOptions
from pib_bench.data.export import record_of
from pib_bench.data.folds import PlacedRow
from pib_bench.errors import PibBenchError, option_name, require_positive, summarize_error
from pib_bench.models.devices import choose_device, choose_precision
from pib_bench.models.loading import model_name, model_spec
from pib_bench.models.lora import require_peft
from pib_bench.models.memory import is_out_of_memory
from pib_bench.models.tuning import arithmetic_name
from pib_bench.reporting.terminal import Printer
from pib_bench.results.notes import Note, TableWarning, logged, told
from pib_bench.results.own_table import LabelNames
from pib_bench.results.parts import LSTM_NAME
from pib_bench.shortcuts.fix.checkpoints import Checkpoints
from pib_bench.shortcuts.fix.display import fix_report, plan_line, plan_report, usage
from pib_bench.shortcuts.fix.figures import fix_figures
from pib_bench.shortcuts.fix.folder import free_folder, require_same_scores, writing_folder
from pib_bench.shortcuts.fix.methods import Methods, Trained
from pib_bench.shortcuts.fix.model import TrainableClassifier
from pib_bench.shortcuts.fix.plan import asked_methods, make_plan, methods_for, training_key
from pib_bench.shortcuts.fix.result import RESULT_FILE, TRAINED, Fix, FixPlan, FixSettings
from pib_bench.shortcuts.fix.rows import rebalanced
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.shortcuts.fix.table import FixTable, load_fix_table
from pib_bench.shortcuts.fix.training import BATCH_SIZE
from pib_bench.shortcuts.fix.unseen import unseen_by
from pib_bench.shortcuts.fix.wording import over_the_bound
from pib_bench.shortcuts.named import as_list, named_shortcuts
from pib_bench.training.learner import DivergedError

_log = logging.getLogger(__name__)
_RELOADED_ROWS = 16
_SEEDS = 2**32


@takes_options(FixOptions)
def fix(
    model: Any,
    *,
    data: Any,
    **options: Unpack[FixOptions],
) -> Fix | FixPlan:
    """Train a classifier that leans less on some shortcuts, and save it.

    It is trained plainly and with each remedy. Validation rows choose among those, and test rows give the
    figures. Whatever the `precision` of training, the model is measured and saved in float32, with any
    adapters merged into it. After a stop, the same call goes on where it was.

    Args:
        model: The model to start from: a Hub id, a local folder, or a Transformers model in memory,
            which is left as it is.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.

    Returns:
        Each method's accuracy on test rows, overall and in its worst partition, and which was chosen. With
        `dry_run`, the plan.

    Raises:
        PibBenchError: The folder is taken, the table has no counterexamples to learn from or to test on,
            training diverges, or the model, the data or an option is bad.
    """
    output = options["output"]
    overwrite = options["overwrite"]
    methods = options["methods"]
    max_loss = options["max_loss"]
    dry_run = options["dry_run"]
    label_map = options["label_map"]
    balanced_table = options["balanced_table"]
    predictions = options["predictions"]
    passes = options["passes"]
    learning_rate = options["learning_rate"]
    seed = options["seed"]
    train_rows = options["train_rows"]
    source, shortcuts = named_shortcuts(data, options, to_mend=True)
    _require_settings(model, passes, train_rows, learning_rate, seed, max_loss)
    asked = asked_methods(methods, len(shortcuts))
    if balanced_table is not None and len(shortcuts) > 1:
        raise PibBenchError(f"{option_name('balanced_table')} takes one shortcut.")
    if options["lora"]:
        require_peft()
    outputs = source.outputs(model, options["shortcuts"], *as_list(options["challenge_data"]))
    folder = None
    if output is not None or not dry_run:
        folder = free_folder(outputs.claim(output) if output else "", overwrite)
    table_path = new_row_file(outputs, balanced_table, "balanced_table")
    predictions_path = new_row_file(outputs, predictions, "predictions")
    device = choose_device(options["device"])
    precision = choose_precision(options["precision"], model_name(model), device)
    table = load_fix_table(source, shortcuts, options, train_rows, seed, edits="edit" in asked)
    spec, printer = model_spec(model, options), Printer(options["quiet"])

    _log.info("Loading %s...", spec.name)
    with _training(spec.name, device):
        classifier = TrainableClassifier(spec, device, table.names, seed, label_map)
        if classifier.may_know_rows:
            table = unseen_by(spec.name, table, train_rows, seed)
        (wanted, reasons), rows = methods_for(table, asked), table.folds["train"]
        schedule = Schedule.of(passes, math.ceil(len(rows) / BATCH_SIZE), bool(table.folds["validation"]))
        if (options["precision"], precision) == ("auto", "bfloat16") and not classifier.suits_bfloat16():
            precision = "float32"
        found = [*classifier.notes, *_notes(table, classifier), *reasons]
        notes = told([*table.own.notes, *table.challenges.notes, *logged(found)])
        settings = FixSettings(
            passes=passes or 0,
            learning_rate=learning_rate,
            batch_size=BATCH_SIZE,
            seed=seed,
            max_tokens=classifier.max_tokens,
            lora=options["lora"],
            random_init=options["random_init"],
            precision=precision,
            max_loss=max_loss,
        )
        plan = make_plan(classifier, table, settings, schedule, wanted, notes)
        if dry_run or folder is None:
            printer.show(plan_report(plan, table.links[0].names))
            return plan
        _log.info("%s", f"{plan_line(plan)} It trains in {arithmetic_name(precision, device)}.")
        checkpoints = Checkpoints(training_key(classifier, table, settings))
        trained = Methods(classifier, table, settings, schedule, checkpoints).train(wanted)
        result = Fix(
            model=spec.name,
            revision=classifier.revision,
            classes=list(table.names.values()),
            labels=LabelNames(**table.links[0].names.model_dump(include={"positive", "negative"})),
            shortcuts=[link.names for link in table.links],
            settings=settings.model_copy(update={"passes": (schedule.rounds or 0) * schedule.round_passes}),
            rows=plan.rows,
            methods_asked=wanted,
            **fix_figures(table, trained),
            **notes._asdict(),
        )
        for warning in told(logged(over_the_bound(result))).warnings:
            result.notes.append(str(warning))
            result.warnings.append(warning)
        _save(folder, overwrite, classifier, table.folds["test"], trained, result)
        checkpoints.clear(TRAINED)

    printer.show(fix_report(result))
    if table_path:
        write_rows(
            table_path, [record_of(row, table.own) for row in rebalanced(rows, len(table.names), seed)]
        )
    if predictions_path:
        write_rows(predictions_path, _predicted(table, trained), as_data=False)
    printer.wrote(folder, table_path, predictions_path)
    printer.line(usage(folder, pairs=options["pair_column"] is not None))
    return result


def _save(
    folder: Path,
    overwrite: bool,
    classifier: TrainableClassifier,
    test: list[PlacedRow],
    trained: Trained,
    result: Fix,
) -> None:
    with writing_folder(folder, overwrite) as scratch:
        classifier.save(scratch)
        # From the longest row to the shortest, so that a cut one is among them.
        by_length = sorted(range(len(test)), key=lambda number: -len(test[number].text))
        some = by_length[:: math.ceil(len(test) / _RELOADED_ROWS)]
        texts, logits = [test[n].row.texts for n in some], trained.test_logits[some]
        require_same_scores(scratch, texts, logits, result.classes, classifier.spec.trust_remote_code)
        write_text(scratch / RESULT_FILE, result.model_dump_json(indent=2) + "\n")


def _require_settings(
    model: object, passes: int | None, train_rows: int | None, rate: float, seed: int, max_loss: float
) -> None:
    if model_name(model) == LSTM_NAME:
        raise PibBenchError(
            f"The model {LSTM_NAME} cannot be saved for Transformers to load. Name a Transformers model."
        )
    require_positive(passes, "passes")
    require_positive(train_rows, "training rows")
    if not 0 < rate < math.inf:
        raise PibBenchError(f"{option_name('learning_rate')} is a number above 0, such as 5e-5, not {rate}.")
    if not 0 <= max_loss <= 1:
        raise PibBenchError(
            f"{option_name('max_loss')} is a share, such as 0.02 for 2 points, not {max_loss}."
        )
    if not 0 <= seed < _SEEDS:
        raise PibBenchError(f"{option_name('seed')} is from 0 to {_SEEDS - 1}, not {seed}.")


def _notes(table: FixTable, classifier: TrainableClassifier) -> Iterator[Note]:
    """Refuse a model that would give wrong figures on this table, and say what else bears on them."""
    own, folds = table.own, table.folds
    added = classifier.tokenizer.num_special_tokens_to_add
    if own.source.text_columns == 2 and added(pair=True) <= added(pair=False):
        raise PibBenchError(
            f"The tokenizer of {classifier.spec.name} puts nothing between the two texts of a pair. "
            "Join them in one column, with a sign of your own between them."
        )
    if unseen := sorted(own.names.keys() - {placed.row.label for placed in folds["train"]}):
        message = (
            f"No row of your training split has {pluralize(len(unseen), 'label')}, such as "
            f"{own.names[unseen[0]][:40]!r}. The model keeps an output for each, but cannot learn it."
        )
        yield TableWarning(kind="labels", message=message)
    every = [*(placed.row for rows in folds.values() for placed in rows), *table.challenges.rows]
    if cut := classifier.count_too_long([row.texts for row in every]):
        message = f"Cut {pluralize(cut, 'row')} to {classifier.max_tokens} tokens, as truncation=True does."
        yield TableWarning(kind="cut", message=message)
    if not own.given_splits:
        yield "Overall accuracy weights each partition by its share of your whole table."


@contextmanager
def _training(name: str, device: torch.device) -> Iterator[None]:
    """Leave the caller's random state as it was, and say plainly why a model fails."""
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    except DivergedError as error:
        raise PibBenchError(
            f"{name} gave scores that are not numbers. Try a lower {option_name('learning_rate')}."
        ) from error
    except (RuntimeError, IndexError, ValueError, TypeError, AttributeError) as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise PibBenchError(
                f"The {device.type} has too little free memory to train {name}. "
                f"Try {option_name('lora', True)}, or a smaller model."
            ) from error
        raise PibBenchError(f"{name} cannot be trained as a classifier: {summarize_error(error)}") from error


def _predicted(table: FixTable, trained: Trained) -> list[dict[str, object]]:
    test, classes = table.folds["test"], [*table.names.values(), "(not yours)"]
    return [
        record_of(test[number], table.own)
        | {"prediction": classes[trained.answers[trained.chosen].test[number]]}
        | {method: classes[found.test[number]] for method, found in trained.answers.items()}
        for number in sorted(range(len(test)), key=lambda number: test[number].row.place)
    ]
