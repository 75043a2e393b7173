"""Edits: take a shortcut's word out of every text, and put it back at random, whatever the label."""

from collections.abc import Sequence
from random import Random

from pib_bench._util.hashing import seeded_random
from pib_bench.data.folds import PlacedRow
from pib_bench.errors import PibBenchError, option_name
from pib_bench.shortcuts.word_edits import Texts, WordEditor

# The least and the most of the texts that get the word, so that both kinds are common.
_SHARES = (0.2, 0.8)


def edit_shortcut(texts: Sequence[str], spurious_regex: str | Sequence[str], seed: int = 1) -> list[str]:
    """Edit texts as `fix` does, for a training loop of your own.

    Use it only where a text keeps its label with the word and without. Give each pass another seed.

    Args:
        texts: The training texts.
        spurious_regex: One expression or several, each of which matches a few words, short phrases or signs.
        seed: Draws the texts that get each word.

    Returns:
        The texts, in which the words are independent of the labels.

    Raises:
        PibBenchError: An expression matches no word of these texts.

    Examples:
        >>> edited = edit_shortcut(["pay me please", "call me"] * 50, "please")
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
    """Give each word to about as many texts as had it, in the forms that it had."""
    edited = list(rows)
    for editor in editors:
        share = min(max(editor.share, _SHARES[0]), _SHARES[1])
        forms = rng.choices(list(editor.forms), list(editor.forms.values()), k=len(rows))
        for place, form in enumerate(forms):
            # A text that is nothing but the word stays as it is.
            if all(bare := editor.removed(edited[place])):
                edited[place] = editor.added(bare, form) if rng.random() < share else bare
    return edited


def turned_round(rows: Sequence[PlacedRow], editors: Sequence[WordEditor]) -> list[PlacedRow]:
    """Copy each row once for each word, with the word removed if it had it and added if not."""
    copies = []
    for number, editor in enumerate(editors):
        for place, texts in editor.toggled([placed.row.texts for placed in rows]).items():
            row = rows[place].row
            cues = tuple(cue != (other == number) for other, cue in enumerate(row.cues))
            copies.append(rows[place]._replace(row=row._replace(texts=texts, cues=cues, shortcut=any(cues))))
    return copies
