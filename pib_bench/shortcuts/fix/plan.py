"""Plan a call of `fix`: which methods it trains, how long that will take, and its checkpoints' cache key."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from typing import cast

from pib_bench._util.hashing import digest
from pib_bench.data.source import as_list
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, StoredNotes, TableWarning
from pib_bench.results.partitions import PARTITIONS
from pib_bench.shortcuts.fix.model import TrainableClassifier
from pib_bench.shortcuts.fix.result import (
    DEFAULT_METHODS,
    METHODS,
    TRAINED,
    FixPlan,
    FixSettings,
    Method,
    Reduce,
)
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.shortcuts.fix.table import FixTable
from pib_bench.shortcuts.fix.training import seconds_per_row

# Raise this with any change that alters training, so that no earlier checkpoint is resumed.
_METHOD_VERSION = 1
_LIKELY_ROUNDS = (3, 10)
_SCORING_COST = 1 / 3
# Factors for the low and high estimate. The timing omits the optimiser, and the machine's load varies.
_SPEED_DOUBT = (0.7, 1.5)


def asked_methods(given: str | Sequence[str] | None, shortcuts: int) -> list[Method]:
    """Parse and validate the option `methods`, given the number of shortcuts.

    The list is empty if the user named no method.
    """
    names = [name.strip().replace("-", "_") for item in as_list(given) for name in str(item).split(",")]
    if unknown := [name for name in names if name not in METHODS]:
        raise PibBenchError(
            f"Unknown method {unknown[0][:40]!r}. Use {', '.join(METHODS[:-1])} or {METHODS[-1]}."
        )
    if shortcuts > 1 and (single := [name for name in names if name in ("balanced", "last_layer")]):
        raise PibBenchError(
            f"The method {single[0]} takes one shortcut. With several, use offset, distill or edit."
        )
    return cast(list[Method], list(dict.fromkeys(names)))


def methods_for(
    table: FixTable, asked: list[Method], reduce: Reduce, has_own_model: bool
) -> tuple[list[Method], list[Note]]:
    """Return the methods to select among, and a warning if mitigation is skipped.

    They are those that the user `asked` for, or else the defaults. Distillation is among those if it is the
    likeliest to help: for the user's own classifier, or to close a gap in one kind of error. Without such a
    classifier, nothing is mitigated by default if the training rows do not teach any of the shortcuts.
    """
    if "last_layer" in asked and not table.held_out[0].has_counterexamples:
        raise PibBenchError("The method last_layer needs validation rows that go against the shortcut.")
    if asked:
        return asked, []
    if has_own_model or not all(link.is_weak for link in table.links):
        distills = has_own_model or reduce != "worst-group"
        return [*DEFAULT_METHODS, "distill"] if distills else list(DEFAULT_METHODS), []
    message = (
        "The shortcut goes with no label in the training rows, so they cannot teach it, and no mitigation "
        f"is tried. To try one all the same, name it with {option_name('methods')}."
    )
    return ["plain"], [TableWarning(kind="labels", message=message)]


def make_plan(
    classifier: TrainableClassifier,
    table: FixTable,
    settings: FixSettings,
    schedule: Schedule,
    wanted: list[Method],
    notes: StoredNotes,
) -> FixPlan:
    """Count the rows of each split and partition, and estimate the training time by timing a few batches."""
    folds, trained = table.folds, [method for method in TRAINED if method in ("plain", *wanted)]
    speed = seconds_per_row(classifier, settings, [placed.row.texts for placed in folds["train"]])
    held = len(folds["validation"]) + len(folds["test"]) + len(table.challenges.rows)
    train_rows, fine_tunings = len(folds["train"]), len(set(trained) - {"distill"})
    rows_per_round = fine_tunings * schedule.round_passes * train_rows + _SCORING_COST * len(
        folds["validation"]
    )
    other_rows = _SCORING_COST * held * (len(trained) + 1)
    if "distill" in trained:
        epochs = Schedule.for_distillation(settings.passes or None, schedule.pass_steps).falling
        other_rows += (epochs + _SCORING_COST) * train_rows
    low, high = (
        doubt * speed * ((schedule.rounds or rounds) * rows_per_round + other_rows)
        for rounds, doubt in zip(_LIKELY_ROUNDS, _SPEED_DOUBT, strict=True)
    )
    sizes = {fold: Counter(row.partition for row in rows) for fold, rows in folds.items()}
    return FixPlan(
        methods=wanted,
        trained=trained,
        rows={fold: {part: found[part] for part in PARTITIONS} for fold, found in sizes.items()},
        seconds=(low, high),
        **notes._asdict(),
    )


def training_key(classifier: TrainableClassifier, table: FixTable, settings: FixSettings) -> str:
    """Hash the model, rows, shortcuts and hyperparameters, as the cache key of the training checkpoints."""
    rows = [
        [
            (placed.row.texts, placed.row.label, placed.row.cues, placed.partition)
            for placed in table.folds[fold]
        ]
        for fold in ("train", "validation")
    ]
    shortcuts = table.own.source.shortcuts
    edits = [(shortcut.keywords.get("spurious_regex"), shortcut.column) for shortcut in shortcuts]
    how = settings.model_dump(exclude={"max_loss", "reduce"}), classifier.device.type, version("transformers")
    return digest([_METHOD_VERSION, classifier.hash, list(table.names), rows, edits, how])
