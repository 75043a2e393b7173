"""Read *anchors*: the errors that `check` measured for a classifier that was fine-tuned on a user's table."""

import math
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from pib_bench._util.files import StrPath, read_text, user_path
from pib_bench.data.labels import loose_key
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.vocabulary import Vocabulary
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.partitions import Partition
from pib_bench.results.user_table import COUNTERPARTS, PartitionAccuracy
from pib_bench.stats.group_accuracy import may_be_guessing


class Anchor(NamedTuple):
    """The error from which a forecast starts: that on one kind of counterexample, for the table as it is.

    Attributes:
        error: The error, which usually comes from `check`.
        rows: The effective number of test rows behind it. Infinity adds no sampling error to the forecast.
        guessing: Whether the checked classifier predicts mostly one label instead of having learned the
            task. None if the check cannot tell.
    """

    error: float
    rows: float = math.inf
    guessing: bool | None = None


class _CheckedShortcut(BaseModel):
    """The fields that a `check` of one shortcut has in common with each finding of a `check` of several."""

    label: str
    labels: list[str] = []
    shortcut: dict[str, object] | None = None
    partitions: dict[Partition, PartitionAccuracy]
    keywords: dict[str, object] = {}


class _CheckOfOne(_CheckedShortcut):
    """The part that is read of a `check` of one shortcut."""

    vocabulary: Vocabulary | None = None

    @property
    def findings(self) -> list[_CheckedShortcut]:
        return [self]


class _CheckFindings(BaseModel):
    """The part that is read of a `check` that searched for shortcuts, or tested several."""

    findings: list[_CheckedShortcut]
    vocabulary: Vocabulary | None = None


_CHECK_RESULTS: TypeAdapter[_CheckFindings | _CheckOfOne] = TypeAdapter(_CheckFindings | _CheckOfOne)


def read_anchors(check_result: StrPath | BaseModel, table: OwnRows) -> dict[Partition, Anchor]:
    """Read the measured error on each kind of counterexample from a result of `check`, or its JSON file.

    Raises:
        PibBenchError: It is not a result of `check`, or it tested another table, shortcut or label.
    """
    result = _read_check(check_result)
    for checked in result.findings:
        if not _is_same_shortcut(checked, table):
            continue
        _require_same_source(result.vocabulary, table)
        guessing = _is_guessing(checked.partitions)
        anchors = {}
        for kind in COUNTERPARTS:
            measured = checked.partitions.get(kind)
            if measured and measured.accuracy is not None:
                anchors[kind] = Anchor(
                    1 - measured.accuracy, measured.effective_rows or measured.rows, guessing
                )
        return anchors
    raise PibBenchError(
        f"The check in {option_name('anchor')} did not test this shortcut with the label "
        f"{table.labels.quoted(True)}. Give `check` the same options."
    )


def _read_check(check_result: StrPath | BaseModel) -> _CheckFindings | _CheckOfOne:
    try:
        if isinstance(check_result, BaseModel):
            text = check_result.model_dump_json()
        else:
            text = read_text(user_path(check_result))
        return _CHECK_RESULTS.validate_json(text)
    except (ValidationError, TypeError) as error:
        raise PibBenchError(
            f"{option_name('anchor')} takes the result of `check`, or its JSON file."
        ) from error


def _require_same_source(checked: Vocabulary | None, table: OwnRows) -> None:
    """Raise `PibBenchError` if the checked rows use other words than the table does.

    A check is made on held-out rows, which the table need not contain, so the rows themselves cannot be
    compared. Results of earlier releases have no vocabulary.
    """
    rows = table.table.rows
    samples = [rows, [row for row in rows if row.split == "test"]]
    if checked and all(checked.differs_from(Vocabulary.of(sample)) for sample in samples if sample):
        raise PibBenchError(
            f"The check in {option_name('anchor')} was made on other texts than those of "
            f"{table.table.origin}: their common words differ. Run `check` on held-out rows of this table."
        )


def _is_same_shortcut(checked: _CheckedShortcut, table: OwnRows) -> bool:
    """Return whether `check` was given the same shortcut options and positive label as the table.

    Shortcut functions are not compared, and a result that records no shortcut passes on its label alone.
    """
    classes = (checked.shortcut or {}).get("classes", checked.labels) or [checked.label]
    if not isinstance(classes, list):
        return False
    checked_labels = [loose_key(str(name)) for name in classes]
    if checked_labels != [loose_key(table.labels.positive)]:
        return False
    if not checked.keywords and not checked.shortcut:
        # A result of an earlier release does not record its shortcut.
        return True
    return _comparable_shortcut_options(checked.keywords) == _comparable_shortcut_options(
        table.source.given()
    )


def _comparable_shortcut_options(keywords: dict[str, object]) -> dict[str, object]:
    """Keep the `spurious_*` options, except for a function, which a JSON file cannot record."""
    return {
        name: value
        for name, value in keywords.items()
        if name.startswith("spurious_") and not callable(value)
    }


def _is_guessing(partitions: dict[Partition, PartitionAccuracy]) -> bool | None:
    """Decide whether a checked classifier has failed to learn the task, from the rows that fit the shortcut.

    Returns:
        False if it clearly beats chance on those rows. True if it is clearly under 50% accurate for one label
        and clearly over 50% for the other. Otherwise None, since few rows or many classes could be the cause.
    """
    if not may_be_guessing(partitions):
        return False
    intervals = [
        measured.interval
        for partition, measured in partitions.items()
        if partition in COUNTERPARTS.values() and measured.interval
    ]
    if any(high < 0.5 for _, high in intervals) and any(low > 0.5 for low, _ in intervals):
        return True
    return None
