"""Train a classifier that does not lean on a shortcut, and save it."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from pib_bench._util.files import StrPath, write_text
from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench._util.terminal import Printer, count
from pib_bench.data.own.export import record_of
from pib_bench.data.own.folds import PlacedRow
from pib_bench.data.own.own_rows import OwnRows, load_own
from pib_bench.data.own.source import source_of
from pib_bench.data.own.values import label_items
from pib_bench.errors import PibBenchError, option, require_positive, summarize
from pib_bench.models.devices import choose_device, choose_precision
from pib_bench.models.loading import model_name, model_spec
from pib_bench.models.lora import require_peft
from pib_bench.models.memory import is_out_of_memory
from pib_bench.models.tuning import arithmetic_name, gains_by_bfloat16
from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.entry import LSTM_NAME
from pib_bench.schema.partitions import FOLDS, PARTITIONS, Fold
from pib_bench.shortcuts.fix_display import fix_report, usage
from pib_bench.shortcuts.fix_folder import RESULT_FILE, free_folder, require_same_scores, writing_folder
from pib_bench.shortcuts.fix_methods import Trained, train_methods
from pib_bench.shortcuts.fix_model import TrainableClassifier
from pib_bench.shortcuts.fix_result import Fix, FixSettings
from pib_bench.shortcuts.fix_rows import capped, rebalanced
from pib_bench.shortcuts.fix_scoring import overall_shares, score_methods
from pib_bench.shortcuts.fix_training import BATCH_SIZE
from pib_bench.training.learner import DivergedError

_log = logging.getLogger(__name__)
_RELOADED_ROWS = 16
_SEEDS = 2**32
Folds = dict[Fold, list[PlacedRow]]


def fix(
    model: Any,
    *,
    output: StrPath,
    tokenizer: Any = None,
    revision: str | None = None,
    overwrite: bool = False,
    balanced_table: StrPath | None = None,
    predictions: StrPath | None = None,
    passes: int = 3,
    learning_rate: float = 5e-5,
    seed: int = 1,
    train_rows: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    lora: bool = False,
    random_init: bool = False,
    trust_remote_code: bool = False,
    quiet: bool = False,
    data: Any,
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
) -> Fix:
    """Train a classifier in three ways, and save the one that does best where a shortcut misleads.

    The ways are `plain`, `balanced` partitions, and retraining the `last_layer` on balanced held-out rows.
    Validation rows choose among them, and test rows give the figures.

    Args:
        model: The model to start from: a Hub id, a local folder, or a Transformers model in memory,
            which is left as it is.
        output: The folder for the chosen model, which `transformers.pipeline` loads, and for `fix.json`.
        tokenizer: The tokenizer of a model in memory.
        revision: A branch, tag or commit of the model.
        overwrite: Write into a folder that is not empty. Its model is replaced, and its other files stay.
        balanced_table: Also write the training rows, repeated until balanced, to this CSV or JSONL file.
        predictions: Also write each test row with each method's prediction to this CSV or JSONL file.
        passes: Passes over the training rows.
        learning_rate: The learning rate at the first step. It falls to 0 in a line.
        seed: Seeds the new head, dropout and the order of rows. The folds do not depend on it.
        train_rows: Train on at most so many rows, drawn in proportion. By default, on all.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `auto`, `float32` or `bfloat16`, for training. The model is measured and saved in float32.
        lora: Train adapters in place of every weight. They are merged into the saved model.
        random_init: Use the architecture without its pretrained weights.
        trust_remote_code: Run code that comes with the model.
        quiet: Print no tables. Progress goes to the logger `pib_bench` either way.
        data: Your table: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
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

    Returns:
        Each method's accuracy on test rows, overall and in its worst partition, and which was chosen.

    Raises:
        PibBenchError: The folder is taken, the table has no counterexamples to learn from or to test on,
            training diverges, or the model, the data or an option is bad.
    """
    keywords = dict(locals())
    if (source := source_of(keywords)) is None:
        raise PibBenchError(f"Name your table with {option('data')}.")
    _require_options(keywords)
    folder = free_folder(output, overwrite, model)
    table_path, predictions_path = _row_files(balanced_table, predictions, folder)
    chosen_device = choose_device(device)
    chosen_precision = choose_precision(precision, model_name(model), chosen_device)
    own = load_own(source)
    names = _class_names(own)
    folds = _folds(own, train_rows, seed)
    classes, outputs = list(names.values()), {label: number for number, label in enumerate(names)}

    spec = model_spec(keywords)
    _log.info("Loading %s...", spec.name)
    with _training(spec.name, chosen_device):
        classifier = TrainableClassifier(spec, chosen_device, names, seed)
        if precision == "auto" and not gains_by_bfloat16(classifier.model, chosen_device):
            chosen_precision = "float32"
        _log.info("Training in %s.", arithmetic_name(chosen_precision, chosen_device))
        notes = [*own.notes, *classifier.notes, *_notes(own, folds, classifier)]
        settings = FixSettings(
            passes=passes,
            learning_rate=learning_rate,
            batch_size=BATCH_SIZE,
            seed=seed,
            max_tokens=classifier.max_tokens,
            lora=lora,
            random_init=random_init,
            precision=chosen_precision,
        )
        trained = train_methods(classifier, folds, outputs, settings)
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
            notes=notes,
        )
        with writing_folder(folder, overwrite) as scratch:
            classifier.save(scratch)
            # From the longest row to the shortest, so that a cut one is among them.
            by_length = sorted(range(len(test)), key=lambda number: -len(test[number].text))
            some = by_length[:: math.ceil(len(test) / _RELOADED_ROWS)]
            texts, logits = [test[n].row.texts for n in some], trained.test_logits[trained.chosen][some]
            require_same_scores(scratch, texts, logits, classes, trust_remote_code)
            write_text(scratch / RESULT_FILE, result.model_dump_json(indent=2) + "\n")

    printer = Printer(quiet)
    printer.show(fix_report(result))
    if table_path:
        write_rows(table_path, [record_of(row, own) for row in rebalanced(folds["train"], len(names), seed)])
    if predictions_path:
        write_rows(predictions_path, _predicted(own, test, trained, classes), as_data=False)
    printer.wrote(folder, table_path, predictions_path)
    printer.line(usage(folder, pairs=pair_column is not None))
    return result


def _require_options(keywords: Mapping[str, Any]) -> None:
    if model_name(keywords["model"]) == LSTM_NAME:
        raise PibBenchError(
            f"The model {LSTM_NAME} cannot be saved for Transformers to load. Name a Transformers model."
        )
    require_positive(keywords["passes"], "passes")
    require_positive(keywords["train_rows"], "training rows")
    if not 0 < (rate := keywords["learning_rate"]) < math.inf:
        raise PibBenchError(f"{option('learning_rate')} is a number above 0, such as 5e-5, not {rate}.")
    if not 0 <= (seed := keywords["seed"]) < _SEEDS:
        raise PibBenchError(f"{option('seed')} is from 0 to {_SEEDS - 1}, not {seed}.")
    if keywords["lora"]:
        require_peft()


def _row_files(table: StrPath | None, predictions: StrPath | None, folder: Path) -> list[Path | None]:
    paths = [None if name is None else new_row_file(name) for name in (table, predictions)]
    places = [path.resolve() for path in (*paths, folder) if path]
    if len(set(places)) < len(places):
        raise PibBenchError(
            f"Give {option('output')}, {option('balanced_table')} and {option('predictions')} "
            "different names."
        )
    return paths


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


def _notes(own: OwnRows, folds: Folds, classifier: TrainableClassifier) -> Iterator[str]:
    if unseen := sorted(own.names.keys() - {placed.row.label for placed in folds["train"]}):
        yield (
            f"Warning: No training row has {count(len(unseen), 'label')}, such as "
            f"{own.names[unseen[0]][:40]!r}. The model keeps an output for each, but cannot learn it."
        )
    if cut := classifier.count_too_long([placed.row.texts for rows in folds.values() for placed in rows]):
        yield (
            f"Warning: Cut {count(cut, 'row')} to {classifier.max_tokens} tokens. "
            "`pipeline` does the same only with truncation=True."
        )
    added = classifier.tokenizer.num_special_tokens_to_add
    if own.source.pair_column is not None and added(pair=True) <= added(pair=False):
        yield "Warning: This model's tokenizer puts nothing between the two texts of a pair."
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
