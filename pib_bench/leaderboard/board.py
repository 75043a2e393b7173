"""The board's schema, as a pure function of its entries."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pib_bench._util.files import read_text
from pib_bench.data.release.manifest import release_of, versions_ranked_with
from pib_bench.reporting.entry_text import diverged_in, model_label
from pib_bench.runs.kind import whole_mean
from pib_bench.schema.entry import Correlations, Entry, ModelInfo, Overall

# With fewer, chance often gives a perfect order, and its bootstrap interval is then a single point.
MIN_KEPT_TASKS = 8
TableKey = tuple[str, int, str, int, int, bool]


class Row(BaseModel):
    """One entry on the board. Mean F is over all grammar tasks, kept or not: null where a run diverged."""

    entry: str
    label: str
    model: ModelInfo
    tasks: int
    diverged_tasks: int = 0
    correlations: Correlations
    mean_f: float | None
    mean_f_by_grammar: dict[str, float | None]
    seeds: int | None = None
    overall: Overall | None = None

    @property
    def comparable(self) -> bool:
        return self.correlations.ratio.rho is not None and self.correlations.ratio.n >= MIN_KEPT_TASKS


class Table(BaseModel):
    protocol: str
    protocol_version: int
    dataset_version: str
    engine_version: int = 1
    lora_rank: int | None
    prompted: bool = False
    rows: list[Row]


class PublishedCorrelation(BaseModel):
    rho: float
    significant: bool


class Published(BaseModel):
    """The paper's results, on other data."""

    source: str
    models: dict[str, dict[str, PublishedCorrelation]]


class Board(BaseModel):
    """The leaderboard: a table for each set of entries that compare, and the paper's results."""

    schema_version: Literal[1] = 1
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
    groups: dict[TableKey, list[Row]] = defaultdict(list)
    for name, entry in entries.items():
        groups[table_key(entry)].append(_row(name, entry))
    tables = [
        Table(
            protocol=protocol,
            protocol_version=version,
            dataset_version=dataset,
            engine_version=engine,
            lora_rank=rank or None,
            prompted=prompted,
            rows=sorted(_told_apart(rows), key=_place),
        )
        for (protocol, version, dataset, engine, rank, prompted), rows in sorted(groups.items())
    ]
    tables.sort(key=lambda table: (table.protocol, -table.protocol_version))
    published = Published.model_validate_json(read_text(Path(__file__).with_name("published.json")))
    return Board(tables=tables, published=published)


def _row(file_name: str, entry: Entry) -> Row:
    tasks = entry.dataset.grammar_tasks(entry.tasks)
    scores = {name: task.mean_f for name, task in tasks.items()}
    release = release_of(entry.dataset.version)
    return Row(
        entry=file_name,
        label=model_label(entry.model),
        model=entry.model,
        tasks=len(tasks),
        seeds=len(entry.protocol.seeds),
        overall=entry.overall,
        diverged_tasks=diverged_in(tasks.values()),
        correlations=entry.correlations,
        mean_f=whole_mean(list(scores.values())),
        mean_f_by_grammar={
            family: whole_mean([score for name, score in scores.items() if release.family_of(name) == family])
            for family in release.families
        },
    )


def _place(row: Row) -> tuple[bool, float, float, str]:
    rho = row.correlations.ratio.rho if row.comparable else None
    return rho is None, -(rho or 0), -(row.mean_f or 0), row.entry


def _told_apart(rows: list[Row]) -> list[Row]:
    """Add the commit to the labels of a model that stands in several revisions."""
    uses = Counter(row.label for row in rows)
    return [
        row.model_copy(update={"label": f"{row.label} at {(row.model.revision or '')[:7]}"})
        if uses[row.label] > 1
        else row
        for row in rows
    ]
