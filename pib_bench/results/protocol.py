"""Protocols: named, versioned settings for an evaluation, kept as TOML."""

import math
import operator
from collections.abc import Iterable
from fractions import Fraction
from numbers import Real
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, FailFast, Field, ValidationError, model_validator

from pib_bench._util.files import StrPath, read_toml, user_path
from pib_bench.errors import PibBenchError, did_you_mean, option_name, summarize_error
from pib_bench.results.base import is_absent

PROTOCOLS = Path(__file__).parents[1] / "protocols"
# A decoder that is prompted, not fine-tuned, is a kind of its own.
ModelKind = Literal["encoder", "decoder", "encoder-decoder", "lstm", "prompt"]
# A prompt shows each row once and trains nothing, whatever the protocol says. Its learning rate is unused.
_PROMPTING: dict[str, Any] = {
    "learning_rates": [1.0],
    "passes": 1,
    "normalize": "none",
    "mdl_code": "online",
    "mdl_blocks": [],
    "review": False,
} | dict.fromkeys(["validation_rows", "quiet_bits", "replay_after", "fit_bits", "fit_error"], 0)
# Synthetic tasks, users' tables and prompts get a sweep, whatever the protocol says.
_SWEPT: dict[str, Any] = {"rungs": [], "seed_by_task": False}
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
    quiet_batches: Count = Field(default=4, description="How many batches in a row it takes to stop.")
    quiet_bits: float = Field(
        default=0, ge=0, description="An online code stops once its batches cost less a row. 0: never."
    )
    replay_after: int = Field(
        default=0, ge=0, description="After so many rows, an online code also replays earlier ones. 0: never."
    )
    fit_bits: float = Field(
        default=0, ge=0, description="A row that costs no more is fit, and a sweep run stops early. 0: never."
    )
    fit_error: Share = Field(default=0, description="The training error that each partition may keep.")
    review: bool = Field(default=False, description="Go over the rows that were not fit after each pass.")
    seed_by_task: bool = Field(
        default=False, description="Derive a run's seed from its task too, so that tasks share no luck."
    )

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
    rungs: Distinct[Annotated[int, Field(ge=0)]] = Field(
        default=[], description="The counterexamples of a ladder, which takes the place of the sweep."
    )
    first_rung: int = Field(
        default=0, ge=0, exclude_if=not_, description="The rung that is run after 0. By default, the lowest."
    )

    @model_validator(mode="after")
    def _check_rungs(self) -> Self:
        if not self.rungs:
            return self
        if self.rungs[0] or self.rungs != sorted(self.rungs) or self.rungs[-1] > self.train_rows - 2:
            raise ValueError("rungs must rise from 0, and leave some of train_rows for both and neither")
        if self.first_rung not in self.rungs:
            raise ValueError("first_rung must be one of the rungs")
        if not self.fit_bits:
            raise ValueError("rungs need fit_bits")
        return self

    @model_validator(mode="after")
    def _check_code(self) -> Self:
        if self.mdl_code == "retrained" and not (self.mdl_blocks and self.block_rows()[-1] > 0):
            raise ValueError("the retrained code needs mdl_blocks that leave rows for the last block")
        if self.mdl_code == "online" and (self.mdl_blocks or self.validation_rows):
            raise ValueError("mdl_blocks and validation_rows belong to the retrained code")
        if self.mdl_code == "retrained" and (self.quiet_bits or self.replay_after):
            raise ValueError("quiet_bits and replay_after belong to the online code")
        if not self.fit_bits and (self.fit_error or self.review):
            raise ValueError("fit_error and review go with fit_bits")
        if self.fit_bits and (self.schedule != "constant" or self.warmup_share):
            raise ValueError("fit_bits needs warmup_steps and the constant schedule: it has its own decay")
        return self

    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))

    def swept(self) -> Self:
        """Return these settings for a task that gets a sweep, whatever the protocol says."""
        return self.model_copy(update=_SWEPT)

    def block_rows(self) -> list[int]:
        """Size the retrained code's blocks. The last takes the rows that are left."""
        sizes = [math.ceil(Fraction(str(share)) * self.mdl_rows) for share in self.mdl_blocks]
        return [*sizes, self.mdl_rows - sum(sizes)]


class Calibration(_Strict):
    tasks: Distinct[str] = Field(min_length=1)
    rows: int = Field(ge=2)
    give_up: float = Field(
        default=0, ge=0, description="End a code at so many times the shortest before it. 0: never."
    )
    close: float = Field(
        default=1,
        ge=1,
        description="Prefer a lower learning rate whose codes are at most so many times as long.",
    )

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if 0 < self.give_up <= self.close:
            raise ValueError("give_up must be above close, or it would end codes that may still win")
        return self


class Protocol(_Strict):
    """Named, versioned settings: which runs an evaluation does, and how each trains."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")
    version: int = Field(ge=0)
    description: str = ""
    ranked: bool = False
    two_sided: bool = Field(
        default=False,
        exclude_if=not_,
        description="Half of each rung's counterexamples are `t_only`, and both kinds of error must fall.",
    )
    learning_rate: Annotated[float, Field(gt=0)] | None = Field(
        default=None,
        exclude_if=is_absent,
        description="Set by the user, in place of `learning_rates` and calibration. It is never ranked.",
    )
    tasks: Listed[str] = []
    seeds: Distinct[Annotated[int, Field(ge=0, lt=2**32)]] = Field(min_length=1)
    rates: Distinct[Share] = Field(min_length=1)
    settings: Settings
    calibration: Calibration | None = None
    overrides: dict[ModelKind | Literal["synthetic", "table"], dict[str, Any]] = {}

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if "learning_rates" in self.overrides.get("synthetic", {}):
            raise ValueError("a model has one learning rate, so overrides.synthetic cannot set it")
        for kind in get_args(ModelKind):
            for synthetic, table in ((False, False), (True, False), (False, True)):
                try:
                    settings = self.settings_for(kind, synthetic, table)
                except ValidationError as error:
                    raise ValueError(f"overrides: {summarize_error(error)}") from error
                if len(settings.learning_rates) > 1 and self.calibration is None:
                    raise ValueError("several learning_rates need a [calibration] table")
        return self

    @model_validator(mode="after")
    def _check_two_sided(self) -> Self:
        ladders = [self.settings_for(kind).rungs for kind in get_args(ModelKind) if kind != "prompt"]
        if self.two_sided and not all(rungs and all(rung % 2 == 0 for rung in rungs) for rungs in ladders):
            raise ValueError("two_sided needs rungs, and each must be an even number")
        return self

    def with_learning_rate(self, learning_rate: float | None) -> "Protocol":
        """Return this protocol, unranked, at a learning rate that replaces its calibration."""
        if learning_rate is None:
            return self
        if not (isinstance(learning_rate, Real) and 0 < learning_rate < math.inf):
            raise PibBenchError(f"{option_name('learning_rate')} is a number above 0, not {learning_rate!r}.")
        return self.model_copy(update={"learning_rate": float(learning_rate), "ranked": False})

    def with_seeds(self, seeds: int | Iterable[int] | None) -> "Protocol":
        """Return this protocol with more seeds. Its own stay first, since calibration takes the first."""
        seeds = () if seeds is None else seeds
        try:
            added = sorted(
                set(map(operator.index, seeds if isinstance(seeds, Iterable) else [seeds])) - set(self.seeds)
            )
            return Protocol.model_validate(self.model_dump() | {"seeds": [*self.seeds, *added]})
        except (TypeError, ValidationError) as error:
            raise PibBenchError(
                f"{option_name('seeds')} takes whole numbers from 0 to {2**32 - 1}."
            ) from error

    def extends(self, other: "Protocol") -> bool:
        """Is this the other protocol, perhaps with more seeds?"""
        same_seeds = self.seeds[0] == other.seeds[0] and set(other.seeds) <= set(self.seeds)
        return same_seeds and self == other.model_copy(update={"seeds": self.seeds})

    def climbs(self, kind: ModelKind) -> bool:
        """Do the grammar tasks get a ladder, for this kind of model?"""
        return bool(self.settings_for(kind).rungs)

    def without_ladder(self) -> "Protocol":
        """Return this protocol with a sweep over its `rates` in every task."""
        if self.two_sided:
            raise PibBenchError(
                f"This needs a sweep, and {self.name} has only ladders. Use {option_name('protocol', 'quick')}."
            )
        overrides = {kind: {**changes, "rungs": list[int]()} for kind, changes in self.overrides.items()}
        settings = self.settings.model_copy(update={"rungs": []})
        return self.model_copy(update={"settings": settings, "overrides": overrides})

    def settings_for(self, kind: ModelKind, synthetic: bool = False, table: bool = False) -> Settings:
        """Return the settings for a kind of model. `table` is a user's, measured as it is."""
        own = self.overrides.get(kind, {})
        merged = self.settings.model_dump() | (self.overrides.get("table", {}) if table else {}) | own
        merged |= self.overrides.get("synthetic", {}) if synthetic else {}
        merged |= _SWEPT if synthetic or table or kind == "prompt" else {}
        if self.learning_rate is not None:
            merged["learning_rates"] = [self.learning_rate]
        return Settings.model_validate(merged | (own | _PROMPTING if kind == "prompt" else {}))


def load_protocol(source: StrPath | Protocol) -> Protocol:
    """Load a protocol. Only the built-in ones are ranked.

    Args:
        source: A built-in protocol's name, with its version as in `quick@1` or else the latest; a TOML
            file; or a protocol.

    Returns:
        The protocol.

    Raises:
        PibBenchError: It is unknown or faulty, or has a built-in one's name and other settings.
    """
    released = {f"{protocol.name}@{protocol.version}": protocol for protocol in released_protocols()}
    latest = {protocol.name: protocol for protocol in released.values()}
    if isinstance(source, Protocol):
        protocol = source
    elif named := (released | latest).get(str(source)):
        return named
    elif (path := user_path(source)).exists():
        protocol = _read(path)
    elif (name := str(source).partition("@")[0]) in latest:
        versions = ", ".join(key for key, protocol in released.items() if protocol.name == name)
        raise PibBenchError(f"This release has no protocol {source}. It has {versions}.")
    else:
        raise PibBenchError(
            f"Unknown protocol '{source}'.{did_you_mean(str(source), latest)} "
            f"Use {', '.join(latest)}, or a TOML file."
        )
    if protocol.name not in latest:
        return protocol.model_copy(update={"ranked": False})
    built_ins = (built_in.with_learning_rate(protocol.learning_rate) for built_in in released.values())
    if not any(map(protocol.extends, built_ins)):
        raise PibBenchError(
            f"This protocol differs from the built-in '{protocol.name}'. "
            "Give it a name of its own, so that its results are not taken for that one's."
        )
    return protocol


def released_protocols() -> list[Protocol]:
    """List every version of each built-in protocol. Earlier ones are kept for their entries' sake."""
    return sorted(map(_read, PROTOCOLS.rglob("*.toml")), key=lambda found: (found.name, found.version))


def is_superseded(name: str, version: int) -> bool:
    """Has this built-in protocol a later version?"""
    return any(one.name == name and one.version > version for one in released_protocols())


def _read(path: Path) -> Protocol:
    try:
        return Protocol.model_validate(read_toml(path))
    except ValidationError as error:
        raise PibBenchError(f"{path}: {summarize_error(error)}.") from error
