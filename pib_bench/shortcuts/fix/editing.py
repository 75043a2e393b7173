"""Data augmentation for the method `edit`: make a shortcut's word independent of the label.

The word is removed from the texts, and added back to a random subset.
"""

from collections.abc import Sequence
from random import Random

from pib_bench._util.hashing import seeded_random
from pib_bench.data.folds import PlacedRow
from pib_bench.errors import PibBenchError, option_name
from pib_bench.shortcuts.word_edits import Texts, WordEditor, is_emptied

# The lowest and highest fraction of texts that get the word, so that texts with and without it are common.
_SHARES = (0.2, 0.8)


def edit_shortcut(texts: Sequence[str], spurious_regex: str | Sequence[str], seed: int = 1) -> list[str]:
    """Augment texts so that a shortcut's word no longer predicts the label, for your own training loop.

    This is the method `edit` of `fix`. The word is removed from each text, and then added at random. Its
    probability is the fraction of texts that had it, clamped to between 20% and 80%. A text that is nothing
    but the word stays as it is. Use it only if adding or removing the word never changes a text's label.

    Args:
        texts: The training texts.
        spurious_regex: One regular expression or several. Each must match a few words, short phrases or
            punctuation marks.
        seed: Seeds the choice of the texts that get each word. Use a different seed in each epoch.

    Returns:
        The edited texts, in the same order.

    Raises:
        PibBenchError: `texts` is not a list of strings, or an expression is invalid or matches no such word.

    Examples:
        >>> import pib_bench
        >>> edited = pib_bench.edit_shortcut(["pay me please", "call me"] * 50, "please")
        >>> sorted(set(edited))
        ['call me', 'pay me', 'please call me', 'please pay me']
    """
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise PibBenchError("Give the texts as a list of strings.")
    rows: list[Texts] = [(text,) for text in texts]
    editors = []
    for regex in [spurious_regex] if isinstance(spurious_regex, str) else spurious_regex:
        if (editor := WordEditor.of(regex, rows, [0])) is None:
            raise PibBenchError(
                f"{option_name('spurious_regex', regex)} matches no word or sign of these texts."
            )
        editors.append(editor)
    return [text for (text,) in at_random(rows, editors, seeded_random("edit", seed))]


def at_random(rows: Sequence[Texts], editors: Sequence[WordEditor], rng: Random) -> list[Texts]:
    """Remove each editor's word from every row, and add it back to a random subset of the rows.

    Each row gets the word with the probability `editor.share`, clamped to between 20% and 80%. The word's
    forms are drawn by their frequencies. A row stays as it is if the removal would leave a text empty.
    """
    edited = list(rows)
    for editor in editors:
        share = min(max(editor.share, _SHARES[0]), _SHARES[1])
        forms = rng.choices(list(editor.forms), list(editor.forms.values()), k=len(rows))
        for place, form in enumerate(forms):
            # A text that is nothing but the word stays as it is.
            bare = editor.removed(edited[place])
            if not is_emptied(edited[place], bare):
                edited[place] = editor.added(bare, form) if rng.random() < share else bare
    return edited


def turned_round(rows: Sequence[PlacedRow], editors: Sequence[WordEditor]) -> list[PlacedRow]:
    """Return a counterfactual copy of each row for each editor: its word removed if present, or else added.

    A copy keeps its label, and that shortcut's flag in its `cues` is flipped. Rows that cannot be edited get
    no copy.
    """
    copies = []
    for number, editor in enumerate(editors):
        for place, texts in editor.toggled([placed.row.texts for placed in rows]).items():
            row = rows[place].row
            cues = tuple(cue != (other == number) for other, cue in enumerate(row.cues))
            copies.append(rows[place]._replace(row=row._replace(texts=texts, cues=cues)))
    return copies
