"""The catalogue of tasks, built in or from a user's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar

from pib_bench.data.declaration import Declaration, read_declarations
from pib_bench.data.grammar_rows import RowGenerator
from pib_bench.data.synthetic import SYNTHETIC_TASKS, SyntheticTask
from pib_bench.errors import PibBenchError, suggestion
from pib_bench.files import StrPath, read_text, shipped, user_path
from pib_bench.grammar import Grammar, read_grammar

GRAMMARS = shipped("grammars")
Patterns = str | Sequence[str] | None


@dataclass(frozen=True)
class GrammarTask:
    declaration: Declaration
    path: Path
    synthetic: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def target(self) -> str:
        return self.declaration.target.description

    @property
    def spurious(self) -> str:
        return self.declaration.spurious.description

    @property
    def built_in(self) -> bool:
        return self.path.parent == GRAMMARS

    def grammar(self) -> Grammar:
        return read_grammar(*self._grammar_files())

    def recipe(self) -> object:
        """Everything outside our code that decides the rows."""
        return [self.declaration.model_dump_json(), *map(read_text, self._grammar_files())]

    def generate(self) -> dict[str, Any]:
        """The columns of all its rows, with each row's fold."""
        grammar = self.grammar()
        try:
            rows = RowGenerator(self.declaration, grammar).rows()
        except PibBenchError as error:
            raise type(error)(f"{self.path}, task {self.name}: {error}") from error
        return {column: [row[column] for row in rows] for column in rows[0]}

    def _grammar_files(self) -> list[Path]:
        """Files beside the declaration, or else built-in ones such as the lexicon."""
        own = {name: self.path.parent / name for name in self.declaration.grammar}
        return [
            GRAMMARS / name if not path.exists() and (GRAMMARS / name).exists() else path
            for name, path in own.items()
        ]


Task = GrammarTask | SyntheticTask


def list_tasks(tasks: Patterns = None, *, task_dir: StrPath | None = None) -> list[Task]:
    """The tasks whose names match any of some globs, or all of them."""
    catalogue = _catalogue(task_dir)
    if not tasks:
        return list(catalogue.values())
    patterns = [
        part.strip() for glob in ([tasks] if isinstance(tasks, str) else tasks) for part in glob.split(",")
    ]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in catalogue):
            raise _unknown(pattern, catalogue)
    return [
        task for name, task in catalogue.items() if any(fnmatchcase(name, pattern) for pattern in patterns)
    ]


def find_task(name: str, task_dir: StrPath | None = None) -> Task:
    catalogue = _catalogue(task_dir)
    if name not in catalogue:
        raise _unknown(name, catalogue)
    return catalogue[name]


def _unknown(name: str, catalogue: dict[str, Task]) -> PibBenchError:
    return PibBenchError(
        f"No task matches '{name}'.{suggestion(name, catalogue)} `pib-bench tasks` lists them."
    )


def _catalogue(task_dir: StrPath | None) -> dict[str, Task]:
    tasks: list[Task] = [*_declared_in(GRAMMARS), *SYNTHETIC_TASKS]
    if task_dir is not None:
        tasks += _declared_in(user_path(task_dir))
    catalogue: dict[str, Task] = {}
    for task in tasks:
        # Names become folder names, and some file systems ignore case.
        if task.name.lower() in map(str.lower, catalogue):
            raise PibBenchError(f"Two tasks are named '{task.name}'. Rename yours.")
        catalogue[task.name] = task
    return catalogue


def _declared_in(folder: Path) -> list[GrammarTask]:
    if not folder.is_dir():
        raise PibBenchError(
            f"The task folder {folder} {'is a file' if folder.exists() else 'does not exist'}."
        )
    paths = sorted(path for path in folder.glob("*.toml") if not path.name.startswith("."))
    if not paths:
        raise PibBenchError(f"{folder} holds no task declaration (a .toml file).")
    tasks = [GrammarTask(declaration, path) for path in paths for declaration in read_declarations(path)]
    return sorted(tasks, key=lambda task: task.name)
