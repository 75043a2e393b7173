"""Load a user's table for `fix`: its splits, its shortcuts with their labels, and any challenge sets.

Unlike the benchmark, `fix` keeps every class, and takes several shortcuts at once.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pib_bench.config import FixOptions
from pib_bench.data.folds import PlacedRow, assign_splits, with_every_class_trained
from pib_bench.data.labels import Labels
from pib_bench.data.leakage import like_training_rows, rows_to_train, without_training_rows
from pib_bench.data.loading import ExtraColumns, load_table
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.positive_label import (
    Positive,
    choose_positive,
    lookalike_warnings,
    named_labels,
    require_one_word_for_yes_and_no,
)
from pib_bench.data.raw_table import Place
from pib_bench.data.source import Shortcut, Source, as_list
from pib_bench.data.table import Row, Table
from pib_bench.data.values import are_yes_and_no, as_truth
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import log_table_warnings
from pib_bench.results.partitions import PARTITIONS, SPLIT_NAMES, Partition, SplitName
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.shortcuts.challenge import Challenges, read_challenge_sets
from pib_bench.shortcuts.fix.editing import turned_round
from pib_bench.shortcuts.fix.held_out import Held
from pib_bench.shortcuts.fix.result import Method
from pib_bench.shortcuts.fix.rows import capped
from pib_bench.shortcuts.metrics import require_by_columns
from pib_bench.shortcuts.word_edits import WordEditor

Folds = dict[SplitName, list[PlacedRow]]
_COMPARED_LABELS = 200
_MOST_SHORTCUTS = 10


@dataclass(frozen=True)
class FixTable:
    """A user's table, split and ready for `fix`.

    Attributes:
        own: All rows, with the notes on how they were read.
        names: The user's spelling of each label by its key, in the order of the model's outputs.
        links: Each shortcut, with the labels that it predicts.
        folds: The rows of the train, validation and test splits. The first is limited by `train_rows`.
        challenges: The challenge sets: extra test tables that are scored separately.
        editors: For the method `edit`, an editor of each shortcut's word. Otherwise it is empty.
        like_training: The rows that are in the user's training split, or related to a row in it.
        positive: The keys of the labels that the metrics take as positive. It is empty for macro averages.
    """

    own: OwnRows
    names: dict[str, str]
    links: list[Positive]
    folds: Folds
    challenges: Challenges
    editors: list[WordEditor]
    like_training: set[Place]
    positive: list[str]

    @property
    def classes(self) -> Labels:
        """The classes that the model is trained for, in the order of its outputs."""
        return self.own.table.labels.only(self.names)

    @cached_property
    def held_out(self) -> tuple[Held, Held]:
        """The validation split and the test split, ready for scoring.

        With the method `edit`, the validation split also has copies of its rows with each shortcut's word
        added or removed.
        """
        own, test = self.folds["validation"], self.folds["test"]
        validation = [*own, *turned_round(own, self.editors)]
        return (
            Held(validation, list(self.names), self.links, len(own), self.positive),
            Held(test, list(self.names), self.links, len(test), self.positive),
        )

    def outputs(self, rows: Sequence[PlacedRow]) -> list[int]:
        """Return each row's true class, as the index of the model's output."""
        numbers = {label: number for number, label in enumerate(self.names)}
        return [numbers[placed.row.label] for placed in rows]

    @cached_property
    def word_editors(self) -> list[WordEditor]:
        """An editor for each shortcut that is a word, with which flipped predictions are counted."""
        source, texts = self.own.source, [placed.row.texts for placed in self.folds["train"]]
        editors = (WordEditor.for_table(source, shortcut, texts) for shortcut in source.shortcuts)
        return [editor for editor in editors if editor]


def load_fix_table(source: Source, options: FixOptions, methods: Sequence[Method]) -> FixTable:
    """Read the table and the challenge sets, remove leakage between them, and make the splits.

    Args:
        source: The table's options, and the shortcuts to mitigate.
        options: The options of `fix`.
        methods: The methods that the user asked for, if any.
    """
    edits = "edit" in methods
    if len(source.shortcuts) > _MOST_SHORTCUTS:
        raise PibBenchError(
            f"Mitigate at most {_MOST_SHORTCUTS} shortcuts at once, not {len(source.shortcuts)}."
        )
    extra = ExtraColumns(edit=options["edit_column"], by=tuple(dict.fromkeys(as_list(options["by"]))))
    sets = read_challenge_sets(options, source, extra)
    whole = load_table(source, extra)
    require_by_columns(extra.by, [whole, *sets.values()])
    challenges = Challenges.of(sets, whole, has_edits=extra.edit is not None)
    table = rows_to_train(whole)
    table = without_training_rows(table, challenges.related_places, challenges.related_to("challenge"))
    notes = log_table_warnings(table.all_notes)
    log_table_warnings(challenges.notes)
    names = _class_names(table)

    splits = assign_splits(table, _known_partitions(table), even=len(source.shortcuts) > 1)
    if not table.has_splits:
        splits = with_every_class_trained(splits)
    training_rows = [row for row, split in splits if split == "train"]
    links = [choose_positive(table, training_rows, number) for number in range(len(source.shortcuts))]
    notes += log_table_warnings(dict.fromkeys(note for link in links for note in link.notes))
    placed = [PlacedRow(row, _stratum(row, links), split) for row, split in splits]
    own, folds = OwnRows(table, placed, links[0].names, notes), by_fold(placed)
    _require_enough(
        own,
        folds,
        links,
        may_lack_tests=edits or bool(sets),
        may_lack_training=edits or list(methods) == ["plain"],
    )

    least = len({row.label for row in training_rows}) + len(PARTITIONS)
    if options["train_rows"] is not None and options["train_rows"] < least:
        raise PibBenchError(
            f"To keep every class and partition, {option_name('train_rows')} is {least} or more."
        )
    folds["train"] = capped(folds["train"], options["train_rows"], options["seed"])
    editors = [_editor(source, shortcut, folds["train"]) for shortcut in source.shortcuts if edits]
    positive = _positive_labels(table, links[0], needs_one=options["reduce"] != "worst-group")
    return FixTable(own, names, links, folds, challenges, editors, like_training_rows(whole), positive)


def _positive_labels(table: Table, link: Positive, needs_one: bool) -> list[str]:
    """Choose the labels that count as positive: those that the user named, or the one that means yes.

    Otherwise they are the first shortcut's, or none among more than two classes.

    Raises:
        PibBenchError: False positives must be told from false negatives, as `needs_one` says, and the
            shortcut's labels are the majority. Such labels are usually the negative ones.
    """
    counts = table.label_counts
    if table.source.positive:
        return named_labels(Shortcut("", {}, table.source.positive), table)
    if are_yes_and_no(map(table.labels.name, counts)):
        return [key for key in counts if as_truth(table.labels.name(key))]
    keys = [key for key in counts if key in link.keys]
    if needs_one and sum(counts[key] for key in keys) > counts.total() / 2:
        raise PibBenchError(
            f"The shortcut goes with {link.names.quoted(True)}, which most rows have. To reduce one kind of "
            f"error, name the positive label with {option_name('positive')}."
        )
    return keys if needs_one or len(counts) == 2 else []


def _known_partitions(table: Table) -> list[Partition] | None:
    """Return each row's partition if that is known before the shortcuts' labels are chosen, and else None.

    It is if the user named the labels. With one shortcut and two classes, either label gives the same groups.
    """
    labels = [named_labels(shortcut, table) for shortcut in table.source.shortcuts]
    if len(labels) == 1 and len(table.label_counts) == 2:
        labels = [labels[0] or [max(table.label_counts)]]
    if not all(labels):
        return None
    links = [Positive.of(table, keys, number) for number, keys in enumerate(labels)]
    return [_stratum(row, links) for row in table.rows]


def by_fold(placed: Sequence[PlacedRow]) -> Folds:
    """Separate rows into their train, validation and test splits."""
    return {fold: [row for row in placed if row.fold == fold] for fold in SPLIT_NAMES}


def _stratum(row: Row, links: Sequence[Positive]) -> Partition:
    """Return the partition by which a row is stratified.

    With several shortcuts, it is that of the first shortcut that the row contradicts, or else of the first
    shortcut.
    """
    parts = [link.partition(row) for link in links]
    return next((part for part in parts if part in COUNTERPARTS), parts[0])


def _class_names(table: Table) -> dict[str, str]:
    """Sort the labels into the order of the model's outputs: numbers by value, and then the rest by name.

    Raises:
        PibBenchError: A row has several labels, two classes have the same name, or a label looks misspelled.
    """
    table.require_labels(2)
    table.require_single_labels()
    require_one_word_for_yes_and_no(table)
    for key, _ in table.label_counts.most_common(_COMPARED_LABELS):
        lookalike_warnings(key, table)
    ((name, times),) = Counter(map(table.labels.name, table.label_counts)).most_common(1)
    if times > 1:
        raise PibBenchError(f"Two classes are named {name[:40]!r}. Give each a name of its own.")
    order = sorted(table.label_counts, key=lambda key: (len(key) if key.isdecimal() else math.inf, key))
    return table.labels.only(order).names


def _require_enough(
    own: OwnRows, folds: Folds, links: Sequence[Positive], may_lack_tests: bool, may_lack_training: bool
) -> None:
    """Raise `PibBenchError` if the table has too few rows or counterexamples to train or test a mitigation.

    With `may_lack_tests`, the test split needs no counterexamples. With `may_lack_training`, the other splits
    need none.
    """
    if len(links) == 1:
        own.require_enough(("train",) if own.given_splits or may_lack_tests else SPLIT_NAMES)
    kinds = ", or ".join(map(own.labels.meaning, COUNTERPARTS))
    if not (
        any(row.partition in COUNTERPARTS for row in folds["test"]) or (may_lack_tests and folds["test"])
    ):
        raise PibBenchError(
            f"Too few rows: no test row goes against the shortcut: add some that are {kinds}."
        )
    for link in () if may_lack_training else links:
        if not any(
            link.partition(placed.row) in COUNTERPARTS for placed in (*folds["train"], *folds["validation"])
        ):
            raise PibBenchError(
                f"No training row goes against {link.names.feature}, so there is nothing to learn its "
                f"exceptions from. Add rows that are {', or '.join(map(link.names.meaning, COUNTERPARTS))}. "
                f"If it is a word that never changes a label, pass {option_name('methods', 'edit')}."
            )


def _editor(source: Source, shortcut: Shortcut, rows: Sequence[PlacedRow]) -> WordEditor:
    """Build the editor that adds and removes a shortcut's word. A shortcut that is no word is an error."""
    editor = WordEditor.for_table(source, shortcut, [placed.row.texts for placed in rows])
    if editor is None:
        raise PibBenchError(
            f"The method edit needs a {option_name('spurious_regex')} that matches a few words, short "
            f"phrases or signs in the text, and {shortcut.name} is none."
        )
    return editor
