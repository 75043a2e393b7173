"""Run `fix`: load a model and a table, train with the planned methods, and save the selected model.

`prepare_fix` does the loading and planning, and yields a `FixJob` whose methods train and save.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

import torch
from torch import Tensor

from pib_bench._util.files import user_path, write_text
from pib_bench._util.formatting import pluralize
from pib_bench.config import FixOptions
from pib_bench.data.positive_label import ShortcutLabels
from pib_bench.data.source import Source
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.devices import choose_device, choose_precision, without_tf32
from pib_bench.models.fast_layers import arithmetic_name
from pib_bench.models.loading import model_name, resolve_model_spec
from pib_bench.models.memory import is_out_of_memory
from pib_bench.results.notes import Note, TableWarning, log_table_warnings, to_stored_notes
from pib_bench.results.user_table import LabelNames
from pib_bench.shortcuts.classifier import Texts
from pib_bench.shortcuts.fix.checkpoints import Checkpoints
from pib_bench.shortcuts.fix.folder import require_same_scores, scratch_folder, writing_folder
from pib_bench.shortcuts.fix.methods import Methods, Trained
from pib_bench.shortcuts.fix.model import TrainableClassifier
from pib_bench.shortcuts.fix.plan import make_plan, methods_for, training_key
from pib_bench.shortcuts.fix.result import (
    MITIGATIONS,
    RESULT_FILE,
    TRAINED,
    Fix,
    FixPlan,
    FixSettings,
    Method,
    Reduce,
)
from pib_bench.shortcuts.fix.rows import rebalanced
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.shortcuts.fix.summary import FOREIGN_CLASS, Summary
from pib_bench.shortcuts.fix.table import FixTable, load_fix_table
from pib_bench.shortcuts.fix.training import BATCH_SIZE
from pib_bench.shortcuts.fix.unseen import unseen_by
from pib_bench.shortcuts.label_map import require_known_labels
from pib_bench.training.learner import DivergedError, preserve_random_state

_log = logging.getLogger(__name__)
# How many rows verify the saved model, and how many the trial before training.
_RELOADED_ROWS = 16
_TRIAL_ROWS = 4


class FixOutcome(NamedTuple):
    """What `FixJob.train` computes.

    Attributes:
        result: The result that `fix` returns.
        trained: Each method's predictions, and which method was chosen.
        checkpoints: The cached training states, which are deleted once the model is saved.
    """

    result: Fix
    trained: Trained
    checkpoints: Checkpoints


@dataclass(frozen=True)
class FixJob:
    """A loaded model and table, ready to train. Call `train` and `save` inside `prepare_fix`'s context.

    Attributes:
        classifier: The model, with one output for each of the user's classes.
        table: The user's rows in their train, validation and test splits.
        settings: The hyperparameters.
        schedule: The learning rate schedule and the state of early stopping.
        plan: The methods to train, the sizes of the splits and the estimated time.
    """

    classifier: TrainableClassifier
    table: FixTable
    settings: FixSettings
    schedule: Schedule
    plan: FixPlan

    @property
    def labels(self) -> ShortcutLabels:
        """The labels that the first shortcut predicts."""
        return self.table.links[0].names

    @property
    def arithmetic(self) -> str:
        """The name of the precision and kernels that training uses, for a message."""
        return arithmetic_name(self.settings.precision, self.classifier.device)

    def train(self) -> FixOutcome:
        """Train and evaluate the planned methods, and leave the classifier with the chosen one's weights."""
        checkpoints = Checkpoints(training_key(self.classifier, self.table, self.settings))
        methods = Methods(
            self.classifier, self.table, self.settings, self.schedule, checkpoints, self.plan.methods
        )
        trained = methods.train()
        # With early stopping, the number of epochs is known only now.
        epochs = (self.schedule.rounds or 0) * self.schedule.round_passes
        result = Fix(
            model=self.classifier.spec.name,
            revision=self.classifier.revision,
            classes=self.classifier.labels,
            labels=LabelNames(**self.labels.model_dump(include={"positive", "negative"})),
            shortcuts=[link.names for link in self.table.links],
            settings=self.settings.model_copy(update={"passes": epochs}),
            rows=self.plan.rows,
            methods_asked=self.plan.methods,
            notes=self.plan.notes,
            warnings=self.plan.warnings,
            **Summary(self.table, trained, self.settings.max_loss).fields(),
        )
        _warn_of_unproven_bound(result)
        return FixOutcome(result, trained, checkpoints)

    def save(self, outcome: FixOutcome, folder: Path, overwrite: bool) -> None:
        """Save the model and `fix.json` in a folder, and delete the cached training states.

        The saved copy is first loaded with `transformers.pipeline`, and is kept only if it reproduces the
        probabilities that were measured on some test rows.
        """
        test, result = self.table.folds["test"], outcome.result
        with writing_folder(folder, overwrite) as scratch:
            texts = [placed.row.texts for placed in test]
            sample = _sample_by_length(texts, _RELOADED_ROWS)
            sample_texts = [texts[index] for index in sample]
            _save_and_verify(self.classifier, scratch, sample_texts, outcome.trained.test_logits[sample])
            write_text(scratch / RESULT_FILE, result.model_dump_json(indent=2) + "\n")
        outcome.checkpoints.clear(TRAINED)

    def balanced_records(self) -> list[dict[str, object]]:
        """Return the training rows, oversampled until the groups are balanced, as records to export."""
        rows = rebalanced(self.table.folds["train"], len(self.table.names), self.settings.seed)
        return [self.table.own.record_of(row) for row in rows]

    def prediction_records(self, outcome: FixOutcome) -> list[dict[str, object]]:
        """Return each test row with every method's prediction, in the table's order, as records to export."""
        test, answers = self.table.folds["test"], outcome.trained.answers
        classes = [*self.table.names.values(), FOREIGN_CLASS]
        return [
            self.table.own.record_of(test[number])
            | {"prediction": classes[answers[outcome.trained.chosen].test[number]]}
            | {method: classes[outputs.test[number]] for method, outputs in answers.items()}
            for number in sorted(range(len(test)), key=lambda number: test[number].row.place)
        ]


@contextmanager
def prepare_fix(
    model: object, source: Source, methods: list[Method], options: FixOptions
) -> Iterator[FixJob]:
    """Load the table and the model, check that the model can be saved, and plan the training.

    Inside the context, an error that the model raises becomes a `PibBenchError`. On leaving the context,
    torch's random state is restored.

    Args:
        model: The model to start from.
        source: The table, the options for reading it, and the shortcuts to mitigate.
        methods: The methods that the user asked for, or an empty list for the default ones.
        options: The options of `fix`, already validated.
    """
    passes, seed, train_rows = options["passes"], options["seed"], options["train_rows"]
    device = choose_device(options["device"])
    precision = choose_precision(options["precision"], model_name(model), device)
    table = load_fix_table(source, options, methods)
    reduce = cast(Reduce, options["reduce"])
    spec = resolve_model_spec(model, options)

    _log.info("Loading %s...", spec.name)
    with _training(spec.name, device):
        classifier = TrainableClassifier(spec, device, table.classes, seed, options["label_map"], model)
        if classifier.may_know_rows:
            require_known_labels(spec.name, classifier.original_labels, table.own.table, options["label_map"])
            table = unseen_by(spec.name, table, train_rows, seed)
        candidates, method_notes = methods_for(table, methods, reduce, bool(classifier.original_head))
        steps_per_epoch = math.ceil(len(table.folds["train"]) / BATCH_SIZE)
        schedule = Schedule.of(passes, steps_per_epoch, bool(table.folds["validation"]))
        if (options["precision"], precision) == ("auto", "bfloat16") and not classifier.suits_bfloat16():
            precision = "float32"
        new_notes = [*classifier.notes, *_notes(table, classifier), *method_notes]
        notes = to_stored_notes([*table.own.notes, *table.challenges.notes, *log_table_warnings(new_notes)])
        settings = FixSettings(
            passes=passes or 0,
            learning_rate=options["learning_rate"],
            batch_size=BATCH_SIZE,
            seed=seed,
            max_tokens=classifier.max_tokens,
            lora=options["lora"],
            random_init=options["random_init"],
            precision=precision,
            max_loss=options["max_loss"],
            reduce=reduce,
        )
        if options["output"] and not options["dry_run"]:
            _try_saving(classifier, table, user_path(options["output"]))
        plan = make_plan(classifier, table, settings, schedule, candidates, notes)
        yield FixJob(classifier, table, settings, schedule, plan)


def _try_saving(classifier: TrainableClassifier, table: FixTable, folder: Path) -> None:
    """Save and reload the untrained model beside its output folder, so that a failure costs no training."""
    _log.info("Checking that the model can be saved...")
    texts = [placed.row.texts for placed in table.folds["train"]]
    sample = [texts[index] for index in _sample_by_length(texts, _TRIAL_ROWS)]
    with scratch_folder(folder) as scratch:
        _save_and_verify(classifier, scratch, sample, classifier.read(sample).logits)


def _save_and_verify(classifier: TrainableClassifier, folder: Path, rows: Texts, logits: Tensor) -> None:
    """Save the model, and raise `PibBenchError` unless `pipeline` gives the rows these logits from there."""
    classifier.save(folder)
    require_same_scores(folder, rows, logits, classifier.labels, classifier.spec.trust_remote_code)


def _sample_by_length(rows: Texts, count: int) -> list[int]:
    """Return the indices of at most `count` rows of all lengths. The first is the longest, for truncation."""
    by_length = sorted(range(len(rows)), key=lambda index: -sum(map(len, rows[index])))
    return by_length[:: math.ceil(len(rows) / count)]


def _warn_of_unproven_bound(result: Fix) -> None:
    """Add a warning to the result, and log it, if the saved model may cost more than `max_loss`."""
    saved, option = result.methods[result.chosen], option_name("max_loss")
    is_untested = result.chosen in MITIGATIONS and saved.validation_accuracy is None
    if (saved.loss_bound or 0) <= result.settings.max_loss and not is_untested:
        return
    message = (
        f"Every method that you named may cost more accuracy than {option} allows, so the cheapest was "
        f"saved. Add plain to {option_name('methods')} to keep to the bound."
    )
    if is_untested:
        message = f"There are no validation rows, so {option} was not applied."
    elif saved.is_allowed:
        message = (
            f"The saved model loses no validation row, but those rows are too few to prove {option}: a loss "
            f"of {100 * (saved.loss_bound or 0):.1f} points is not ruled out."
        )
    warning = TableWarning(kind="model", message=message)
    log_table_warnings([warning])
    result.notes.append(str(warning))
    result.warnings.append(warning)


def _notes(table: FixTable, classifier: TrainableClassifier) -> Iterator[Note]:
    """Yield notes on pairs without a separator, untrained labels, truncation and the weights of rows."""
    own, folds = table.own, table.folds
    added = classifier.tokenizer.num_special_tokens_to_add
    if len(own.table.source.text_columns) == 2 and added(pair=True) <= added(pair=False):
        message = (
            f"The tokenizer of {classifier.name} puts nothing between the two texts of a pair, so the model "
            "reads them as one. To keep them apart, end each first text with a sign of your own."
        )
        yield TableWarning(kind="model", message=message)
    unseen = sorted(table.names.keys() - {placed.row.label for placed in folds["train"]})
    if unseen:
        message = (
            f"No row of your training split has {pluralize(len(unseen), 'label')}, such as "
            f"{table.names[unseen[0]][:40]!r}. The model keeps an output for each, but cannot learn it."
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
    """Avoid TF32, restore torch's random state on exit, and turn model errors into `PibBenchError`."""
    try:
        with preserve_random_state(device), without_tf32(device):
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
