"""The keyword arguments that the explanations share."""

from typing import Any, TypedDict

from pib_bench.errors import require_keywords, require_positive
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
    require_keywords(options, kind.__optional_keys__)
    require_positive(rows, "rows")


def spec_of(model: StrPath, options: Options, frozen: bool = False) -> ModelSpec:
    vectors = options.get("vectors")
    return ModelSpec(
        str(model),
        revision=options.get("revision"),
        random_init=options.get("random_init", False),
        trust_remote_code=options.get("trust_remote_code", False),
        vectors=None if vectors is None else str(vectors),
        lora=bool(options.get("lora")),
        frozen=frozen,
    )
