"""The leaderboard's pages: the board, and one for each entry, pair of entries and task."""

from collections.abc import Iterator, Mapping
from functools import partial
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import quote

from pib_bench._util.files import BOARD_FILE
from pib_bench._util.hashing import digest
from pib_bench.leaderboard import comparison_text, display, main_table
from pib_bench.leaderboard.board import Board, Row, Table
from pib_bench.leaderboard.comparison import Comparison, EntryPair
from pib_bench.reporting.charts import error_chart
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.html import Navigation, render
from pib_bench.reporting.page import Links, report_page
from pib_bench.reporting.tables import MDL_S, MDL_T, MEAN_F, RATIO, TaskRow, winner_columns
from pib_bench.reporting.terms import count_note
from pib_bench.results.entry import Entry
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.rows import TaskRows, load_rows

_SENTENCES = 3
_TASK_COLUMNS: Columns = (
    Column("Task", "name"),
    Column("The right feature (t) holds where", "target"),
    Column("The shortcut (s) holds where", "spurious"),
)


class _Results(NamedTuple):
    """One table's entries on one task, as rows that are named after the model."""

    title: str
    note: str
    rows: list[TaskRow]
    reports: dict[str, str]
    climbs: bool

    @property
    def columns(self) -> Columns:
        return Column("Model", "task"), *winner_columns(self.climbs), MEAN_F, MDL_S, MDL_T, RATIO


class Site:
    """Addresses are from the site's root. Every page but the board lies one folder down."""

    def __init__(
        self,
        board: Board,
        comparisons: list[Comparison | None],
        entries: Mapping[str, Entry],
        repository: str | None,
    ) -> None:
        self._board, self._entries, self._repository = board, entries, repository
        self._tables = list(zip(board.tables, comparisons, strict=True))
        used = {name for entry in entries.values() for name in entry.tasks}
        self._tasks = {task.name: task for task in list_tasks(EVERY_TASK) if task.name in used}

    def pages(self) -> Iterator[tuple[str, str]]:
        """Yield each page's path and text."""
        yield "index.html", self._board_page(archive=False)
        if main_table.tables_of(self._board, archive=True):
            yield "archive.html", self._board_page(archive=True)
        for part, comparison in self._tables:
            for row in part.rows:
                yield f"reports/{row.entry}.html", self._report(part, row)
            if comparison:
                for pair in comparison.pairs:
                    yield self._pair_address(part, pair.a, pair.b), self._pair_page(part, comparison, pair)
        for rows in load_rows(list(self._tasks.values())):
            yield f"tasks/{rows.task.name}.html", self._task_page(rows)

    def _navigation(self, root: str = "../") -> Navigation:
        places = {"Leaderboard": "", "Terms": "#terms", "Tasks and data": "#tasks", "Submit": "#submit"}
        inside = {label: f"{root}index.html{place}" for label, place in places.items()}
        inside |= (
            {"Archive": f"{root}archive.html"} if main_table.tables_of(self._board, archive=True) else {}
        )
        return inside | ({"Repository": self._repository} if self._repository else {})

    def _task_address(self, name: str, root: str = "../") -> str | None:
        return f"{root}tasks/{quote(name)}.html" if name in self._tasks else None

    @staticmethod
    def _pair_address(part: Table, *labels: str) -> str:
        # By a hash, since two file names together may be too long for one.
        return f"compare/{digest(sorted(row.entry for row in part.rows if row.label in labels))[:16]}.html"

    def _comparisons(self, part: Table, row: Row, root: str = "../") -> dict[str, str]:
        others = (other.label for other in part.rows if other is not row)
        return {label: root + self._pair_address(part, row.label, label) for label in others}

    def _board_page(self, archive: bool) -> str:
        return render(
            "board.html",
            board=self._board,
            archive=archive,
            sections=main_table.sections_of(self._board, archive),
            board_file=BOARD_FILE,
            display=display,
            report_address=main_table.report_address,
            line_address=main_table.ModelLine.address,
            navigation=self._navigation(""),
            repository=self._repository,
            comparisons=partial(self._comparisons, root=""),
            tasks=(_TASK_COLUMNS, sorted(self._tasks.values(), key=attrgetter("name"))),
            task_link=lambda task: self._task_address(task.name, ""),
        )

    def _report(self, part: Table, row: Row) -> str:
        entry = f"../entries/{quote(row.entry)}"
        links = Links(self._navigation(), entry, self._task_address, self._comparisons(part, row))
        return report_page(self._entries[row.entry], links)

    def _pair_page(self, part: Table, comparison: Comparison, pair: EntryPair) -> str:
        return render(
            "comparison.html",
            navigation=self._navigation(),
            title=main_table.title_of(part),
            superseded=part.superseded,
            pair=pair,
            comparison=comparison.of_two(pair),
            words=comparison_text,
            pairs=len(comparison.pairs),
            reports={row.label: f"../{main_table.report_address(row)}" for row in part.rows},
            task_link=lambda line: self._task_address(line[0]),
        )

    def _task_page(self, rows: TaskRows) -> str:
        tables = [
            found
            for part in sorted(self._board.tables, key=attrgetter("superseded"))
            if (found := self._results(part, rows)).rows
        ]
        return render(
            "task.html",
            navigation=self._navigation(),
            task=rows.task,
            own_examples=True,
            sentences={
                part: rows.select("train", part)["text"][:_SENTENCES].to_pylist() for part in rows.partitions
            },
            tables=[
                (
                    found,
                    lambda row, found=found: found.reports[row.task],
                    [error_chart(*row) for row in found.rows],
                )
                for found in tables
            ],
        )

    def _results(self, part: Table, rows: TaskRows) -> _Results:
        """Gather the results that were made on the very rows that the page shows."""
        name, note = rows.task.name, f"{count_note(part.two_sided)} {display.seeds_of(part)}"
        found = _Results(main_table.title_of(part), note, [], {}, part.climbs)
        for row in part.rows:
            entry = self._entries[row.entry]
            if name in entry.tasks and entry.dataset.tasks[name].content_hash == rows.content_hash:
                found.rows.append(TaskRow(row.label, entry.tasks[name]))
                found.reports[row.label] = f"../{main_table.report_address(row)}"
        return found
