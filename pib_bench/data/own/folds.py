"""Put each row of a user's table into a fold. The result does not depend on the order of the rows."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from pib_bench._util.stable import digest
from pib_bench._util.terminal import count
from pib_bench.data.own.observations import Observation, Observations, likeness
from pib_bench.data.own.table import Table
from pib_bench.errors import PibBenchError
from pib_bench.schema.partitions import FOLDS, PARTITIONS, Fold, Partition
from pib_bench.schema.texts import PAIR_SEPARATOR

FOLD_SHARES: dict[Fold, float] = {"train": 0.7, "validation": 0.1, "test": 0.2}
# A small partition gives up to half of its rows to come near this many test rows.
_WANTED_TEST_ROWS = 50
Shares = Mapping[Fold, float]


class PlacedRow(NamedTuple):
    """A row with its partition and its fold. The rows of one `group` belong in one fold."""

    row: Observation
    partition: Partition
    fold: Fold
    group: str

    @property
    def text(self) -> str:
        return PAIR_SEPARATOR.join(self.row.texts)


class Placement(NamedTuple):
    """`given` says that the test rows are the user's choice."""

    rows: list[PlacedRow]
    given: bool
    notes: list[str]


def place_rows(seen: Observations, partitions: Sequence[Partition], table: Table, even: bool) -> Placement:
    """Keep the user's splits, or else cut each partition. Unless `even`, a small one is tested on more."""
    copies = defaultdict(list)
    for row in (*seen.kept, *seen.repeats):
        copies[_key(row)].append(row.place)
    names = _group_names(seen.kept, [[table.groups.get(at) for at in copies[_key(row)]] for row in seen.kept])
    homes = [{table.folds.get(at, "train") for at in copies[_key(row)]} for row in seen.kept]
    # A text that is in two splits is kept for the later, so that no test row is trained on.
    rows = list(map(PlacedRow, seen.kept, partitions, (max(home, key=FOLDS.index) for home in homes), names))
    notes = []
    if twice := sum(len(home) > 1 for home in homes):
        notes.append(
            f"Warning: Found {count(twice, 'text')} in two splits, and kept each in the held-out one."
        )
    present = {row.fold for row in rows}
    if "train" not in present:
        raise PibBenchError(f"{table.origin} has no training rows that are not held out too.")
    if present == {"train"}:
        totals = Counter(partitions)
        shares = {part: FOLD_SHARES if even else _shares(totals[part]) for part in totals}
        notes += ["Your splits hold no labelled rows to test on, so some are set aside."] * bool(table.folds)
        return Placement(_dealt(rows, shares), False, notes)
    if "test" not in present:
        rows = [row._replace(fold="test") if row.fold == "validation" else row for row in rows]
        notes.append("There are no labelled test rows, so your validation rows are tested on.")
    tested = {row.group for row in rows if row.fold == "test"}
    if shared := len(tested & {row.group for row in rows if row.fold == "train"}):
        notes.append(
            f"Warning: Your training and test rows share {count(shared, 'group')} or first "
            f"text{'s' * (shared > 1)}, so the test errors may be too low."
        )
    held = sorted((row for row in rows if row.fold != "train"), key=lambda row: digest(row.text))
    folds: list[Fold] = ["train"] if present == set(FOLDS) else ["train", "validation"]
    shares = {part: {fold: FOLD_SHARES[fold] for fold in folds} for part in PARTITIONS}
    return Placement([*_dealt([row for row in rows if row.fold == "train"], shares), *held], True, notes)


def _shares(rows: int) -> Shares:
    test = min(0.5, _WANTED_TEST_ROWS / rows)
    if test <= FOLD_SHARES["test"]:
        return FOLD_SHARES
    return FOLD_SHARES | {"train": 1 - FOLD_SHARES["validation"] - test, "test": test}


def _dealt(rows: Sequence[PlacedRow], shares: Mapping[Partition, Shares]) -> list[PlacedRow]:
    """Give each group to the fold that most lacks rows of the group's scarcest partition."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.group].append(row)
    totals = Counter(row.partition for row in rows)
    sizes: Counter[tuple[Fold, Partition]] = Counter()
    placed = []
    for name in sorted(groups, key=digest):
        scarcest = min(
            {row.partition for row in groups[name]}, key=lambda p: (totals[p], PARTITIONS.index(p))
        )
        _, fold = min(
            ((sizes[fold, scarcest] + 0.5) / share, fold) for fold, share in shares[scarcest].items()
        )
        for row in sorted(groups[name], key=lambda row: row.text):
            sizes[fold, row.partition] += 1
            placed.append(row._replace(fold=fold))
    return placed


def _key(row: Observation) -> tuple[str, ...]:
    return tuple(map(likeness, row.texts))


def _group_names(rows: Sequence[Observation], given: Sequence[Sequence[str | None]]) -> list[str]:
    """Name each row's group, after its first text.

    Beyond the `given` groups, it joins pairs that share a first text, as NLI's do, and (a, b) with (b, a).
    """
    keys = list(map(_key, rows))
    present = set(keys)
    links = [key for key in keys if len(key) == 2 and key[::-1] in present]
    leaders: dict[str, str] = {}
    for key, groups in zip(keys, given, strict=True):
        links += [(key[0], leaders.setdefault(group, key[0])) for group in groups if group]
    linked = DisjointSet(text for link in links for text in link)
    for first, second in links:
        linked.merge(first, second)
    names = {text: name for group in linked.subsets() for name in [min(group)] for text in group}
    return [names.get(key[0], key[0]) for key in keys]
