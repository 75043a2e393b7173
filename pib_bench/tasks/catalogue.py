"""The catalogue of tasks, built in or from a user's folder."""

from fnmatch import fnmatchcase
from pathlib import Path

from pib_bench._util.files import StrPath, user_path
from pib_bench.config import Patterns
from pib_bench.errors import PibBenchError, did_you_mean
from pib_bench.results.parts import EXTENDED_SUITE
from pib_bench.tasks import synthetic
from pib_bench.tasks.declaration import read_declarations
from pib_bench.tasks.grammar_task import GRAMMARS, GrammarTask
from pib_bench.tasks.task import GeneratedTask

EVERY_TASK = ("*", EXTENDED_SUITE)


def list_tasks(tasks: Patterns = None, *, task_dir: StrPath | None = None) -> list[GeneratedTask]:
    """List the tasks, built in or from a folder of yours.

    Args:
        tasks: Names, globs such as `sva-*`, or suites: `paper`, `synthetic` and `extended`. By default, all
            but the extended suite, which a glob reaches only if it matches no other task, as `ext-*` does.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        Each matching task, with its `name`, and its `target` and `spurious` feature in words.

    Raises:
        PibBenchError: A name matches no task, or a declaration is faulty.
    """
    catalogue = _catalogue(task_dir)
    if not tasks:
        return [task for task in catalogue.values() if not task.extended]
    patterns = [
        part.strip() for glob in ([tasks] if isinstance(tasks, str) else tasks) for part in glob.split(",")
    ]
    chosen = {name for pattern in patterns for name in _matches(pattern, catalogue)}
    return [task for name, task in catalogue.items() if name in chosen]


def _matches(pattern: str, catalogue: dict[str, GeneratedTask]) -> list[str]:
    """Name the tasks of a glob or a suite. A glob means extended tasks only if it matches no others."""
    matching = [name for name in catalogue if fnmatchcase(name, pattern)]
    found = (
        [name for name in matching if not catalogue[name].extended]
        or matching
        or [name for name, task in catalogue.items() if task.suite == pattern]
    )
    if not found:
        raise _unknown(pattern, catalogue)
    return found


def find_task(name: str, task_dir: StrPath | None = None) -> GeneratedTask:
    catalogue = _catalogue(task_dir)
    if name not in catalogue:
        raise _unknown(name, catalogue)
    return catalogue[name]


def _unknown(name: str, catalogue: dict[str, GeneratedTask]) -> PibBenchError:
    known = [*catalogue, *sorted({task.suite for task in catalogue.values() if task.suite})]
    return PibBenchError(
        f"No task matches '{name}'.{did_you_mean(name, known)} `pib-bench tasks` lists them."
    )


def _catalogue(task_dir: StrPath | None) -> dict[str, GeneratedTask]:
    built_in: list[GeneratedTask] = [*_declared_in(GRAMMARS), *synthetic.TASKS]
    own = [] if task_dir is None else _declared_in(user_path(task_dir))
    # A user's task may be older than the extended one of its name, and then keeps the name.
    taken = {task.name.lower() for task in own}
    tasks = [
        *(task for task in built_in if not task.extended),
        *own,
        *(task for task in built_in if task.extended and task.name not in taken),
    ]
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
