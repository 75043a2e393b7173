"""Find tasks by name, glob or suite, among the built-in ones and those in a user's folder.

A *suite* is a named set of tasks. The built-in suites are `paper`, `synthetic` and `extended`. The extended
suite is opt-in: the default selection leaves it out, and so does any glob that matches another task.
"""

from fnmatch import fnmatchcase
from pathlib import Path

from pib_bench._util.files import StrPath, user_path
from pib_bench.config import Patterns
from pib_bench.errors import PibBenchError, did_you_mean
from pib_bench.results.entry import EXTENDED_SUITE
from pib_bench.tasks.declaration import read_declarations
from pib_bench.tasks.grammar_task import GRAMMAR_FOLDER, GrammarTask
from pib_bench.tasks.synthetic import SYNTHETIC_TASKS
from pib_bench.tasks.task import GeneratedTask

# The patterns that select every task. `*` alone leaves out the extended suite.
EVERY_TASK = ("*", EXTENDED_SUITE)


def list_tasks(tasks: Patterns = None, *, task_dir: StrPath | None = None) -> list[GeneratedTask]:
    """List the built-in tasks, and any in a folder of your own.

    Args:
        tasks: Task names, globs such as `sva-*`, or suites: `paper`, `synthetic` and `extended`. By default,
            every task outside the extended suite. A glob selects extended tasks only if it matches no
            others, as `ext-*` does.
        task_dir: A folder of your own grammars and task declarations.

    Returns:
        Each matching `Task`. It has a `name`, and descriptions of its `target` and `spurious` features.

    Raises:
        PibBenchError: A pattern matches no task, or a task declaration is invalid.

    Examples:
        >>> import pib_bench
        >>> [task.name for task in pib_bench.list_tasks("npi-*")]
        ['npi-length', 'npi-lexical', 'npi-plural', 'npi-tense']
        >>> pib_bench.list_tasks("sva-base-lexical")[0].target
        'the verb agrees with its subject'
    """
    catalogue = _catalogue(task_dir)
    if not tasks:
        return [task for task in catalogue.values() if not task.extended]

    arguments = [tasks] if isinstance(tasks, str) else tasks
    selected_names: set[str] = set()
    for argument in arguments:
        for pattern in argument.split(","):
            selected_names.update(_matching_names(pattern.strip(), catalogue))
    return [task for name, task in catalogue.items() if name in selected_names]


def find_task(name: str, task_dir: StrPath | None = None) -> GeneratedTask:
    """Return the task with exactly this name, built in or from `task_dir`, or raise an error."""
    catalogue = _catalogue(task_dir)
    if name not in catalogue:
        raise _unknown_task_error(name, catalogue)
    return catalogue[name]


def _matching_names(pattern: str, catalogue: dict[str, GeneratedTask]) -> list[str]:
    """Return the names of the tasks that match a glob or, if none does, of the suite of that name."""
    glob_matches = [name for name in catalogue if fnmatchcase(name, pattern)]
    if glob_matches:
        # A glob selects extended tasks only if it matches no others.
        ordinary_matches = [name for name in glob_matches if not catalogue[name].extended]
        return ordinary_matches or glob_matches
    suite_members = [name for name, task in catalogue.items() if task.suite == pattern]
    if not suite_members:
        raise _unknown_task_error(pattern, catalogue)
    return suite_members


def _unknown_task_error(name: str, catalogue: dict[str, GeneratedTask]) -> PibBenchError:
    suites = sorted({task.suite for task in catalogue.values() if task.suite})
    hint = did_you_mean(name, [*catalogue, *suites])
    return PibBenchError(f"No task matches '{name}'.{hint} `pib-bench tasks` lists them.")


def _catalogue(task_dir: StrPath | None) -> dict[str, GeneratedTask]:
    """Return every task by its name: first the default ones, then the user's, then the extended suite."""
    built_in_tasks: list[GeneratedTask] = [*_read_task_folder(GRAMMAR_FOLDER), *SYNTHETIC_TASKS]
    user_tasks = [] if task_dir is None else _read_task_folder(user_path(task_dir))
    default_tasks = [task for task in built_in_tasks if not task.extended]
    # A user's task may predate the extended suite, so it replaces an extended task of the same name.
    user_names = {task.name.lower() for task in user_tasks}
    extended_tasks = [task for task in built_in_tasks if task.extended and task.name not in user_names]

    catalogue: dict[str, GeneratedTask] = {}
    for task in [*default_tasks, *user_tasks, *extended_tasks]:
        # Names become folder names, and some file systems ignore case.
        if task.name.lower() in map(str.lower, catalogue):
            raise PibBenchError(f"Two tasks are named '{task.name}'. Rename yours.")
        catalogue[task.name] = task
    return catalogue


def _read_task_folder(folder: Path) -> list[GrammarTask]:
    """Return the tasks that the `.toml` files in a folder declare, sorted by name."""
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise PibBenchError(f"The task folder {folder} {problem}.")
    paths = sorted(path for path in folder.glob("*.toml") if not path.name.startswith("."))
    if not paths:
        raise PibBenchError(f"{folder} holds no task declaration (a .toml file).")
    tasks = []
    for path in paths:
        tasks += [GrammarTask(declaration, path) for declaration in read_declarations(path)]
    return sorted(tasks, key=lambda task: task.name)
