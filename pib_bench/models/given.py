"""What a public function takes as a model, and as its tokenizer."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from torch import nn

from pib_bench._util.files import StrPath
from pib_bench.models.backbone import ModelSpec
from pib_bench.schema.entry import LSTM_NAME

Model: TypeAlias = StrPath | nn.Module
# Any Transformers tokenizer. Naming its class here would load that library for the LSTM too.
Tokenizer: TypeAlias = Any


def require_models(names_and_revisions: Iterable[tuple[str, str | None]]) -> None:
    """Look each model up, so that a misspelt one is not found only after the others' hours."""
    for name, revision in names_and_revisions:
        if name != LSTM_NAME:
            # Imported here, since Transformers takes seconds to load and the LSTM does without it.
            from pib_bench.models.hub import model_folder

            model_folder(ModelSpec(name, revision=revision))
