"""A text with all but its last words dropped or shuffled, and the same done to words chosen at random."""

from collections.abc import Collection
from typing import NamedTuple

from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench.explain.carriers import Sentence
from pib_bench.explain.words import find_words, joined, second_text
from pib_bench.results.texts import PAIR_SEPARATOR

_EVERY_SIZE_UP_TO = 32


class Versions(NamedTuple):
    dropped: str
    shuffled: str
    dropped_at_random: str
    shuffled_at_random: str


def window_sizes(longest: int) -> list[int]:
    """List the numbers of last words to keep, up to the longest text's. For long texts they double."""
    if longest <= _EVERY_SIZE_UP_TO:
        return list(range(1, longest + 1))
    return [*(2**power for power in range((longest - 1).bit_length())), longest]


def versions(row: Sentence, kept: int, punctuation: str) -> Versions:
    """Edit the words before the last `kept`. A pair counts as one text, but no word changes sides."""
    rng, places = seeded_random("context", row.text, kept), range(len(row.words))
    second = second_text(row.spaces) or len(places)
    sides = [side for side in (places[:second], places[second:]) if side]
    # A task's full stop ends the text whichever words are left.
    endings = [punctuation * row.words[side[-1]].endswith(punctuation) for side in sides]
    words = list(row.words)
    for side, ending in zip(sides, endings, strict=True):
        words[side[-1]] = words[side[-1]].removesuffix(ending)

    def closed(text: str) -> str:
        texts = zip(text.split(PAIR_SEPARATOR), endings, strict=True)
        return PAIR_SEPARATOR.join(text and text + ending for text, ending in texts)

    def drop(chosen: Collection[int]) -> str:
        return closed(joined(words, row.spaces, (place for place in places if place not in chosen)))

    def shuffle(chosen: Collection[int]) -> str:
        order = []
        for side in sides:
            moved = iter(shuffled((place for place in side if place in chosen), rng))
            order += [next(moved) if place in chosen else place for place in side]
        return closed(joined([words[place] for place in order], _spaces(row, order, second)))

    far = places[: max(0, len(places) - kept)]
    anywhere = set(shuffled(places, rng)[: len(far)])
    return Versions(drop(far), shuffle(far), drop(anywhere), shuffle(anywhere))


def _spaces(row: Sentence, order: list[int], second: int) -> list[str]:
    """Give each word the space that stood before it, or a plain one where it would join its neighbour."""
    if not row.spaces:
        return []
    spaces = [""]
    for new, place in enumerate(order[1:], start=1):
        space, before = row.spaces[place].replace(PAIR_SEPARATOR, ""), order[new - 1]
        if not space and before != place - 1:
            space = " " * (len(list(find_words(row.words[before] + row.words[place]))) < 2)
        spaces.append(PAIR_SEPARATOR if new == second else space)
    return spaces
