"""Save a model's folder so that a partial model never loads, and verify the saved copy."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from pib_bench._util.files import StrPath, require_writable_folder, user_path
from pib_bench._util.hashing import digest
from pib_bench._util.lock import locked
from pib_bench.errors import PibBenchError, option_name, summarize_error
from pib_bench.models.checkpoint import explain_load_errors, quiet_transformers
from pib_bench.models.output_checks import using_settings
from pib_bench.shortcuts.classifier import Texts

_CONFIGS = ("config.json", "adapter_config.json")
# Left over from an earlier model, these would be loaded with the new one, or in its place.
_MODEL_FILES = (
    *_CONFIGS,
    "generation_config.json",
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model-*-of-*.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.*",
    "tokenizer.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
_SCRATCH = ".fix-*.tmp"
_SCORE_TOLERANCE = 5e-3


def free_folder(output: StrPath, overwrite: bool) -> Path:
    """Check that a model can be saved in the folder `output`, and return its path.

    Raises:
        PibBenchError: The name is empty, the folder is not writable, it has files and `overwrite` is off, or
            it has a `config.json` that is not a model's.
    """
    if not str(output):
        raise PibBenchError(f"Name a folder for the model with {option_name('output')}.")
    folder = user_path(output)
    require_writable_folder(folder)
    if (
        not overwrite
        and folder.exists()
        and any(not (path.match(_SCRATCH) or path.match(".*.lock")) for path in folder.iterdir())
    ):
        raise PibBenchError(
            f"{folder} is not empty. "
            f"Choose another {option_name('output')}, or pass {option_name('overwrite', True)}."
        )
    if (config := folder / _CONFIGS[0]).is_file() and b'"model_type"' not in config.read_bytes():
        raise PibBenchError(
            f"{config} is not a model's, and would be lost. Choose another {option_name('output')}."
        )
    return folder


@contextmanager
def writing_folder(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary folder to save a model in, and move its files to `folder` if the block succeeds.

    If the complete model cannot be moved, it is kept under another name, which the `PibBenchError` gives.
    """
    with scratch_folder(folder) as scratch:
        new = scratch / "new"
        new.mkdir()
        yield new
        try:
            # Check the folder again, since another run may have written to it during training.
            if free_folder(folder, overwrite).exists():
                _swap_files(new, folder.resolve(), scratch / "old")
            else:
                new.rename(folder.resolve())
        except (OSError, PibBenchError) as error:
            kept = new.rename(scratch.with_name(f"fixed-{uuid.uuid4().hex[:8]}"))
            cause = str(error)
            if isinstance(error, OSError):
                cause = f"Cannot write {folder}: {summarize_error(error)}."
            raise PibBenchError(f"{cause} The trained model is in {kept}.") from error


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty temporary folder on the same disk as `folder`. A failed write is a `PibBenchError`."""
    target = folder.resolve()
    # A folder that exists stays, since it may be a mount or hold other files.
    name = _SCRATCH.replace("*", digest(target.name)[:16])
    scratch = (target if target.exists() else target.parent) / name
    try:
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with locked(scratch):
            # Remove what an earlier save left behind when it was killed.
            for stale in (target.parent / name, *target.glob(_SCRATCH)):
                shutil.rmtree(stale, ignore_errors=True)
            try:
                scratch.mkdir()
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, SafetensorError) as error:
        raise PibBenchError(f"Cannot write {folder}: {summarize_error(error)}.") from error


def _swap_files(new: Path, folder: Path, old: Path) -> None:
    """Replace the model in `folder` by the files in `new`, and keep the folder's unrelated files.

    The replaced files are moved to `old`. After an error or an interrupt, every move is undone.
    """
    fresh = sorted(new.iterdir(), key=lambda path: path.name in _CONFIGS)
    stale = {path for made in fresh if os.path.lexists(path := folder / made.name)}
    if any((folder / name).exists() for name in _CONFIGS):
        stale |= {path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()}
    old.mkdir()
    # The old config is moved out first and the new one in last, so that a mix of two models never loads.
    moves = [(path, old / path.name) for path in sorted(stale, key=lambda path: path.name not in _CONFIGS)]
    moves += [(path, folder / path.name) for path in fresh]
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.rename(source)
        raise


def require_same_scores(
    folder: Path, rows: Texts, logits: Tensor, classes: list[str], remote_code: bool
) -> None:
    """Load a saved model with `transformers.pipeline`, and check that it gives the same probabilities.

    Args:
        folder: The saved model.
        rows: The rows to classify, each a tuple of one or two texts.
        logits: The logits that the model gave those rows before it was saved.
        classes: The name of each output.
        remote_code: Whether to run custom code that comes with the model.

    Raises:
        PibBenchError: The model does not load, or a probability differs by more than a small tolerance.
    """
    inputs = [dict(zip(("text", "text_pair"), texts, strict=False)) for texts in rows]
    with quiet_transformers(), explain_load_errors("the model", "saved copy"):
        classify = transformers.pipeline(
            "text-classification", str(folder), device="cpu", trust_remote_code=remote_code
        )
        probabilities = []
        # `pipeline` cannot read the tuple that a model returns if its configuration asks for one.
        with using_settings(classify.model, return_dict=True):
            for row in inputs:
                answers = classify(row, top_k=None, truncation=True)
                by_label = {answer["label"]: answer["score"] for answer in answers}
                probabilities.append([by_label[name] for name in classes])
    gap = float((torch.tensor(probabilities) - logits.softmax(dim=1)).abs().max())
    # Written with `not`, so that NaN fails.
    if not gap <= _SCORE_TOLERANCE:
        raise PibBenchError(
            f"Once saved and loaded, the model's probabilities differ by up to {gap:.2g} from those "
            "that were measured, so it was not kept. Try another model."
        )
