"""Carry a model's files to a machine that shares no disk with this one and may not reach the Hub."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pib_bench._util.files import write_text
from pib_bench.models.backbone import ModelSpec, SavedModel
from pib_bench.models.sources import ADAPTER_CONFIG, find_sources, read_settings
from pib_bench.models.vectors import locate_vectors
from pib_bench.results.parts import LSTM_NAME


@dataclass(frozen=True)
class ModelFiles:
    """Files are arrays, which Ray keeps once on each node for all of its workers."""

    spec: ModelSpec
    files: dict[str, NDArray[np.uint8]]
    origin: str = ""

    def unpack(self, folder: Path) -> ModelSpec:
        for name, content in self.files.items():
            content.tofile(folder / name)
        if ADAPTER_CONFIG in self.files:
            # Its base is now the weights beside it.
            settings = read_settings(folder / ADAPTER_CONFIG) | {"base_model_name_or_path": None}
            write_text(folder / ADAPTER_CONFIG, json.dumps(settings))
        if self.spec.name != LSTM_NAME:
            return replace(self.spec, saved=SavedModel(folder, self.origin), revision=None)
        vectors = next((str(folder / name) for name in self.files), None)
        return replace(self.spec, vectors=vectors, revision=None)


def read_model_files(spec: ModelSpec) -> ModelFiles:
    """Read all that loading needs. An adapter travels beside the weights of its base model."""
    origin = ""
    if spec.name == LSTM_NAME:
        paths = [] if spec.vectors is None else [locate_vectors(spec.vectors, spec.revision)[0]]
    else:
        sources = find_sources(spec)
        origin = spec.saved.origin if spec.saved else sources.tokenizer.name
        paths = [*sources.tokenizer_files(), *sources.config_files()]
        if not spec.random_init:
            paths += [*sources.weight_files(), *(sources.adapter_files() if sources.has_adapter else ())]
    return ModelFiles(spec, {path.name: np.fromfile(path, np.uint8) for path in paths}, origin)
