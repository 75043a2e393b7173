"""Small example tables with a shortcut, and helpers that load them as a user's own data."""

import json
import random
from pathlib import Path

import pandas

from helpers import reviews
from pib_bench import audit

AWKWARD = [('she said "no", twice; café', 0), ('"often" is a word', 1), ('it ends in a "', 0), ("NA", 0)]
ROWS = reviews() + AWKWARD
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
EXTRA = [f"often number {n}" for n in range(30)]


def load(data, **options):
    shortcut = {} if any(name.startswith("spurious") for name in options) else {"spurious_regex": "often"}
    return audit(data=data, **shortcut | options)[0].own


def content(data, **options):
    return load(data, **options).rows.table.to_pylist()


def write_json_lines(path, records):
    Path(path).write_text("\n".join(map(json.dumps, records)))
    return path


def notes(data, **options):
    return " ".join(map(str, load(data, **options).notes))


def numbered(both, neither, s_only, t_only):
    """Any number of different rows, where "often" is a shortcut to the label refund."""
    kinds = [
        (both, "often thanks", "refund"),
        (neither, "the blames", "other"),
        (s_only, "often blames", "other"),
        (t_only, "the thanks", "refund"),
    ]
    return [(f"{words} {n}", label) for size, words, label in kinds for n in range(size)]


def has_often(*texts):
    """The shortcut as a function, which needs no process of its own as a regex does."""
    return "often" in texts[0]


OFTEN = {"spurious_function": has_often, "positive": "refund"}


def nonsense(rng, count=12):
    """Words that no other row is likely to have."""
    return " ".join(
        "".join(rng.choices("bdfgkmnrtvz", k=2)) + rng.choice("aeiou") + "x" for _ in range(count)
    )


def near_copies(seed=1, groups=160):
    """Five near copies of each text. A group is predicted right or wrong as one, whatever its cue."""
    rng, rows = random.Random(seed), []
    for group in range(groups):
        label = group % 2
        text = nonsense(rng) + " often" * (rng.random() < (0.75 if label else 0.25))
        guess = label if rng.random() < 0.8 else 1 - label
        rows += [(f"{text} {nonsense(rng, 1)}", label, guess, group) for _ in range(5)]
    return pandas.DataFrame(rows, columns=["text", "label", "guess", "review"])
