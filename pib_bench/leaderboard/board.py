"""The board's schema, as a pure function of its entries."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from pib_bench._util.files import read_text
from pib_bench.leaderboard.comparison import COMPARED, NEEDED, WORST, Comparison, EntryPair, make_comparison
from pib_bench.reporting.breakdown import Curve, error_curve, needed_by_group
from pib_bench.reporting.entry_text import diverged_in
from pib_bench.reporting.headline import Headline, headline_of
from pib_bench.reporting.tables import shown_rho
from pib_bench.results.base import CounterexamplesNeeded
from pib_bench.results.entry import Entry
from pib_bench.results.parts import Correlation, ModelInfo
from pib_bench.results.protocol import is_superseded
from pib_bench.runs.kind import whole_mean
from pib_bench.tasks.release.manifest import release_of, versions_ranked_with

TableKey = tuple[str, int, str, int, int, bool]


class Row(Headline):
    """One entry on the board. A paired test tells no two of one `group` apart in the figure that ranks.

    `ranks` has the best and the worst place that those tests leave open, after Holm's correction. `curve` and
    `curve_measured` are the `points` and the `measured` shares of its `ErrorCurve`.
    """

    entry: str
    label: str
    model: ModelInfo
    group: int | None = None
    ranks: tuple[int, int] | None = None
    curve: Curve = Field(default=[])
    curve_measured: list[float] = Field(default=[])
    needed_by_group: dict[str, CounterexamplesNeeded | None] = Field(default={})
    diverged_tasks: int
    mean_f_by_grammar: dict[str, float | None]
    seeds: int
    ratio_without_failures: Correlation | None = None

    @property
    def comparable(self) -> bool:
        return shown_rho(self.correlations.ratio) is not None

    @property
    def unlearned(self) -> bool:
        """Whether it did not learn in over half of its sweeps, or learned on no rung of its ladders."""
        if self.doublings is not None:
            return self.needed is None
        failed = self.overall.verdicts["unlearned"] if self.overall else 0
        return 2 * failed > self.tasks


class Table(BaseModel):
    """Entries that compare, the best first. `neighbours` sets each beside the next."""

    protocol: str
    protocol_version: int
    dataset_version: str
    engine_version: int = 1
    lora_rank: int | None
    prompted: bool = False
    two_sided: bool = False
    rows: list[Row]
    neighbours: list[EntryPair] = []

    @property
    def climbs(self) -> bool:
        """Whether the entries have ladders, and so rank by their counts and not their worst partitions."""
        return any(row.doublings is not None for row in self.rows)

    @property
    def pairs(self) -> int:
        """The number of pairs that the ranks allow for."""
        return math.comb(len(self.rows), 2)

    @property
    def superseded(self) -> bool:
        """Whether its protocol has a later version."""
        return is_superseded(self.protocol, self.protocol_version)


class PublishedCorrelation(BaseModel):
    rho: float
    significant: bool


class Published(BaseModel):
    """The paper's results, on other data."""

    source: str
    models: dict[str, dict[str, PublishedCorrelation]]


class Board(BaseModel):
    """The leaderboard: a table for each set of entries that compare, and the paper's results.

    A board of schema 2 has intervals and tests that take related tasks as independent.
    """

    schema_version: Literal[2, 3] = 3
    tables: list[Table]
    published: Published


def table_key(entry: Entry) -> TableKey:
    """Return all that two entries must share in order to compare."""
    protocol, rank = entry.protocol, entry.model.lora_rank or 0
    return (
        protocol.name,
        protocol.version,
        versions_ranked_with(entry.dataset.version)[0],
        entry.engine_version,
        rank,
        entry.model.prompted,
    )


def make_board(entries: Mapping[str, Entry]) -> Board:
    """Build the board from valid entries, given by the names of their files."""
    return compared_board(entries)[0]


def compared_board(entries: Mapping[str, Entry]) -> tuple[Board, list[Comparison | None]]:
    """Build the board, and for each table with several rows, the comparison of all its pairs."""
    by_table: dict[TableKey, list[Row]] = defaultdict(list)
    for name, entry in entries.items():
        by_table[table_key(entry)].append(_row(name, entry))
    tables, comparisons = [], []
    for key in sorted(by_table, key=lambda key: (key[0], -key[1], key)):
        protocol, version, dataset, engine, rank, prompted = key
        rows = sorted(_told_apart(by_table[key], entries), key=_place)
        comparison = make_comparison({row.label: entries[row.entry] for row in rows}) if rows[1:] else None
        pairs = {(pair.a, pair.b): pair for pair in comparison.pairs} if comparison else {}
        _rank(rows, pairs)
        comparisons.append(comparison)
        tables.append(
            Table(
                protocol=protocol,
                protocol_version=version,
                dataset_version=dataset,
                engine_version=engine,
                lora_rank=rank or None,
                prompted=prompted,
                two_sided=entries[rows[0].entry].protocol.two_sided,
                rows=rows,
                neighbours=[pairs[upper.label, lower.label] for upper, lower in pairwise(rows)],
            )
        )
    published = Published.model_validate_json(read_text(Path(__file__).with_name("published.json")))
    return Board(tables=tables, published=published), comparisons


def _rank(rows: list[Row], pairs: Mapping[tuple[str, str], EntryPair]) -> None:
    """Give each row its range of places. A group starts at one that is clearly worse than any in the last."""

    def beats(upper: Row, lower: Row) -> bool:
        measure = WORST if lower.doublings is None else NEEDED
        gap = pairs[upper.label, lower.label].differences.get(measure)
        return bool(gap and gap.sign == COMPARED[measure].better) or upper.unlearned != lower.unlearned

    number = 1
    for place, row in enumerate(rows):
        better = [upper for upper in rows[:place] if beats(upper, row)]
        number += any(upper.group == number for upper in better)
        row.group = number
        row.ranks = 1 + len(better), len(rows) - sum(beats(row, lower) for lower in rows[place + 1 :])


def _row(file_name: str, entry: Entry) -> Row:
    tasks = entry.dataset.grammar_tasks(entry.tasks)
    scores = {name: task.mean_f for name, task in tasks.items()}
    release = release_of(entry.dataset.version)
    learned, curve = entry.other_correlations.learned, error_curve(entry)
    return Row(
        entry=file_name,
        label=entry.model.label,
        model=entry.model,
        **dict(headline_of(entry)),
        curve=curve.points,
        curve_measured=curve.measured,
        needed_by_group=needed_by_group(tasks, entry.dataset.version),
        seeds=len(entry.protocol.seeds),
        ratio_without_failures=learned.ratio if learned else None,
        diverged_tasks=diverged_in(tasks.values()),
        mean_f_by_grammar={
            family: whole_mean([score for name, score in scores.items() if release.family_of(name) == family])
            for family in release.families
        },
    )


def _place(row: Row) -> tuple[bool, float, float, str]:
    worst = (row.overall and row.overall.worst_accuracy) or 0
    behind = -worst if row.doublings is None else row.doublings
    return row.unlearned, behind, -(row.mean_f or 0), row.entry


def _told_apart(rows: list[Row], entries: Mapping[str, Entry]) -> list[Row]:
    """Give each row a label of its own: one model may stand in several revisions, or on several datasets."""
    endings: tuple[Callable[[Row], str], ...] = (
        lambda row: f"at {(row.model.revision or '')[:7]}",
        lambda row: f"on dataset {entries[row.entry].dataset.version}",
        lambda row: f"in {row.entry}",
    )
    for ending in endings:
        differing = Counter(label for label, _ in {(row.label, ending(row)) for row in rows})
        rows = [
            row.model_copy(update={"label": f"{row.label} {ending(row)}"})
            if differing[row.label] > 1
            else row
            for row in rows
        ]
    return rows
