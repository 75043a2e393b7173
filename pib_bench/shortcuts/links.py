"""Determine which labels a shortcut predicts, and from that the partition of each row.

A row's partition says whether it has the shortcut and one of those labels: `both`, `neither`, `s_only` (the
shortcut only) or `t_only` (the label only).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from scipy.stats import chi2_contingency, fisher_exact

from pib_bench.data.labels import choose_positive, list_labels, raises_odds
from pib_bench.data.loading import LoadedTable
from pib_bench.data.observations import Observation
from pib_bench.data.values import as_label
from pib_bench.errors import PibBenchError
from pib_bench.results.notes import Note
from pib_bench.results.partitions import PARTITION_OF, Partition, Truth
from pib_bench.shortcuts.label_map import label_key, listed
from pib_bench.shortcuts.named import Named
from pib_bench.shortcuts.shared_results import ShortcutLabels

_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Link:
    """A shortcut together with the labels that it predicts.

    Attributes:
        number: The shortcut's index in each row's `cues`.
        labels: The normalised labels that it predicts.
        names: The shortcut's description, and the user's spelling of those labels.
        unlinked: Whether its association with the labels was tested, and found weak or not significant.
        notes: Messages for the user on that association.
    """

    number: int
    labels: frozenset[str]
    names: ShortcutLabels
    unlinked: bool = False
    notes: list[Note] = field(default_factory=list)

    def partition(self, row: Observation) -> Partition:
        """Return a row's partition, from whether it has this shortcut and one of the shortcut's labels."""
        return PARTITION_OF[Truth(t=row.label in self.labels, s=row.cues[self.number])]


def find_link(named: Named, number: int, loaded: LoadedTable, rows: Sequence[Observation]) -> Link:
    """Choose the labels that a shortcut predicts, and test whether the association is significant.

    They are the labels that the user gave, or else those that are over-represented where the shortcut holds.
    If none is, the first label in sorted order is used.

    Args:
        named: The shortcut.
        number: Its index in each row's `cues`.
        loaded: The table.
        rows: The rows on which the association is measured.

    Raises:
        PibBenchError: The shortcut holds in all of the rows or in none.
    """
    list_labels(loaded)
    cued, everywhere = (
        Counter(row.label for row in rows if row.cues[number]),
        Counter(row.label for row in rows),
    )
    if cued.total() in (0, len(rows)):
        subject = f"The shortcut {named.name}" if loaded.source.several else "The shortcut"
        raise PibBenchError(f"{subject} holds in {'every' if cued else 'no'} row.")
    if len(named.labels) == 1 and not loaded.source.several:
        chosen = choose_positive(replace(loaded, seen=replace(loaded.seen, kept=list(rows))))
        return link_of(named, number, loaded, [chosen.label], bool(chosen.unlinked), chosen.notes)
    raised = [
        label for label in sorted(everywhere) if cued[label] * len(rows) > everywhere[label] * cued.total()
    ]
    labels = (
        [label for label in given_labels(named, loaded) if label in everywhere] or raised or [min(everywhere)]
    )
    with_cue = sum(cued[label] for label in labels) / cued.total()
    without = sum(everywhere[label] - cued[label] for label in labels) / (len(rows) - cued.total())
    counts = [[cued[label], size - cued[label]] for label, size in everywhere.items()]
    chance = (fisher_exact if len(counts) == 2 else chi2_contingency)(counts).pvalue
    unlinked = not (chance < _SIGNIFICANT and raises_odds(max(with_cue, without), min(with_cue, without)))
    link = link_of(named, number, loaded, labels, unlinked)
    note = (
        f"The label is {link.names.quoted(True)} on {with_cue:.0%} of the rows with {named.name} and "
        f"{without:.0%} of the others.{' That difference is slight, or within chance.' if unlinked else ''}"
    )
    return replace(link, notes=[note])


def given_labels(named: Named, loaded: LoadedTable) -> list[str]:
    """Return the normalised form of the labels that were given with a shortcut.

    Raises:
        PibBenchError: They are all of the table's labels, or the user typed one that the table lacks. A label
            that comes from a stored result may be absent.
    """
    known = {label_key(loaded.column.name(label)): label for label in loaded.label_counts}
    found = [known.get(label_key(name), as_label(name)) for name in named.labels]
    lacking = [name for name, label in zip(named.labels, found, strict=True) if label not in known.values()]
    if lacking and named.typed:
        names = listed(map(loaded.column.name, loaded.label_counts))
        raise PibBenchError(f"No row has the label {lacking[0][:40]!r}. The labels are {names}.")
    if len(set(found)) == len(known) > 1:
        raise PibBenchError("A shortcut cannot go with every label. Leave out those that it speaks against.")
    return list(dict.fromkeys(found))


def link_of(
    named: Named,
    number: int,
    loaded: LoadedTable,
    labels: Sequence[str],
    unlinked: bool = False,
    notes: Sequence[Note] = (),
) -> Link:
    """Build the `Link` between a shortcut and some normalised labels, without testing their association."""
    classes = [loaded.column.name(label) for label in dict.fromkeys(labels)]
    rest = [loaded.column.name(label) for label in loaded.label_counts if label not in labels]
    names = ShortcutLabels(
        feature=named.name, positive=classes[0], classes=classes, negative=rest[0] if len(rest) == 1 else None
    )
    return Link(number, frozenset(labels), names, unlinked, list(notes))
