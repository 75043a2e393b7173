"""Which challenge rows are copies or edits of a table's rows, or of each other."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pib_bench.data.groups import grouped
from pib_bench.data.held_out import RELATED
from pib_bench.data.source import Source
from pib_bench.data.splits import read_table
from pib_bench.data.table import Place, Table
from pib_bench.errors import option_name
from pib_bench.results.partitions import FOLDS
from pib_bench.shortcuts.challenge.reading import ChallengeTable, Texts, bare, text_key, texts_by_value


def related_places(
    table: Table, source: Source, challenges: Sequence[ChallengeTable], edit_column: str | None
) -> dict[Place, set[Place]]:
    """Map each challenge row to the table's rows that would give it away, or of which it is an edit."""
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
    """Pair the rows of a set that share a value of the column. A lone one is paired with test rows."""
    tested = source.options["data"] if source.options["test_data"] is None else source.options["test_data"]
    originals = texts_by_value(bare(source, tested), column)
    return [
        texts if len(texts) > 1 else texts | originals[name]
        for one in challenges
        for name, texts in one.edits.items()
    ]


def _originals(table: Table, source: Source, column: str) -> dict[str, set[Place]]:
    """Find the table's rows by their value. Ids may start anew in each split, so the held-out rows' lead."""
    values = texts_by_value(bare(source, None), column, read_table)
    if (test_data := source.options["test_data"]) is not None:
        for name, texts in texts_by_value(bare(source, test_data), column).items():
            values[name] |= texts
    ours, originals = _by_text(table, source), {}
    for name, texts in values.items():
        folds = {
            place: FOLDS.index(table.folds.get(place, "train")) for text in texts for place in ours[text]
        }
        last = max(folds.values(), default=0)
        originals[name] = {place for place, fold in folds.items() if fold == last}
    return originals


def shared_with(kind: str, edits: bool) -> str:
    """Say what a row that is left out shares with a row of another `kind`."""
    return RELATED.format(kind) + f", or its value in {option_name('edit_column')}" * edits


def trained_on(table: Table, related: Mapping[Place, set[Place]]) -> set[Place]:
    """Find the challenge rows that are `related` to a row of the user's training split."""
    return {place for place, rows in related.items() if any(table.folds.get(row) == "train" for row in rows)}


def _alike(table: Table, source: Source, challenges: Sequence[ChallengeTable]) -> dict[Place, set[Place]]:
    """Map each challenge row to the table's rows that share its text, a near copy of it, or their group."""
    theirs = [record for one in challenges for record in one.loaded.table.records]
    # Under other places, since a challenge set may be a file of the table itself.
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
    places = defaultdict(set)
    for place, cells in table.records:
        places[text_key(cells[: source.text_columns], place)].add(place)
    return places
