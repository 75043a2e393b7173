"""Find and download the files of a checkpoint, in a local folder or on the Hugging Face Hub.

Transformers is only ever given local folders. The downloads are done here, because Transformers treats a file
that fails to download as one that does not exist.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import HfApi, constants, errors, hf_hub_download, is_offline_mode

from pib_bench._util.files import read_text, user_path
from pib_bench.errors import PibBenchError, hub_outage, summarize_error

if TYPE_CHECKING:
    from pib_bench.models.backbone import ModelSpec

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
# In the order that Transformers prefers them.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# No tokenizer needs these: weights in any format, optimiser states, documentation and an adapter's settings.
_NON_TOKENIZER_SUFFIXES = (
    *(".safetensors", ".bin", ".index.json", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".ot", ".pkl"),
    *(".pt", ".pth", ".tflite", ".md", ".png", ".jpg", ".gif", ".pdf", ".gitattributes", ADAPTER_CONFIG),
)
_MAX_TOKENIZER_FILE_BYTES = 100 * 10**6


@dataclass(frozen=True)
class Repository:
    """A local folder, or one commit of a Hub repository.

    Attributes:
        name: The path or Hub id, for messages and downloads.
        folder: Where the files are, or will be once downloaded. For a Hub repository, it is in the cache.
        commit: The commit hash, or None for a local folder.
        file_sizes: The size in bytes of each top-level file, by name.
        outage: The error to report if the Hub could not list the files. `file_sizes` then has only the files
            that are in the cache.
    """

    name: str
    folder: Path
    commit: str | None
    file_sizes: dict[str, int]
    outage: PibBenchError | None = None

    def has(self, file: str) -> bool:
        """Return whether the repository lists a top-level file of this name."""
        return file in self.file_sizes

    def fetch(self, files: Iterable[str]) -> list[Path]:
        """Return the local path of each file, after downloading those that are not in the cache yet."""
        paths = [self.folder / file for file in files]
        for path in paths:
            if self.commit and not path.is_file():
                download(self.name, path.relative_to(self.folder).as_posix(), self.commit, "model")
        return paths

    def missing_file_error(self, message: str) -> PibBenchError:
        """Return the error for a file that is not listed: the Hub's outage if any, or else the message."""
        return self.outage or PibBenchError(message)


@dataclass(frozen=True)
class CheckpointFiles:
    """The files that make up a model. Each `*_files` method downloads what it returns, if necessary.

    Attributes:
        requested: The folder or repository that the user named.
        base: The one that holds the configuration and weights. It differs from `requested` only if that is a
            PEFT adapter whose base model is elsewhere.
        trust_remote_code: Whether to fetch the model's Python files too.
    """

    requested: Repository
    base: Repository
    trust_remote_code: bool

    @property
    def has_adapter(self) -> bool:
        """Whether the user named a PEFT adapter."""
        return self.requested.has(ADAPTER_CONFIG)

    @property
    def tokenizer(self) -> Repository:
        """Where to load the tokenizer from. An adapter's own is preferred, since it may have added tokens."""
        if self.requested.has("tokenizer_config.json") or self.requested.has("tokenizer.json"):
            return self.requested
        return self.base

    def config_files(self) -> list[Path]:
        """Return `config.json`, and the model's Python files if its code is trusted."""
        files = [CONFIG]
        if self.trust_remote_code:
            files += [file for file in self.base.file_sizes if file.endswith(".py")]
        return self.base.fetch(files)

    def tokenizer_files(self) -> list[Path]:
        """Return the small top-level files that may belong to the tokenizer, since their names vary."""
        skipped = _NON_TOKENIZER_SUFFIXES if self.trust_remote_code else (*_NON_TOKENIZER_SUFFIXES, ".py")
        return self.tokenizer.fetch(
            file
            for file, size in self.tokenizer.file_sizes.items()
            if size <= _MAX_TOKENIZER_FILE_BYTES and not file.endswith(skipped) and file != CONFIG
        )

    def weight_files(self) -> list[Path]:
        """Return the base model's weights: either a single file, or an index followed by its shards."""
        base = self.base
        custom_name = read_json_object(base.folder / CONFIG).get("transformers_weights")
        name = next((file for file in (custom_name, *_WEIGHT_FILES) if file in base.file_sizes), None)
        if not name:
            raise base.missing_file_error(
                f"{base.name} has no weights: neither model.safetensors nor pytorch_model.bin."
            )
        (path,) = base.fetch([name])
        if path.suffix != ".json":
            return [path]
        shards = set(read_json_object(path).get("weight_map", {}).values())
        if any(Path(shard).name != shard for shard in shards):
            raise PibBenchError(f"The {name} of {base.name} names files outside its folder.")
        return [path, *base.fetch(sorted(shards))]

    def adapter_files(self) -> list[Path]:
        """Return the adapter's configuration file and its weights file, in that order."""
        for name in _ADAPTER_WEIGHT_FILES:
            if self.requested.has(name):
                return self.requested.fetch([ADAPTER_CONFIG, name])
        raise self.requested.missing_file_error(
            f"{self.requested.name} has an {ADAPTER_CONFIG}, but no {_ADAPTER_WEIGHT_FILES[0]}."
        )


def find_checkpoint_files(spec: "ModelSpec") -> CheckpointFiles:
    """Locate a model, and its base model if it is an adapter. Only configuration files are downloaded."""
    if spec.saved:
        requested = _local_repository(spec.name, spec.saved.folder)
    else:
        requested = _find_repository(spec.name, spec.revision)
    base = _find_base_model(requested) if requested.has(ADAPTER_CONFIG) else requested
    return CheckpointFiles(requested, base, spec.trust_remote_code)


def read_json_object(path: Path) -> dict[str, Any]:
    """Read a JSON file such as `config.json`, or raise an error if it does not hold an object."""
    try:
        return {**json.loads(read_text(path))}
    except (ValueError, TypeError) as error:
        raise PibBenchError(f"{path} does not hold a JSON object.") from error


def _find_repository(name: str, revision: str | None, hub_only: bool = False) -> Repository:
    """Return the local model folder of this name if there is one, and otherwise the Hub repository.

    With `hub_only`, a local folder is ignored.
    """
    # Not Path.is_dir, which raises an error if the name is too long for a path.
    if hub_only or not os.path.isdir(user_path(name)):  # noqa: PTH112
        return _hub_repository(name, revision)
    if revision:
        raise PibBenchError(f"{name} is a local folder, which has no revisions.")
    repository = _local_repository(name, user_path(name))
    if not (repository.has(CONFIG) or repository.has(ADAPTER_CONFIG)):
        raise PibBenchError(f"{name} is not a model folder: it has no {CONFIG}.")
    return repository


def _find_base_model(adapter: Repository) -> Repository:
    """Return the base model that an adapter's configuration names. It may be in the adapter's own folder."""
    (config_path,) = adapter.fetch([ADAPTER_CONFIG])
    config = read_json_object(config_path)
    base_name = config.get("base_model_name_or_path")

    has_model_weights = adapter.has(CONFIG) and any(map(adapter.has, _WEIGHT_FILES))
    if has_model_weights:
        if base_name in (None, "", adapter.name):
            return adapter
        if user_path(str(base_name)).resolve() == adapter.folder.resolve():
            return adapter
        if not adapter.commit:
            raise PibBenchError(
                f"{adapter.name} has weights beside an adapter for {base_name}, and they may have it merged "
                f"in already. If so, move {ADAPTER_CONFIG} away. If not, move the weights away."
            )
    if not base_name:
        raise PibBenchError(f"The {ADAPTER_CONFIG} of {adapter.name} names no base model.")

    try:
        # Results record a Hub adapter by its commit, so its base must not come from a local folder.
        base = _find_repository(str(base_name), config.get("revision"), hub_only=bool(adapter.commit))
    except PibBenchError as error:
        raise PibBenchError(f"{adapter.name} is an adapter, whose base model is needed. {error}") from error
    if base.has(ADAPTER_CONFIG):
        raise PibBenchError(
            f"{adapter.name} adapts {base_name}, which is an adapter itself. Merge that one first."
        )
    return base


def _local_repository(name: str, folder: Path) -> Repository:
    return Repository(name, folder, None, _local_file_sizes(folder))


def _local_file_sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}


def _hub_repository(name: str, revision: str | None) -> Repository:
    """Resolve a revision to a commit, and list its files: from the Hub, or failing that from the cache."""
    folder = _snapshot_folder(name, revision)
    commit = folder.name
    try:
        # Not `list_repo_tree`, which takes no timeout.
        info = HfApi().model_info(
            name, revision=commit, files_metadata=True, timeout=constants.HF_HUB_ETAG_TIMEOUT
        )
    except Exception as error:  # Each release of the Hub client raises other types for a lost connection.
        outage = hub_error(error, "model", name, revision)
        return Repository(name, folder, commit, _local_file_sizes(folder), outage)
    file_sizes = {file.rfilename: file.size or 0 for file in info.siblings or [] if "/" not in file.rfilename}
    return Repository(name, folder, commit, file_sizes)


def _snapshot_folder(name: str, revision: str | None) -> Path:
    """Return a revision's folder in the Hub's local cache, which is named after the commit.

    The folder is found by downloading the model's configuration or an adapter's. If both downloads
    fail, the first error is raised.
    """
    failures = []
    # A cached file comes first, because the client retries any other for minutes if the Hub is silent.
    for file in sorted((CONFIG, ADAPTER_CONFIG), key=lambda file: not _is_cached(name, file, revision)):
        try:
            return download(name, file, revision, "model").parent
        except PibBenchError as error:
            hub_lacks_file = isinstance(error.__cause__, errors.RemoteEntryNotFoundError)
            if not (hub_lacks_file or is_offline_mode()):
                raise
            failures.append(error)
    raise failures[0]


def _is_cached(name: str, file: str, revision: str | None) -> bool:
    try:
        return bool(hf_hub_download(name, file, revision=revision, local_files_only=True))
    except (errors.LocalEntryNotFoundError, errors.HFValidationError):
        return False


def download(name: str, file: str, revision: str | None, noun: str) -> Path:
    """Download one file from a Hub repository, unless it is cached, and return its local path.

    Args:
        name: The repository's Hub id.
        file: The file's path within the repository.
        revision: A branch, tag or commit, or None for the default branch.
        noun: What an error message calls the repository: "model" or "vectors".
    """
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError as error:
        raise PibBenchError(f"{name} has no {file}.") from error
    except Exception as error:
        raise hub_error(error, noun, name, revision) from error


def hub_error(error: Exception, noun: str, name: str, revision: str | None) -> PibBenchError:
    """Convert an exception from the Hub client into an error that tells the user what went wrong.

    Args:
        error: What the client raised.
        noun: What the message calls the repository: "model" or "vectors".
        name: The Hub id that was requested.
        revision: The revision that was requested.
    """
    cause: BaseException = error
    # When a download fails, the client reports that the cache lacks the file, and chains the real reason.
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        cause = error.__cause__
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else 0
    unknown = f"Unknown {noun} '{name}': it is not on this machine, and"
    if isinstance(cause, errors.GatedRepoError):
        message = f"{name} is gated. Accept its terms on the Hugging Face Hub, then run `hf auth login`."
    elif isinstance(cause, errors.RevisionNotFoundError):
        message = f"{name} has no revision '{revision}'."
    elif isinstance(cause, errors.HFValidationError):
        message = f"{unknown} it is not a Hub id."
    elif status in (401, 404):
        message = f"{unknown} the Hugging Face Hub does not show it. If it is private, run `hf auth login`."
    else:
        reason = hub_outage(error) or f"{summarize_error(cause).rstrip('.')}."
        message = f"Cannot fetch the {noun} '{name}', which this machine lacks: {reason}"
    return PibBenchError(message)
