"""Which files make up a model: its own or its base model's, a tokenizer's, and an adapter's."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pib_bench._util.files import read_text, user_path
from pib_bench.errors import PibBenchError
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.repository import Repository, hub_repository, local_repository

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# In the order that Transformers prefers them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Weights in any format, optimiser states, and what is there for readers.
_NOT_SETTINGS = (
    *(".safetensors", ".bin", ".index.json", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".ot", ".pkl"),
    *(".pt", ".pth", ".tflite", ".md", ".png", ".jpg", ".gif", ".pdf", ".gitattributes", ADAPTER_CONFIG),
)
_LARGEST_SETTINGS = 100 * 10**6


@dataclass(frozen=True)
class Sources:
    """`named` is what the user named, and `base` holds the weights. They differ for an adapter alone."""

    named: Repository
    base: Repository
    trust_remote_code: bool

    @property
    def has_adapter(self) -> bool:
        return ADAPTER_CONFIG in self.named.sizes

    @property
    def tokenizer(self) -> Repository:
        """An adapter's own tokenizer comes first, since it may have been trained with added tokens."""
        return self.named if {"tokenizer_config.json", "tokenizer.json"} & {*self.named.sizes} else self.base

    def config_files(self) -> list[Path]:
        code = [file for file in self.base.sizes if file.endswith(".py") and self.trust_remote_code]
        return self.base.fetch([CONFIG, *code])

    def tokenizer_files(self) -> list[Path]:
        """Return every small file, since each kind of tokenizer has its own names for those it reads."""
        skipped = _NOT_SETTINGS if self.trust_remote_code else (*_NOT_SETTINGS, ".py")
        return self.tokenizer.fetch(
            file
            for file, size in self.tokenizer.sizes.items()
            if size <= _LARGEST_SETTINGS and not file.endswith(skipped) and file != CONFIG
        )

    def weight_files(self) -> list[Path]:
        """Return the one file of weights, or an index and its shards."""
        base = self.base
        own_name = read_settings(base.folder / CONFIG).get("transformers_weights")
        if not (name := next((file for file in (own_name, *_WEIGHTS) if file in base.sizes), None)):
            raise base.lacking(f"{base.name} has no weights: neither {_WEIGHTS[0]} nor {_WEIGHTS[2]}.")
        (path,) = base.fetch([name])
        shards = set(read_settings(path).get("weight_map", {}).values()) if path.suffix == ".json" else set()
        if any(Path(shard).name != shard for shard in shards):
            raise PibBenchError(f"The {name} of {base.name} names files outside its folder.")
        return [path, *base.fetch(sorted(shards))]

    def adapter_files(self) -> list[Path]:
        if not (name := next((file for file in _ADAPTER_WEIGHTS if file in self.named.sizes), None)):
            raise self.named.lacking(
                f"{self.named.name} has an {ADAPTER_CONFIG}, but no {_ADAPTER_WEIGHTS[0]}."
            )
        return self.named.fetch([ADAPTER_CONFIG, name])


def find_sources(spec: ModelSpec) -> Sources:
    """Find a model's files, without fetching the large ones."""
    named = local_repository(spec.name, spec.saved.folder) if spec.saved else _find(spec.name, spec.revision)
    return Sources(named, _base_of(named) if ADAPTER_CONFIG in named.sizes else named, spec.trust_remote_code)


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(read_text(path))}
    except (ValueError, TypeError) as error:
        raise PibBenchError(f"{path} does not hold a JSON object.") from error


def _find(name: str, revision: str | None, on_hub: bool = False) -> Repository:
    # Not Path.is_dir, which raises at a name that is too long for a path.
    if on_hub or not os.path.isdir(user_path(name)):  # noqa: PTH112
        return hub_repository(name, revision, [CONFIG, ADAPTER_CONFIG])
    if revision:
        raise PibBenchError(f"{name} is a local folder, which has no revisions.")
    found = local_repository(name, user_path(name))
    if not {CONFIG, ADAPTER_CONFIG} & {*found.sizes}:
        raise PibBenchError(f"{name} is not a model folder: it has no {CONFIG}.")
    return found


def _base_of(adapter: Repository) -> Repository:
    """Find the model that an adapter names, which may be in its own folder."""
    settings = read_settings(*adapter.fetch([ADAPTER_CONFIG]))
    name = settings.get("base_model_name_or_path")
    has_weights = CONFIG in adapter.sizes and any(file in adapter.sizes for file in _WEIGHTS)
    if has_weights and (
        name in (None, "", adapter.name) or user_path(str(name)).resolve() == adapter.folder.resolve()
    ):
        return adapter
    if has_weights and not adapter.commit:
        raise PibBenchError(
            f"{adapter.name} has weights beside an adapter for {name}, and they may have it merged in "
            f"already. If so, move {ADAPTER_CONFIG} away. If not, move the weights away."
        )
    if not name:
        raise PibBenchError(f"The {ADAPTER_CONFIG} of {adapter.name} names no base model.")
    try:
        # A Hub commit must not stand for whatever a folder of this machine holds.
        base = _find(str(name), settings.get("revision"), on_hub=bool(adapter.commit))
    except PibBenchError as error:
        raise PibBenchError(f"{adapter.name} is an adapter, whose base model is needed. {error}") from error
    if ADAPTER_CONFIG in base.sizes:
        raise PibBenchError(
            f"{adapter.name} adapts {name}, which is an adapter itself. Merge that one first."
        )
    return base
