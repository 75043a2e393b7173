"""Carry a model's files to a machine that shares no disk with this one and may not reach the Hub."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pib_bench.models.backbone import ModelSpec
from pib_bench.models.vectors import locate_vectors
from pib_bench.schema.entry import LSTM_NAME

# Optimiser states, and weights in formats that are never loaded.
_LEFT_BEHIND = {".bin", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".ot", ".pkl", ".pt", ".pth", ".tflite"}


@dataclass(frozen=True)
class ModelFiles:
    """Files are arrays, which Ray keeps once on each node for all of its workers."""

    spec: ModelSpec
    files: dict[str, NDArray[np.uint8]]

    def unpack(self, folder: Path) -> ModelSpec:
        for name, content in self.files.items():
            content.tofile(folder / name)
        if self.spec.name != LSTM_NAME:
            return replace(self.spec, name=str(folder), revision=None)
        vectors = next((str(folder / name) for name in self.files), None)
        return replace(self.spec, vectors=vectors, revision=None)


def read_model_files(spec: ModelSpec) -> ModelFiles:
    if spec.name == LSTM_NAME:
        paths = [] if spec.vectors is None else [locate_vectors(spec.vectors, spec.revision)[0]]
    else:
        # Imported here, since Transformers takes seconds to load and the LSTM does without it.
        from pib_bench.models.hub import model_folder

        paths = [
            path
            for path in model_folder(spec).iterdir()
            if path.is_file() and path.suffix not in _LEFT_BEHIND
        ]
    return ModelFiles(spec, {path.name: np.fromfile(path, np.uint8) for path in paths})
