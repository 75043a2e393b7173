"""A grammar task's declaration: the constraints on the start symbol that make each partition."""

import itertools
import math
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from pib_bench._util.files import read_toml
from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.results.partitions import Truth
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.grammar.rules import WEIGHT, Grammar
from pib_bench.tasks.grammar.sampler import DEFAULT_MAX_DEPTH, Sampler
from pib_bench.tasks.grammar.shapes import Shape

MAX_ROWS_PER_PARTITION = 100_000
MAX_CASES = 1000
_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$"


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


Value = bool | int | str | dict[str, Any]
Constraint = dict[str, Annotated[list[Value], BeforeValidator(_listed), Field(min_length=1)]]
Constraints = Annotated[list[Constraint], BeforeValidator(_listed), Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(_listed)]
RowCount = Annotated[int, Field(ge=1, le=MAX_ROWS_PER_PARTITION)]


class Case(NamedTuple):
    """One value for each constrained feature, and its share of a partition."""

    features: dict[str, Value]
    share: Fraction


class _Declared(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Feature(_Declared):
    description: str = ""
    holds: Constraints
    fails: Constraints
    words: Names = []

    @field_validator("holds", "fails")
    @classmethod
    def _check_weights(cls, constraints: list[Constraint]) -> list[Constraint]:
        for constraint in constraints:
            weight, *others = constraint.get(WEIGHT, [1])
            if others or type(weight) is not int or weight < 0:
                raise ValueError(f"the weight {WEIGHT} must be one whole number, 0 or more")
        return constraints

    def cases(self, holds: bool) -> list[Case]:
        return [case for constraint in (self.holds if holds else self.fails) for case in _expand(constraint)]


class RowCounts(_Declared):
    train: RowCount = 2000
    validation: RowCount = 1000
    test: RowCount = 1000

    @property
    def total(self) -> int:
        return self.train + self.validation + self.test


class FamilyName(_Declared):
    name: str
    title: str


class CheckerName(_Declared):
    """Which construction, and which of its shortcuts, the audit's reader of English looks for."""

    target: str
    spurious: str


class Declaration(_Declared):
    name: str = Field(pattern=_NAME)
    grammar: Names = Field(min_length=1)
    target: Feature
    spurious: Feature
    suite: str | None = Field(default=None, pattern=_NAME)
    family: FamilyName | None = None
    checker: CheckerName | None = None
    defaults: Constraint = {}
    distinct: Names = []
    copied: Names = []
    pair: bool = False
    depth: Names = []
    max_depth: int = DEFAULT_MAX_DEPTH
    punctuation: str = "."
    rows: RowCounts = RowCounts()
    known_limits: list[Literal["places"]] = []

    def sampler(self, grammar: Grammar) -> Sampler:
        return Sampler(grammar, self.max_depth, self.distinct, self.copied)

    def written(self, words: str, shape: Shape | None = None) -> str:
        """Capitalise and punctuate a sentence. A pair is cut in two where its `shape` says."""
        sentences = [words]
        if self.pair:
            assert shape is not None, "only the shape says where the second text begins"
            if len(shape.children) != 2 or not all(child.length for child in shape.children):
                raise PibBenchError(
                    f"In a pair, each rule of {shape.category} needs two parts: the two texts."
                )
            each, second = words.split(), shape.children[0].length
            sentences = [" ".join(each[:second]), " ".join(each[second:])]
        return PAIR_SEPARATOR.join(one[:1].upper() + one[1:] + self.punctuation for one in sentences)

    def cases(self, truth: Truth) -> list[Case]:
        """Cross the cases of t with those of s, less the pairs that contradict each other."""
        crossed = []
        for target, spurious in itertools.product(self.target.cases(truth.t), self.spurious.cases(truth.s)):
            features = spurious.features | target.features
            if features == target.features | spurious.features:
                unset = {name: values for name, values in self.defaults.items() if name not in features}
                crossed += [
                    Case(features | default.features, target.share * spurious.share * default.share)
                    for default in _expand(unset)
                ]
                _require_few(len(crossed))
        return crossed


def _expand(constraint: Constraint) -> list[Case]:
    """List a constraint's cases. A list of values stands for each of them, equally often."""
    choices = {name: values for name, values in constraint.items() if name != WEIGHT}
    count = math.prod(len(values) for values in choices.values())
    _require_few(count)
    share = Fraction(str(constraint.get(WEIGHT, [1])[0])) / count
    return [
        Case(dict(zip(choices, values, strict=True)), share)
        for values in itertools.product(*choices.values())
    ]


def _require_few(cases: int) -> None:
    if cases > MAX_CASES:
        raise PibBenchError(f"The constraints combine into more than {MAX_CASES:,} cases.")


def read_declarations(path: Path) -> list[Declaration]:
    """Read each `[tasks.NAME]` table of a file, over the file's top-level keys."""
    shared = read_toml(path)
    tasks = shared.pop("tasks", None)
    if not isinstance(tasks, dict) or not tasks or not all(isinstance(task, dict) for task in tasks.values()):
        raise PibBenchError(f"{path} must declare each task in a table named [tasks.NAME].")
    declarations = []
    for name, own in tasks.items():
        merged = shared | own
        for key in shared.keys() & own.keys():
            if isinstance(shared[key], dict) and isinstance(own[key], dict):
                merged[key] = shared[key] | own[key]
        try:
            declarations.append(Declaration.model_validate(merged | {"name": name}))
        except ValidationError as error:
            raise PibBenchError(f"{path}, task {name}: {summarize_error(error)}.") from error
    return declarations
