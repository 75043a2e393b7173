"""A small table of a user's, and ways to read it."""

import json
from pathlib import Path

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
    return " ".join(load(data, **options).notes)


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
