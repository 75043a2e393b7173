"""Explain a task's rule to a reader who is not a linguist, in words and with minimal pairs."""

from difflib import SequenceMatcher

from pib_bench.reporting.document import HighlightedText
from pib_bench.results.partitions import PAIR_SEPARATOR
from pib_bench.tasks.rows import TaskRows

_SHOWN_PAIRS = 3
_ISLAND_RULE = (
    'A relative clause, such as "that thanked the king", is an island: a "who" outside it cannot stand for '
    "a gap inside it. A sentence with such a gap is not grammatical."
)
_GAP_RULE = (
    'In "I know who the king thanked", the verb "thanked" lacks its object. That empty place is a gap, and '
    '"who" is its filler, the word that stands for it. Each needs the other: "I know that the king thanked" '
    'has a gap without a filler, and "I know who the king thanked the nun" has a filler without a gap.'
)
# By the start of a task's name. Every rule that matches is shown.
_RULES = {
    "sva-": (
        'A singular subject takes a verb such as "thanks", and a plural one "thank". The subject is the '
        'noun before any "of", however many other nouns come between it and the verb.'
    ),
    "npi-": (
        '"Ever" is a negative polarity item, which has nothing to do with sentiment. It is grammatical only '
        'after a licensor: a negative expression such as "no", "not" or "at most one". It must also be in '
        "that licensor's scope, the part of the sentence that the licensor applies to. \"No singer ever "
        'cries" is grammatical, but "No singer cries and some poet ever stumbles" is not, because the scope '
        'of "no" ends at "and". Likewise, a "no" in a relative clause, such as "who no king thanks", '
        "applies only within that clause."
    ),
    "gap-": _GAP_RULE,
    "gap-hard-": _ISLAND_RULE,
    "ext-island-": f"{_GAP_RULE} {_ISLAND_RULE}",
}


def rule_paragraphs(task: str) -> list[str]:
    """Explain the terms in a task's rule. The list is empty for a task whose rule needs no explanation."""
    return [rule for prefix, rule in _RULES.items() if task.startswith(prefix)]


def minimal_pairs(rows: TaskRows) -> list[tuple[HighlightedText, HighlightedText]]:
    """Return a few sentences with the label yes, each beside its closest sentence with the label no.

    The words that differ are marked, and so are the other words that decide the label. The pairs are the
    shortest of the first training rows. There are none for a task without minimal pairs of single sentences.
    """
    if "twin" not in rows.table.column_names:
        return []
    # The minimal pair of an `s_only` row is the only place where a task without `t_only` shows its islands.
    candidates = rows.select("train", "s_only").slice(0, 20).to_pylist()
    candidates = [row for row in candidates if row["twin"] and PAIR_SEPARATOR not in row["text"]]
    pairs = []
    for row in sorted(candidates, key=lambda row: len(row["text"]))[:_SHOWN_PAIRS]:
        wrong, right = row["text"].split(), row["twin"].split()
        unmarked_wrong, unmarked_right = set(), set()
        bare_wrong, bare_right = ([word.rstrip(".") for word in words] for words in (wrong, right))
        for match in SequenceMatcher(None, bare_wrong, bare_right, autojunk=False).get_matching_blocks():
            for offset in range(match.size):
                if match.a + offset not in row["t_positions"]:
                    unmarked_wrong.add(match.a + offset)
                    unmarked_right.add(match.b + offset)
        pairs.append((_marked(right, unmarked_right), _marked(wrong, unmarked_wrong)))
    return pairs


def _marked(words: list[str], unmarked: set[int]) -> HighlightedText:
    return HighlightedText([(word, float(index not in unmarked)) for index, word in enumerate(words)])
