"""The catalogue of tasks, built in or from a user's folder."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pib_bench._util.files import StrPath, user_path
from pib_bench.data import synthetic
from pib_bench.data.declaration import read_declarations
from pib_bench.data.grammar_task import GRAMMARS, GrammarTask
from pib_bench.data.task import GeneratedTask
from pib_bench.errors import PibBenchError, suggestion

Patterns = str | Sequence[str] | None


def list_tasks(tasks: Patterns = None, *, task_dir: StrPath | None = None) -> list[GeneratedTask]:
    """List the tasks, built in or from a folder of yours.

    Args:
        tasks: Names or globs, such as `sva-*`. By default, every task.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        Each matching task, with its `name`, and its `target` and `spurious` feature in words.

    Raises:
        PibBenchError: A name matches no task, or a declaration is faulty.
    """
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


def find_task(name: str, task_dir: StrPath | None = None) -> GeneratedTask:
    catalogue = _catalogue(task_dir)
    if name not in catalogue:
        raise _unknown(name, catalogue)
    return catalogue[name]


def _unknown(name: str, catalogue: dict[str, GeneratedTask]) -> PibBenchError:
    return PibBenchError(
        f"No task matches '{name}'.{suggestion(name, catalogue)} `pib-bench tasks` lists them."
    )


def _catalogue(task_dir: StrPath | None) -> dict[str, GeneratedTask]:
    tasks: list[GeneratedTask] = [*_declared_in(GRAMMARS), *synthetic.TASKS]
    if task_dir is not None:
        tasks += _declared_in(user_path(task_dir))
    catalogue: dict[str, GeneratedTask] = {}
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
