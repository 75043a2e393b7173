"""Send a model's files to a worker that shares no disk with this machine and may not reach the Hub."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pib_bench._util.files import write_text
from pib_bench.models.backbone import ModelSpec, SavedModel
from pib_bench.models.checkpoint_files import ADAPTER_CONFIG, find_checkpoint_files, read_json_object
from pib_bench.models.word_vectors import locate_vectors
from pib_bench.results.entry import LSTM_NAME


@dataclass(frozen=True)
class ModelFiles:
    """The files that are needed to load a model, held in memory.

    Attributes:
        spec: How the main process loaded the model.
        files: The bytes of each file, by file name. They are NumPy arrays, because Ray keeps one copy of an
            array on each node and shares it among that node's workers.
        origin: The Hub id or folder that the tokenizer came from. Transformers patches some tokenizers
            according to that name.
    """

    spec: ModelSpec
    files: dict[str, NDArray[np.uint8]]
    origin: str = ""

    def unpack(self, folder: Path) -> ModelSpec:
        """Write the files into a folder, and return a spec that loads the model from there."""
        for name, content in self.files.items():
            content.tofile(folder / name)
        if ADAPTER_CONFIG in self.files:
            # The adapter must use the base model in this folder, not the one that its config names.
            adapter_config = read_json_object(folder / ADAPTER_CONFIG) | {"base_model_name_or_path": None}
            write_text(folder / ADAPTER_CONFIG, json.dumps(adapter_config))
        if self.spec.name != LSTM_NAME:
            return replace(self.spec, saved=SavedModel(folder, self.origin), revision=None)
        # The LSTM has at most one file, which holds its word vectors.
        vectors_path = next((str(folder / name) for name in self.files), None)
        return replace(self.spec, vectors=vectors_path, revision=None)


def read_model_files(spec: ModelSpec) -> ModelFiles:
    """Read a model's tokenizer, config and weight files into memory, or the LSTM's word vectors.

    For an adapter, both the adapter's files and those of its base model are read. Under `random_init`, a
    Transformers model's weights and adapter are left out.
    """
    origin = ""
    paths = []
    if spec.name == LSTM_NAME:
        if spec.vectors is not None:
            paths.append(locate_vectors(spec.vectors, spec.revision)[0])
    else:
        sources = find_checkpoint_files(spec)
        origin = spec.saved.origin if spec.saved else sources.tokenizer.name
        paths += sources.tokenizer_files()
        paths += sources.config_files()
        if not spec.random_init:
            paths += sources.weight_files()
            if sources.has_adapter:
                paths += sources.adapter_files()
    return ModelFiles(spec, {path.name: np.fromfile(path, np.uint8) for path in paths}, origin)
