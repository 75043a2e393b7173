"""Decide which cells of a label column are the same class, and which mean that a row has no label.

Each class has a *key*, by which the code compares labels, and a *name*, which is the user's spelling.
Labels that differ only in case or in surrounding spaces have one key. So have `1`, `1.0` and `TRUE`, unless
one file has two of them. Anything else that could be read in two ways is refused, and the message names the
option that settles it. With the option `exact_labels`, every spelling is a class.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from pib_bench._util.formatting import pluralize
from pib_bench.data.limits import MAX_LABEL_CHARACTERS, MAX_LABELS, MAX_TEXT_CHARACTERS
from pib_bench.data.multi_label import (
    LabelCell,
    as_label_cell,
    classes_of_vector,
    label_text,
    multi_hot_width,
    parse_lists,
)
from pib_bench.data.raw_table import Place, such_as
from pib_bench.data.source import Source, as_list
from pib_bench.data.values import canonical_number, plainly_typed
from pib_bench.errors import PibBenchError, option_name

# No class has one of these names.
_ERROR_VALUES = {"<na>", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
# What R, pandas and databases write for a missing value. Among words, each may also be a class.
_NULL_VALUES = {"na", "nan", "null", "\\n"}
# What people write for a missing label, or for a class of its own.
_PLACEHOLDERS = {"n/a", "-", "--", "?"}
MISSING_VALUES = _ERROR_VALUES | _NULL_VALUES | _PLACEHOLDERS
# Matches quotes, invisible characters, final punctuation and separators between words, but not the hyphens in
# `A-` and `1-5`.
_DECORATION = re.compile(r"""['"\u00ad\u200b\u2060\ufeff]|(?<=\w)[.!,;]+$|(?<=[^\W\d])[\s_-]+(?=[^\W_])""")
_SEPARATOR = re.compile(r"[#|;,+&/\n]")
_BOOLEAN_NUMBERS = {"true": "1", "false": "0"}
_SHOWN_LABELS = 6


def caseless(label: str) -> str:
    """Return a label without surrounding spaces, in lower case and in Unicode NFC."""
    return unicodedata.normalize("NFC", label.strip().casefold())


def label_key(label: str) -> str:
    """Return a key that is equal for labels that differ in case, or in how they spell a number."""
    word = caseless(label)
    return canonical_number(word) or _BOOLEAN_NUMBERS.get(word, word)


def loose_key(label: str) -> str:
    """Return a key that also ignores punctuation, and so is equal for `not_spam` and `Not spam`."""
    return label_key(_DECORATION.sub("", plainly_typed(unicodedata.normalize("NFKC", label.strip()))))


# The ways to compare a name from elsewhere, such as a model's label, with a table's: the closest first.
_COMPARISONS: tuple[Callable[[str], str], ...] = (str, caseless, label_key, loose_key)


class Match(NamedTuple):
    """The class that a name stands for, by its `key`. A `distance` of 0 means that the names are equal."""

    distance: int
    key: str


@dataclass(frozen=True)
class Labels:
    """The classes of a table.

    Attributes:
        names: The user's spelling of each class, by its key.
        members: For the key of each label that lists several classes, the keys of those classes.
        is_declared: Whether the dataset declares its classes. Their keys are then their numbers.
        is_exact: Whether the user passed `exact_labels`.
    """

    names: dict[str, str]
    members: dict[str, tuple[str, ...]] = field(default_factory=dict)
    is_declared: bool = False
    is_exact: bool = False

    def name(self, key: str) -> str:
        """Return the user's spelling of a label. One that the table lacks is its own key."""
        return self.names.get(key, key)

    def match(self, name: str) -> Match | None:
        """Find the one class whose name is closest to a name from elsewhere, or return None."""
        for distance, (compare, keys_by_form) in enumerate(self._indexes):
            keys = keys_by_form.get(compare(name), [])
            if keys:
                return Match(distance, keys[0]) if len(keys) == 1 else None
        return None

    def find(self, label: object) -> str | None:
        """Return the key of a label that the user gave by its name, its class number or as a vector."""
        name = label_text(label)
        match = self.match(name)
        if match:
            return match.key
        if self.is_declared and label_key(name) in self.names:
            return label_key(name)
        listed = classes_of_vector(parse_lists({name: Place("The option", "value", 1)}, None)[name])
        items = listed if isinstance(listed, tuple) else (listed,)
        return self.find(items[0]) if len(items) == 1 and items[0] != name else None

    def containing(self, keys: Collection[str]) -> frozenset[str]:
        """Return some classes' keys, together with those of the lists that hold one of them."""
        lists = (key for key, members in self.members.items() if not set(keys).isdisjoint(members))
        return frozenset([*keys, *lists])

    def only(self, keys: Iterable[str]) -> Self:
        """Return a copy with just these classes, in this order."""
        return replace(self, names={key: self.name(key) for key in keys})

    @cached_property
    def _indexes(self) -> list[tuple[Callable[[str], str], dict[str, list[str]]]]:
        indexes = []
        for compare in _COMPARISONS[:1] if self.is_exact else _COMPARISONS:
            keys_by_form: dict[str, list[str]] = defaultdict(list)
            for key, name in self.names.items():
                keys_by_form[compare(name)].append(key)
            indexes.append((compare, keys_by_form))
        return indexes


def list_names(names: Iterable[str], quote: bool = True) -> str:
    """Join the first few names with commas for a message, and say how many more there are."""
    items = [repr(name[:40]) if quote else name for name in names]
    more = len(items) - _SHOWN_LABELS
    return ", ".join(items[:_SHOWN_LABELS]) + (f" and {more:,} more" if more > 0 else "")


class LabelColumn(NamedTuple):
    """A table's classes, each row's label by its key (empty if it has none), and notes for the user."""

    labels: Labels
    keys: list[str]
    notes: list[str]


def read_labels(
    cells: Sequence[object],
    places: Sequence[Place],
    declared: Sequence[str],
    test_places: Collection[Place],
    source: Source,
    origin: str,
) -> LabelColumn:
    """Interpret a label column as a whole, since the meaning of `-1` or `NA` depends on the other cells.

    Args:
        cells: The label of each row, in all splits.
        places: Each row's location.
        declared: The class names that the dataset declares, if any.
        test_places: The locations of the rows in the user's test split.
        source: The table's options.
        origin: The table's name, for messages.

    Raises:
        PibBenchError: A limit is passed, or a label is ambiguous and the user must say what it means.
    """
    written = [as_label_cell(cell, place) for cell, place in zip(cells, places, strict=True)]
    spellings_by_cell, notes = _split_cells(dict(zip(written[::-1], places[::-1], strict=True)), source)
    places_by_spelling = defaultdict(list)
    for cell, place in zip(written, places, strict=True):
        for spelling in spellings_by_cell[cell]:
            places_by_spelling[spelling].append(place)
    column = _Spellings(places_by_spelling, source, origin)
    key_of = column.declared_keys(declared) if declared else column.inferred_keys(test_places)

    names = {str(number): name for number, name in enumerate(declared)}
    for spelling in sorted(key_of, key=lambda spelling: (-len(places_by_spelling[spelling]), spelling)):
        names.setdefault(key_of[spelling], spelling if source.options["exact_labels"] else spelling.strip())
    members, key_by_cell = {}, {}
    for cell, spellings in spellings_by_cell.items():
        keys = sorted({key_of[spelling] for spelling in spellings if spelling in key_of})
        key_by_cell[cell] = str(keys) if len(keys) > 1 else "".join(keys)
        if len(keys) > 1:
            members[str(keys)] = tuple(keys)
            names[str(keys)] = str([names[key] for key in keys])
    labels = Labels(dict(sorted(names.items())), members, bool(declared), source.options["exact_labels"])
    return LabelColumn(labels, [key_by_cell[cell] for cell in written], notes)


def _split_cells(
    cells: Mapping[LabelCell, Place], source: Source
) -> tuple[dict[LabelCell, tuple[str, ...]], list[str]]:
    """Return the labels that each distinct cell holds, and any note on how they were parsed."""
    separator, notes = source.options["label_separator"], []
    parsed = {cell: cell for cell in cells}
    if separator or not source.options["exact_labels"]:
        short = {cell: place for cell, place in cells.items() if len(cell) <= MAX_TEXT_CHARACTERS}
        parsed |= parse_lists(short, separator)
    width = multi_hot_width({parsed[cell]: place for cell, place in cells.items()})
    if width:
        parsed = {cell: classes_of_vector(value) for cell, value in parsed.items()}
        notes.append(f"The labels are vectors of 0 and 1. Each place is a class, from 0 to {width - 1}.")
    spellings = {}
    for cell, value in parsed.items():
        items = [value] if isinstance(value, str) else [item.strip() for item in value]
        if any(len(item) > MAX_LABEL_CHARACTERS for item in items):
            raise PibBenchError(
                f"{cells[cell]}: a label is over the limit of {MAX_LABEL_CHARACTERS:,} characters. "
                f"Name the column of classes with {option_name('label_column')}."
            )
        spellings[cell] = tuple(item for item in items if item.strip())
    return spellings, notes


class _Spellings:
    """The distinct spellings in a label column. Its methods map those that are classes to their keys."""

    def __init__(self, places: Mapping[str, list[Place]], source: Source, origin: str) -> None:
        if len(places) > MAX_LABELS:
            raise PibBenchError(
                f"{origin} has more than {MAX_LABELS:,} labels, the limit. If {source.label_column!r} is "
                f"not the column of classes, name that with {option_name('label_column')}."
            )
        self._places, self._options, self._origin = places, source.options, origin
        self._key = str if source.options["exact_labels"] else label_key
        # A label that the user names as the positive one is a class.
        self._named = {label_key(label) for label in source.positive_labels}
        self._unlabelled = {self._key(label_text(label)) for label in as_list(source.options["unlabelled"])}
        self._spellings = sorted(
            spelling for spelling in places if self._key(spelling) not in self._unlabelled
        )

    def declared_keys(self, declared: Sequence[str]) -> dict[str, str]:
        """Map each spelling to its class number. As in Hub datasets, -1 marks a row without a label."""
        classes = Labels({str(number): name for number, name in enumerate(declared)})
        keys = {spelling: label_key(spelling) for spelling in self._spellings}
        matches = {spelling: classes.match(spelling) for spelling in keys}
        # A text file under a dataset's card may hold the classes' names in place of their numbers.
        if any(matches[spelling] and key not in (*classes.names, "-1") for spelling, key in keys.items()):
            keys |= {spelling: match.key for spelling, match in matches.items() if match}
        missing = MISSING_VALUES if self._options["minus_one"] == "class" else {*MISSING_VALUES, "-1"}
        missing = missing | {
            key for key, name in classes.names.items() if self._key(name) in self._unlabelled
        }
        return {spelling: key for spelling, key in keys.items() if key not in missing}

    def inferred_keys(self, test_places: Collection[Place]) -> dict[str, str]:
        """Map each spelling that is a class to its key, and refuse any that is ambiguous."""
        spellings = self._spellings
        if not self._options["exact_labels"]:
            spellings = self._without_missing_values(spellings)
        if self._minus_one_is_missing(spellings, test_places):
            spellings = [spelling for spelling in spellings if label_key(spelling) != "-1"]
        if not self._options["exact_labels"]:
            self._require_one_spelling(spellings)
            if self._options["label_separator"] is None:
                self._require_no_joined_labels(spellings)
        return {spelling: self._key(spelling) for spelling in spellings}

    def _rows_of(self, spelling: str) -> str:
        """Describe the rows that have a spelling, as in `'NA' on 3 rows, such as line 7`."""
        places = self._places[spelling]
        return f"{spelling[:40]!r} on {pluralize(len(places), 'row')}, {such_as(places, self._origin)}"

    def _without_missing_values(self, spellings: list[str]) -> list[str]:
        """Drop the values that can only mean "no label", and refuse those that may also be a class."""
        suspects = [spelling for spelling in spellings if caseless(spelling) in MISSING_VALUES - self._named]
        classes = [spelling for spelling in spellings if spelling not in suspects]
        has_words = not all(canonical_number(label_key(name)) for name in classes)
        for spelling in suspects:
            value = caseless(spelling)
            if value == "-" and "+" in map(caseless, classes):
                classes.append(spelling)
            elif value in _PLACEHOLDERS or (value in _NULL_VALUES and has_words):
                raise PibBenchError(
                    f"{self._origin} has the label {self._rows_of(spelling)}. If that is a class, pass "
                    f"{option_name('exact_labels', True)}. If those rows have no label, pass "
                    f"{option_name('unlabelled', spelling.strip())}."
                )
        return classes

    def _minus_one_is_missing(self, spellings: list[str], test_places: Collection[Place]) -> bool:
        """Return whether -1 marks a row without a label, as in Hub datasets. Refuse it if that is unclear."""
        if self._options["minus_one"] or "-1" in self._named:
            return self._options["minus_one"] == "unlabelled"
        others = Counter[str]()
        minus_ones = []
        for spelling in spellings:
            if label_key(spelling) == "-1":
                minus_ones.append(spelling)
            else:
                others[label_key(spelling)] += len(self._places[spelling])
        if not minus_ones:
            return False
        if {place for spelling in minus_ones for place in self._places[spelling]} == set(test_places):
            return len(others) > 1
        numbers = [key for key in others if canonical_number(key)]
        is_opposite_of_one = len(others) < 2 or others["1"] > 0.98 * others.total()
        if self._options["exact_labels"] or is_opposite_of_one or any(key[0] == "-" for key in numbers):
            return False
        raise PibBenchError(
            f"{self._origin} has the label {self._rows_of(minus_ones[0])}. If it is a class, as in "
            f"sentiment, pass {option_name('minus_one', 'class')}. If those rows have no label, pass "
            f"{option_name('minus_one', 'unlabelled')}."
        )

    def _require_one_spelling(self, spellings: list[str]) -> None:
        """Refuse labels such as `other` and `other.`, or a file with both `0117` and `117`."""
        similar: dict[str, list[str]] = defaultdict(list)
        for spelling in spellings:
            for earlier in similar[loose_key(spelling)]:
                is_one_number = label_key(earlier) == label_key(spelling)
                if caseless(earlier) == caseless(spelling):
                    continue
                if is_one_number and self._files_of(earlier).isdisjoint(self._files_of(spelling)):
                    continue
                raise PibBenchError(
                    f"{self._origin} has the label {self._rows_of(earlier)}, and {self._rows_of(spelling)}. "
                    f"If they are two classes, pass {option_name('exact_labels', True)}. "
                    "If they are one, spell them alike."
                )
            similar[loose_key(spelling)].append(spelling)

    def _files_of(self, spelling: str) -> set[str]:
        return {place.origin for place in self._places[spelling]}

    def _require_no_joined_labels(self, spellings: list[str]) -> None:
        """Refuse a label such as `refund#late` if `refund` is a label too. It may be one class or two."""
        known = set(map(loose_key, [*spellings, *self._named]))
        for label in map(str.strip, spellings):
            parts = [part for part in map(loose_key, _SEPARATOR.split(label)) if part]
            is_joined = len(parts) > 1 and not known.isdisjoint(parts) and not canonical_number(label)
            # Labels often contain spaces, so a space counts as a separator only if every word is a label.
            if is_joined or (" " in label and known.issuperset(map(loose_key, label.split()))):
                sign = [*_SEPARATOR.findall(label), " "][0]
                raise PibBenchError(
                    f"{self._origin} has the label {label[:60]!r}. If that is several labels, pass "
                    f"{option_name('label_separator', sign)}. "
                    f"If it is one class, pass {option_name('exact_labels', True)}."
                )
