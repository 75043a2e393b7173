"""The board's main tables, with a line for each model and a column for each of its counts."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import quote

from pib_bench._util.formatting import pluralize
from pib_bench.leaderboard.board import Board, Row, Table
from pib_bench.leaderboard.copies import same_model
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.headline import (
    PREDICTABILITY,
    T_ONLY_AT_COUNT,
    count_column,
    leading_columns,
)
from pib_bench.reporting.tables import learning_rate_text
from pib_bench.reporting.terms import count_note
from pib_bench.tasks.release.manifest import versions_ranked_with

_RANKS = (
    'A rank such as "1 to 2" means that a paired test cannot separate those models, after Holm\'s correction '
    "for the number of pairs. A base task and its hard variant count as one cluster in tests and intervals."
)
_COUNTS = (
    "Counts are geometric means over the tasks, to which one is added first, with 95% confidence intervals. "
    "Predictability is the rank correlation, over tasks, between how easily the model extracts the right "
    "feature and how well it does after fine-tuning."
)
_ONE_SIDED = (
    "The count that ranks is one-sided, as in the paper. Its counterexamples are s_only rows, which have the "
    "shortcut but not the right feature. It is how many it takes until the model rejects nine in ten such "
    "test rows. That does not remove the shortcut: the t_only error is the share of rows with the right "
    "feature but no shortcut that the model then rejects too."
)
_TWO_SIDED = (
    "The two-sided count is how many counterexamples it takes, half s_only and half t_only, until the model "
    "gets nine in ten of both kinds right."
)
_BY_WORST_PARTITION = (
    "This table ranks by the worst partition: the mean over the tasks, above its 95% interval. The count is "
    'the median over the tasks, and "257 or more" means that the most that were tried did not suffice. A run '
    "that did not learn counts as all wrong and as not enough. Models that mostly did not learn come last."
)
MODEL = Column[Row]("Model", "label")
_RANK = Column[Row](
    "Rank",
    lambda row: sum(row.ranks) / 2 if row.ranks else None,
    "g",
    text=lambda row: " to ".join(map(str, dict.fromkeys(row.ranks or "-"))),
)
_SIZE = Column[Row](
    "Parameters",
    "model.parameters",
    ",",
    text=lambda row: f"{row.model.parameters / 1e6:,.{0 if row.model.parameters >= 1e7 else 1}f} M",
)
_SEEDS = Column[Row]("Seeds", "seeds", "d")


def title_of(part: Table) -> str:
    lora = f", LoRA of rank {part.lora_rank}" if part.lora_rank else ""
    engine = f", engine {part.engine_version}" if part.engine_version > 1 else ""
    protocol = f"Protocol {part.protocol} (version {part.protocol_version})"
    datasets = " or ".join(versions_ranked_with(part.dataset_version))
    marks = (", prompted" if part.prompted else "") + (", superseded" if part.superseded else "")
    return f"{protocol}, dataset {datasets}{engine}{lora}{marks}"


def tables_of(board: Board, archive: bool) -> list[Table]:
    return [part for part in board.tables if part.superseded == archive]


def report_address(row: Row) -> str:
    return f"reports/{quote(row.entry)}.html"


class ModelLine(NamedTuple):
    """One model in a section's main table: its row of the leading table, and of the two-sided one."""

    lead: Row | None
    two_sided: Row | None

    @property
    def either(self) -> Row:
        row = self.lead or self.two_sided
        assert row
        return row

    def address(self) -> str:
        return report_address(self.either)


class Section(NamedTuple):
    """A table of the board. That of `quick` has the two-sided counts beside it, so a model has one line."""

    table: Table
    two_sided: Table | None = None

    @property
    def tables(self) -> list[Table]:
        return [self.table, self.two_sided] if self.two_sided else [self.table]

    @property
    def title(self) -> str:
        if self.two_sided is None:
            return title_of(self.table)
        other = f"{self.two_sided.protocol} (version {self.two_sided.protocol_version})"
        return f"{title_of(self.table)}, with the counts of the protocol {other}"

    def lines(self) -> list[ModelLine]:
        """List the leading table's models in its order, and then those with a two-sided entry alone."""
        unmatched = list(self.two_sided.rows) if self.two_sided else []
        lines = []
        for row in self.table.rows:
            match = next((other for other in unmatched if same_model(row.model, other.model)), None)
            if match:
                unmatched.remove(match)
            lines.append(ModelLine(row, match))
        return lines + [ModelLine(None, row) for row in unmatched]

    def columns(self) -> Columns:
        leading = leading_columns(self.table.climbs, self.table.two_sided)
        columns = [_of_line(column, attrgetter("lead")) for column in (_RANK, *leading)]
        if self.two_sided:
            after_t_only = 2 + leading.index(T_ONLY_AT_COUNT)
            columns.insert(after_t_only, _two_sided_column(self.two_sided))
        model, size = (_of_line(column, attrgetter("either")) for column in (MODEL, _SIZE))
        return [model, *columns, size, _of_line(_SEEDS, attrgetter("either"))]

    def narrow_columns(self) -> list[Columns]:
        """Split the columns into two tables that each fit a terminal: the counts, and all else."""
        model, *others = self.columns()
        counts = [column.heading for column in others].index(PREDICTABILITY.heading)
        return [[model, *others[:counts]], [model, *others[counts:]]]

    def explanation(self) -> list[str]:
        if not self.table.climbs:
            return [_BY_WORST_PARTITION, count_note(two_sided=False), _RANKS]
        counts = [_TWO_SIDED if part.two_sided else _ONE_SIDED for part in self.tables]
        return [*counts, f"{_COUNTS} {_RANKS}"]


def _of_line(
    column: Column[Row], row_of: Callable[[ModelLine], Row | None], missing: str = "-"
) -> Column[ModelLine]:
    """Make a column of rows show one of a line's rows, or the `missing` text where it has none."""
    return Column(
        column.heading,
        lambda line: column.value(row) if (row := row_of(line)) else None,
        column.style,
        text=lambda line: column.cell(row) if (row := row_of(line)) else missing,
        detail=lambda line: column.detail(row) if (row := row_of(line)) else None,
    )


def _two_sided_column(table: Table) -> Column[ModelLine]:
    column = _of_line(count_column(two_sided=True), attrgetter("two_sided"), missing="not run")

    def detail(line: ModelLine) -> str | None:
        """Give its own rank, and whatever the line's other cells do not say of it."""
        if (row := line.two_sided) is None:
            return None
        remarks = [column.detail(line), f"rank {_RANK.cell(row)}" if len(table.rows) > 1 else None]
        if row.seeds != line.either.seeds:
            remarks.append(pluralize(row.seeds, "seed"))
        if row.learning_rate and (line.lead is None or row.learning_rate != line.lead.learning_rate):
            remarks.append(f"learning rate {learning_rate_text(row.learning_rate)}")
        return ", ".join(filter(None, remarks))

    return replace(
        column, detail=detail, link=lambda line: report_address(line.two_sided) if line.two_sided else None
    )


def sections_of(board: Board, archive: bool) -> list[Section]:
    """List the current or the superseded tables, with each two-sided one joined to that of `quick`."""

    def conditions(part: Table) -> tuple[object, ...]:
        return part.dataset_version, part.engine_version, part.lora_rank, part.prompted

    tables = tables_of(board, archive)
    if archive:
        return list(map(Section, tables))
    two_sided = {conditions(part): part for part in tables if part.two_sided}
    sections = [
        Section(part, two_sided.pop(conditions(part), None) if part.protocol == "quick" else None)
        for part in tables
        if not part.two_sided
    ]
    return sections + list(map(Section, two_sided.values()))
