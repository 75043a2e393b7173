"""The keyword arguments that the explanations share."""

from typing import Any, TypedDict

from pib_bench.errors import PibBenchError
from pib_bench.files import StrPath
from pib_bench.models.backbone import ModelSpec
from pib_bench.protocol import Protocol

DEFAULT_TASK = "sva-base-lexical"


class Options(TypedDict, total=False):
    revision: str | None
    task_dir: StrPath | None
    device: str
    random_init: bool
    trust_remote_code: bool
    output: StrPath | None
    figure: StrPath | None
    quiet: bool


class BackboneOptions(Options, total=False):
    vectors: StrPath | None


class TuningOptions(BackboneOptions, total=False):
    rate: float
    protocol: StrPath | Protocol
    learning_rate: float | None
    lora: bool
    workers: int | None


def require_known(options: Options, kind: Any, rows: int | None) -> None:
    """A misspelt keyword would otherwise be dropped without a word."""
    if unknown := options.keys() - kind.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    if rows is not None and rows < 1:
        raise PibBenchError(f"The number of rows is 1 or more, not {rows}.")


def spec_of(model: StrPath, options: Options) -> ModelSpec:
    vectors = options.get("vectors")
    return ModelSpec(
        str(model),
        options.get("revision"),
        options.get("random_init", False),
        options.get("trust_remote_code", False),
        None if vectors is None else str(vectors),
        bool(options.get("lora")),
    )
