"""Upload the dataset to the Hugging Face Hub, and tag its version."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub import errors as hub_errors

from pib_bench._util.hub import hub_timeout
from pib_bench.errors import PibBenchError, hub_outage, summarize_error
from pib_bench.tasks.hf_dataset import write_dataset_folder
from pib_bench.tasks.release.manifest import is_released
from pib_bench.tasks.rows import load_rows
from pib_bench.tasks.task import GeneratedTask
from pib_bench.tasks.version import DATASET_VERSION

_log = logging.getLogger(__name__)
# The Hub can take a minute to answer a commit of many files.
_TIMEOUT_SECONDS = 120


def require_hub_token() -> None:
    """Raise an error unless a Hugging Face token is configured."""
    if get_token() is None:
        raise PibBenchError("Publishing needs a Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")


def require_released_rows(tasks: Sequence[GeneratedTask]) -> None:
    """Raise an error if a built-in task's rows differ from those recorded for the current dataset version."""
    for rows in load_rows(tasks):
        if rows.task.built_in and not is_released(rows):
            raise PibBenchError(
                f"The rows of {rows.task.name} are not those of version {DATASET_VERSION}. "
                "Give them a new version."
            )


def upload_dataset(repo_id: str, tasks: Sequence[GeneratedTask], tag: str, private: bool | None) -> str:
    """Build the tasks in a temporary folder, upload that in one commit, and tag the commit.

    Args:
        repo_id: The dataset repository, which is created if it does not exist.
        tasks: The tasks to upload.
        tag: The tag for the new commit.
        private: A new repository is private unless this is False. An existing one is made private if this
            is True, and is never made public.

    Returns:
        The repository's URL.

    Raises:
        PibBenchError: The tag exists already, or a request to the Hub fails.
    """
    hub = HfApi()
    with _explain_hub_errors(repo_id):
        repo_url = hub.create_repo(repo_id, repo_type="dataset", private=private is not False, exist_ok=True)
        # The Hub's id includes the owner, even if the user left that out.
        repo_id = repo_url.repo_id
        existing_tags = [ref.name for ref in hub.list_repo_refs(repo_id, repo_type="dataset").tags]
    if tag in existing_tags:
        raise PibBenchError(f"{repo_id} has the tag {tag} already, and a published version never changes.")
    _apply_visibility(hub, repo_id, make_private=bool(private))

    with tempfile.TemporaryDirectory() as temporary_folder:
        folder = Path(temporary_folder)
        write_dataset_folder(folder, tasks)
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        with _explain_hub_errors(repo_id):
            additions = [CommitOperationAdd(path.relative_to(folder).as_posix(), path) for path in files]
            commit = hub.create_commit(
                repo_id, additions, commit_message=f"pib-bench dataset {tag}", repo_type="dataset"
            )
            hub.create_tag(repo_id, tag=tag, revision=commit.oid, repo_type="dataset")
    return str(repo_url)


def _apply_visibility(hub: HfApi, repo_id: str, make_private: bool) -> None:
    """Make the repository private if requested, confirm that it worked, and log whether it is private."""
    with _explain_hub_errors(repo_id):
        is_private = hub.dataset_info(repo_id).private
        if make_private and not is_private:
            hub.update_repo_settings(repo_id, private=True, repo_type="dataset")
            is_private = hub.dataset_info(repo_id).private
    if make_private and not is_private:
        raise PibBenchError(f"The Hub did not make {repo_id} private, so nothing was uploaded.")
    _log.info("%s is %s.", repo_id, "private" if is_private else "public")


@contextmanager
def _explain_hub_errors(repo_id: str) -> Iterator[None]:
    """Turn a failed or unanswered request to the Hub into a `PibBenchError` that names the cause."""
    try:
        with hub_timeout(_TIMEOUT_SECONDS):
            yield
    except Exception as error:  # The Hub client, its HTTP library and its uploader share no base class.
        reason = hub_outage(error) or summarize_error(error)
        if isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in (401, 403):
            reason = "your token may not write there. Run `hf auth login` with a write token."
        raise PibBenchError(f"Cannot publish to {repo_id}: {reason}") from error
