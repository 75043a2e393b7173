"""A user's test rows as words, with those that the shortcut's regex matches as the carriers of s."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from pib_bench.data.columns import plain_name
from pib_bench.data.folds import PlacedRow
from pib_bench.data.own_rows import OwnRows
from pib_bench.data.source import Source
from pib_bench.data.values import plainly_typed
from pib_bench.explain.carriers import Sentence
from pib_bench.explain.classifier import TunedClassifier
from pib_bench.explain.words import find_words, joined, second_text
from pib_bench.models.backbone import TRIAL_TEXT, Backbone
from pib_bench.results.partitions import PARTITIONS
from pib_bench.results.texts import PAIR_SEPARATOR


def table_sentences(own: OwnRows, most: int, tuned: TunedClassifier) -> list[Sentence]:
    """Take the first test rows of each partition, as far as the model reads them, with its predictions."""
    tests = [row for row in own.placed if row.fold == "test"]
    # One row of a group, since the intervals take the rows as independent.
    firsts = {(row.partition, row.group): row for row in reversed(tests)}
    tests = [row for row in tests if firsts[row.partition, row.group] is row]
    chosen = [row for part in PARTITIONS for row in [row for row in tests if row.partition == part][:most]]
    sentences = [_within_reach(_sentence(row, own.source), tuned.backbone) for row in chosen]
    predictions = tuned.predict([sentence.text for sentence in sentences])
    return [
        row.model_copy(update={"prediction": said}) for row, said in zip(sentences, predictions, strict=True)
    ]


def table_notes(own: OwnRows, sentences: Sequence[Sentence], most: int) -> list[str]:
    """Say which rows are few or cut short, and why no word carries the shortcut, if none does."""
    notes = []
    counts = {part: sum(row.partition == part for row in sentences) for part in PARTITIONS}
    if few := [f"{rows} of {part}" for part, rows in counts.items() if rows < most]:
        notes.append(f"There are fewer than {most} test rows to explain: {', '.join(few)}.")
    if cut := sum(row.words_cut > 0 for row in sentences):
        notes.append(
            f"In {cut} of {len(sentences)} rows the text is too long for the model, "
            "and the words within its reach are explained."
        )
    if not any(row.s_positions for row in sentences):
        cause = (
            "the regex picks out none that the model reads"
            if _searched(own.source)
            else "that takes a regex on the text"
        )
        notes.append(f"No word is marked as the shortcut, since {cause}. So figures on s words do not apply.")
    return notes


def _searched(source: Source) -> list[int]:
    """List the texts of a row that the regex is searched in."""
    return [
        side
        for side, name in enumerate(source.columns[: source.text_columns])
        if source.options["spurious_regex"] is not None
        and plain_name(source.options["spurious_in"] or name) == plain_name(name)
    ]


def _sentence(placed: PlacedRow, source: Source) -> Sentence:
    words: list[str] = []
    spaces, carriers = [], []
    for side, text in enumerate(placed.row.texts):
        matched, last = set[int](), 0
        if placed.row.shortcut and source.options["spurious_regex"] is not None and side in _searched(source):
            # Typing a text plainly keeps each character's place.
            for typed in {text, plainly_typed(text)}:
                matched.update(
                    *(range(*found.span()) for found in re.finditer(source.options["spurious_regex"], typed))
                )
        for start, end in find_words(text):
            if not matched.isdisjoint(range(start, end)):
                carriers.append(len(words))
            spaces.append(PAIR_SEPARATOR if side and not last else text[last:start])
            words.append(text[start:end])
            last = end
    return Sentence(
        partition=placed.partition,
        words=words,
        spaces=spaces,
        place=str(placed.row.place),
        # A match of everything, as of a length, singles out no word.
        s_positions=carriers if len(carriers) < len(words) else [],
        t_positions=[],
        prediction=0,
    )


def _within_reach(row: Sentence, backbone: Backbone) -> Sentence:
    """Drop the words that truncation would, from the longer text first, or they would seem idle."""
    if not backbone.count_too_long([row.text]):
        return row
    second = second_text(row.spaces) or len(row.words)
    sides, from_left = (range(second), range(second, len(row.words))), _cuts_left(backbone)

    def kept(most: int) -> list[int]:
        return [place for side in sides for place in (side[-most:] if from_left else side[:most])]

    def overflows(most: int) -> int:
        return backbone.count_too_long([joined(row.words, row.spaces, kept(most))])

    places = kept(max(1, bisect_left(range(1, len(row.words)), 1, key=overflows)))
    spaces = ["", *(row.spaces[place] for place in places[1:])]
    if sides[1]:
        spaces[bisect_left(places, second)] = PAIR_SEPARATOR
    return row.model_copy(
        update={
            "words": [row.words[place] for place in places],
            "spaces": spaces,
            "s_positions": [new for new, place in enumerate(places) if place in row.s_positions],
            "words_cut": len(row.words) - len(places),
        }
    )


def _cuts_left(backbone: Backbone) -> bool:
    long = f"{TRIAL_TEXT} " * 200
    plain, longer = backbone.tokenize([long, f"{long} the"])
    return plain != longer
