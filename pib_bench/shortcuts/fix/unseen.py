"""Prevent leakage when `fix` starts from a classifier that may already be fine-tuned on the user's table."""

from dataclasses import replace

from pib_bench.data.folds import validated_on_test_rows
from pib_bench.data.leakage import related_to
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import log_table_warnings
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
            f"{model} is a trained classifier, and may have seen the very rows that would test it. "
            f"Name rows that it has not seen, with {option_name('test_data')} or "
            f"{option_name('split_column')}."
        )
    # Leaving out the training row instead would not help, since the model has already been trained on it.
    known = [row for row in own.table.rows if row.split != "train" and row.place in table.like_training]
    unseen = own.table.without(known, related_to("training"))
    known_places = {row.place for row in known}
    placed = [one for one in own.placed if one.row.place not in known_places]
    if not any(one.fold == "test" for one in placed):
        raise PibBenchError(
            f"Each test row is one {related_to('training')}, which {model} may know. "
            "Split the table by group."
        )
    challenges = table.challenges.without_leakage()
    notes = [note for note in unseen.all_notes if note not in own.notes]
    log_table_warnings([*notes, *(note for note in challenges.notes if note not in table.challenges.notes)])

    has_validation = any(row.split == "validation" for row in unseen.rows)
    if not has_validation:
        related = table.challenges.related_places
        placed = validated_on_test_rows(placed, {one.group for one in placed if one.row.place in related})
    folds = by_fold(placed)
    validated, tested = len(folds["validation"]), len(folds["test"])
    advice = f"put all rows in one table, and name unseen validation rows with {option_name('split_column')}"
    if not has_validation:
        if validated < _LEAST_VALIDATION_ROWS:
            raise PibBenchError(
                f"{model} may know your training rows, and under {_LEAST_VALIDATION_ROWS} test rows can be "
                f"spared to validate on. Add test rows that go with no challenge set, or {advice}."
            )
        notes.append(
            f"Your model may know its training rows, so {validated:,} of your test rows serve for "
            f"validation, and the results are from the other {tested:,}. To test on all of them, {advice}."
        )
    folds["train"] = capped(folds["train"], train_rows, seed)
    own = replace(own, table=unseen, placed=placed, notes=[*own.notes, *notes])
    return replace(table, own=own, folds=folds, challenges=challenges)
