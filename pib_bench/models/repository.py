"""The files of a local folder, or of one commit of a Hub repository.

They are fetched here, since Transformers takes a file that fails to arrive for one that does not exist.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, errors, hf_hub_download, is_offline_mode
from huggingface_hub.hf_api import RepoFile

from pib_bench.errors import PibBenchError
from pib_bench.models.hub_faults import hub_fault


@dataclass(frozen=True)
class Repository:
    """The files at a repository's top. After an `outage` of the Hub, `sizes` lists the cached ones alone."""

    name: str
    folder: Path
    commit: str | None
    sizes: dict[str, int]
    outage: PibBenchError | None = None

    def fetch(self, files: Iterable[str]) -> list[Path]:
        paths = [self.folder / file for file in files]
        for path in paths:
            if self.commit and not path.is_file():
                download(self.name, path.relative_to(self.folder).as_posix(), self.commit, "model")
        return paths

    def lacking(self, message: str) -> PibBenchError:
        """Return the error for files that are not listed, which an outage may be the cause of."""
        return self.outage or PibBenchError(message)


def local_repository(name: str, folder: Path) -> Repository:
    sizes = {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
    return Repository(name, folder, None, sizes)


def hub_repository(name: str, revision: str | None, marks: Iterable[str]) -> Repository:
    """Resolve a revision, by fetching the first of some files that the repository has."""
    folder = _snapshot(name, revision, list(marks))
    try:
        listed = HfApi().list_repo_tree(name, revision=folder.name)
        sizes = {file.path: file.size for file in listed if isinstance(file, RepoFile)}
    except Exception as error:  # Each release of the Hub's client has other types for a lost connection.
        outage = hub_fault(error, "model", name, revision)
        return Repository(name, folder, folder.name, local_repository(name, folder).sizes, outage)
    return Repository(name, folder, folder.name, sizes)


def download(name: str, file: str, revision: str | None, noun: str) -> Path:
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError as error:
        raise PibBenchError(f"{name} has no {file}.") from error
    except Exception as error:
        raise hub_fault(error, noun, name, revision) from error


def _snapshot(name: str, revision: str | None, marks: list[str]) -> Path:
    absent = None
    for mark in marks:
        try:
            return download(name, mark, revision, "model").parent
        except PibBenchError as error:
            lacks_file = isinstance(error.__cause__, errors.RemoteEntryNotFoundError)
            if not (lacks_file or is_offline_mode() or _is_cached(name, marks[-1], revision)):
                raise
            absent = absent or error
    assert absent
    raise absent


def _is_cached(name: str, file: str, revision: str | None) -> bool:
    try:
        return bool(hf_hub_download(name, file, revision=revision, local_files_only=True))
    except (errors.LocalEntryNotFoundError, errors.HFValidationError):
        return False
