"""Describe the leaderboard's tables and notes, for the terminal and the site.

The leaderboard is shown in *sections*. A section is one ranking, to which the two-sided results of the same
models may be joined, so that each model has one line. The *archive* holds the rankings under earlier versions
of the protocols. A *count* is the number of counterexamples that a model needs until it stops accepting the
shortcut alone or, under a two-sided protocol, until it also accepts the right feature alone.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import quote

from pib_bench._util.formatting import pluralize
from pib_bench.errors import option_name
from pib_bench.leaderboard.board import Board, BoardRow, BoardTable, PublishedCorrelation
from pib_bench.leaderboard.breakdown import ErrorCurve
from pib_bench.leaderboard.comparison import EntryPair
from pib_bench.leaderboard.entry_stats import has_enough_tasks, reportable_rho
from pib_bench.leaderboard.validation import is_same_model
from pib_bench.reporting.charts import Chart
from pib_bench.reporting.document import Block, Column, Table
from pib_bench.reporting.entry.tables import (
    MEAN_T_ONLY_COLUMN,
    PREDICTABILITY_COLUMN,
    WORST_GROUP_HEADING,
    correlation_column,
    count_column,
    headline_columns,
    paper_metric_columns,
)
from pib_bench.reporting.leaderboard.comparison import BREAKDOWN_NOTE, summarize_pair, unlearned_runs_notes
from pib_bench.reporting.leaderboard.curves import curves_chart
from pib_bench.reporting.metric_text import MDL_FORMULAS, format_learning_rate, format_mean_needed
from pib_bench.reporting.terms import count_note, group_title, legend
from pib_bench.stats.correlation import MIN_SHOWN_TASKS
from pib_bench.tasks.release.manifest import versions_ranked_with

PUBLISHED_TITLE = "Published results, on other data"
_RANK_NOTE = (
    'The rank is a range. "1 to 4" means that paired tests on the tasks cannot say which of the first four '
    "places the model has, after Holm's correction for the number of pairs. Nobody has shown that this order "
    "predicts robustness on real data."
)
_COUNT_NOTE = (
    'Counts are geometric means over the tasks, with 95% confidence intervals. "Or more" means that in some '
    "task even the most counterexamples that were tried were not enough."
)
_ONE_SIDED_NOTE = (
    "The count that ranks is one-sided, as in the paper. Its counterexamples are ungrammatical sentences "
    "that have the shortcut (s_only rows), and it is how many it takes until the model rejects nine in ten "
    "such test sentences. That does not remove the shortcut. The t_only error is the share of grammatical "
    "sentences without the shortcut that the model then wrongly rejects."
)
_TWO_SIDED_NOTE = (
    "The two-sided count is how many counterexamples it takes, half s_only and half t_only, until the model "
    "gets nine in ten of both kinds right."
)
_OTHER_COLUMNS_NOTE = (
    "Predictability is the rank correlation, over tasks, between how easily the model learns the right "
    "feature by itself, compared with the shortcut, and how well it does after fine-tuning. Near 1, the "
    "model does best where the right feature is easiest for it. That does not affect the rank. The learning "
    "rate is chosen for each model by short trial runs, and the parameters are those that are fine-tuned."
)
_GROUPS_NOTE = (
    'The three grammars test whether a verb agrees with its subject, whether "ever" follows a negative word '
    'that allows it (negative polarity), and whether "who" goes with a missing object (filler-gap). The '
    'shortcut of any "who" with any gap ignores that some places cannot hold a gap.'
)
_WORST_GROUP_NOTE = (
    "This table ranks by worst-group accuracy: the mean over the tasks, above its 95% interval. The count is "
    'the median over the tasks, and "257 or more" means that the most that were tried did not suffice. A run '
    "that did not learn counts as all wrong and as not enough. Models that mostly did not learn come last."
)
_PAPER_METRICS_NOTE = (
    "A model needs both features if it mostly says yes only where the shortcut is there too, and follows "
    "the right one if it does not. Mean F is the paper's score: the F1 score on test rows, averaged over the "
    "numbers of counterexamples. It is 1 at best, and 0.667 for the shortcut alone. A task is kept if the "
    "model can learn each of its two features by itself."
)
_CORRELATIONS_NOTE = (
    "Each rho is the rank correlation of mean F, over the kept tasks, with a measure of how easy the "
    "features are to learn."
)


def _format_rank(row: BoardRow) -> str:
    if row.ranks is None:
        return "-"
    best, worst = row.ranks
    return str(best) if best == worst else f"{best} to {worst}"


def _format_parameters(row: BoardRow) -> str:
    millions = row.model.parameters / 1e6
    return f"{millions:,.0f} M" if millions >= 10 else f"{millions:,.1f} M"


_MODEL_COLUMN = Column[BoardRow]("Model", "label")
_PARAMETERS_COLUMN = Column[BoardRow](
    "Parameters",
    "model.parameters",
    ",",
    text=_format_parameters,
    detail=lambda row: "encoder only" if row.model.kind == "encoder-decoder" else None,
)
_SEEDS_COLUMN = Column[BoardRow]("Seeds", "seeds", "d")


def ranking_title(ranking: BoardTable) -> str:
    """Name the conditions that a ranking's entries share: the protocol, the dataset, and any others."""
    parts = [
        f"Protocol {ranking.protocol} (version {ranking.protocol_version})",
        f"dataset {' or '.join(versions_ranked_with(ranking.dataset_version))}",
    ]
    if ranking.engine_version > 1:
        parts.append(f"engine {ranking.engine_version}")
    if ranking.lora_rank:
        parts.append(f"LoRA of rank {ranking.lora_rank}")
    if ranking.prompted:
        parts.append("prompted")
    if ranking.superseded:
        parts.append("superseded")
    return ", ".join(parts)


def has_archive(board: Board) -> bool:
    """Return whether the leaderboard has a ranking under an earlier version of a protocol."""
    return any(ranking.superseded for ranking in board.tables)


def report_url(row: BoardRow) -> str:
    """Return the URL of an entry's report, relative to the root of the site."""
    return f"reports/{quote(row.entry)}.html"


class ModelLine(NamedTuple):
    """One model's line in the main table of a section. At least one of its two rows is present.

    Attributes:
        main: The model's row in the section's main ranking.
        two_sided: Its row in the two-sided ranking that is joined to the main one.
    """

    main: BoardRow | None
    two_sided: BoardRow | None

    @property
    def any_row(self) -> BoardRow:
        """The row that gives the model's name and size: the main one, or else the two-sided one."""
        row = self.main or self.two_sided
        assert row
        return row


class DetailTable(NamedTuple):
    """A table under a section's main table, with its title and a note on how to read it."""

    title: str
    table: Table
    note: str


class BoardSection(NamedTuple):
    """One ranking as it is shown, with any two-sided results of the same models beside it.

    Attributes:
        ranking: The main ranking.
        two_sided: The two-sided ranking that was made under the same conditions, if the main one is `quick`.
    """

    ranking: BoardTable
    two_sided: BoardTable | None = None

    @property
    def rankings(self) -> list[BoardTable]:
        """The main ranking, and any two-sided one."""
        return [self.ranking, self.two_sided] if self.two_sided else [self.ranking]

    @property
    def title(self) -> str:
        """The heading, which names the protocols and the dataset."""
        title = ranking_title(self.ranking)
        if self.two_sided:
            protocol = f"{self.two_sided.protocol} (version {self.two_sided.protocol_version})"
            title += f", with the counts of the protocol {protocol}"
        return title

    def lines(self) -> list[ModelLine]:
        """List the models in the order of the main ranking, and then those with only a two-sided entry."""
        unmatched = list(self.two_sided.rows) if self.two_sided else []
        lines = []
        for row in self.ranking.rows:
            match = next((other for other in unmatched if is_same_model(row.model, other.model)), None)
            if match:
                unmatched.remove(match)
            lines.append(ModelLine(row, match))
        return lines + [ModelLine(None, row) for row in unmatched]

    def columns(self) -> list[Column[ModelLine]]:
        """List the main table's columns: the model, its rank, its main metrics, its size and its seeds."""
        # Ranges of ranks overlap, so they sort by the ranking's own order.
        rank_column = Column("Rank", self.ranking.rows.index, "d", text=_format_rank, ascending=True)
        columns = [
            _line_column(_MODEL_COLUMN, lambda line: line.any_row),
            _line_column(rank_column, lambda line: line.main),
        ]
        for column in headline_columns(self.ranking.ranks_by_count, self.ranking.two_sided):
            columns.append(_line_column(column, lambda line: line.main))
            if self.two_sided and column is MEAN_T_ONLY_COLUMN:
                columns.append(_two_sided_column(self.two_sided))
        columns.append(_line_column(_PARAMETERS_COLUMN, lambda line: line.any_row))
        columns.append(_line_column(_SEEDS_COLUMN, lambda line: line.any_row))
        return columns

    def main_table(self) -> Table:
        """Tabulate the ranking, with a line for each model."""
        return Table(self.columns(), self.lines())

    def explanation(self) -> list[str]:
        """Return the paragraphs that define the main table's metrics and ranks."""
        if not self.ranking.ranks_by_count:
            return [_WORST_GROUP_NOTE, count_note(two_sided=False), _RANK_NOTE]
        definitions = [_TWO_SIDED_NOTE if ranking.two_sided else _ONE_SIDED_NOTE for ranking in self.rankings]
        return [*definitions, _COUNT_NOTE, _RANK_NOTE, _OTHER_COLUMNS_NOTE]

    def neighbour_verdicts(self) -> list[tuple[BoardTable, EntryPair, str]]:
        """Say how each model's count compares with the next one's, with the ranking and the pair."""
        return [
            (ranking, pair, summarize_pair(pair, ranking.two_sided, ranking.pair_count))
            for ranking in self.rankings
            if ranking.ranks_by_count
            for pair in ranking.neighbours
        ]

    def error_chart(self, ranking: BoardTable) -> Chart:
        """Chart the error curves of one of this section's rankings. A label has the same colour in each."""
        curves = {row.label: ErrorCurve(row.curve, row.curve_measured, row.needed) for row in ranking.rows}
        return curves_chart(curves, ranking.two_sided, [line.any_row.label for line in self.lines()])

    def detail_tables(self) -> list[DetailTable]:
        """Tabulate the main ranking in the paper's metrics and, with ladders, by shortcut and grammar."""
        rows = self.ranking.rows
        group_titles: dict[str, None] = {}
        for row in rows:
            group_titles |= dict.fromkeys(row.needed_by_group)

        tables = []
        if group_titles:
            sides = "two" if self.ranking.two_sided else "one"
            note = f"These are {sides}-sided counts. {_GROUPS_NOTE} {BREAKDOWN_NOTE}"
            for title, prefix in (("By kind of shortcut", "Shortcut"), ("By grammar", "Grammar")):
                groups = [_task_group_column(group) for group in group_titles if group.startswith(prefix)]
                tables.append(DetailTable(title, Table([_MODEL_COLUMN, *groups], rows), note))

        metrics = Table([_MODEL_COLUMN, *paper_metric_columns(self.ranking.ranks_by_count)], rows)
        tables.append(DetailTable("The paper's measures", metrics, _PAPER_METRICS_NOTE))
        rhos = [correlation_column(f"Rho with {formula}", name) for name, formula in MDL_FORMULAS.items()]
        correlations = Table([_MODEL_COLUMN, *rhos], rows)
        tables.append(DetailTable("The paper's correlations", correlations, _CORRELATIONS_NOTE))
        return tables


def _line_column(
    column: Column[Any], row_of: Callable[[ModelLine], BoardRow | None], missing: str = "-"
) -> Column[ModelLine]:
    """Adapt a column of `BoardRow`s to show the row that `row_of` picks from each line, or else `missing`."""

    def value(line: ModelLine) -> float | str | None:
        row = row_of(line)
        return column.value(row) if row else None

    def text(line: ModelLine) -> str:
        row = row_of(line)
        return column.cell(row) if row else missing

    def detail(line: ModelLine) -> str | None:
        row = row_of(line)
        return column.detail(row) if row else None

    return Column(column.heading, value, column.style, text=text, detail=detail, ascending=column.ascending)


def _two_sided_column(ranking: BoardTable) -> Column[ModelLine]:
    """Make the column of two-sided counts, each of which links to its own entry's report."""
    column = _line_column(count_column(two_sided=True), lambda line: line.two_sided, missing="not run")

    def detail(line: ModelLine) -> str | None:
        """Give the two-sided rank, and the seeds and learning rate where they differ from the line's."""
        row = line.two_sided
        if row is None:
            return None
        remarks = [column.detail(line)]
        if len(ranking.rows) > 1:
            remarks.append(f"rank {_format_rank(row)}")
        if row.seeds != line.any_row.seeds:
            remarks.append(pluralize(row.seeds, "seed"))
        if row.learning_rate and (line.main is None or row.learning_rate != line.main.learning_rate):
            remarks.append(f"learning rate {format_learning_rate(row.learning_rate)}")
        return ", ".join(remark for remark in remarks if remark)

    return replace(
        column, detail=detail, link=lambda line: report_url(line.two_sided) if line.two_sided else None
    )


def _task_group_column(title: str) -> Column[BoardRow]:
    """Make a column of the counterexamples needed in one group of tasks, such as `Shortcut: a word`."""

    def sort_value(row: BoardRow) -> int | None:
        needed = row.needed_by_group[title]
        return needed.fewest() if needed else None

    return Column(
        group_title(title.partition(": ")[2]),
        sort_value,
        "d",
        text=lambda row: format_mean_needed(row.needed_by_group[title]),
        ascending=True,
    )


def board_sections(board: Board, archive: bool) -> list[BoardSection]:
    """List the sections of the current leaderboard or, with `archive`, those of superseded protocols.

    A current two-sided ranking is joined to the `quick` ranking that was made under the same conditions.
    """
    if archive:
        return [BoardSection(ranking) for ranking in board.tables if ranking.superseded]

    def conditions(ranking: BoardTable) -> tuple[object, ...]:
        return ranking.dataset_version, ranking.engine_version, ranking.lora_rank, ranking.prompted

    current = [ranking for ranking in board.tables if not ranking.superseded]
    unjoined = {conditions(ranking): ranking for ranking in current if ranking.two_sided}
    sections = []
    for ranking in current:
        if not ranking.two_sided:
            two_sided = unjoined.pop(conditions(ranking), None) if ranking.protocol == "quick" else None
            sections.append(BoardSection(ranking, two_sided))
    return sections + [BoardSection(ranking) for ranking in unjoined.values()]


def section_notes(section: BoardSection) -> list[str]:
    """List the caveats under a section's main table."""
    ranking = section.ranking
    notes = []
    if ranking.ranks_by_count:
        for joined_ranking in section.rankings:
            notes += _count_notes(joined_ranking)
    else:
        notes.append(ranking_seeds_note(ranking))
    notes += _predictability_notes(ranking)
    if not ranking.ranks_by_count:
        runs_by_label = {row.label: row.overall.unlearned_runs for row in ranking.rows if row.overall}
        notes += unlearned_runs_notes(runs_by_label)
    return notes


def ranking_seeds_note(ranking: BoardTable) -> str:
    """Say how many seeds the entries of a ranking have, and warn of those with only one."""
    several_seeds = [f"{row.label} has {row.seeds}" for row in ranking.rows if row.seeds > 1]
    if len(several_seeds) == len(ranking.rows):
        return f"Seeds: {', '.join(several_seeds)}."
    if ranking.ranks_by_count:
        warning = "another may give other results, and the brackets hold only those that were run."
    else:
        warning = "another may give other results, and no interval includes that."
    if several_seeds:
        return f"{'; '.join(several_seeds)} seeds. Each other model has one: {warning}"
    return f"Each model was run with one seed: {warning}"


def _count_notes(ranking: BoardTable) -> list[str]:
    """Say which models' counterexamples needed are unknown, or only lower bounds."""
    notes = []
    subject = "The two-sided count" if ranking.two_sided else "The count"
    for row in ranking.rows:
        if row.needed is None:
            notes.append(f"{subject} of {row.label} is unknown, since none of its runs learned.")
            continue
        reasons = []
        if row.unlearned_tasks:
            reasons.append(f"it did not learn on its highest rung in {_list_tasks(row.unlearned_tasks)}")
        if row.unsolved_tasks:
            reasons.append(f"it learned but no rung was enough in {_list_tasks(row.unsolved_tasks)}")
        if reasons:
            notes.append(f"{subject} of {row.label} is a lower bound: {', and '.join(reasons)}.")
    return notes


def _list_tasks(names: list[str]) -> str:
    return f"{pluralize(len(names), 'task')} ({', '.join(names)})"


def _predictability_notes(ranking: BoardTable) -> list[str]:
    """Say where predictability is missing, or is affected by runs that did not learn or that diverged."""
    without_failures, missing, diverged = [], [], []
    for row in ranking.rows:
        ratio = row.correlations.ratio
        learned = row.ratio_without_failures
        if learned and reportable_rho(learned) is not None and learned.n < ratio.n:
            without_failures.append(
                f"Over the {learned.n} kept tasks in which all runs learned, the predictability of "
                f"{row.label} is {learned.rho:.2f}."
            )
        if reportable_rho(ratio) is None:
            reason = ratio.reason
            if not has_enough_tasks(ratio):
                reason = f"it keeps {pluralize(ratio.n, 'task')}, and that takes {MIN_SHOWN_TASKS}"
            missing.append(f"{row.label} has no predictability: {reason}.")
        if row.diverged_tasks:
            tasks = pluralize(row.diverged_tasks, "task")
            diverged.append(f"{row.label} diverged in {tasks}, which its correlations leave out.")
    return without_failures + missing + diverged


def published_table(board: Board) -> Table:
    """Tabulate the correlations that the paper reports for its models. A star marks a significant one."""

    def rho_column(measure: str) -> Column[tuple[str, dict[str, PublishedCorrelation]]]:
        def text(row: tuple[str, dict[str, PublishedCorrelation]]) -> str:
            correlation = row[1][measure]
            star = "*" if correlation.significant else ""
            return f"{correlation.rho:.2f}{star}"

        return Column(MDL_FORMULAS[measure], text, "s")

    rho_columns = [rho_column(measure) for measure in MDL_FORMULAS]
    return Table([Column("Model", itemgetter(0)), *rho_columns], board.published.models.items())


def describe_board(board: Board, archive: bool) -> list[Block]:
    """Describe the current leaderboard and the paper's results or, with `archive`, the earlier rankings."""
    blocks: list[Block] = []
    for section in board_sections(board, archive):
        blocks += _describe_section(section)
    if archive:
        if not blocks:
            return ["The archive is empty."]
        return [*blocks, legend("Partition", WORST_GROUP_HEADING, "MDL", "Kept")]
    if not blocks:
        blocks = ["The board has no entries under the current protocols yet.", ""]
    blocks += [f"{PUBLISHED_TITLE} (* significant): {board.published.source}", "", published_table(board), ""]
    blocks.append(legend("MDL", "Kept", "Learning rate"))
    if has_archive(board):
        blocks.append(f"{option_name('archive', True)} shows the entries under earlier versions.")
    return blocks


def _describe_section(section: BoardSection) -> list[Block]:
    blocks: list[Block] = [section.title, ""]
    for table in _split_for_terminal(section.main_table()):
        blocks += [table, ""]
    verdicts = [verdict for _, _, verdict in section.neighbour_verdicts()]
    blocks += [*section.explanation(), "", *verdicts, *section_notes(section), ""]
    details = section.detail_tables()
    for detail in details:
        blocks += [detail.title, "", detail.table, ""]
    return [*blocks, *dict.fromkeys(detail.note for detail in details), ""]


def _split_for_terminal(main_table: Table) -> list[Table]:
    """Split a main table before its predictability column, so that each half fits a terminal."""
    model_column, *columns = main_table.columns
    split = [column.heading for column in columns].index(PREDICTABILITY_COLUMN.heading)
    return [Table([model_column, *half], main_table.rows) for half in (columns[:split], columns[split:])]
