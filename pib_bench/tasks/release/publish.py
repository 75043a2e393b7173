"""Upload the dataset to the Hugging Face Hub, and tag its version."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub import errors as hub_errors

from pib_bench._util.files import StrPath
from pib_bench.config import Patterns
from pib_bench.errors import PibBenchError, hub_outage, summarize_error
from pib_bench.tasks.catalogue import EVERY_TASK, list_tasks
from pib_bench.tasks.hub_format import build
from pib_bench.tasks.release.manifest import is_released
from pib_bench.tasks.rows import load_rows
from pib_bench.tasks.version import DATASET_VERSION

_log = logging.getLogger(__name__)


def publish(
    repo_id: str,
    tasks: Patterns = None,
    *,
    task_dir: StrPath | None = None,
    tag: str = DATASET_VERSION,
    private: bool | None = None,
) -> str:
    """Upload a fresh build to the Hugging Face Hub in one commit, and tag that commit.

    Args:
        repo_id: The dataset repository, as `org/name`.
        tasks: Names, globs such as `sva-*`, or suites. By default, every task of every suite.
        task_dir: A folder of your own grammars and task declarations.
        tag: The commit's tag.
        private: By default a new repository is private, and one that exists stays as it is. True also
            makes that one private before anything goes up. False makes a new one public.

    Returns:
        The repository's URL.

    Raises:
        PibBenchError: There is no token, the tag exists, or built-in rows differ from the released ones.
    """
    # A tag never changes, so by default it gets all that its version has.
    tasks = tasks or EVERY_TASK
    chosen = list_tasks(tasks, task_dir=task_dir)
    if get_token() is None:
        raise PibBenchError("Publishing needs a Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")
    for rows in load_rows(chosen):
        if rows.task.built_in and not is_released(rows):
            raise PibBenchError(
                f"The rows of {rows.task.name} are not those of version {DATASET_VERSION}. "
                "Give them a new version."
            )
    hub = HfApi()
    with _explained(repo_id):
        repository = hub.create_repo(
            repo_id, repo_type="dataset", private=private is not False, exist_ok=True
        )
        repo_id = repository.repo_id
        taken = [ref.name for ref in hub.list_repo_refs(repo_id, repo_type="dataset").tags]
    if tag in taken:
        raise PibBenchError(f"{repo_id} has the tag {tag} already, and a published version never changes.")
    _settle_visibility(hub, repo_id, bool(private))
    with tempfile.TemporaryDirectory() as scratch:
        build(scratch, tasks, task_dir=task_dir)
        files = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        with _explained(repo_id):
            commit = hub.create_commit(
                repo_id,
                [CommitOperationAdd(path.relative_to(scratch).as_posix(), path) for path in files],
                commit_message=f"pib-bench dataset {tag}",
                repo_type="dataset",
            )
            hub.create_tag(repo_id, tag=tag, revision=commit.oid, repo_type="dataset")
    return str(repository)


def _settle_visibility(hub: HfApi, repo_id: str, private: bool) -> None:
    """Hide the repository if that was asked for, and log who can see it."""
    with _explained(repo_id):
        hidden = hub.dataset_info(repo_id).private
        if private and not hidden:
            hub.update_repo_settings(repo_id, private=True, repo_type="dataset")
            hidden = hub.dataset_info(repo_id).private
    if private and not hidden:
        raise PibBenchError(f"The Hub did not make {repo_id} private, so nothing was uploaded.")
    _log.info("%s is %s.", repo_id, "private" if hidden else "public")


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub client, its HTTP library and its uploader share no base class.
        reason = hub_outage(error) or summarize_error(error)
        if isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in (401, 403):
            reason = "your token may not write there. Run `hf auth login` with a write token."
        raise PibBenchError(f"Cannot publish to {repo_id}: {reason}") from error
