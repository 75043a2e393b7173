"""Train a classifier that does not lean on a shortcut, and save it."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

import torch

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.keywords import takes_options
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench._util.terminal import Printer, count
from pib_bench.errors import PibBenchError, option, require_positive, summarize
from pib_bench.models.devices import choose_device, choose_precision
from pib_bench.models.loading import model_name, model_spec
from pib_bench.models.lora import require_peft
from pib_bench.models.memory import is_out_of_memory
from pib_bench.models.tuning import arithmetic_name
from pib_bench.options import FixOptions
from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.notes import Note, TableWarning, logged, told
from pib_bench.schema.partitions import FOLDS, PARTITIONS, Fold
from pib_bench.schema.parts import LSTM_NAME
from pib_bench.shortcuts.fix.display import fix_report, usage
from pib_bench.shortcuts.fix.folder import RESULT_FILE, free_folder, require_same_scores, writing_folder
from pib_bench.shortcuts.fix.methods import Trained, train_methods
from pib_bench.shortcuts.fix.model import TrainableClassifier
from pib_bench.shortcuts.fix.result import Fix, FixSettings
from pib_bench.shortcuts.fix.rows import capped, rebalanced
from pib_bench.shortcuts.fix.scoring import overall_shares, score_methods
from pib_bench.shortcuts.fix.training import BATCH_SIZE
from pib_bench.tables.export import record_of
from pib_bench.tables.folds import PlacedRow
from pib_bench.tables.own_rows import OwnRows, load_own
from pib_bench.tables.source import table_source
from pib_bench.tables.values import label_items
from pib_bench.training.learner import DivergedError

_log = logging.getLogger(__name__)
_RELOADED_ROWS = 16
_SEEDS = 2**32
Folds = dict[Fold, list[PlacedRow]]


@takes_options
def fix(
    model: Any,
    *,
    output: StrPath,
    overwrite: bool = False,
    balanced_table: StrPath | None = None,
    predictions: StrPath | None = None,
    passes: int = 3,
    learning_rate: float = 5e-5,
    seed: int = 1,
    train_rows: int | None = None,
    data: Any,
    **options: Unpack[FixOptions],
) -> Fix:
    """Train a classifier in three ways, and save the one that does best where a shortcut misleads.

    The ways are `plain`, `balanced` partitions, and retraining the `last_layer` on balanced held-out rows.
    Validation rows choose among them, and test rows give the figures. Whatever the `precision` of training,
    the model is measured and saved in float32, with any adapters merged into it.

    Args:
        model: The model to start from: a Hub id, a local folder, or a Transformers model in memory,
            which is left as it is.
        output: The folder for the chosen model, which `transformers.pipeline` loads, and for `fix.json`.
        overwrite: Write into a folder that is not empty. Its model is replaced, and its other files stay.
        balanced_table: Also write the training rows, repeated until balanced, to this CSV or JSONL file.
        predictions: Also write each test row with each method's prediction to this CSV or JSONL file.
        passes: Passes over the training rows.
        learning_rate: The learning rate at the first step. It falls to 0 in a line.
        seed: Seeds the new head, dropout and the order of rows. The folds do not depend on it.
        train_rows: Train on at most so many rows, drawn in proportion. By default, on all.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.

    Returns:
        Each method's accuracy on test rows, overall and in its worst partition, and which was chosen.

    Raises:
        PibBenchError: The folder is taken, the table has no counterexamples to learn from or to test on,
            training diverges, or the model, the data or an option is bad.
    """
    source = table_source(data, options)
    _require_settings(model, passes, train_rows, learning_rate, seed)
    if options["lora"]:
        require_peft()
    outputs = source.outputs(model)
    folder = free_folder(outputs.claim(output) if str(output) else output, overwrite)
    table_path = new_row_file(outputs, balanced_table, "balanced_table")
    predictions_path = new_row_file(outputs, predictions, "predictions")
    chosen_device = choose_device(options["device"])
    chosen_precision = choose_precision(options["precision"], model_name(model), chosen_device)
    own = load_own(source, every_class=True)
    names = _class_names(own)
    folds = _folds(own, train_rows, seed)
    classes, numbers = list(names.values()), {label: number for number, label in enumerate(names)}

    spec = model_spec(model, options)
    _log.info("Loading %s...", spec.name)
    with _training(spec.name, chosen_device):
        classifier = TrainableClassifier(spec, chosen_device, names, seed)
        if (options["precision"], chosen_precision) == (
            "auto",
            "bfloat16",
        ) and not classifier.suits_bfloat16():
            chosen_precision = "float32"
        _log.info("Training in %s.", arithmetic_name(chosen_precision, chosen_device))
        notes = [*own.notes, *logged([*classifier.notes, *_notes(own, folds, classifier)])]
        settings = FixSettings(
            passes=passes,
            learning_rate=learning_rate,
            batch_size=BATCH_SIZE,
            seed=seed,
            max_tokens=classifier.max_tokens,
            lora=options["lora"],
            random_init=options["random_init"],
            precision=chosen_precision,
        )
        trained = train_methods(classifier, folds, numbers, settings)
        test = folds["test"]
        shares = overall_shares(test, test if own.given_splits else own.placed)
        sizes = {fold: Counter(row.partition for row in rows) for fold, rows in folds.items()}
        result = Fix(
            model=spec.name,
            revision=classifier.revision,
            classes=classes,
            labels=own.labels,
            settings=settings,
            rows={fold: {part: sizes[fold][part] for part in PARTITIONS} for fold in FOLDS},
            shares=shares,
            methods=score_methods(trained.marks, folds["validation"], test, shares),
            chosen=trained.chosen,
            **told(notes)._asdict(),
        )
        with writing_folder(folder, overwrite) as scratch:
            classifier.save(scratch)
            # From the longest row to the shortest, so that a cut one is among them.
            by_length = sorted(range(len(test)), key=lambda number: -len(test[number].text))
            some = by_length[:: math.ceil(len(test) / _RELOADED_ROWS)]
            texts, logits = [test[n].row.texts for n in some], trained.test_logits[trained.chosen][some]
            require_same_scores(scratch, texts, logits, classes, options["trust_remote_code"])
            write_text(scratch / RESULT_FILE, result.model_dump_json(indent=2) + "\n")

    printer = Printer(options["quiet"])
    printer.show(fix_report(result))
    if table_path:
        write_rows(table_path, [record_of(row, own) for row in rebalanced(folds["train"], len(names), seed)])
    if predictions_path:
        write_rows(predictions_path, _predicted(own, test, trained, classes), as_data=False)
    printer.wrote(folder, table_path, predictions_path)
    printer.line(usage(folder, pairs=options["pair_column"] is not None))
    return result


def _require_settings(model: object, passes: int, train_rows: int | None, rate: float, seed: int) -> None:
    if model_name(model) == LSTM_NAME:
        raise PibBenchError(
            f"The model {LSTM_NAME} cannot be saved for Transformers to load. Name a Transformers model."
        )
    require_positive(passes, "passes")
    require_positive(train_rows, "training rows")
    if not 0 < rate < math.inf:
        raise PibBenchError(f"{option('learning_rate')} is a number above 0, such as 5e-5, not {rate}.")
    if not 0 <= seed < _SEEDS:
        raise PibBenchError(f"{option('seed')} is from 0 to {_SEEDS - 1}, not {seed}.")


def _class_names(own: OwnRows) -> dict[str, str]:
    """Name the labels in the order of the model's outputs, in which numbered classes keep their order."""
    if several := next(filter(label_items, own.names), None):
        raise PibBenchError(f"A classifier needs one label for each row, and a row has {several[:80]}.")
    if twice := [name for name, times in Counter(own.names.values()).items() if times > 1]:
        raise PibBenchError(f"Two classes are named {twice[0][:40]!r}. Give each a name of its own.")
    order = sorted(own.names, key=lambda label: (len(label) if label.isdecimal() else math.inf, label))
    return {label: own.names[label] for label in order}


def _folds(own: OwnRows, train_rows: int | None, seed: int) -> Folds:
    own.require_enough()
    folds: Folds = {fold: [row for row in own.placed if row.fold == fold] for fold in FOLDS}
    if not any(row.partition in COUNTERPARTS for row in (*folds["train"], *folds["validation"])):
        raise PibBenchError(
            "Only test rows go against the shortcut, so there is nothing to learn its exceptions from. "
            f"Add rows that are {', or '.join(map(own.labels.meaning, COUNTERPARTS))}."
        )
    least = len({row.row.label for row in folds["train"]}) + len(PARTITIONS)
    if train_rows is not None and train_rows < least:
        raise PibBenchError(f"To keep every class and partition, {option('train_rows')} is {least} or more.")
    return folds | {"train": capped(folds["train"], train_rows, seed)}


def _notes(own: OwnRows, folds: Folds, classifier: TrainableClassifier) -> Iterator[Note]:
    """Refuse a model that would give wrong figures on this table, and say what else bears on them."""
    if classifier.may_know_rows and not own.given_splits:
        raise PibBenchError(
            f"{classifier.spec.name} may have been trained for these labels, and on the very rows that would "
            f"test it. Name rows that it has not seen, with {option('test_data')} or "
            f"{option('split_column')}."
        )
    added = classifier.tokenizer.num_special_tokens_to_add
    if own.source.text_columns == 2 and added(pair=True) <= added(pair=False):
        raise PibBenchError(
            f"The tokenizer of {classifier.spec.name} puts nothing between the two texts of a pair. "
            "Join them in one column, with a sign of your own between them."
        )
    if unseen := sorted(own.names.keys() - {placed.row.label for placed in folds["train"]}):
        message = (
            f"No row of your training split has {count(len(unseen), 'label')}, such as "
            f"{own.names[unseen[0]][:40]!r}. The model keeps an output for each, but cannot learn it."
        )
        yield TableWarning(kind="labels", message=message)
    if cut := classifier.count_too_long([placed.row.texts for rows in folds.values() for placed in rows]):
        message = f"Cut {count(cut, 'row')} to {classifier.max_tokens} tokens, as truncation=True does."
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
            f"{name} gave scores that are not numbers. Try a lower {option('learning_rate')}."
        ) from error
    except (RuntimeError, IndexError, ValueError, TypeError, AttributeError) as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise PibBenchError(
                f"The {device.type} has too little free memory to train {name}. "
                f"Try {option('lora', True)}, or a smaller model."
            ) from error
        raise PibBenchError(f"{name} cannot be trained as a classifier: {summarize(error)}") from error


def _predicted(
    own: OwnRows, test: list[PlacedRow], trained: Trained, classes: list[str]
) -> list[dict[str, object]]:
    outputs = {method: logits.argmax(dim=1).tolist() for method, logits in trained.test_logits.items()}
    return [
        record_of(test[number], own)
        | {"prediction": classes[outputs[trained.chosen][number]]}
        | {method: classes[found[number]] for method, found in outputs.items()}
        for number in sorted(range(len(test)), key=lambda number: test[number].row.place)
    ]
