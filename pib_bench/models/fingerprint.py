"""The hash that tells one model from another, whatever their names and folders."""

import hashlib
import inspect
import json
from collections.abc import Collection
from pathlib import Path

from torch import nn

from pib_bench._util.hashing import digest
from pib_bench.models.hub import Checkpoint

_UNHASHED_CONFIG = ("_name_or_path", "transformers_version", "architectures", "id2label", "label2id", "dtype")


def fingerprint(checkpoint: Checkpoint, encoder: nn.Module, used_weights: Collection[str], text: str) -> str:
    """Hash the weights in use, saved buffers, the configuration, the tokenizer and any code of its own."""
    config = json.loads(checkpoint.model.config.to_json_string(use_diff=False))
    backend = getattr(checkpoint.tokenizer, "backend_tokenizer", None)
    # First, since a call resets the truncation that an earlier one left in the backend.
    ids = checkpoint.tokenizer(text)["input_ids"]
    described = [
        {key: value for key, value in config.items() if key not in _UNHASHED_CONFIG},
        backend.to_str() if backend else checkpoint.tokenizer.get_vocab(),
        ids,
    ]
    running = hashlib.sha256(digest(described).encode())
    buffers = dict(encoder.named_buffers())
    for name, tensor in sorted(encoder.state_dict().items()):
        if name in used_weights or name in buffers:
            running.update(name.encode())
            running.update(tensor.float().contiguous().numpy().data)
    for source in _own_code(checkpoint):
        running.update(source.read_bytes())
    return running.hexdigest()


def _own_code(checkpoint: Checkpoint) -> list[Path]:
    classes = {type(part) for part in (*checkpoint.model.modules(), checkpoint.tokenizer)}
    files = {
        Path(inspect.getfile(kind)) for kind in classes if kind.__module__.startswith("transformers_modules")
    }
    return sorted(files, key=lambda file: file.name)
