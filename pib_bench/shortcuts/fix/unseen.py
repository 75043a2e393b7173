"""Prevent leakage when `fix` starts from a classifier that may already be fine-tuned on the user's table."""

from dataclasses import replace

from pib_bench._util.formatting import pluralize
from pib_bench.data.folds import PlacedRow, validated_on_test_rows
from pib_bench.data.held_out import RELATED
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning, log_table_warnings
from pib_bench.shortcuts.fix.rows import capped
from pib_bench.shortcuts.fix.table import FixTable, by_fold

_LEAST_VALIDATION_ROWS = 10


def unseen_by(model: str, table: FixTable, train_rows: int | None, seed: int) -> FixTable:
    """Restrict the validation, test and challenge rows to those that a trained model should not have seen.

    It assumes that the model was trained on the user's training split alone, and drops the rows that are
    related to that. If the user gave no validation split, about half of their test split is used for
    validation.

    Args:
        model: The model's name, for messages.
        table: The table.
        train_rows: The maximum size of the training split, if any.
        seed: Seeds the sample that `train_rows` takes.

    Raises:
        PibBenchError: The user gave no test split, or too few unseen rows are left.
    """
    own = table.own
    if not own.given_splits:
        raise PibBenchError(
            f"{model} may have been trained for these labels, and on the very rows that would test it. "
            f"Name rows that it has not seen, with {option_name('test_data')} or "
            f"{option_name('split_column')}."
        )
    placed, notes = _without_known_rows(model, table)
    if not table.given_validation:
        staying = {row.group for row in placed if row.row.place in table.challenged}
        placed = validated_on_test_rows(placed, staying)
    folds = by_fold(placed)
    validated, tested = len(folds["validation"]), len(folds["test"])
    advice = f"put all rows in one table, and name unseen validation rows with {option_name('split_column')}"
    if not table.given_validation:
        if validated < _LEAST_VALIDATION_ROWS:
            raise PibBenchError(
                f"{model} may know your training rows, and under {_LEAST_VALIDATION_ROWS} test rows can be "
                f"spared to validate on. Add test rows that go with no challenge set, or {advice}."
            )
        notes.append(
            f"Your model may know its training rows, so {validated:,} of your test rows serve for "
            f"validation, and the figures are from the other {tested:,}. To test on all of them, {advice}."
        )
    folds["train"] = capped(folds["train"], train_rows, seed)
    own = replace(own, placed=placed, notes=[*own.notes, *log_table_warnings(notes)])
    return replace(table, own=own, folds=folds, challenges=table.challenges.without(table.like_training))


def _without_known_rows(model: str, table: FixTable) -> tuple[list[PlacedRow], list[Note]]:
    """Drop the held-out rows that are related to a training row, and return the rest with any warning.

    Dropping the training row instead would not help, since the model has already been trained on it.
    """
    held = ("test", "validation") if table.given_validation else ("test",)
    kept = [
        row for row in table.own.placed if not (row.fold in held and row.row.place in table.like_training)
    ]
    reason = RELATED.format("training")
    if not any(row.fold == "test" for row in kept):
        raise PibBenchError(f"Each test row has {reason}, which {model} may know. Split the table by group.")
    lost = len(table.own.placed) - len(kept)
    message = f"Left out {pluralize(lost, 'held-out row')} with {reason}, since your model may know those."
    return kept, [TableWarning(kind="splits", message=message)] if lost else []
