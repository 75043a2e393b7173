"""Render the leaderboard's website: the rankings, and a page for each entry, task and pair in a ranking."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from pib_bench._util.files import BOARD_FILE
from pib_bench._util.hashing import digest
from pib_bench.leaderboard.board import Board, BoardRow, BoardTable
from pib_bench.leaderboard.comparison import Comparison, EntryPair
from pib_bench.reporting.charts import Chart
from pib_bench.reporting.document import Column, Columns, Table
from pib_bench.reporting.entry.charts import error_chart
from pib_bench.reporting.entry.report import SiteLinks, render_entry_page
from pib_bench.reporting.entry.tables import (
    MDL_S_COLUMN,
    MDL_T_COLUMN,
    MEAN_F_COLUMN,
    RATIO_COLUMN,
    TaskRow,
    verdict_columns,
)
from pib_bench.reporting.html import Navigation, render
from pib_bench.reporting.leaderboard.board import (
    PUBLISHED_TITLE,
    board_sections,
    has_archive,
    published_table,
    ranking_seeds_note,
    ranking_title,
    report_url,
    section_notes,
)
from pib_bench.reporting.leaderboard.comparison import (
    BREAKDOWN_NOTE,
    difference_table,
    label_with_learning_rate,
    method_note,
    summarize_pair,
    task_group_table,
    task_table,
    task_table_title,
)
from pib_bench.reporting.leaderboard.grammar_rules import minimal_pairs, rule_paragraphs
from pib_bench.reporting.terms import count_note
from pib_bench.results.entry import Entry
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

_EXAMPLES_PER_PARTITION = 3
_TASK_LIST_COLUMNS: Columns = (
    Column("Task", "name"),
    Column("The right feature (t) holds where", "target"),
    Column("The shortcut (s) holds where", "spurious"),
)


class _TaskResults(NamedTuple):
    """The part of a task's page that shows the models of one ranking, with a row and a chart for each."""

    title: str
    table: Table
    row_url: Callable[[TaskRow], str]
    note: str
    has_ladders: bool
    charts: list[Chart]


class Site:
    """Renders the pages of the leaderboard's website.

    `index.html` and `archive.html` are at the site's root, and every other page is one folder down. In the
    methods that make URLs, `root` is the relative path from the linking page to the root.

    Args:
        board: The leaderboard.
        comparisons: For each of the board's tables, the comparison of its rows, or None if it has one row.
        entries: The board's entries, by their file names.
        repository: The URL of the repository that takes submissions, if the pages should link to it.
    """

    def __init__(
        self,
        board: Board,
        comparisons: list[Comparison | None],
        entries: Mapping[str, Entry],
        repository: str | None,
    ) -> None:
        self._board = board
        self._comparisons = comparisons
        self._entries = entries
        self._repository = repository
        evaluated: set[str] = set()
        for entry in entries.values():
            evaluated.update(entry.tasks)
        self._tasks = {task.name: task for task in list_tasks(EVERY_TASK) if task.name in evaluated}
        self._rows = load_rows(list(self._tasks.values()))

    def render_pages(self) -> dict[str, str]:
        """Return each page's HTML, by its path from the site's root."""
        pages = {"index.html": self._board_page(archive=False)}
        if has_archive(self._board):
            pages["archive.html"] = self._board_page(archive=True)
        for ranking, comparison in zip(self._board.tables, self._comparisons, strict=True):
            for row in ranking.rows:
                pages[f"reports/{row.entry}.html"] = self._entry_page(ranking, row)
            if comparison:
                for pair in comparison.pairs:
                    pages[_pair_path(ranking, pair.a, pair.b)] = self._pair_page(ranking, comparison, pair)
        for rows in self._rows:
            pages[f"tasks/{rows.task.name}.html"] = self._task_page(rows)
        return pages

    def _navigation(self, root: str = "../") -> Navigation:
        links = {
            "Leaderboard": f"{root}index.html",
            "Compare": f"{root}index.html#compare",
            "Terms": f"{root}index.html#terms",
            "Tasks and data": f"{root}index.html#tasks",
            "Submit": f"{root}index.html#submit",
        }
        sections = board_sections(self._board, archive=False)
        if not sections or all(len(ranking.rows) == 1 for ranking in sections[0].rankings):
            del links["Compare"]
        if has_archive(self._board):
            links["Archive"] = f"{root}archive.html"
        if self._repository:
            links["Repository"] = self._repository
        return links

    def _task_url(self, name: str, root: str = "../") -> str | None:
        return f"{root}tasks/{quote(name)}.html" if name in self._tasks else None

    def _board_page(self, archive: bool) -> str:
        return render(
            "board.html",
            navigation=self._navigation(root=""),
            archive=archive,
            sections=board_sections(self._board, archive),
            section_notes=section_notes,
            report_url=report_url,
            line_url=lambda line: report_url(line.any_row),
            comparison_urls=partial(_comparison_urls, root=""),
            pair_url=_pair_path,
            published_title=PUBLISHED_TITLE,
            published_source=self._board.published.source,
            published_table=published_table(self._board),
            board_file=BOARD_FILE,
            task_table=Table(_TASK_LIST_COLUMNS, [self._tasks[name] for name in sorted(self._tasks)]),
            task_url=lambda task: self._task_url(task.name, root=""),
            repository=self._repository,
        )

    def _entry_page(self, ranking: BoardTable, row: BoardRow) -> str:
        links = SiteLinks(
            navigation=self._navigation(),
            entry_url=f"../entries/{quote(row.entry)}",
            task_url=self._task_url,
            comparison_urls=_comparison_urls(ranking, row),
        )
        return render_entry_page(self._entries[row.entry], self._rows, links)

    def _pair_page(self, ranking: BoardTable, all_pairs: Comparison, pair: EntryPair) -> str:
        comparison = all_pairs.of_two(pair)
        pair_count = len(all_pairs.pairs)
        return render(
            "comparison.html",
            navigation=self._navigation(),
            superseded=ranking.superseded,
            pair=pair,
            summary=summarize_pair(pair, comparison.two_sided, pair_count),
            conditions=ranking_title(ranking),
            names={label: label_with_learning_rate(comparison, label) for label in (pair.a, pair.b)},
            report_urls=_report_urls(ranking),
            difference_table=difference_table(pair, pair_count),
            method_note=method_note(comparison),
            group_table=task_group_table(comparison),
            group_note=BREAKDOWN_NOTE,
            task_title=task_table_title(comparison),
            task_table=task_table(comparison),
            task_url=lambda row: self._task_url(row[0]),
        )

    def _task_page(self, rows: TaskRows) -> str:
        sentences = {}
        for partition in rows.partitions:
            texts = rows.select("train", partition)["text"]
            sentences[partition] = texts[:_EXAMPLES_PER_PARTITION].to_pylist()
        current = [ranking for ranking in self._board.tables if not ranking.superseded]
        sections = [self._task_results(ranking, rows) for ranking in current]
        return render(
            "task.html",
            navigation=self._navigation(),
            task=rows.task,
            own_examples=True,
            rules=rule_paragraphs(rows.task.name),
            pairs=minimal_pairs(rows),
            sentences=sentences,
            sections=[section for section in sections if section.table.rows],
        )

    def _task_results(self, ranking: BoardTable, rows: TaskRows) -> _TaskResults:
        """Gather a ranking's results on a task, from the entries that used exactly the rows on its page."""
        name = rows.task.name
        model_rows = []
        for row in ranking.rows:
            entry = self._entries[row.entry]
            if name in entry.tasks and entry.dataset.tasks[name].content_hash == rows.content_hash:
                # The first cell names the model here, where an entry's own tables name the task.
                model_rows.append(TaskRow(row.label, entry.tasks[name]))
        columns = [Column[TaskRow]("Model", "task"), *verdict_columns(ranking.ranks_by_count)]
        columns += [MEAN_F_COLUMN, MDL_S_COLUMN, MDL_T_COLUMN, RATIO_COLUMN]
        url_by_label = _report_urls(ranking)
        return _TaskResults(
            title=ranking_title(ranking),
            table=Table(columns, model_rows),
            row_url=lambda model_row: url_by_label[model_row.task],
            note=f"{count_note(ranking.two_sided)} {ranking_seeds_note(ranking)}",
            has_ladders=ranking.ranks_by_count,
            charts=[error_chart(label, result) for label, result in model_rows],
        )


def _report_urls(ranking: BoardTable) -> dict[str, str]:
    """Return the URL of each model's report by its label, for a page that is one folder down."""
    return {row.label: f"../{report_url(row)}" for row in ranking.rows}


def _pair_path(ranking: BoardTable, *labels: str) -> str:
    """Return the path of the page that compares two models. The order of their labels does not matter."""
    file_names = sorted(row.entry for row in ranking.rows if row.label in labels)
    # A hash, since the two names together may be too long for a file name.
    return f"compare/{digest(file_names)[:16]}.html"


def _comparison_urls(ranking: BoardTable, row: BoardRow, root: str = "../") -> dict[str, str]:
    """Return the URL of one model's comparison with each other model of its ranking, by the other's label."""
    return {
        other.label: root + _pair_path(ranking, row.label, other.label)
        for other in ranking.rows
        if other is not row
    }
