"""Generate texts and tables of nonsense words, for the studies that need data without any real pattern."""

import random
from itertools import accumulate, product

Row = dict[str, str]
WORDS = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou", repeat=3)][:30_000]
# Frequencies follow Zipf's law, so that there are a few common words and many rare ones, as in real text.
CUMULATIVE_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def random_text(rng: random.Random, min_words: int = 8, max_words: int = 30) -> str:
    """Draw a text of independent nonsense words."""
    return " ".join(rng.choices(WORDS, cum_weights=CUMULATIVE_WEIGHTS, k=rng.randint(min_words, max_words)))


def random_table(rng: random.Random, size: int, classes: int = 2, pairs: bool = False) -> list[Row]:
    """Draw rows with a `text`, a `label` and a `source` that are independent of each other.

    The labels are `c0`, `c1` and so on. With `pairs`, each row also has a second text, under `pair`.
    """
    rows = []
    for _ in range(size):
        row = {"text": random_text(rng), "label": f"c{rng.randrange(classes)}", "source": rng.choice("abcde")}
        if pairs:
            row["pair"] = random_text(rng, 4, 12)
        rows.append(row)
    return rows
