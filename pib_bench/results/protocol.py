"""Protocols: the named, versioned settings that define an evaluation, stored as TOML files.

A `Protocol` lists the seeds and tasks, and holds `Settings`: the sizes of the runs and a training `Recipe`.
The settings also decide how the number of counterexamples needed is measured. With `rungs`, a task gets a
*ladder*, which searches among those numbers. Without, it gets a *sweep*, which tries each of the `rates`.
Synthetic tasks, users' tables and prompted models always get a sweep.

The built-in protocols are in `pib_bench/protocols/`, and a released version never changes. The field names of
`Recipe` are hashed into the cache keys of runs, so they must not be renamed.
"""

import math
import operator
from collections.abc import Iterable
from fractions import Fraction
from numbers import Integral, Real
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, ConfigDict, FailFast, Field, ValidationError, model_validator

from pib_bench._util.files import StrPath, read_toml, user_path
from pib_bench.errors import PibBenchError, did_you_mean, option_name, summarize_error
from pib_bench.results.base import FailFastList, Proportion, StrictModel, is_absent

PROTOCOL_FOLDER = Path(__file__).parents[1] / "protocols"
# `prompt` is a decoder that learns in context instead of being fine-tuned. An `estimator` is the user's own
# learner, and a `hard-estimator` is one that gives labels but no probabilities.
ModelKind = Literal["encoder", "decoder", "encoder-decoder", "lstm", "prompt", "estimator", "hard-estimator"]
ESTIMATOR_KINDS = ("estimator", "hard-estimator")
Normalization = Literal["none", "layer", "standard", "whiten"]

# Forced on any model that pib-bench does not fine-tune itself. The learning rate is unused.
_NO_FINE_TUNING_SETTINGS: dict[str, Any] = {
    "learning_rates": [1.0],
    "passes": 1,
    "normalize": "none",
    "review": False,
    "validation_rows": 0,
    "quiet_bits": 0,
    "replay_after": 0,
    "fit_bits": 0,
    "fit_error": 0,
}
# A prompted model sees each row once and trains nothing.
_PROMPT_SETTINGS = _NO_FINE_TUNING_SETTINGS | {"mdl_code": "online", "mdl_blocks": []}
# An estimator's own `fit` decides how it trains.
_ESTIMATOR_SETTINGS = _NO_FINE_TUNING_SETTINGS | {"mdl_code": "retrained"}
# Five rows of each label are the fewest that scikit-learn's cross-validation accepts by default.
_MIN_ESTIMATOR_BLOCK_ROWS = 10
# As in the paper, the first block is about a thousandth of the rows, and each later one doubles the total.
_DOUBLING_BLOCKS = [0.5**10, *(0.5**power for power in range(10, 1, -1))]
# The highest rung of `quick` is 512 of 1,280 rows.
_MAX_RUNG_FRACTION = 0.4
_MIN_TRAIN_ROWS = 8
# Forced on synthetic tasks, users' tables and prompted models, which always get a sweep.
_SWEEP_SETTINGS: dict[str, Any] = {"rungs": [], "seed_by_task": False}

_Item = TypeVar("_Item")


def _check_no_duplicates(values: list[_Item]) -> list[_Item]:
    if len(set(values)) < len(values):
        raise ValueError("it holds a value twice")
    return values


_UniqueList = Annotated[list[_Item], FailFast(), AfterValidator(_check_no_duplicates)]
_PositiveInt = Annotated[int, Field(ge=1)]


class _ProtocolModel(StrictModel):
    """A `StrictModel` that also refuses to convert between types, such as from a string to a number."""

    model_config = ConfigDict(strict=True)


class Recipe(_ProtocolModel):
    """The hyperparameters with which one classifier is built and trained. Losses are in bits.

    Attributes:
        passes: The number of epochs, or their maximum if training stops early. An online probe ignores it.
        batch_size: The number of rows in a batch.
        warmup_steps: The number of steps of learning rate warm-up.
        warmup_share: The length of the warm-up as a fraction of all steps. The longer of the two applies.
        schedule: How the learning rate changes after the warm-up.
        clip_norm: The norm that gradients are clipped to. 0 turns clipping off.
        dropout: Whether training uses dropout. An online probe never does.
        pooling: How the token states are reduced to one vector.
        normalize: How that vector is normalised. `standard` and `whiten` estimate their statistics from
            unlabelled reference rows.
        head: The classification head: one linear layer, or an MLP with one hidden layer.
        head_init: How the head's output layer is initialised.
        head_scale: A factor by which the head's input is multiplied.
        quiet_batches: The patience of early stopping: how many consecutive batches must have a low loss.
        quiet_bits: The mean loss per row below which a batch counts toward stopping an online probe early.
            0 turns that off.
        replay_after: Once an online probe has seen more rows than this, each step is followed by a step on a
            batch of earlier rows. 0 turns replay off.
        fit_bits: The loss at or below which a training row counts as fit. A batch of such rows gets no step,
            and fine-tuning stops early once the training set is fit. 0 trains for all epochs.
        fit_error: The training error that each partition may keep for the training set to count as fit.
        review: Whether to train again, between epochs, on the rows that are not yet fit, mixed with about as
            many others.
        seed_by_task: Whether a run's seed is derived from its task's name too, so that tasks have independent
            seed noise.
    """

    passes: _PositiveInt
    batch_size: _PositiveInt
    warmup_steps: int = Field(ge=0)
    warmup_share: Proportion = 0
    schedule: Literal["constant", "linear", "cosine"]
    clip_norm: float = Field(ge=0)
    dropout: bool
    pooling: Literal["mean", "first", "last"]
    normalize: Normalization
    head: Literal["linear", "mlp"]
    head_init: Literal["random", "zero"] = "random"
    head_scale: float = Field(default=1, gt=0)
    quiet_batches: _PositiveInt = 4
    quiet_bits: float = Field(default=0, ge=0)
    replay_after: int = Field(default=0, ge=0)
    fit_bits: float = Field(default=0, ge=0)
    fit_error: Proportion = 0
    review: bool = False
    seed_by_task: bool = False

    @property
    def needs_reference(self) -> bool:
        """Whether the normalisation needs unlabelled reference rows to estimate its statistics from."""
        return self.normalize in ("standard", "whiten")


class Settings(Recipe):
    """A training recipe, together with the sizes of the runs that use it.

    Attributes:
        train_rows: The size of a fine-tuning run's training set.
        test_rows: The number of test rows per partition. A ladder uses a quarter of that for the partitions
            that it does not train on as counterexamples.
        learning_rates: The candidate learning rates, in the order in which calibration tries them.
        mdl_code: How a probe measures its codelength. `online` scores each batch and then takes a step on it.
            `retrained` scores each block of rows with a fresh model that is trained on all earlier blocks.
        mdl_rows: The number of rows that a probe trains on, or their maximum if it stops early.
        mdl_blocks: The sizes of the retrained code's blocks, as fractions of `mdl_rows`. One more block takes
            the remaining rows.
        direct_probe: Whether to also probe for the right feature on rows that lack the shortcut.
        validation_rows: The number of rows per class on which the retrained code tracks its validation loss.
        rungs: The numbers of counterexamples that a ladder searches among. If empty, tasks get a sweep.
        first_rung: The rung that a ladder tries after 0, if the model gets most counterexamples wrong there.
            By default, the lowest.
    """

    train_rows: _PositiveInt
    test_rows: _PositiveInt
    learning_rates: _UniqueList[Annotated[float, Field(gt=0)]] = Field(min_length=1)
    mdl_code: Literal["online", "retrained"]
    mdl_rows: int = Field(ge=2)
    mdl_blocks: FailFastList[Annotated[float, Field(gt=0, lt=1)]] = Field(default=[])
    direct_probe: bool = False
    validation_rows: int = Field(default=0, ge=0)
    rungs: _UniqueList[Annotated[int, Field(ge=0)]] = Field(default=[])
    first_rung: int = Field(default=0, ge=0, exclude_if=not_)

    @model_validator(mode="after")
    def _check_rungs(self) -> Self:
        if not self.rungs:
            return self
        if self.rungs[0] != 0 or self.rungs != sorted(self.rungs) or self.rungs[-1] > self.train_rows - 2:
            raise ValueError("rungs must rise from 0, and leave some of train_rows for both and neither")
        if self.first_rung not in self.rungs:
            raise ValueError("first_rung must be one of the rungs")
        if not self.fit_bits:
            raise ValueError("rungs need fit_bits")
        return self

    @model_validator(mode="after")
    def _check_settings_are_compatible(self) -> Self:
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
        """Return only the training hyperparameters, without the sizes of the runs."""
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))

    def without_rungs(self) -> Self:
        """Return these settings for a sweep: without a ladder's rungs, and without a seed for each task."""
        return self.model_copy(update=_SWEEP_SETTINGS)

    def for_estimator(self) -> Self:
        """Return these settings for an estimator, which cannot be trained one batch at a time.

        Its probes use the retrained code, on at most as many rows as a training set has. The first blocks are
        merged until they have ten rows, or half of all.
        """
        rows = max(2, min(self.mdl_rows, self.train_rows))
        blocks = self.mdl_blocks or _DOUBLING_BLOCKS
        while len(blocks) > 1 and blocks[0] * rows < _MIN_ESTIMATOR_BLOCK_ROWS:
            blocks = [round(blocks[0] + blocks[1], 12), *blocks[2:]]
        return self.model_copy(update=_ESTIMATOR_SETTINGS | {"mdl_rows": rows, "mdl_blocks": blocks})

    def block_rows(self) -> list[int]:
        """Return the number of rows in each block of the retrained code. The last takes the remainder."""
        sizes = [math.ceil(Fraction(str(fraction)) * self.mdl_rows) for fraction in self.mdl_blocks]
        return [*sizes, self.mdl_rows - sum(sizes)]


class Calibration(_ProtocolModel):
    """How a model's learning rate is chosen: by the codelength of a short probe with each candidate.

    Attributes:
        tasks: The tasks to try each learning rate on.
        rows: The maximum number of rows in each probe.
        give_up: A probe stops early once its codelength exceeds this multiple of the shortest one among the
            learning rates tried before it on the same task. 0 turns that off.
        close: A lower learning rate is preferred to the best one if its total codelength is at most this
            multiple of the best total, and its loss converged on at least as many tasks.
    """

    tasks: _UniqueList[str] = Field(min_length=1)
    rows: int = Field(ge=2)
    give_up: float = Field(default=0, ge=0)
    close: float = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if 0 < self.give_up <= self.close:
            raise ValueError("give_up must be above close, or it would end codes that may still win")
        return self


class Protocol(_ProtocolModel):
    """The named, versioned settings of an evaluation: which runs it does, and how each one trains.

    Attributes:
        name: The protocol's name, such as `quick`.
        version: Its version. Results are comparable only under the same name and version.
        description: A sentence that says what it is for.
        ranked: Whether the leaderboard ranks its entries. Only built-in protocols can be ranked.
        two_sided: Whether half of the counterexamples are `t_only` rows, and both the `s_only` and the
            `t_only` error must fall to 10%. Otherwise only `s_only` rows are used.
        learning_rate: A learning rate that the user set, which replaces `settings.learning_rates` and
            calibration. The entry is then not ranked.
        tasks: The tasks to run if the user names none.
        seeds: The random seeds. Every run is repeated with each, except that calibration uses only the first.
        rates: The fractions of counterexamples that a sweep trains with.
        settings: The training hyperparameters and the sizes of the runs.
        calibration: How the learning rate is chosen, if `settings` lists several.
        overrides: Changes to `settings` for a kind of model, for `synthetic` tasks, or for a user's `table`
            whose training sets keep its proportions.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")
    version: int = Field(ge=0)
    description: str = ""
    ranked: bool = False
    two_sided: bool = Field(default=False, exclude_if=not_)
    learning_rate: Annotated[float, Field(gt=0)] | None = Field(default=None, exclude_if=is_absent)
    tasks: FailFastList[str] = Field(default=[])
    seeds: _UniqueList[Annotated[int, Field(ge=0, lt=2**32)]] = Field(min_length=1)
    rates: _UniqueList[Proportion] = Field(min_length=1)
    settings: Settings
    calibration: Calibration | None = None
    overrides: dict[ModelKind | Literal["synthetic", "table"], dict[str, Any]] = Field(default={})

    @model_validator(mode="after")
    def _check_overrides(self) -> Self:
        """Check that the settings are valid for every combination of model and task."""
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
        if not self.two_sided:
            return self
        fine_tuned_kinds = [kind for kind in get_args(ModelKind) if kind != "prompt"]
        for kind in fine_tuned_kinds:
            rungs = self.settings_for(kind).rungs
            if not rungs or any(rung % 2 for rung in rungs):
                raise ValueError("two_sided needs rungs, and each must be an even number")
        return self

    def with_learning_rate(self, learning_rate: float | None) -> "Protocol":
        """Return an unranked copy that trains at this learning rate instead of calibrating one.

        Args:
            learning_rate: A positive number. With None, the protocol is returned unchanged.

        Raises:
            PibBenchError: If the learning rate is not a positive, finite number.
        """
        if learning_rate is None:
            return self
        if not (isinstance(learning_rate, Real) and 0 < learning_rate < math.inf):
            raise PibBenchError(f"{option_name('learning_rate')} is a number above 0, not {learning_rate!r}.")
        return self.model_copy(update={"learning_rate": float(learning_rate), "ranked": False})

    def with_seeds(self, seeds: int | Iterable[int] | None) -> "Protocol":
        """Return a copy with additional seeds. The existing ones stay first, as calibration uses the first.

        Raises:
            PibBenchError: If a seed is not an integer from 0 to 2**32 - 1.
        """
        if seeds is None:
            seeds = []
        elif not isinstance(seeds, Iterable):
            seeds = [seeds]
        try:
            new_seeds = {operator.index(seed) for seed in seeds} - set(self.seeds)
            return Protocol.model_validate(self.model_dump() | {"seeds": [*self.seeds, *sorted(new_seeds)]})
        except (TypeError, ValidationError) as error:
            raise PibBenchError(
                f"{option_name('seeds')} takes whole numbers from 0 to {2**32 - 1}."
            ) from error

    def with_sizes(self, train_rows: int | None, test_rows: int | None) -> "Protocol":
        """Return an unranked copy with other numbers of training and test rows. None keeps a number.

        The copy's name states them, as in `quick-train32`. A ladder loses the rungs whose counterexamples
        would be over 40% of the training set.

        Raises:
            PibBenchError: A number is too small, or is not a whole number.
        """
        sizes: dict[str, int] = {}
        name = self.name[:36]
        for field, size, least in (("train_rows", train_rows, _MIN_TRAIN_ROWS), ("test_rows", test_rows, 1)):
            if size is None:
                continue
            if not isinstance(size, Integral) or not least <= int(size) <= 1_000_000:
                raise PibBenchError(
                    f"{option_name(field)} is a whole number from {least} to 1,000,000, not {size!r}."
                )
            sizes[field] = int(size)
            name += f"-{field.removesuffix('_rows')}{size}"
        if not sizes:
            return self

        def resized(values: dict[str, Any]) -> dict[str, Any]:
            values = values | sizes
            if train_rows and values.get("rungs"):
                values["rungs"] = [
                    rung for rung in values["rungs"] if rung <= _MAX_RUNG_FRACTION * train_rows
                ]
                if values.get("first_rung", 0) not in values["rungs"]:
                    values["first_rung"] = values["rungs"][-1]
            return values

        changes = {
            "name": name,
            "ranked": False,
            "description": "",
            "settings": resized(self.settings.model_dump()),
            "overrides": {kind: resized(values) for kind, values in self.overrides.items()},
        }
        try:
            return Protocol.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            raise PibBenchError(f"{self.name} cannot have those sizes: {summarize_error(error)}.") from error

    def extends(self, other: "Protocol") -> bool:
        """Return whether this protocol equals `other`, apart from any additional seeds."""
        has_other_seeds = self.seeds[0] == other.seeds[0] and set(other.seeds) <= set(self.seeds)
        return has_other_seeds and self == other.model_copy(update={"seeds": self.seeds})

    def uses_ladder(self, kind: ModelKind) -> bool:
        """Return whether this kind of model gets a ladder on the grammar tasks, instead of a sweep."""
        return bool(self.settings_for(kind).rungs)

    def without_ladder(self) -> "Protocol":
        """Return a copy in which every task gets a sweep over `rates`.

        Raises:
            PibBenchError: If the protocol is two-sided, which only a ladder supports.
        """
        if self.two_sided:
            raise PibBenchError(
                f"This needs a sweep, and {self.name} has only ladders. "
                f"Use {option_name('protocol', 'quick')}."
            )
        overrides = {kind: {**changes, "rungs": list[int]()} for kind, changes in self.overrides.items()}
        settings = self.settings.model_copy(update={"rungs": []})
        return self.model_copy(update={"settings": settings, "overrides": overrides})

    def settings_for(self, kind: ModelKind, synthetic: bool = False, table: bool = False) -> Settings:
        """Return the settings for one kind of model and task, with the overrides applied.

        Args:
            kind: The kind of model.
            synthetic: Whether the task is synthetic.
            table: Whether the task is a user's table whose training sets keep its proportions.
        """
        model_overrides = self.overrides.get("estimator" if kind in ESTIMATOR_KINDS else kind, {})
        values = self.settings.model_dump()
        if table:
            values |= self.overrides.get("table", {})
        values |= model_overrides
        if synthetic:
            values |= self.overrides.get("synthetic", {})
        if synthetic or table or kind == "prompt":
            values |= _SWEEP_SETTINGS
        if self.learning_rate is not None:
            values["learning_rates"] = [self.learning_rate]
        if kind == "prompt":
            # Applied again, so that a prompt's small sizes take precedence over a synthetic task's.
            values |= model_overrides | _PROMPT_SETTINGS
        settings = Settings.model_validate(values)
        return settings.for_estimator() if kind in ESTIMATOR_KINDS else settings


def load_protocol(source: StrPath | Protocol) -> Protocol:
    """Load a protocol: the settings that say which runs an evaluation does, and how each one trains.

    Args:
        source: The name of a built-in protocol, a TOML file, or a `Protocol` to check. A name means the
            latest version, unless it has one as in `quick@1`.

    Returns:
        The protocol. One that is not built in is marked as unranked.

    Raises:
        PibBenchError: If the protocol is unknown or invalid, or has a built-in name but different settings.

    Examples:
        >>> import pib_bench
        >>> protocol = pib_bench.load_protocol("quick@3")
        >>> protocol.seeds, protocol.settings.train_rows
        ([1], 1280)
        >>> protocol.settings.rungs
        [0, 2, 4, 8, 16, 32, 64, 128, 256, 512]
    """
    built_ins = released_protocols()
    protocol = source if isinstance(source, Protocol) else _find_protocol(source, built_ins)
    if all(built_in.name != protocol.name for built_in in built_ins):
        return protocol.model_copy(update={"ranked": False})
    if any(protocol.extends(built_in.with_learning_rate(protocol.learning_rate)) for built_in in built_ins):
        return protocol
    raise PibBenchError(
        f"This protocol differs from the built-in '{protocol.name}'. "
        "Give it a name of its own, so that its results are not taken for that one's."
    )


def _find_protocol(source: StrPath, built_ins: list[Protocol]) -> Protocol:
    """Return the built-in protocol that has this name, or else read the TOML file at this path."""
    by_name_and_version = {f"{protocol.name}@{protocol.version}": protocol for protocol in built_ins}
    latest_by_name = {protocol.name: protocol for protocol in built_ins}
    by_name = by_name_and_version | latest_by_name
    if str(source) in by_name:
        return by_name[str(source)]
    path = user_path(source)
    if path.exists():
        return _read_protocol_file(path)

    name = str(source).partition("@")[0]
    if name in latest_by_name:
        versions = ", ".join(key for key, protocol in by_name_and_version.items() if protocol.name == name)
        raise PibBenchError(f"This release has no protocol {source}. It has {versions}.")
    raise PibBenchError(
        f"Unknown protocol '{source}'.{did_you_mean(str(source), latest_by_name)} "
        f"Use {', '.join(latest_by_name)}, or a TOML file."
    )


def released_protocols() -> list[Protocol]:
    """Return every version of every built-in protocol, sorted by name and version.

    Earlier versions are kept so that their entries can still be validated and resumed.
    """
    protocols = [_read_protocol_file(path) for path in PROTOCOL_FOLDER.rglob("*.toml")]
    return sorted(protocols, key=lambda protocol: (protocol.name, protocol.version))


def is_ranked_name(name: str) -> bool:
    """Return whether this is the name of a built-in protocol whose entries the leaderboard can rank."""
    return any(protocol.name == name and protocol.ranked for protocol in released_protocols())


def is_superseded(name: str, version: int) -> bool:
    """Return whether the built-in protocol of this name has a later version."""
    return any(protocol.name == name and protocol.version > version for protocol in released_protocols())


def _read_protocol_file(path: Path) -> Protocol:
    try:
        return Protocol.model_validate(read_toml(path))
    except ValidationError as error:
        raise PibBenchError(f"{path}: {summarize_error(error)}.") from error
