"""Find the challenge rows that are duplicates, near-duplicates or edited copies of rows in the main table.

A challenge set is an extra test table. Training on a row that is related to one of its rows would be leakage.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pib_bench.data.groups import grouped
from pib_bench.data.held_out import RELATED
from pib_bench.data.source import Source
from pib_bench.data.splits import read_table
from pib_bench.data.table import Place, Table
from pib_bench.errors import option_name
from pib_bench.results.partitions import SPLIT_NAMES
from pib_bench.shortcuts.challenge.reading import ChallengeTable, Texts, bare, text_key, texts_by_value


def related_places(
    table: Table, source: Source, challenges: Sequence[ChallengeTable], edit_column: str | None
) -> dict[Place, set[Place]]:
    """Map each challenge row to the main table's rows that are related to it, all by their locations.

    Rows are related if they are duplicates or near-duplicates, share a value in the group column, or are
    paired by `edit_column`.
    """
    related = defaultdict(set, _alike(table, source, challenges) if challenges else {})
    if edit_column is None:
        return related
    originals = _originals(table, source, edit_column)
    for one in challenges:
        theirs = _by_text(one.loaded.table, source)
        for name, texts in one.edits.items():
            places = [place for text in texts for place in theirs[text]]
            rows = originals.get(name, set()).union(*(related[place] for place in places))
            related.update(dict.fromkeys(places, rows))
    return related


def edit_pairs(challenges: Sequence[ChallengeTable], source: Source, column: str) -> list[set[Texts]]:
    """List the sets of texts that share a value in the edit column: an original and its edited copies.

    If a value has only one text in a challenge set, its original is looked up in the user's test data, or in
    the main table if the user gave no test data.
    """
    tested = source.options["data"] if source.options["test_data"] is None else source.options["test_data"]
    originals = texts_by_value(bare(source, tested), column)
    return [
        texts if len(texts) > 1 else texts | originals[name]
        for one in challenges
        for name, texts in one.edits.items()
    ]


def _originals(table: Table, source: Source, column: str) -> dict[str, set[Place]]:
    """Map each value of the edit column to the main table's rows that have it.

    Ids may restart in each split. So if a value occurs in several splits, only the last of train, validation
    and test counts.
    """
    values = texts_by_value(bare(source, None), column, read_table)
    if (test_data := source.options["test_data"]) is not None:
        for name, texts in texts_by_value(bare(source, test_data), column).items():
            values[name] |= texts
    ours, originals = _by_text(table, source), {}
    for name, texts in values.items():
        folds = {
            place: SPLIT_NAMES.index(table.folds.get(place, "train"))
            for text in texts
            for place in ours[text]
        }
        last = max(folds.values(), default=0)
        originals[name] = {place for place, fold in folds.items() if fold == last}
    return originals


def shared_with(kind: str, edits: bool) -> str:
    """Return a phrase that says what a dropped row shares with a `kind` row, such as a training row.

    `edits` says whether the user gave an edit column.
    """
    return RELATED.format(kind) + f", or its value in {option_name('edit_column')}" * edits


def trained_on(table: Table, related: Mapping[Place, set[Place]]) -> set[Place]:
    """Return the challenge rows for which `related` lists a row of the user's training split."""
    return {place for place, rows in related.items() if any(table.folds.get(row) == "train" for row in rows)}


def _alike(table: Table, source: Source, challenges: Sequence[ChallengeTable]) -> dict[Place, set[Place]]:
    """Map each challenge row to the main table's rows that are its near-duplicates or share its group."""
    theirs = [record for one in challenges for record in one.loaded.table.records]
    # Give the challenge rows new locations, since a challenge set may be a file of the main table.
    apart = [(Place("", "", number), cells) for number, (_, cells) in enumerate(theirs)]
    known = {name: table.groups[place] for place, name in table.given_groups.items() if place in table.groups}
    given = {place: name for one in challenges for place, name in one.loaded.table.given_groups.items()}
    shared = {
        key: known[name]
        for (place, _), (key, _) in zip(theirs, apart, strict=True)
        if (name := given.get(place)) in known
    }
    groups = grouped(
        replace(table, records=[*table.records, *apart], groups=table.groups | shared), source
    ).groups
    members = defaultdict(set)
    for place, _ in table.records:
        if place in groups:
            members[groups[place]].add(place)
    pairs = zip(theirs, apart, strict=True)
    return {place: members[groups[key]] for (place, _), (key, _) in pairs if key in groups}


def _by_text(table: Table, source: Source) -> dict[Texts, set[Place]]:
    """Map each normalised text in a table to the locations of the rows that have it."""
    places = defaultdict(set)
    for place, cells in table.records:
        places[text_key(cells[: source.text_columns], place)].add(place)
    return places
