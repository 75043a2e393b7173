"""Match a classifier's labels to the labels of a user's table, and report how they were matched."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pib_bench._util.formatting import pluralize
from pib_bench.data.labels import Labels, Match, caseless, label_key, list_names
from pib_bench.data.multi_label import label_text
from pib_bench.data.table import Table
from pib_bench.data.values import as_truth
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning

_UNNAMED = re.compile(r"LABEL_(\d+)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
# A label that a model lacks may be a placeholder or a typo if it is on less than this fraction of the rows.
_RARE_SHARE = 0.1


class LabelMap(NamedTuple):
    """How a classifier's labels correspond to those of a table.

    Attributes:
        yours: The table's label for each of the classifier's labels, or None if the table has no such class.
        is_by_position: Whether the names differ, so that the match rests on the order of the classes.
        given: Whether the user supplied a mapping.
        notes: A message that states the match, followed by any warning.
    """

    yours: list[str | None]
    is_by_position: bool
    given: bool
    notes: list[Note]


def map_labels(
    theirs: Sequence[str], labels: Labels, given: Mapping[Any, Any] | None, of_model: bool
) -> LabelMap:
    """Match a classifier's labels to a table's: by the user's mapping, else by name, else by class number.

    Args:
        theirs: A model's labels in the order of its outputs, or the distinct values in a column of
            predictions.
        labels: The table's classes.
        given: The user's option `label_map`.
        of_model: Whether `theirs` come from a model, and not from a column.

    Raises:
        PibBenchError: The labels cannot be matched unambiguously, or `given` is invalid.
    """
    owner, yours = "the model's labels" if of_model else "the predictions", labels.names
    numbers = [str(index) if of_model else _number_in(name, labels) for index, name in enumerate(theirs)]
    by_name = _match_names(theirs, labels)
    if not given and not of_model and labels.is_declared and set(numbers) <= yours.keys():
        _require_one_reading(theirs, by_name, labels)
    matched: dict[int, str | None] = {**by_name, **_given(theirs, labels, given or {}, of_model, owner)}

    unmatched = [name for index, name in enumerate(theirs) if index not in matched]
    # An unmatched number among predictions is more likely a score, or a 1-based index, than an extra class.
    may_be_classes = of_model or not any(map(_NUMBER.fullmatch, unmatched))
    is_settled = not unmatched or (may_be_classes and set(yours.values()) <= set(matched.values()))
    by_number = not (given or is_settled) and _numbers_fit(theirs, numbers, yours, by_name, of_model)
    if by_number:
        matched = {index: yours.get(number) for index, number in enumerate(numbers)}
    elif not is_settled:
        target = next((name for name in yours.values() if name not in matched.values()), "")
        example = f"{unmatched[0]}={target}" if ON_COMMAND_LINE.get() else {unmatched[0]: target}
        raise PibBenchError(
            f"Cannot tell which of your labels ({list_names(yours.values())}) {owner} ({list_names(theirs)}) "
            f"stand for. Say it for each, in the form {option_name('label_map', example)}."
        )

    result = [matched.get(index) for index in range(len(theirs))]
    how = "by number, since the names differ" if by_number else "by name"
    pairs = [f"{one!r} is {other!r}" for one, other in zip(theirs, result, strict=True) if other is not None]
    notes: list[Note] = [
        f"Matched {owner} to yours {'as you gave them' if given else how}: {list_names(pairs, quote=False)}."
    ]
    extra = [name for name, label in zip(theirs, result, strict=True) if label is None]
    if extra:
        message = f"No row has the label {list_names(extra)}, so such a prediction is always wrong."
        notes.append(TableWarning(kind="labels", message=message))
    return LabelMap(result, by_number, bool(given), notes)


def require_known_labels(
    model: str, theirs: Sequence[str], table: Table, given: Mapping[Any, Any] | None
) -> None:
    """Refuse a rare label that a model lacks, if it has most others. It may be a placeholder or a typo."""
    labels, counts = table.labels, table.label_counts
    if labels.is_exact or labels.is_declared:
        return
    classes = labels.only(counts)
    known = {
        *_match_names(theirs, classes).values(),
        *_given(theirs, classes, given or {}, True, model).values(),
    }
    if not known and len(counts) > len(theirs) and all(map(_UNNAMED.fullmatch, theirs)):
        known = {labels.names.get(str(index)) for index in range(len(theirs))}
    lacking = [key for key in counts if labels.name(key) not in known]
    are_rare = all(counts[key] < _RARE_SHARE * len(table.rows) for key in lacking)
    # A model that shares few of the labels was trained for another task.
    shares_most = len(counts) - len(lacking) >= max(2, len(lacking))
    if lacking and are_rare and shares_most:
        name, places = labels.name(lacking[0]), [row.place for row in table.rows if row.label == lacking[0]]
        raise PibBenchError(
            f"{model} has no class for the label {name[:40]!r}, on {pluralize(len(places), 'row')} "
            f"{table.such_as(places)}. If those rows have no label, pass {option_name('unlabelled', name)}. "
            f"If it is a class, pass {option_name('exact_labels', True)}. If the model has another name for "
            f"it, give that with {option_name('label_map')}."
        )


def _match_names(theirs: Sequence[str], labels: Labels) -> dict[int, str]:
    """Map the index of each of a classifier's labels to the table's class of that name, where there is one.

    Of two that differ in more than case, as `0117` and `117` do, only the closer one stands for a class.
    """
    matches = {index: labels.match(name) or _match_list(name, labels) for index, name in enumerate(theirs)}
    found: dict[int, Match] = {index: match for index, match in matches.items() if match}
    spellings: dict[str, dict[str, int]] = {}
    for index, match in found.items():
        spellings.setdefault(match.key, {})[caseless(theirs[index])] = match.distance
    names = {}
    for index, match in found.items():
        rivals = [
            distance for name, distance in spellings[match.key].items() if name != caseless(theirs[index])
        ]
        if all(match.distance < distance for distance in rivals):
            names[index] = labels.name(match.key)
    return names


def _match_list(name: str, labels: Labels) -> Match | None:
    """Match a prediction that is written as a list of one class, or as a one-hot vector, as labels may be."""
    key = labels.find(name) if name.startswith(("[", "(", "{")) and not labels.is_exact else None
    return None if key is None else Match(0, key)


def _require_one_reading(theirs: Sequence[str], by_name: Mapping[int, str], labels: Labels) -> None:
    """Raise `PibBenchError` if a prediction is both the name of one class and the number of another."""
    for index, name in by_name.items():
        by_number = labels.names.get(label_key(theirs[index]), name)
        if by_number != name:
            raise PibBenchError(
                f"The prediction {theirs[index]!r} may be the class of that name, or the class with that "
                f"number, which is {by_number!r}. Name the class of each prediction with "
                f"{option_name('label_map')}."
            )


def _number_in(name: str, labels: Labels) -> str:
    """Return the number in a default label such as `LABEL_3`, or the number of a declared class."""
    unnamed = _UNNAMED.fullmatch(name)
    if unnamed:
        return unnamed[1]
    return label_key(name) if labels.is_declared else ""


def _numbers_fit(
    theirs: Sequence[str],
    numbers: list[str],
    yours: Mapping[str, str],
    by_name: dict[int, str],
    of_model: bool,
) -> bool:
    """Return whether the classifier's labels can safely be matched to the table's by class number.

    Both must number their classes from 0, and no match by name may contradict that. With two classes, neither
    may their yes/no meanings.
    """
    if of_model:
        same = {numbers[0], numbers[-1]} <= yours.keys() <= set(numbers)
    else:
        same = "0" in yours and set(numbers) <= yours.keys()
    if not same or any(yours.get(numbers[index]) != name for index, name in by_name.items()):
        return False
    truths = [
        {as_truth(name), as_truth(yours.get(number, ""))}
        for name, number in zip(theirs, numbers, strict=True)
    ]
    return len(yours) > 2 or {True, False} not in truths


def _given(
    theirs: Sequence[str], labels: Labels, given: Mapping[Any, Any], of_model: bool, owner: str
) -> dict[int, str | None]:
    """Validate the user's `label_map`, and map each index of `theirs` that it names to a table label."""
    if not isinstance(given, Mapping):
        raise PibBenchError(f"{option_name('label_map')} is a dict, not a {type(given).__name__}.")
    targets = {label_text(source): label_text(target) for source, target in given.items()}
    sources = _match_names(theirs, Labels({source: source for source in targets}, is_exact=labels.is_exact))
    for source in [source for source in targets if of_model and source not in sources.values()]:
        # A model's label may be given by its number. A column need not hold every label.
        if not (source.isdecimal() and int(source) < len(theirs)):
            raise PibBenchError(
                f"{option_name('label_map')} names {source!r}, but {owner} are {list_names(theirs)}."
            )
        if int(source) in sources:
            raise PibBenchError(f"{option_name('label_map')} names {source!r} twice.")
        sources[int(source)] = source
    names: dict[str, str | None] = {"": None}
    for target in filter(None, targets.values()):
        key = labels.find(target)
        if key is None:
            raise PibBenchError(
                f"{option_name('label_map')} names {target!r}, but your labels are "
                f"{list_names(labels.names.values())}."
            )
        names[target] = labels.name(key)
    return {index: names[targets[source]] for index, source in sources.items()}
