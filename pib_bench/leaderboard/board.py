"""Rank entries into the leaderboard, which is a pure function of its entries.

The *board* has one table for each set of entries that were made under the same conditions. Entries with
*ladders* (fine-tuning runs with 0, 2, 4, 8... counterexamples) rank by the counterexamples that they need.
Entries with *sweeps* (runs at a few fixed rates of counterexamples) rank by worst-group accuracy.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from pib_bench._util.files import read_text
from pib_bench.leaderboard.breakdown import CurvePoints, error_curve, needed_by_group
from pib_bench.leaderboard.comparison import (
    COMPARED_METRICS,
    COUNT_METRIC,
    WORST_GROUP_METRIC,
    Comparison,
    EntryPair,
    make_comparison,
)
from pib_bench.leaderboard.entry_stats import Headline, compute_headline, count_diverged_tasks
from pib_bench.results.entry import Entry, ModelInfo
from pib_bench.results.metrics import Correlation, CounterexamplesNeeded
from pib_bench.results.protocol import is_superseded
from pib_bench.runs.kind import mean_if_complete
from pib_bench.tasks.release.manifest import release_of, versions_ranked_with


class BoardRow(Headline):
    """One entry on the leaderboard: its main metrics, and its rank.

    Attributes:
        entry: The name of the entry's file.
        label: The model's name, with a suffix if another row of the table has the same name.
        model: The model that was evaluated.
        group: Its tier, counted from 1. After Holm's correction, a paired test separates no two rows of it.
        ranks: Its best and worst possible rank, given the paired tests after Holm's correction. A model that
            `failed_to_learn` ranks below those that did not, without a test.
        curve: Each number of counterexamples, with the mean test error after training on that many.
        curve_measured: For each point of `curve`, the fraction of the errors that are measured, not imputed.
        needed_by_group: The counterexamples needed, by type of shortcut and by grammar.
        diverged_tasks: The number of grammar tasks that the correlations leave out because a run diverged.
        mean_f_by_grammar: Mean F over each grammar's tasks.
        seeds: The number of seeds.
        ratio_without_failures: Predictability over only those of its tasks in which every run learned.
            None for an entry with ladders.
    """

    entry: str
    label: str
    model: ModelInfo
    group: int | None = None
    ranks: tuple[int, int] | None = None
    curve: CurvePoints = Field(default=[])
    curve_measured: list[float] = Field(default=[])
    needed_by_group: dict[str, CounterexamplesNeeded | None] = Field(default={})
    diverged_tasks: int
    mean_f_by_grammar: dict[str, float | None]
    seeds: int
    ratio_without_failures: Correlation | None = None

    @property
    def failed_to_learn(self) -> bool:
        """Whether no run of its ladders learned, or over half its sweeps failed at their highest rate."""
        if self.doublings is not None:
            return self.needed is None
        failed_tasks = self.overall.verdicts["unlearned"] if self.overall else 0
        return 2 * failed_tasks > self.tasks


class BoardTable(BaseModel):
    """The ranking of the entries that were made under the same conditions.

    Attributes:
        protocol: The protocol's name.
        protocol_version: The protocol's version.
        dataset_version: The first of the dataset versions whose entries are ranked together.
        engine_version: The version of the training code.
        lora_rank: The rank of the LoRA adapters, or None if the models did not use LoRA.
        prompted: Whether the models learned in context instead of being fine-tuned.
        two_sided: Whether half of the counterexamples were `t_only` rows.
        rows: The entries, the best first.
        neighbours: The paired comparison of each row with the next.
    """

    protocol: str
    protocol_version: int
    dataset_version: str
    engine_version: int = 1
    lora_rank: int | None
    prompted: bool = False
    two_sided: bool = False
    rows: list[BoardRow]
    neighbours: list[EntryPair] = []

    @property
    def ranks_by_count(self) -> bool:
        """Whether the entries have ladders, and so rank by counterexamples needed, not by accuracy."""
        return any(row.doublings is not None for row in self.rows)

    @property
    def pair_count(self) -> int:
        """The number of pairs of entries, for which the p-values behind the ranks are corrected."""
        return math.comb(len(self.rows), 2)

    @property
    def superseded(self) -> bool:
        """Whether its protocol has a later version."""
        return is_superseded(self.protocol, self.protocol_version)


class PublishedCorrelation(BaseModel):
    """A Spearman's rho from the paper, and whether the paper marks it as significant."""

    rho: float
    significant: bool


class PublishedResults(BaseModel):
    """The paper's correlations. They were measured on other data, so they are not ranked.

    Attributes:
        source: The citation.
        models: For each model, the correlation of mean F with each measure of how easy a feature is to learn.
    """

    source: str
    models: dict[str, dict[str, PublishedCorrelation]]


class Board(BaseModel):
    """The leaderboard, as `leaderboard.json` holds it.

    Attributes:
        schema_version: 3, or 2 for a board from an earlier release, whose intervals and tests treat related
            tasks as independent.
        tables: A ranking for each set of entries that share their protocol, dataset and training method.
        published: The paper's own results, for reference.
    """

    schema_version: Literal[2, 3] = 3
    tables: list[BoardTable]
    published: PublishedResults


class TableKey(NamedTuple):
    """The conditions that entries must share to be ranked in one table. `lora_rank` is 0 without LoRA."""

    protocol: str
    protocol_version: int
    dataset_version: str
    engine_version: int
    lora_rank: int
    prompted: bool


def table_key(entry: Entry) -> TableKey:
    """Return the conditions that decide which table of the leaderboard an entry belongs in."""
    return TableKey(
        protocol=entry.protocol.name,
        protocol_version=entry.protocol.version,
        dataset_version=versions_ranked_with(entry.dataset.version)[0],
        engine_version=entry.engine_version,
        lora_rank=entry.model.lora_rank or 0,
        prompted=entry.model.prompted,
    )


def make_board(entries: Mapping[str, Entry]) -> Board:
    """Rank validated entries, given by their file names, into the leaderboard."""
    board, _ = make_board_with_comparisons(entries)
    return board


def make_board_with_comparisons(entries: Mapping[str, Entry]) -> tuple[Board, list[Comparison | None]]:
    """Rank validated entries, given by their file names, and keep the paired tests behind the ranks.

    Returns:
        The board and, for each of its tables, the comparison of all pairs of rows. That is None for a table
        with one row.
    """
    rows_by_table: dict[TableKey, list[BoardRow]] = defaultdict(list)
    for file_name, entry in entries.items():
        rows_by_table[table_key(entry)].append(_make_row(file_name, entry))
    tables, comparisons = [], []
    for key in sorted(rows_by_table, key=lambda key: (key.protocol, -key.protocol_version, key)):
        table, comparison = _make_table(key, rows_by_table[key], entries)
        tables.append(table)
        comparisons.append(comparison)
    published = PublishedResults.model_validate_json(read_text(Path(__file__).with_name("published.json")))
    return Board(tables=tables, published=published), comparisons


def _make_row(file_name: str, entry: Entry) -> BoardRow:
    """Summarise an entry as a row that has no rank yet."""
    tasks = entry.dataset.grammar_tasks(entry.tasks)
    release = release_of(entry.dataset.version)
    mean_f_by_grammar = {}
    for family in release.families:
        scores = [task.mean_f for name, task in tasks.items() if release.family_of(name) == family]
        mean_f_by_grammar[family] = mean_if_complete(scores)
    curve = error_curve(entry)
    without_failures = entry.other_correlations.learned
    return BoardRow(
        entry=file_name,
        label=entry.model.label,
        model=entry.model,
        **dict(compute_headline(entry)),
        curve=curve.points,
        curve_measured=curve.measured,
        needed_by_group=needed_by_group(tasks, entry.dataset.version),
        seeds=len(entry.protocol.seeds),
        ratio_without_failures=without_failures.ratio if without_failures else None,
        diverged_tasks=count_diverged_tasks(tasks.values()),
        mean_f_by_grammar=mean_f_by_grammar,
    )


def _make_table(
    key: TableKey, rows: list[BoardRow], entries: Mapping[str, Entry]
) -> tuple[BoardTable, Comparison | None]:
    """Sort and rank the rows of one table, and return it with the comparison of all its pairs."""
    rows = sorted(_with_unique_labels(rows, entries), key=_ranking_key)
    comparison = None
    pairs: dict[tuple[str, str], EntryPair] = {}
    if len(rows) > 1:
        comparison = make_comparison({row.label: entries[row.entry] for row in rows})
        pairs = {(pair.a, pair.b): pair for pair in comparison.pairs}
    _assign_ranks(rows, pairs)
    table = BoardTable(
        protocol=key.protocol,
        protocol_version=key.protocol_version,
        dataset_version=key.dataset_version,
        engine_version=key.engine_version,
        lora_rank=key.lora_rank or None,
        prompted=key.prompted,
        two_sided=entries[rows[0].entry].protocol.two_sided,
        rows=rows,
        neighbours=[pairs[upper.label, lower.label] for upper, lower in pairwise(rows)],
    )
    return table, comparison


def _ranking_key(row: BoardRow) -> tuple[bool, float, float, str]:
    """Sort the best row first, and models that failed to learn last. Mean F breaks ties."""
    if row.doublings is not None:
        ranked_metric = row.doublings
    elif row.overall and row.overall.worst_accuracy:
        ranked_metric = -row.overall.worst_accuracy
    else:
        ranked_metric = 0
    return row.failed_to_learn, ranked_metric, -(row.mean_f or 0), row.entry


def _assign_ranks(rows: list[BoardRow], pairs: Mapping[tuple[str, str], EntryPair]) -> None:
    """Set each sorted row's range of ranks and its tier (`group`).

    A new tier starts at a row that is significantly worse, after Holm's correction, than some row of the
    current tier. A model that failed to learn counts as worse than one that did not, without a test.
    """

    def beats(upper: BoardRow, lower: BoardRow) -> bool:
        if upper.failed_to_learn != lower.failed_to_learn:
            return True
        metric = WORST_GROUP_METRIC if lower.doublings is None else COUNT_METRIC
        difference = pairs[upper.label, lower.label].differences.get(metric)
        return difference is not None and difference.sign == COMPARED_METRICS[metric].better

    tier = 1
    for index, row in enumerate(rows):
        better_rows = [upper for upper in rows[:index] if beats(upper, row)]
        worse_rows = [lower for lower in rows[index + 1 :] if beats(row, lower)]
        if any(upper.group == tier for upper in better_rows):
            tier += 1
        row.group = tier
        row.ranks = (1 + len(better_rows), len(rows) - len(worse_rows))


def _with_unique_labels(rows: list[BoardRow], entries: Mapping[str, Entry]) -> list[BoardRow]:
    """Return copies of the rows in which equal labels get the revision, dataset or file name that differs."""
    suffixes: tuple[Callable[[BoardRow], str], ...] = (
        lambda row: f"at {(row.model.revision or '')[:7]}",
        lambda row: f"on dataset {entries[row.entry].dataset.version}",
        lambda row: f"in {row.entry}",
    )
    rows = [row.model_copy() for row in rows]
    for suffix_of in suffixes:
        suffixes_by_label = defaultdict(set)
        for row in rows:
            suffixes_by_label[row.label].add(suffix_of(row))
        for row in rows:
            if len(suffixes_by_label[row.label]) > 1:
                row.label = f"{row.label} {suffix_of(row)}"
    return rows
