"""Load a user's table for `fix`: its splits, its shortcuts with their labels, and any challenge sets.

Unlike the benchmark, `fix` keeps every class, and takes several shortcuts at once.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pib_bench.config import FixOptions
from pib_bench.data.folds import PlacedRow, place_rows, with_every_class_trained
from pib_bench.data.held_out import like_training_rows, rows_to_train, without_training_rows
from pib_bench.data.labels import lookalike_warnings, require_one_spelling
from pib_bench.data.loading import load_table
from pib_bench.data.observations import Observation
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.source import Source
from pib_bench.data.table import Place, Table
from pib_bench.data.values import label_items
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.notes import log_table_warnings
from pib_bench.results.partitions import PARTITIONS, SPLIT_NAMES, Partition, SplitName
from pib_bench.results.user_table import COUNTERPARTS
from pib_bench.shortcuts.challenge.reading import read_challenges
from pib_bench.shortcuts.challenge.related import related_places, shared_with, trained_on
from pib_bench.shortcuts.challenge.scoring import Challenges
from pib_bench.shortcuts.fix.editing import turned_round
from pib_bench.shortcuts.fix.rows import capped
from pib_bench.shortcuts.fix.scoring import Held
from pib_bench.shortcuts.links import Link, find_link
from pib_bench.shortcuts.named import Named
from pib_bench.shortcuts.word_edits import WordEditor

Folds = dict[SplitName, list[PlacedRow]]
_COMPARED_LABELS = 200
_MOST_SHORTCUTS = 10


@dataclass(frozen=True)
class FixTable:
    """A user's table, split and ready for `fix`.

    Attributes:
        own: All usable rows, with the notes on how they were read.
        names: The user's spelling of each normalised label, in the order of the model's outputs.
        links: Each shortcut, with the labels that it predicts.
        folds: The rows of the train, validation and test splits. The first is limited by `train_rows`.
        challenges: The challenge sets: extra test tables that are scored separately.
        editors: For the method `edit`, an editor of each shortcut's word. Otherwise it is empty.
        challenged: The rows that are related to a challenge row, such as its near-duplicates.
        like_training: The rows of the table and the challenge sets that are in the user's training split or
            related to it.
        given_validation: Whether the user supplied the validation split.
    """

    own: OwnRows
    names: dict[str, str]
    links: list[Link]
    folds: Folds
    challenges: Challenges
    editors: list[WordEditor]
    challenged: set[Place]
    like_training: set[Place]
    given_validation: bool

    @cached_property
    def held_out(self) -> tuple[Held, Held]:
        """The validation split and the test split, ready for scoring.

        With the method `edit`, the validation split also has copies of its rows with each shortcut's word
        added or removed.
        """
        own, test = self.folds["validation"], self.folds["test"]
        validation = [*own, *turned_round(own, self.editors)]
        return (
            Held(validation, self.outputs(validation), self.links, len(own)),
            Held(test, self.outputs(test), self.links, len(test)),
        )

    def outputs(self, rows: Sequence[PlacedRow]) -> list[int]:
        """Return each row's true class, as the index of the model's output."""
        numbers = {label: number for number, label in enumerate(self.names)}
        return [numbers[placed.row.label] for placed in rows]

    @property
    def sides(self) -> list[list[int]]:
        """For each shortcut, the indices of the classes that it predicts."""
        return [[n for n, label in enumerate(self.names) if label in link.labels] for link in self.links]


def load_fix_table(
    source: Source,
    shortcuts: Sequence[Named],
    options: FixOptions,
    train_rows: int | None,
    seed: int,
    edits: bool,
) -> FixTable:
    """Read the table and the challenge sets, remove leakage between them, and make the splits.

    The labels that each shortcut predicts are determined without the user's test split.

    Args:
        source: The table, and the options for reading it.
        shortcuts: The shortcuts to mitigate.
        options: The options of `fix`.
        train_rows: The maximum size of the training split, if any.
        seed: Seeds the sample that `train_rows` takes.
        edits: Whether the method `edit` is used, which needs no counterexamples in the table.
    """
    if len(shortcuts) > _MOST_SHORTCUTS:
        raise PibBenchError(f"Mend at most {_MOST_SHORTCUTS} shortcuts at once, not {len(shortcuts)}.")
    tables = read_challenges(options["challenge_data"], source, options["edit_column"])
    related, like_training = set[Place](), set[Place]()

    def choose(table: Table, given: Source) -> Table:
        found = related_places(table, given, tables, options["edit_column"])
        like_training.update(like_training_rows(table), trained_on(table, found))
        related.update(*found.values())
        reason = shared_with("challenge", options["edit_column"] is not None)
        return without_training_rows(rows_to_train(table, given), given, related, reason)

    loaded = load_table(source, choose)
    known = [row for row in loaded.rows if loaded.table.folds.get(row.place) != "test"]
    links = [find_link(named, number, loaded, known) for number, named in enumerate(shortcuts)]
    require_one_spelling(loaded.label_counts, loaded.column, loaded.table)
    for label, _ in loaded.label_counts.most_common(_COMPARED_LABELS):
        lookalike_warnings(label, loaded)
    placed = place_rows(loaded, [_stratum(row, links) for row in loaded.rows], even=len(links) > 1)
    if not loaded.table.folds:
        placed = with_every_class_trained(placed)
    names = _class_names({label: loaded.column.name(label) for label in loaded.label_counts})
    notes = [*loaded.notes, *log_table_warnings(note for link in links for note in link.notes)]
    own = OwnRows(source, placed, names, links[0].names, bool(loaded.table.folds), loaded.seen, notes, None)
    folds = by_fold(placed)
    _require_enough(own, folds, links, may_lack_tests=edits or bool(tables), edits=edits)
    least = len({row.row.label for row in folds["train"]}) + len(PARTITIONS)
    if train_rows is not None and train_rows < least:
        raise PibBenchError(
            f"To keep every class and partition, {option_name('train_rows')} is {least} or more."
        )
    folds["train"] = capped(folds["train"], train_rows, seed)
    editors = [
        _editor(one, named, folds["train"])
        for one, named in zip(source.shortcuts, shortcuts, strict=True)
        if edits
    ]
    challenges = Challenges(tables, names, loaded, options["edit_column"])
    related |= challenges.with_an_edit(loaded.rows)
    validated = any(loaded.table.folds.get(row.place) == "validation" for row in loaded.rows)
    return FixTable(own, names, links, folds, challenges, editors, related, like_training, validated)


def by_fold(placed: Sequence[PlacedRow]) -> Folds:
    """Separate rows into their train, validation and test splits."""
    return {fold: [row for row in placed if row.fold == fold] for fold in SPLIT_NAMES}


def _stratum(row: Observation, links: Sequence[Link]) -> Partition:
    """Return the partition by which a row is stratified.

    With several shortcuts, it is that of the first shortcut that the row contradicts, or else of the first
    shortcut.
    """
    parts = [link.partition(row) for link in links]
    return next((part for part in parts if part in COUNTERPARTS), parts[0])


def _class_names(names: dict[str, str]) -> dict[str, str]:
    """Sort the labels into the order of the model's outputs: numbers by value, and then the rest by name.

    Raises:
        PibBenchError: A row has several labels, or two classes have the same name.
    """
    if several := next(filter(label_items, names), None):
        raise PibBenchError(f"A classifier needs one label for each row, and a row has {several[:80]}.")
    if twice := [name for name, times in Counter(names.values()).items() if times > 1]:
        raise PibBenchError(f"Two classes are named {twice[0][:40]!r}. Give each a name of its own.")
    order = sorted(names, key=lambda label: (len(label) if label.isdecimal() else math.inf, label))
    return {label: names[label] for label in order}


def _require_enough(
    own: OwnRows, folds: Folds, links: Sequence[Link], may_lack_tests: bool, edits: bool
) -> None:
    """Raise `PibBenchError` if the table has too few rows or counterexamples to train or test a mitigation.

    With `may_lack_tests`, the test split needs no counterexamples. With `edits`, the other splits need none.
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
    for link in () if edits else links:
        if not any(
            link.partition(placed.row) in COUNTERPARTS for placed in (*folds["train"], *folds["validation"])
        ):
            raise PibBenchError(
                f"No training row goes against {link.names.feature}, so there is nothing to learn its "
                f"exceptions from. Add rows that are {', or '.join(map(link.names.meaning, COUNTERPARTS))}. "
                f"If it is a word that never changes a label, pass {option_name('methods', 'edit')}."
            )


def _editor(source: Source, named: Named, rows: Sequence[PlacedRow]) -> WordEditor:
    """Build the editor that adds and removes a shortcut's word. A shortcut that is no word is an error."""
    if (editor := WordEditor.for_table(source, [placed.row.texts for placed in rows])) is None:
        raise PibBenchError(
            f"The method edit needs a {option_name('spurious_regex')} that matches a few words, short "
            f"phrases or signs in the text, and {named.name} is none."
        )
    return editor
