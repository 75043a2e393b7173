"""Match a classifier's labels to the labels of a user's table, and report how they were matched."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pib_bench.data.values import as_label, as_truth, label_likeness
from pib_bench.errors import ON_COMMAND_LINE, PibBenchError, option_name
from pib_bench.results.notes import Note, TableWarning

_UNNAMED = re.compile(r"LABEL_(\d+)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_SHOWN = 6


class LabelMap(NamedTuple):
    """How a classifier's labels correspond to those of a table.

    Attributes:
        yours: The table's label for each of the classifier's labels, or None if the table has no such class.
        by_number: Whether the match rests on class numbers and not on meaningful names, and so may be wrong.
        given: Whether the user supplied a mapping.
        notes: A message that states the match, followed by any warning.
    """

    yours: list[str | None]
    by_number: bool
    given: bool
    notes: list[Note]


def label_key(name: object) -> str:
    """Return a key that is equal for variant spellings of a label, such as `Not spam` and `not_spam`."""
    return label_likeness(as_label(name))


def map_labels(
    theirs: Sequence[str], yours: Mapping[str, str], given: Mapping[Any, Any] | None, of_model: bool
) -> LabelMap:
    """Match a classifier's labels to a table's: by the user's mapping, else by name, else by class number.

    Args:
        theirs: A model's labels in the order of its outputs, or the distinct values in a column of
            predictions.
        yours: The user's spelling of each normalised label in the table. For a dataset that declares its
            classes, the keys are class numbers.
        given: The user's option `label_map`.
        of_model: Whether `theirs` come from a model, and not from a column.

    Raises:
        PibBenchError: The labels cannot be matched unambiguously, or `given` is invalid.
    """
    owner = "the model's labels" if of_model else "the predictions"
    by_name = {label_key(name): name for name in yours.values()}
    numbers = [str(place) if of_model else _number_in(name) for place, name in enumerate(theirs)]
    named = {place: by_name[key] for place, name in enumerate(theirs) if (key := label_key(name)) in by_name}
    if not given and not of_model and set(numbers) <= yours.keys():
        _require_one_reading(theirs, named, yours)
    found: dict[int, str | None] = {**named, **_given(theirs, yours, given or {}, of_model, owner)}

    def is_settled() -> bool:
        rest = [name for place, name in enumerate(theirs) if place not in found]
        # An unmatched number among predictions is more likely a score, or a 1-based index, than an extra
        # class.
        may_be_classes = of_model or not any(_NUMBER.fullmatch(name) for name in rest)
        return not rest or (may_be_classes and set(yours.values()) <= set(found.values()))

    by_number = not given and not is_settled() and _numbers_fit(theirs, numbers, yours, named, of_model)
    if by_number:
        found = {place: yours.get(number) for place, number in enumerate(numbers)}
    elif not is_settled():
        first = next(name for place, name in enumerate(theirs) if place not in found)
        target = next((name for name in yours.values() if name not in found.values()), "")
        example = option_name("label_map", f"{first}={target}" if ON_COMMAND_LINE.get() else {first: target})
        raise PibBenchError(
            f"Cannot tell which of your labels ({listed(yours.values())}) {owner} ({listed(theirs)}) "
            f"stand for. Say it for each, in the form {example}."
        )
    result = [found.get(place) for place in range(len(theirs))]
    how = "as you gave them" if given else "by number, since the names differ" if by_number else "by name"
    pairs = [f"{one!r} is {other!r}" for one, other in zip(theirs, result, strict=True) if other is not None]
    notes: list[Note] = [f"Matched {owner} to yours {how}: {listed(pairs, quote=False)}."]
    if extra := [name for name, label in zip(theirs, result, strict=True) if label is None]:
        message = f"No row has the label {listed(extra)}, so such a prediction is always wrong."
        notes.append(TableWarning(kind="labels", message=message))
    return LabelMap(result, by_number or all(map(_NUMBER.fullmatch, theirs)), bool(given), notes)


def _require_one_reading(theirs: Sequence[str], named: Mapping[int, str], yours: Mapping[str, str]) -> None:
    """Raise `PibBenchError` if a prediction is both the name of one class and the number of another."""
    for place, name in named.items():
        if (numbered := yours.get(as_label(theirs[place]), name)) != name:
            raise PibBenchError(
                f"The prediction {theirs[place]!r} may be the class of that name, or the class with that "
                f"number, which is {numbered!r}. Name the class of each prediction with "
                f"{option_name('label_map')}."
            )


def _number_in(name: str) -> str:
    """Return the number in a default label such as `LABEL_3`. Any other label is only normalised."""
    return unnamed[1] if (unnamed := _UNNAMED.fullmatch(name)) else as_label(name)


def _numbers_fit(
    theirs: Sequence[str], numbers: list[str], yours: Mapping[str, str], named: dict[int, str], of_model: bool
) -> bool:
    """Return whether the classifier's labels can safely be matched to the table's by class number.

    Both must number their classes from 0, and no match by name may contradict that. With two classes, neither
    may their yes/no meanings.
    """
    if of_model:
        same = {numbers[0], numbers[-1]} <= yours.keys() <= set(numbers)
    else:
        same = "0" in yours and set(numbers) <= yours.keys()
    if not same or any(yours.get(numbers[place]) != name for place, name in named.items()):
        return False
    truths = [
        {as_truth(as_label(name)), as_truth(as_label(yours.get(number)))}
        for name, number in zip(theirs, numbers, strict=True)
    ]
    return len(yours) > 2 or {True, False} not in truths


def _given(
    theirs: Sequence[str], yours: Mapping[str, str], given: Mapping[Any, Any], of_model: bool, owner: str
) -> dict[int, str | None]:
    """Validate the user's `label_map`, and map each index of `theirs` that it names to a table label."""
    if not isinstance(given, Mapping):
        raise PibBenchError(f"{option_name('label_map')} is a dict, not a {type(given).__name__}.")
    targets = {**yours, **{label_key(name): name for name in yours.values()}}
    found: dict[int, str | None] = {}
    for source, target in given.items():
        places = [place for place, name in enumerate(theirs) if label_key(name) == label_key(source)] or [
            place for place in range(len(theirs)) if of_model and str(place) == str(source)
        ]
        # A column need not hold every label that its model could have given.
        if of_model and not places:
            raise PibBenchError(
                f"{option_name('label_map')} names {source!r}, but {owner} are {listed(theirs)}."
            )
        if (key := label_key(target)) and key not in targets:
            raise PibBenchError(
                f"{option_name('label_map')} names {target!r}, but your labels are {listed(yours.values())}."
            )
        if found.keys() & places:
            raise PibBenchError(f"{option_name('label_map')} names {source!r} twice.")
        found |= dict.fromkeys(places, targets.get(key))
    return found


def listed(names: Iterable[str], quote: bool = True) -> str:
    """Join the first few names with commas for a message, and say how many more there are."""
    items = [repr(name[:40]) if quote else name for name in names]
    return ", ".join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN:,} more" if items[_SHOWN:] else "")
