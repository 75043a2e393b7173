"""What a public function takes as a model."""

from collections.abc import Iterable
from typing import TypeAlias

from torch import nn

from pib_bench._util.files import StrPath
from pib_bench.models.backbone import ModelSpec
from pib_bench.results.parts import LSTM_NAME

Model: TypeAlias = StrPath | nn.Module


def require_models(names_and_revisions: Iterable[tuple[str, str | None]]) -> None:
    """Look each model up, so that a misspelt one is not found only after the others' hours."""
    for name, revision in names_and_revisions:
        if name != LSTM_NAME:
            # Imported here, since Transformers takes seconds to load and the LSTM does without it.
            from pib_bench.models.hub import model_folder

            model_folder(ModelSpec(name, revision=revision))
