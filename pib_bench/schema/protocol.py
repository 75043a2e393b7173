"""Protocols: named, versioned settings for an evaluation, kept as TOML."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, FailFast, Field, ValidationError, model_validator

from pib_bench._util.files import StrPath, read_toml, user_path
from pib_bench.errors import PibBenchError, suggestion, summarize

PROTOCOLS = Path(__file__).parents[1] / "protocols"
ModelKind = Literal["encoder", "decoder", "encoder-decoder", "lstm"]
Normalization = Literal["none", "layer", "standard", "whiten"]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
_Item = TypeVar("_Item")
# They stop at the first fault, since listing each one of a malformed file can take gigabytes.
Listed = Annotated[list[_Item], FailFast()]
Named = Annotated[dict[str, _Item], FailFast()]


def _distinct(values: list[_Item]) -> list[_Item]:
    if len(set(values)) < len(values):
        raise ValueError("it holds a value twice")
    return values


Distinct = Annotated[list[_Item], FailFast(), AfterValidator(_distinct)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Recipe(_Strict):
    """How one classifier is built and trained."""

    passes: Count
    batch_size: Count
    warmup_steps: int = Field(ge=0)
    warmup_share: Share = 0
    schedule: Literal["constant", "linear", "cosine"]
    clip_norm: float = Field(ge=0)
    dropout: bool
    pooling: Literal["mean", "first", "last"]
    normalize: Normalization
    head: Literal["linear", "mlp"]
    head_init: Literal["random", "zero"] = "random"
    head_scale: float = Field(default=1, gt=0)

    @property
    def needs_reference(self) -> bool:
        return self.normalize in ("standard", "whiten")


class Settings(Recipe):
    """The recipe, and the sizes of the runs that use it."""

    train_rows: Count
    test_rows: Count
    learning_rates: Distinct[Annotated[float, Field(gt=0)]] = Field(min_length=1)
    mdl_code: Literal["online", "retrained"]
    mdl_rows: int = Field(ge=2)
    mdl_blocks: Listed[Annotated[float, Field(gt=0, lt=1)]] = []
    direct_probe: bool = False
    validation_rows: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check_code(self) -> Self:
        if self.mdl_code == "retrained" and not (self.mdl_blocks and self.block_rows()[-1] > 0):
            raise ValueError("the retrained code needs mdl_blocks that leave rows for the last block")
        if self.mdl_code == "online" and (self.mdl_blocks or self.validation_rows):
            raise ValueError("mdl_blocks and validation_rows belong to the retrained code")
        return self

    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))

    def block_rows(self) -> list[int]:
        """Size the retrained code's blocks. The last takes the rows that are left."""
        sizes = [math.ceil(Fraction(str(share)) * self.mdl_rows) for share in self.mdl_blocks]
        return [*sizes, self.mdl_rows - sum(sizes)]


class Calibration(_Strict):
    tasks: Distinct[str] = Field(min_length=1)
    rows: int = Field(ge=2)


class Protocol(_Strict):
    """Named, versioned settings: which runs an evaluation does, and how each trains."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")
    version: int = Field(ge=0)
    description: str = ""
    ranked: bool = False
    tasks: Listed[str] = []
    seeds: Distinct[Annotated[int, Field(ge=0, lt=2**32)]] = Field(min_length=1)
    rates: Distinct[Share] = Field(min_length=1)
    settings: Settings
    calibration: Calibration | None = None
    overrides: dict[ModelKind | Literal["synthetic"], dict[str, Any]] = {}

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if "learning_rates" in self.overrides.get("synthetic", {}):
            raise ValueError("a model has one learning rate, so overrides.synthetic cannot set it")
        for kind in get_args(ModelKind):
            for synthetic in (False, True):
                try:
                    settings = self.settings_for(kind, synthetic)
                except ValidationError as error:
                    raise ValueError(f"overrides: {summarize(error)}") from error
                if len(settings.learning_rates) > 1 and self.calibration is None:
                    raise ValueError("several learning_rates need a [calibration] table")
        return self

    def settings_for(self, kind: ModelKind, synthetic: bool = False) -> Settings:
        merged = self.settings.model_dump() | self.overrides.get(kind, {})
        return Settings(**merged | (self.overrides.get("synthetic", {}) if synthetic else {}))


def load_protocol(source: StrPath | Protocol) -> Protocol:
    """Load a protocol. Only the built-in ones are ranked.

    Args:
        source: A built-in protocol's name, a TOML file, or a protocol.

    Returns:
        The protocol.

    Raises:
        PibBenchError: It is unknown or faulty, or has a built-in one's name and other settings.
    """
    built_in = {path.stem: path for path in sorted(PROTOCOLS.glob("*.toml"))}
    if isinstance(source, Protocol):
        protocol = source
    elif (path := built_in.get(str(source), user_path(source))).exists():
        protocol = _read(path)
    else:
        raise PibBenchError(
            f"Unknown protocol '{source}'.{suggestion(str(source), built_in)} "
            f"Use {', '.join(built_in)}, or a TOML file."
        )
    if protocol.name not in built_in:
        return protocol.model_copy(update={"ranked": False})
    if protocol != _read(built_in[protocol.name]):
        raise PibBenchError(
            f"This protocol differs from the built-in '{protocol.name}'. "
            "Give it a name of its own, so that its results are not taken for that one's."
        )
    return protocol


def released_protocols() -> list[Protocol]:
    """List every version of each built-in protocol. Earlier ones are kept for their entries' sake."""
    return [_read(path) for path in sorted(PROTOCOLS.rglob("*.toml"))]


def _read(path: Path) -> Protocol:
    try:
        return Protocol.model_validate(read_toml(path))
    except ValidationError as error:
        raise PibBenchError(f"{path}: {summarize(error)}.") from error
