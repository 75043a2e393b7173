"""Read what `check` measured of a table's shortcut, for the forecast to start from."""

from pydantic import BaseModel, TypeAdapter, ValidationError

from pib_bench._util.files import StrPath, read_text, user_path
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.values import as_label, label_likeness
from pib_bench.errors import PibBenchError, option_name
from pib_bench.forecast.table_fit import Anchor
from pib_bench.results.accuracy import COUNTERPARTS, PartitionAccuracy
from pib_bench.results.partitions import Partition
from pib_bench.stats.gaps import may_be_guessing


class _Measured(BaseModel):
    """What a check of one shortcut shares with a finding."""

    label: str
    labels: list[str] = []
    shortcut: dict[str, object] | None = None
    partitions: dict[Partition, PartitionAccuracy]
    keywords: dict[str, object] = {}


class _Search(BaseModel):
    findings: list[_Measured]


def read_anchors(given: StrPath | BaseModel, own: OwnRows) -> dict[Partition, Anchor]:
    """Take the errors on counterexamples, from a check of this very shortcut and label."""
    try:
        text = given.model_dump_json() if isinstance(given, BaseModel) else read_text(user_path(given))
        found: _Search | _Measured = TypeAdapter(_Search | _Measured).validate_json(text)
    except (ValidationError, TypeError) as error:
        raise PibBenchError(
            f"{option_name('anchor')} takes the result of `check`, or its JSON file."
        ) from error
    wanted = _way(own.source.given()), [label_likeness(as_label(own.labels.positive))]
    for one in found.findings if isinstance(found, _Search) else [found]:
        classes = (one.shortcut or {}).get("classes", one.labels) or [one.label]
        labels = [label_likeness(as_label(name)) for name in classes] if isinstance(classes, list) else []
        # A check of an earlier release does not say what its shortcut was.
        if labels == wanted[1] and (_way(one.keywords) == wanted[0] or not (one.keywords or one.shortcut)):
            guessing = _guesses(one.partitions)
            return {
                kind: Anchor(1 - measured.accuracy, measured.effective_rows or measured.rows, guessing)
                for kind in COUNTERPARTS
                if (measured := one.partitions.get(kind)) and measured.accuracy is not None
            }
    raise PibBenchError(
        f"The check in {option_name('anchor')} did not test this shortcut with the label "
        f"{own.labels.quoted(True)}. Give `check` the same options."
    )


def _guesses(partitions: dict[Partition, PartitionAccuracy]) -> bool | None:
    """Say yes only if it leans to one label, since low accuracy may come from few rows or many classes."""
    if not may_be_guessing(partitions):
        return False
    ends = [
        one.interval for part, one in partitions.items() if part in COUNTERPARTS.values() and one.interval
    ]
    return (any(high < 0.5 for _, high in ends) and any(low > 0.5 for low, _ in ends)) or None


def _way(keywords: dict[str, object]) -> dict[str, object]:
    return {
        name: value
        for name, value in keywords.items()
        if name.startswith("spurious_") and not callable(value)
    }
